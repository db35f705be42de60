//! What has been seen of one path since the member began to fail its check.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};

use super::pulse::Pulse;
use crate::timers::{PathTimer, Timers};

/// How the agent knows that a path has let go.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LetGo {
    /// Canaries, or the balancer itself, showed it.
    Seen,
    /// Its time has passed, and nothing showed otherwise.
    Assumed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Departure {
    /// Stays until something shows that the path has the member again.
    pub let_go: Option<LetGo>,
    /// The time since a check or a connection really failed, up to the path's own time.
    pub failing_for: Option<Duration>,
    pub timers: Timers<PathTimer>,
    /// `None` until a canary has come this way. Until so many more have gone another way, that may
    /// be chance.
    pub misses_due: Option<usize>,
    /// So many have missed the member that it must be out.
    pub is_missed: bool,
    /// Checks that the agent has failed, up to the longest fall.
    pub failed_checks: u32,
    /// Failed checks in a row, where their count may end the wait.
    pub counted: u32,
    /// It is trusted, and its last check said `DOWN`.
    pub says_down: bool,
    /// It checks both ports, and failing the agent's was not enough.
    pub needs_gate: bool,
    /// It showed that it has the member when it was overdue, and has not stopped doing so.
    pub ignores_checks: bool,
    pub pulse: Option<Pulse>,
    pub trials: u8,
    /// Its connections that called for canaries, after the member had been let go.
    pub looks: u8,
}

impl Departure {
    pub fn see_failure(&mut self) {
        self.failing_for.get_or_insert_default();
    }

    pub fn has_failed(&self) -> bool {
        self.failing_for.is_some()
    }

    /// Something shows that the path has the member, which stands for `time`.
    pub fn contradict(&mut self, time: Duration) {
        if self.let_go.take().is_some() {
            // The balancer has taken the member back, so the old proof is void.
            (self.is_missed, self.says_down) = (false, false);
            self.timers.stop(PathTimer::Overdue);
        }
        self.ignores_checks |= self.is_overdue();
        self.timers.extend(PathTimer::InPool, time);
    }

    pub fn is_contradicted(&self) -> bool {
        self.timers.is_running(PathTimer::InPool)
            || self.timers.is_running(PathTimer::SaysUp)
            || self.awaits_misses()
    }

    pub fn awaits_misses(&self) -> bool {
        self.misses_due > Some(0)
    }

    pub fn is_overdue(&self) -> bool {
        self.timers.ran_out(PathTimer::Overdue)
    }

    /// Not even proof ends the wait while this holds.
    pub fn is_vetoed(&self) -> bool {
        self.timers.is_running(PathTimer::Clients) || self.timers.is_running(PathTimer::SaysUp)
    }

    /// HAProxy says `DOWN` of one server, and may still send canaries to the member as a backup.
    pub fn is_down(&self) -> bool {
        self.says_down && !self.awaits_misses()
    }
}
