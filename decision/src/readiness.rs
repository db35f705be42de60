//! Turns probes of the local /readyz into a verdict.

use std::time::Duration;

use crate::Timeouts;
use crate::timers::{Timer, Timers};

/// The outcome of one request for /readyz.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Probe {
    Ready,
    /// It answered that it is not ready.
    Failed,
    /// No answer in time, or a broken connection.
    NoAnswer,
    /// Its `shutdown` check fails.
    ShuttingDown,
    /// Nothing listens there.
    Refused,
    /// 401 or 403.
    Forbidden,
    /// Its certificate does not verify.
    Untrusted,
}

impl Probe {
    /// The apiserver is stopping, or has stopped.
    pub fn shows_stop(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Refused)
    }
}

/// What the probes add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    NeverReady,
    Ready,
    Unready,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Readiness {
    pub health: Health,
    pub last: Option<Probe>,
    /// It has never been ready, and was seen with its port closed or missing from the Service.
    pub is_joining: bool,
}

impl Readiness {
    pub fn observe(
        &mut self,
        probe: Probe,
        took: Duration,
        timeouts: &Timeouts,
        timers: &mut Timers<Timer>,
    ) {
        self.last = Some(probe);
        let erring = matches!(probe, Probe::Failed | Probe::NoAnswer);
        // The trouble began when the probe did, not when it ended.
        timers.run_while(Timer::Errors, erring, timeouts.errors.saturating_sub(took));
        timers.run_while(
            Timer::Forbidden,
            probe == Probe::Forbidden,
            timeouts.forbidden,
        );
    }

    pub fn follow(&mut self, timers: &Timers<Timer>) {
        let has_failed = self.is_stopping() || timers.ran_out(Timer::Errors);
        // An expired credential reaches all members at once, and must not empty the pool.
        if self.is_steady() || timers.ran_out(Timer::Forbidden) {
            self.health = Health::Ready;
        } else if has_failed && self.is_ready() {
            self.health = Health::Unready;
        }
    }

    pub fn is_ready(&self) -> bool {
        self.health == Health::Ready
    }

    /// It has never been ready, or has restarted and still answers 403.
    pub fn is_starting(&self) -> bool {
        self.health == Health::NeverReady
            || (self.health == Health::Unready && self.last == Some(Probe::Forbidden))
    }

    pub fn is_stopping(&self) -> bool {
        self.last.is_some_and(Probe::shows_stop)
    }

    /// Its last probe failed, though that may not have lasted long enough to count.
    pub fn is_failing(&self) -> bool {
        use Probe::{Failed, NoAnswer, Refused, ShuttingDown};
        matches!(self.last, Some(Failed | NoAnswer | Refused | ShuttingDown))
    }

    /// It has been ready and is not now, but a TCP monitor would still keep it in the pool.
    pub fn fails_but_listens(&self) -> bool {
        self.health == Health::Unready
            && !matches!(self.last, None | Some(Probe::Refused | Probe::Forbidden))
    }

    /// It has been ready, and its last probe failed or hung. It may still count as ready.
    pub fn is_ailing(&self) -> bool {
        self.health != Health::NeverReady
            && matches!(self.last, Some(Probe::Failed | Probe::NoAnswer))
    }

    /// Its last probe succeeded. A member can count as ready without that, for a while.
    pub fn is_steady(&self) -> bool {
        self.last == Some(Probe::Ready)
    }
}
