//! Turns probes of the local /readyz into a verdict.

use std::time::Duration;

use super::timer::Timer;
use super::{Health, Timeouts};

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

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Readiness {
    health: Health,
    last: Option<Probe>,
    errors: Timer,
    forbidden: Timer,
}

impl Readiness {
    /// Starts from the last agent's verdict, so that a restart during a stall ejects nobody.
    pub fn new(health: Health) -> Self {
        Self {
            health,
            last: None,
            errors: Timer::STOPPED,
            forbidden: Timer::STOPPED,
        }
    }

    pub fn observe(&mut self, probe: Probe, took: Duration, timeouts: &Timeouts) {
        self.last = Some(probe);
        let erring = matches!(probe, Probe::Failed | Probe::NoAnswer);
        // The trouble began when the probe did, not when it ended.
        (self.errors).run_while(erring, timeouts.errors.saturating_sub(took));
        (self.forbidden).run_while(probe == Probe::Forbidden, timeouts.forbidden);
        self.advance(Duration::ZERO);
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.errors.advance(elapsed);
        self.forbidden.advance(elapsed);
        let stopped = matches!(self.last, Some(Probe::ShuttingDown | Probe::Refused));
        // An expired credential reaches all members at once, and must not empty the pool.
        if self.is_steady() || self.forbidden.ran_out() {
            self.health = Health::Ready;
        } else if (stopped || self.errors.ran_out()) && self.health == Health::Ready {
            self.health = Health::Unready;
        }
    }

    pub fn health(&self) -> Health {
        self.health
    }

    pub fn last(&self) -> Option<Probe> {
        self.last
    }

    /// Its last probe failed, though that may not have lasted long enough to count.
    pub fn is_failing(&self) -> bool {
        use Probe::{Failed, NoAnswer, Refused, ShuttingDown};
        matches!(self.last, Some(Failed | NoAnswer | Refused | ShuttingDown))
    }

    /// It has been ready and is not now, but a TCP monitor would still keep it in the pool.
    pub fn fails_but_listens(&self) -> bool {
        let listens = !matches!(self.last, None | Some(Probe::ShuttingDown | Probe::Refused));
        self.health == Health::Unready && listens
    }

    /// It has been ready, and now answers that it is not, or hangs. That may not have lasted yet.
    pub fn is_ailing(&self) -> bool {
        self.health != Health::NeverReady
            && matches!(self.last, Some(Probe::Failed | Probe::NoAnswer))
    }

    /// Its last probe succeeded. A member can count as ready without that, for a while.
    pub fn is_steady(&self) -> bool {
        self.last == Some(Probe::Ready)
    }

    pub fn timers(&self) -> [Timer; 2] {
        [self.errors, self.forbidden]
    }
}
