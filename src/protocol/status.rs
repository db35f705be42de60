//! The body of `/status` and of `drainward status`.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Open;
use super::paths::{self, PathStatus};
use super::problem::Problem;
use crate::decision::{
    Cause, Deferral, Hold, LetGo, PeerView, Phase, Pool, Quorum, Release, Snapshot, Stage,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Status {
    pub member: String,
    pub version: String,
    pub phase: Open<Phase>,
    /// The answer to the balancer's check.
    pub passing: bool,
    /// The apiserver's readiness alone.
    pub ready: bool,
    /// Whether peers may count on this member.
    pub pool: Open<Pool>,
    pub marks: Vec<MarkStatus>,
    pub deferred: bool,
    pub deferral: Option<Open<Deferral>>,
    pub shadow: bool,
    pub reasons: Vec<String>,
    pub seconds_until_let_go: Option<f64>,
    /// The clients' connections, while withdrawn.
    pub connections: Option<usize>,
    pub seconds_since_check: Option<f64>,
    /// `None` while they are unknown.
    pub peers: Option<Vec<PeerStatus>>,
    pub holds: BTreeMap<String, HoldStatus>,
    pub gate: Option<GateStatus>,
    /// The `detail` of each of `problems`.
    pub notices: BTreeMap<String, String>,
    /// What the agent cannot see or do, by topic. Version 0.2.0 sends only `notices`.
    #[serde(default)]
    pub problems: BTreeMap<String, Problem>,
    /// How it is known that the balancer has let go, once it has.
    pub let_go: Option<Open<LetGo>>,
    /// Why the balancer is not expected to let go, and what to change.
    pub stuck: Option<String>,
    #[serde(default)]
    pub paths: Vec<PathStatus>,
    pub balancer: BalancerStatus,
    pub service: ServiceStatus,
    /// `None` where no etcd runs on the member.
    #[serde(default)]
    pub quorum: Option<QuorumStatus>,
    /// Since the agent itself last answered a balancer's check. Checks at the gate do not count.
    pub seconds_since_side_port_check: Option<f64>,
    /// The agent's effective settings, with the keys of its file.
    pub settings: serde_json::Value,
}

/// What the member's stop would do to etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuorumStatus {
    /// The stop is known to cost no quorum.
    pub kept: bool,
    pub detail: String,
}

/// The member's place in the `kubernetes` Service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServiceStatus {
    /// Whether the cluster has the Service policy, if that is known.
    pub policy: Option<bool>,
    /// The Endpoints were last seen to list the member.
    pub listed: bool,
    /// It has the right to remove itself.
    #[serde(default)]
    pub may_leave: bool,
}

/// What the agent has found out about the balancer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BalancerStatus {
    /// The seconds between the checks of each source that checks regularly.
    pub checkers: BTreeMap<String, f64>,
    /// `proxy` or `passthrough`, if known.
    pub kind: Option<String>,
    /// The last canaries reached an apiserver.
    pub canaries: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerStatus {
    pub address: SocketAddr,
    /// Its name, if its agent answers.
    pub member: Option<String>,
    pub pool: Open<Pool>,
    pub stage: Open<Stage>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_stop: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub missed_by_canaries: bool,
    /// Its apiserver is ready, and its agent does not answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lacks_agent: bool,
}

impl From<&PeerView> for PeerStatus {
    fn from(peer: &PeerView) -> Self {
        Self {
            address: peer.address,
            member: peer.member.clone(),
            lacks_agent: peer.lacks_agent,
            pool: peer.pool.into(),
            stage: peer.stage.into(),
            must_stop: peer.must_stop,
            missed_by_canaries: peer.is_missing_from_a_path,
        }
    }
}

impl fmt::Display for PeerStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let view = PeerView {
            address: self.address,
            member: self.member.clone(),
            lacks_agent: self.lacks_agent,
            pool: self.pool.or(Pool::Unknown),
            stage: self.stage.or(Stage::Staying),
            must_stop: self.must_stop,
            is_missing_from_a_path: self.missed_by_canaries,
            paths: None,
        };
        view.fmt(f)?;
        if self.member.is_none() {
            f.write_str(", and no agent answers there")?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarkStatus {
    pub cause: Open<Cause>,
    pub kind: String,
    pub detail: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HoldStatus {
    pub seconds_left: Option<f64>,
    /// The name of a [`Release`].
    pub release: Option<String>,
    /// The same name, if it is why a hook did not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl From<&Hold> for HoldStatus {
    fn from(hold: &Hold) -> Self {
        use Release::{Alone, HostShutdown, Unready};
        let release = hold.release.map(|release| <&str>::from(release).to_owned());
        let is_skipped = matches!(hold.release, Some(Unready | Alone | HostShutdown));
        Self {
            seconds_left: hold.left().map(seconds),
            reason: release.clone().filter(|_| is_skipped),
            release,
        }
    }
}

/// The gate as the kernel has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GateStatus {
    pub closed: bool,
    pub checkers: Vec<String>,
    /// The checkers are learnt, not configured.
    pub learning: bool,
}

fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1000.0).round() / 1000.0
}

impl Status {
    pub fn new(
        snapshot: &Snapshot,
        [since_check, since_side_port_check]: [Option<Duration>; 2],
        gate: Option<GateStatus>,
        problems: BTreeMap<String, Problem>,
    ) -> Self {
        let marks = snapshot.marks.iter().map(|mark| MarkStatus {
            cause: mark.cause.into(),
            kind: mark.cause.kind().into(),
            detail: mark.detail.clone(),
        });
        let holds = (snapshot.holds.iter()).map(|(id, hold)| (id.clone(), hold.into()));
        let balancer = &snapshot.paths;
        Self {
            member: snapshot.standing.member.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            phase: snapshot.phase.into(),
            passing: snapshot.passing,
            ready: snapshot.ready,
            pool: snapshot.standing.pool.into(),
            marks: marks.collect(),
            deferred: snapshot.deferral().is_some(),
            deferral: snapshot.deferral().map(Into::into),
            shadow: snapshot.shadow,
            reasons: snapshot.reasons(),
            seconds_until_let_go: snapshot.detection_left.map(seconds),
            connections: snapshot.connections,
            seconds_since_check: since_check.map(seconds),
            seconds_since_side_port_check: since_side_port_check.map(seconds),
            service: ServiceStatus {
                policy: snapshot.service.has_policy,
                listed: snapshot.service.is_listed,
                may_leave: snapshot.service.leave.is_some(),
            },
            peers: (snapshot.peers.as_ref()).map(|peers| peers.iter().map(Into::into).collect()),
            quorum: (snapshot.quorum != Quorum::NoEtcd).then(|| QuorumStatus {
                kept: matches!(snapshot.quorum, Quorum::Kept | Quorum::HasNoVote),
                detail: snapshot.quorum.to_string(),
            }),
            holds: holds.collect(),
            gate,
            notices: (problems.iter())
                .map(|(topic, problem)| (topic.clone(), problem.detail.clone()))
                .collect(),
            problems,
            settings: serde_json::Value::Null,
            let_go: snapshot.let_go.map(Into::into),
            stuck: snapshot.stuck().map(|stuck| {
                let (cause, fix) = stuck.explain(snapshot.standing.mode.gate);
                format!("{cause}; {fix}")
            }),
            paths: paths::table(snapshot),
            balancer: BalancerStatus {
                checkers: (balancer.rows.iter())
                    .filter_map(|path| Some((path.source, path.monitor?.1)))
                    .map(|(source, interval)| (source.to_string(), seconds(interval)))
                    .collect(),
                kind: match (balancer.passthrough, balancer.proxies().next().is_none()) {
                    (true, _) => Some("passthrough".into()),
                    (false, false) => Some("proxy".into()),
                    (false, true) => None,
                },
                canaries: balancer.canaries_work,
            },
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let check = if self.passing { "passes" } else { "fails" };
        writeln!(
            f,
            "{} is {}, and {check} its check",
            self.member, self.phase
        )?;
        for reason in &self.reasons {
            writeln!(f, "  {reason}")?;
        }
        if let Some(left) = self.seconds_until_let_go {
            writeln!(f, "  the balancer lets go within {left:.1} s")?;
        }
        if let Some(count) = self.connections {
            writeln!(f, "  connections left: {count}")?;
        }
        match self.seconds_since_check {
            Some(since) => writeln!(f, "balancer: last checked {since:.1} s ago")?,
            None => writeln!(f, "balancer: no check seen yet")?,
        }
        if let Some(kind) = &self.balancer.kind {
            writeln!(f, "  kind: {kind}")?;
        }
        if let Some(how) = &self.let_go {
            writeln!(f, "  let go: {how}")?;
        }
        (self.paths.iter()).try_for_each(|path| writeln!(f, "path: {path}"))?;
        match self.peers.as_deref() {
            None => writeln!(f, "peers: unknown")?,
            Some([]) => writeln!(f, "peers: none")?,
            Some(peers) => (peers.iter()).try_for_each(|peer| writeln!(f, "peer: {peer}"))?,
        }
        if let Some(quorum) = &self.quorum {
            writeln!(f, "quorum: {}", quorum.detail)?;
        }
        if let Some(gate) = &self.gate {
            match (gate.closed, gate.checkers.join(", ").as_str()) {
                (true, "") => writeln!(f, "gate: closed")?,
                (true, checkers) => writeln!(f, "gate: closed to {checkers}")?,
                (false, "") => writeln!(f, "gate: open; it knows no checker yet")?,
                (false, checkers) => writeln!(f, "gate: open; it would close to {checkers}")?,
            }
        }
        for (id, hold) in &self.holds {
            if let Some(left) = hold.seconds_left {
                writeln!(f, "hold: {id}, for up to {left:.0} s more")?;
            }
        }
        self.write_notices(f)
    }
}

impl Status {
    /// A notice that follows from another is only named, under its cause.
    fn write_notices(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = |topic: &str| {
            let problem = self.problems.get(topic)?;
            let mut all = self.problems.iter();
            all.find_map(|(name, other)| problem.follows_from(other).then_some(name))
        };
        for (topic, text) in (self.notices.iter()).filter(|(topic, _)| cause(topic).is_none()) {
            writeln!(f, "NOTICE {topic}: {text}")?;
            let mut others: Vec<_> = self.notices.keys().map(String::as_str).collect();
            others.retain(|other| cause(other) == Some(topic));
            if !others.is_empty() {
                writeln!(f, "  this also affects: {}", others.join(", "))?;
            }
        }
        Ok(())
    }
}
