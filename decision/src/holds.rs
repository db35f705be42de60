//! Holds: stops that wait for this member to be drained, each until a deadline.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Phase;
use crate::marks::Marks;

const ANNOTATION: &str = "annotation:";
/// An annotation's hold whose value starts with this is that of `drain --node --wait`.
pub const COMMAND_HOLD: &str = "command-";

/// The key of the hold that an annotation with this value asks for.
pub fn annotation_hold(id: &str) -> String {
    format!("{ANNOTATION}{id}")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HoldKind {
    /// `drain --wait`. When it times out, its caller gets an error and stops nothing.
    Command,
    /// The apiserver's preStop hook, which also marks the member. It waits only until the balancer
    /// and the Service have let go, since the SIGTERM that follows does the handoff.
    Prestop { listener: Option<u32> },
    /// The guard. It is evicted right after a cordon, which the agent may not have seen yet.
    Guard,
    /// Any other stop, which goes ahead at its deadline.
    Stop,
}

/// Why a hold no longer waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Release {
    Drained,
    /// No new client comes, which is all that the preStop hook waits for.
    LetGo,
    Deadline,
    /// Shadow mode holds nothing.
    Shadow,
    /// Every mark ended, so there is nothing to wait for.
    Unmarked,
    /// The hook would only keep an apiserver that does not work from restarting.
    Unready,
    /// The hook would wait for another member, and there is none.
    Alone,
    /// The hook would use up the few seconds that the apiserver has to move its clients.
    HostShutdown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hold {
    pub kind: HoldKind,
    /// Not in the table of timers, because it also counts time in which the agent was frozen.
    deadline: Duration,
    pub release: Option<Release>,
}

impl Hold {
    /// The time to its deadline, while it waits.
    pub fn left(&self) -> Option<Duration> {
        Some(self.deadline).filter(|left| !left.is_zero())
    }
}

/// The facts on which holds are released.
#[derive(Clone, Copy)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct HoldInputs {
    pub phase: Phase,
    pub shadow: bool,
    /// `None` if the member has no mark, but a guard waits for the Node to be read again.
    pub is_marked: Option<bool>,
    /// Canaries that were sent for the waiting stop are not back yet, or the leaders are moving.
    pub awaits_results: bool,
    /// The member is leaving the Service, and Pods may still come.
    pub awaits_pods: bool,
    /// The handoff has signalled the apiserver, and Pods may still come.
    pub is_unlisting: bool,
    /// Why a preStop hook has nothing to gain by waiting.
    pub hook_is_useless: Option<Release>,
    pub refused: Refused,
}

/// The holds that go on waiting on a drained member, since etcd cannot spare it.
#[derive(Clone, Copy)]
pub enum Refused {
    None,
    Commands,
    /// The hook's stop restarts only the apiserver.
    AllButTheHook,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holds(BTreeMap<String, Hold>);

impl Holds {
    pub fn all(&self) -> &BTreeMap<String, Hold> {
        &self.0
    }

    /// Says whether the hold is new. Opening it again can only bring its deadline forward.
    pub fn open(&mut self, id: String, limit: Duration, kind: HoldKind) -> bool {
        let is_new = !self.0.contains_key(&id);
        let hold = Hold {
            kind,
            deadline: limit,
            release: None,
        };
        let hold = self.0.entry(id).or_insert(hold);
        hold.deadline = hold.deadline.min(limit);
        is_new
    }

    pub fn close(&mut self, id: &str) {
        self.0.remove(id);
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for hold in self.0.values_mut() {
            hold.deadline = hold.deadline.saturating_sub(elapsed);
        }
    }

    /// The time left on each hold that waits.
    pub fn waiting(&self) -> impl Iterator<Item = Duration> + Clone {
        self.0.values().filter_map(Hold::left)
    }

    /// The time until the first stop goes ahead regardless.
    pub fn next_stop(&self) -> Option<Duration> {
        let stops = self
            .0
            .values()
            .filter(|hold| hold.kind != HoldKind::Command);
        stops.filter_map(Hold::left).min()
    }

    /// An annotation is a hold only while there is a mark, so the two may come in any order.
    /// Says whether there is a new one.
    pub fn follow_annotations(&mut self, marks: &Marks, limit: Duration) -> bool {
        let asked = marks.asked_holds().filter(|_| marks.any());
        let asked: Vec<_> = asked.map(annotation_hold).collect();
        self.0
            .retain(|id, _| !id.starts_with(ANNOTATION) || asked.contains(id));
        let mut any_new = false;
        for id in asked {
            let is_command = id[ANNOTATION.len()..].starts_with(COMMAND_HOLD);
            let kind = if is_command {
                HoldKind::Command
            } else {
                HoldKind::Stop
            };
            any_new |= self.open(id, limit, kind);
        }
        any_new
    }

    /// Releases those that need wait no longer, and says whether a stop goes ahead now.
    pub fn release(&mut self, now: HoldInputs) -> bool {
        let mut stop_goes_ahead = false;
        for hold in self.0.values_mut().filter(|hold| hold.release.is_none()) {
            let is_hook = matches!(hold.kind, HoldKind::Prestop { .. });
            let is_over = hold.deadline.is_zero();
            let is_sure = !now.awaits_results || is_over;
            let is_refused = match now.refused {
                Refused::None => false,
                Refused::Commands => hold.kind == HoldKind::Command,
                Refused::AllButTheHook => !is_hook,
            };
            let release = match (now.phase, now.hook_is_useless) {
                _ if now.shadow => Release::Shadow,
                // The kubelet's SIGTERM would be the second, which ends an apiserver at once.
                _ if is_hook && now.is_unlisting && !is_over => continue,
                (Phase::Drained, _) if is_sure && !is_refused => Release::Drained,
                (Phase::HandingOff, _) if is_sure && is_hook && !now.awaits_pods => Release::LetGo,
                _ if !now.is_marked.unwrap_or(hold.kind == HoldKind::Guard) => Release::Unmarked,
                (_, Some(why)) if is_hook => why,
                _ if is_over => Release::Deadline,
                _ => continue,
            };
            (hold.release, hold.deadline) = (Some(release), Duration::ZERO);
            stop_goes_ahead |= match release {
                Release::Shadow | Release::Unmarked => false,
                Release::Deadline => hold.kind != HoldKind::Command,
                _ => true,
            };
        }
        stop_goes_ahead
    }
}
