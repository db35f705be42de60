//! What the decision has decided. Responders answer from it, and effects obey its orders.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::{
    Blocker, Component, Deferral, Hold, LetGo, Mark, Means, NoRestart, Orders, PathsView, Phase,
    Pool, Prestop, Probe, Quorum, Restraint, RosterProblem, Seen, Stage, Standing, Stuck,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The answer to the balancer's check.
    pub passing: bool,
    /// The answer to the peers.
    pub standing: Standing,
    pub orders: Orders,
    /// In shadow mode, the phase that the member would be in.
    pub phase: Phase,
    pub blockers: Vec<Blocker>,
    pub shadow: bool,
    /// The apiserver's readiness alone.
    pub ready: bool,
    pub last_probe: Option<Probe>,
    pub marks: Vec<Mark>,
    pub node: Seen,
    pub pod: Seen,
    pub prestop: Option<Prestop>,
    pub holds: BTreeMap<String, Hold>,
    /// Changes with each announcement. Peers must be asked again once it is published.
    pub round: u64,
    /// `None` until the peers are known.
    pub peers: Option<Vec<PeerView>>,
    pub min_peers: usize,
    pub quorum: Quorum,
    pub roster_problem: Option<RosterProblem>,
    pub paths: PathsView,
    /// While withdrawing, the time until the balancer must have let go.
    pub detection_left: Option<Duration>,
    /// How it is known that the balancer has let go, once it has.
    pub let_go: Option<LetGo>,
    /// The clients' connections, while withdrawn.
    pub connections: Option<usize>,
    pub service: ServiceView,
    pub no_restart: Option<NoRestart>,
    /// The components whose Lease is left to expire, each with the reason.
    pub unmoved_leaders: Vec<(Component, String)>,
    pub shed_restraint: Option<Restraint>,
}

/// What is known of the member's place in the `kubernetes` Service.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServiceView {
    /// Whether the cluster has the Service policy. `None` until it has been asked.
    pub has_policy: Option<bool>,
    pub is_listed: bool,
    /// `None` unless it may remove itself.
    pub leave: Option<Leave>,
}

/// When a member that is about to stop removes itself from the Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leave {
    /// As it withdraws, so that kube-proxy and the balancer catch up side by side.
    First,
    /// Once the balancer has let go. Cilium takes only a listed address for an apiserver's, so an
    /// unlisted member may be unable to reach the webhooks that its clients' requests need.
    Last,
}

/// How another member was judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerView {
    /// Its agent's address.
    pub address: SocketAddr,
    /// Its name, if its agent answers.
    pub member: Option<String>,
    /// Its apiserver is ready, and its agent does not answer.
    pub lacks_agent: bool,
    pub pool: Pool,
    pub stage: Stage,
    pub must_stop: bool,
    /// It passes its check, but a path that brings this member clients does not have it.
    pub is_missing_from_a_path: bool,
    /// The sources that have admitted it. `None` if its agent does not say.
    pub paths: Option<Vec<IpAddr>>,
}

impl Snapshot {
    /// Why the member is in its phase, one sentence each.
    pub fn reasons(&self) -> Vec<String> {
        let marks = self.marks.iter().map(|mark| format!("marked: {mark}"));
        let blockers = self.blockers.iter().filter_map(|one| one.explain(self));
        let mut reasons: Vec<_> = marks.chain(blockers).collect();
        let mut note = |applies: bool, text: &str| reasons.extend(applies.then(|| text.into()));
        note(
            self.let_go == Some(LetGo::Assumed),
            "the balancer is assumed to have let go: its time is up, but nothing showed it",
        );
        note(
            self.orders.polls.node && self.holds.values().any(|hold| hold.release.is_none()),
            "the guard waits until the Node can be read",
        );
        note(
            self.phase == Phase::Drained && self.service.is_listed,
            "Pods can still reach it through the kubernetes Service",
        );
        note(
            self.phase == Phase::Drained
                && self
                    .paths
                    .rows
                    .iter()
                    .any(|path| path.means == Means::GateAfterService && path.let_go.is_none()),
            "a Node's own proxy can still reach it, since only the Service policy lets the gate refuse a Node",
        );
        if self.phase == Phase::Drained && !self.quorum.allows_stop() {
            note(
                true,
                &format!("it is not safe to stop, since {}", self.quorum),
            );
        }
        for (component, why) in &self.unmoved_leaders {
            note(
                true,
                &format!("if {component} leads here, that is not moved, since {why}"),
            );
        }
        let probe = self.last_probe.map_or("not probed yet", Into::into);
        note(!self.ready, &format!("the apiserver is not ready: {probe}"));
        note(
            self.standing.sheds && self.orders.polls.peers_apiservers,
            "it sheds its clients, since the other members are well",
        );
        if let Some(why) = self.shed_restraint {
            note(true, &format!("it keeps its clients, since {why}"));
        }
        note(
            self.passing && !self.ready,
            "no other member is ready either, so the check passes",
        );
        note(
            self.shadow,
            "shadow mode: the check follows readiness alone",
        );
        reasons
    }

    /// Why this marked member stays in the pool, if it does.
    pub fn deferral(&self) -> Option<Deferral> {
        self.blockers.iter().find_map(|blocker| match blocker {
            Blocker::Peers(deferral) => Some(*deferral),
            _ => None,
        })
    }

    /// Why the drain is not expected to end, if it is not.
    pub fn stuck(&self) -> Option<Stuck> {
        self.blockers.iter().find_map(|blocker| match blocker {
            Blocker::Stuck(stuck) => Some(*stuck),
            _ => None,
        })
    }

    /// Nothing is under way, so polling can slow down.
    pub fn is_idle(&self) -> bool {
        self.marks.is_empty() && self.last_probe == Some(Probe::Ready)
    }

    /// The address of each peer's agent.
    pub fn peer_agents(&self) -> impl Iterator<Item = SocketAddr> {
        self.peers.iter().flatten().map(|peer| peer.address)
    }
}

impl fmt::Display for PeerView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = match (self.pool, self.stage) {
            (_, Stage::Leaving | Stage::Left) => "has withdrawn",
            (_, Stage::Announced) => "is about to withdraw",
            (Pool::In, _) if self.must_stop => "is in the pool, but must stop too",
            (Pool::In, _) if self.is_missing_from_a_path => {
                "passes its check, but the balancer does not have it"
            }
            (Pool::In, _) => "is in the pool",
            (Pool::Unproven, _) => "has not passed its check for long enough",
            (Pool::Out, _) => "fails its check",
            (Pool::Unknown, _) => "is unknown",
        };
        match &self.member {
            Some(name) => write!(f, "{name} {state}"),
            None => write!(f, "{} {state}", self.address),
        }
    }
}
