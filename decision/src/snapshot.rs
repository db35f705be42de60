//! What the decision has decided. Responders read it, and effects converge on it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use super::{
    BalancerView, Deferral, Hold, LetGo, Mark, Memory, Phase, Pool, Probe, Restart, Restraint,
    ServiceView, Shed, Stage, Standing, Stuck,
};

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Snapshot {
    /// In shadow mode, the phase that the member would be in.
    pub phase: Phase,
    /// The answer to the balancer's check.
    pub passing: bool,
    /// The apiserver's readiness alone.
    pub ready: bool,
    pub last_probe: Option<Probe>,
    pub marks: Vec<Mark>,
    pub deferral: Option<Deferral>,
    pub shadow: bool,
    pub gate_closed: bool,
    pub standing: Standing,
    /// Changes with each announcement. Peers must be asked again once it is published.
    pub round: u64,
    /// `None` until the peers are known.
    pub peers: Option<Vec<PeerView>>,
    pub min_peers: usize,
    pub holds: BTreeMap<String, Hold>,
    /// The clients' connections, while withdrawn.
    pub connections: Option<usize>,
    /// The remaining connections are to be moved now.
    pub hand_off: bool,
    pub restart: Restart,
    pub service: ServiceView,
    /// The closed gate is to refuse every host but the members.
    pub refuses_nodes: bool,
    /// This host has the cluster's floating address. That is known only while it is marked.
    pub holds_address: bool,
    /// A stop waits for that address to move.
    pub move_address: bool,
    /// The member is sick, and these connections are to be reset. In shadow mode, they would be.
    pub shed: Option<Shed>,
    pub shed_restraint: Option<Restraint>,
    /// The member may be falling sick, so the peers' apiservers are to be probed.
    pub verifies_peers: bool,
    /// While withdrawing, the time until the balancer must have let go.
    pub detection_left: Option<Duration>,
    /// While withdrawing, new connections still come.
    pub arriving: bool,
    /// How it is known that the balancer has let go, once it has.
    pub let_go: Option<LetGo>,
    pub stuck: Option<Stuck>,
    pub balancer: BalancerView,
    /// A guard waits for a fresh read of the Node.
    pub wants_node_read: bool,
    /// Nothing is under way, so polling can slow down.
    pub idle: bool,
    /// The pause between polls of /readyz and the files.
    pub poll_interval: Duration,
    /// What is stored for the next agent.
    pub memory: Memory,
}

/// How another member was judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerView {
    pub address: String,
    /// Its name, if its agent answers.
    pub member: Option<String>,
    pub pool: Pool,
    pub stage: Stage,
    pub must_stop: bool,
    pub missed_by_canaries: bool,
}

impl Snapshot {
    /// Why the member is in its phase, one sentence each.
    pub fn reasons(&self) -> Vec<String> {
        let mut reasons: Vec<_> = self
            .marks
            .iter()
            .map(|mark| format!("marked: {mark}"))
            .collect();
        reasons.extend(self.deferral_text().map(|text| format!("deferred: {text}")));
        if let Some(stuck) = self.stuck {
            let (cause, fix) = stuck.explain(self.standing.gate);
            reasons.push(format!("{cause}; {fix}"));
        } else if self.holds_address && self.phase == Phase::Withdrawing {
            reasons.push("the cluster's floating address is still here".into());
        } else if self.arriving {
            reasons.push("new connections still arrive".into());
        }
        if self.let_go == Some(LetGo::Assumed) {
            reasons.push(
                "the balancer is assumed to have let go: its time is up, but nothing showed it"
                    .into(),
            );
        }
        if self.wants_node_read && self.holds.values().any(|hold| hold.release.is_none()) {
            reasons.push("the guard waits until the Node can be read".into());
        }
        if self.phase == Phase::HandingOff && !self.hand_off && !self.standing.must_stop {
            let what = if self.connections == Some(0) {
                "Pods can still reach it"
            } else {
                "connections remain"
            };
            reasons.push(format!("{what}, and no stop is waiting for a handoff"));
        } else if self.service.is_awaited {
            reasons.push("it is leaving the kubernetes Service".into());
        } else if self.phase == Phase::Drained && self.service.is_listed {
            reasons.push("Pods can still reach it through the kubernetes Service".into());
        }
        if !self.ready {
            let probe = self.last_probe.map_or("not probed yet", Into::into);
            reasons.push(format!("the apiserver is not ready: {probe}"));
        }
        if self.standing.sheds && self.verifies_peers {
            reasons.push("it sheds its clients, since the other members are well".into());
        }
        reasons.extend(
            self.shed_restraint
                .map(|why| format!("it keeps its clients, since {why}")),
        );
        if self.passing && !self.ready {
            reasons.push("no other member is ready either, so the check passes".into());
        }
        if self.shadow {
            reasons.push("shadow mode: the check follows readiness alone".into());
        }
        reasons
    }

    /// The address of each peer's agent.
    pub fn peer_agents(&self) -> impl Iterator<Item = SocketAddr> {
        let peers = self.peers.iter().flatten();
        peers.filter_map(|peer| peer.address.parse().ok())
    }

    /// What a deferred member waits for.
    fn deferral_text(&self) -> Option<String> {
        let wanted = format!(
            "waiting for {} other member(s) to be in the pool and stay",
            self.min_peers
        );
        Some(match (self.deferral?, &self.peers) {
            (Deferral::AwaitingTurn, _) => {
                "waiting for the balancer to drop another member whose gate closed".into()
            }
            (_, None) => format!("{wanted}; the peers are unknown"),
            (_, Some(peers)) if peers.is_empty() => format!("{wanted}; this is the only member"),
            (_, Some(peers)) => {
                let peers: Vec<_> = peers.iter().map(PeerView::to_string).collect();
                format!("{wanted}; {}", peers.join(", "))
            }
        })
    }
}

impl fmt::Display for PeerView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.pool, self.stage) {
            (_, Stage::Leaving | Stage::Left) => "has withdrawn",
            (_, Stage::Announced) => "is about to withdraw",
            (Pool::In, _) if self.must_stop => "is in the pool, but must stop too",
            (Pool::In, _) if self.missed_by_canaries => {
                "passes its check, but the balancer sends it no canary"
            }
            (Pool::In, _) => "is in the pool",
            (Pool::Unproven, _) => "has not passed its check for long enough",
            (Pool::Out, _) => "fails its check",
            (Pool::Unknown, _) => "is unknown",
        };
        write!(
            f,
            "{} {state}",
            self.member.as_ref().unwrap_or(&self.address)
        )
    }
}
