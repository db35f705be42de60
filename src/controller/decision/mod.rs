//! What to do about one Machine. It has no clock and no I/O.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::machine::{DeletionProgress, Hook, Machine};
use super::release::ReleaseReason;
use crate::config::Name;
use crate::protocol::annotations::Phase;

/// How far another replica's clock may be ahead of ours.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);
/// An agent and its apiserver can outlive their kubelet. Such an agent withdraws within this time.
const SIGN_OF_LIFE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct HoldLimits {
    pub hold: Duration,
    pub answer: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClusterState {
    #[default]
    Active,
    Paused,
    /// Or gone already.
    Deleting,
}

/// The hold on one Machine's deletion. Its ID contains its start time and is stored on the
/// Machine, so the deadline survives a restart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MachineHold {
    pub id: String,
    since: Timestamp,
}

impl MachineHold {
    pub fn begin(machine: &Machine, now: Timestamp) -> Self {
        let id = format!("{}/{now:.3}", machine.uid());
        Self { id, since: now }
    }

    /// The hold that is recorded on `machine`. It ignores a record that a move or a restore copied
    /// from another Machine, and one from the future, which would postpone the deadline.
    pub fn of(machine: &Machine, now: Timestamp) -> Option<Self> {
        let id = machine.hold.clone()?;
        let (uid, since) = id.split_once('/')?;
        let since: Timestamp = since.parse().ok()?;
        (uid == machine.uid() && since.duration_since(now) <= CLOCK_SKEW)
            .then_some(Self { id, since })
    }

    pub fn age(&self, now: Timestamp) -> Duration {
        elapsed(self.since, now)
    }

    pub fn left(&self, now: Timestamp, limits: HoldLimits) -> Duration {
        limits.hold.saturating_sub(self.age(now))
    }
}

fn elapsed(since: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(since).try_into().unwrap_or_default()
}

#[derive(Debug, PartialEq, Eq)]
pub enum Plan {
    Leave,
    Release(ReleaseReason),
    /// Cluster API has not reached our hook yet. Mark the Node, so that the member withdraws early.
    Mark(Name),
    /// Cluster API waits on our hook. Record the start of the hold.
    Begin,
    Hold(Name, MachineHold),
}

/// The next step for a Machine, from what the management cluster alone shows.
pub fn plan(
    machine: &Machine,
    cluster: ClusterState,
    is_last: bool,
    now: Timestamp,
    limits: HoldLimits,
) -> Plan {
    let (Some(hook), Some(deleted_at)) = (machine.hook, machine.deleted_at()) else {
        return Plan::Leave;
    };
    let node = match (cluster, &machine.node) {
        _ if machine.paused => return Plan::Leave,
        (ClusterState::Paused, _) => return Plan::Leave,
        (ClusterState::Deleting, _) => return Plan::Release(ReleaseReason::ClusterDeleting),
        _ if !machine.control_plane => return Plan::Release(ReleaseReason::NotControlPlane),
        _ if is_last => return Plan::Release(ReleaseReason::LastMachine),
        (_, None) => return Plan::Release(ReleaseReason::NoNode),
        (_, Some(node)) => node.clone(),
    };
    let waits = match (hook, machine.progress) {
        (Hook::PreDrain, _) | (_, DeletionProgress::AtPreTerminate) => true,
        (_, DeletionProgress::Begun) => false,
        // It may be waiting on our hook, and report that with a reason that we do not know.
        (_, DeletionProgress::Unreported) => elapsed(deleted_at, now) >= limits.answer,
    };
    match MachineHold::of(machine, now) {
        Some(hold) => Plan::Hold(node, hold),
        None if waits => Plan::Begin,
        None => Plan::Mark(node),
    }
}

/// What the last request to the workload cluster showed of the Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeView {
    Unreachable(String),
    NoNode,
    Node(NodeState),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeState {
    /// When its kubelet stopped reporting, if it has.
    pub dead_since: Option<Timestamp>,
    /// Its agent has found that a firewall keeps it from its peers.
    pub cut_off: bool,
    pub marked: bool,
    pub hold: Option<String>,
    /// Text, since an agent of a later version may report a phase that we do not know.
    pub phase: Option<String>,
    pub released: Option<String>,
}

impl NodeState {
    fn is_serving(&self) -> bool {
        self.phase.as_deref() == Some(Phase::Serving.name())
    }

    fn has_withdrawn(&self) -> bool {
        let phases = [Phase::Withdrawing, Phase::HandingOff, Phase::Drained];
        (phases.iter()).any(|phase| self.phase.as_deref() == Some(phase.name()))
    }
}

impl NodeView {
    /// How long a silence must last to end the hold.
    fn patience(&self, now: Timestamp, limits: HoldLimits) -> Duration {
        match self {
            Self::Node(node) if !node.has_withdrawn() => {
                let dead_for = node.dead_since.map(|since| elapsed(since, now));
                let is_long_dead = dead_for >= Some(limits.answer);
                if is_long_dead {
                    SIGN_OF_LIFE
                } else {
                    limits.answer
                }
            }
            _ => limits.answer,
        }
    }

    /// Why no agent can be expected to answer, if so. A dead agent whose phase is still on the Node
    /// looks like a live one that defers, so only the deadline ends that wait.
    pub fn silence(&self) -> Option<ReleaseReason> {
        match self {
            Self::Unreachable(_) => Some(ReleaseReason::Unreachable),
            Self::Node(node) if node.dead_since.is_some() => Some(ReleaseReason::NodeDead),
            Self::Node(node) if node.phase.is_none() => Some(ReleaseReason::NoAgent),
            Self::Node(node) if node.cut_off && node.is_serving() => {
                Some(ReleaseReason::PeersUnreachable)
            }
            Self::Node(_) | Self::NoNode => None,
        }
    }

    fn answer(&self, hold: &MachineHold) -> Option<ReleaseReason> {
        let node = match self {
            Self::Unreachable(_) => return None,
            Self::NoNode => return Some(ReleaseReason::NoNode),
            Self::Node(node) => node,
        };
        let ours = Some(&hold.id);
        let answered = node.marked && node.hold.as_ref() == ours && node.released.as_ref() == ours;
        answered.then(|| match &node.phase {
            None => ReleaseReason::Shadow,
            Some(phase) if phase == Phase::Drained.name() => ReleaseReason::Drained,
            Some(_) => ReleaseReason::AgentDeadline,
        })
    }
}

/// Why the hold ends now, if it does. `silent_for` is how long [`NodeView::silence`] has
/// given a reason, without a break.
pub fn release_reason(
    hold: &MachineHold,
    view: &NodeView,
    silent_for: Duration,
    now: Timestamp,
    limits: HoldLimits,
) -> Option<ReleaseReason> {
    (view.answer(hold))
        .or(view
            .silence()
            .filter(|_| silent_for >= view.patience(now, limits)))
        .or(hold
            .left(now, limits)
            .is_zero()
            .then_some(ReleaseReason::Deadline))
}
