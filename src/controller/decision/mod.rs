//! What to do about one Machine. It has no clock and no I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::machine::{Hook, Machine, Progress};
use super::release::Reason;
use crate::config::Name;
use crate::decision::Phase;

/// How far another replica's clock may be ahead of ours.
const SKEW: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub hold: Duration,
    pub answer: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cluster {
    #[default]
    Active,
    Paused,
    /// Or gone already.
    Deleting,
}

/// One Machine's wait. Its ID has its beginning in it, and is kept on the Machine, so the
/// deadline survives a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hold {
    pub id: String,
    since: Timestamp,
}

impl Hold {
    pub fn begin(machine: &Machine, now: Timestamp) -> Self {
        let id = format!("{}/{now:.3}", machine.uid());
        Self { id, since: now }
    }

    /// A record that a move or a restore copied from another Machine is none. Nor is one from
    /// the future, which would put off the deadline.
    pub fn of(machine: &Machine, now: Timestamp) -> Option<Self> {
        let id = machine.hold.clone()?;
        let (uid, since) = id.split_once('/')?;
        let since: Timestamp = since.parse().ok()?;
        (uid == machine.uid() && since.duration_since(now) <= SKEW).then_some(Self { id, since })
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        elapsed(self.since, now)
    }

    pub fn left(&self, now: Timestamp, limits: Limits) -> Duration {
        limits.hold.saturating_sub(self.age(now))
    }
}

fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    Leave,
    Release(Reason),
    /// Cluster API is still busy, and the balancer can let go meanwhile.
    Mark(Name),
    /// Cluster API waits for us, and there is no record of that yet.
    Begin,
    Hold(Name, Hold),
}

/// What the management cluster alone says about a Machine.
pub fn plan(
    machine: &Machine,
    cluster: Cluster,
    is_last: bool,
    now: Timestamp,
    limits: Limits,
) -> Plan {
    let (Some(hook), Some(deleted_at)) = (machine.hook, machine.deleted_at()) else {
        return Plan::Leave;
    };
    let node = match (cluster, &machine.node) {
        _ if machine.paused => return Plan::Leave,
        (Cluster::Paused, _) => return Plan::Leave,
        (Cluster::Deleting, _) => return Plan::Release(Reason::ClusterDeleting),
        _ if !machine.control_plane => return Plan::Release(Reason::NotControlPlane),
        _ if is_last => return Plan::Release(Reason::LastMachine),
        (_, None) => return Plan::Release(Reason::NoNode),
        (_, Some(node)) => node.clone(),
    };
    let waits = match (hook, machine.progress) {
        (Hook::PreDrain, _) | (_, Progress::AtPreTerminate) => true,
        (_, Progress::Begun) => false,
        // It may be waiting for us in words that we do not know.
        (_, Progress::Unreported) => elapsed(deleted_at, now) >= limits.answer,
    };
    match Hold::of(machine, now) {
        Some(hold) => Plan::Hold(node, hold),
        None if waits => Plan::Begin,
        None => Plan::Mark(node),
    }
}

/// What a look at the workload cluster showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sight {
    Unreachable(String),
    NoNode,
    Node(Node),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// Its kubelet has stopped reporting.
    pub dead: bool,
    pub marked: bool,
    pub hold: Option<String>,
    pub phase: Option<String>,
    pub released: Option<String>,
}

impl Sight {
    /// Why no answer is to be expected. A dead agent that has left its phase behind looks like
    /// a live one that defers, so only the deadline ends that wait.
    pub fn silence(&self) -> Option<Reason> {
        match self {
            Self::Unreachable(_) => Some(Reason::Unreachable),
            Self::Node(node) if node.dead => Some(Reason::NodeDead),
            Self::Node(node) if node.phase.is_none() => Some(Reason::NoAgent),
            Self::Node(_) | Self::NoNode => None,
        }
    }

    fn answer(&self, hold: &Hold) -> Option<Reason> {
        let node = match self {
            Self::Unreachable(_) => return None,
            Self::NoNode => return Some(Reason::NoNode),
            Self::Node(node) => node,
        };
        let ours = Some(&hold.id);
        let answered = node.marked && node.hold.as_ref() == ours && node.released.as_ref() == ours;
        answered.then(|| match &node.phase {
            None => Reason::Shadow,
            Some(phase) if phase == Phase::Drained.name() => Reason::Drained,
            Some(_) => Reason::AgentDeadline,
        })
    }
}

/// Why the hold ends now, if it does. `silent_for` is how long every look has had a silence.
pub fn judge(
    hold: &Hold,
    sight: &Sight,
    silent_for: Duration,
    now: Timestamp,
    limits: Limits,
) -> Option<Reason> {
    (sight.answer(hold))
        .or(sight.silence().filter(|_| silent_for >= limits.answer))
        .or(hold.left(now, limits).is_zero().then_some(Reason::Deadline))
}
