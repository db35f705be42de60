//! Keeps count of the handoff's restarts of the apiserver.
//!
//! A second SIGTERM kills an apiserver at once. And a kubelet backs off when a container exits
//! twice in ten minutes, which would leave that kubelet with no apiserver.

use std::time::Duration;

use super::Probe;
use super::timer::Timer;

/// A kubelet forgets a restart after ten minutes. It counts from the restart, not from our signal.
const KUBELETS_MEMORY: Duration = Duration::from_mins(11);
/// A kubelet's back-off begins with this, and doubles with each restart.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
/// From our signal to the exit, from which the kubelet counts.
const EXIT: Duration = Duration::from_secs(10);
/// Resets are better than a longer wait for the back-off.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// Each member that joins or leaves can list this one again. That must not restart it for ever.
const MOST_IN_A_DRAIN: u32 = 3;

/// Whether the apiserver may be restarted now. Without a kubelet, only `TooOften` matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Allowed,
    /// A kubelet would back off after an exit, but not if it stops the apiserver itself.
    ByKubelet,
    /// A kubelet would back off either way, for up to a minute more.
    Soon,
    /// The same, for longer.
    MuchLater,
    TooOften,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Restarts {
    /// The present apiserver has had its one SIGTERM.
    pub signalled: bool,
    /// It has been seen to act on it.
    is_stopping: bool,
    in_this_drain: u32,
    /// Those that a kubelet remembers.
    recent: u32,
    memory: Timer,
    back_off: Timer,
}

impl Restarts {
    pub fn remembering(signalled: bool, restarted_lately: bool) -> Self {
        let mut restarts = Self::default();
        if restarted_lately {
            (restarts.recent, restarts.memory) = (1, Timer::new(KUBELETS_MEMORY));
        }
        restarts.signalled = signalled;
        restarts
    }

    pub fn signal(&mut self) {
        self.back_off = Timer::new(FIRST_BACK_OFF * (1 << self.recent.min(5)) + EXIT);
        self.memory = Timer::new(KUBELETS_MEMORY);
        self.recent = self.recent.saturating_add(1);
        self.in_this_drain = self.in_this_drain.saturating_add(1);
        (self.signalled, self.is_stopping) = (true, false);
    }

    /// An apiserver that has begun to stop is never ready again, so a ready one is its successor.
    pub fn see_probe(&mut self, probe: Probe) {
        self.is_stopping |= self.signalled && matches!(probe, Probe::ShuttingDown | Probe::Refused);
        if self.is_stopping && probe == Probe::Ready {
            (self.signalled, self.is_stopping) = (false, false);
        }
    }

    pub fn end_drain(&mut self) {
        (self.signalled, self.is_stopping, self.in_this_drain) = (false, false, 0);
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.back_off.advance(elapsed);
        if !self.memory.advance(elapsed) {
            (self.recent, self.in_this_drain) = (0, 0);
        }
    }

    pub fn are_recent(&self) -> bool {
        self.recent > 0
    }

    pub fn next(&self) -> Restart {
        match self.back_off.left() {
            _ if self.in_this_drain >= MOST_IN_A_DRAIN => Restart::TooOften,
            Some(left) if left > LONGEST_WAIT => Restart::MuchLater,
            Some(_) => Restart::Soon,
            None if self.are_recent() => Restart::ByKubelet,
            None => Restart::Allowed,
        }
    }

    pub fn timers(&self) -> [Timer; 2] {
        [self.memory, self.back_off]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_the_kubelets_back_off_until_it_forgets() {
        let (mut restarts, second) = (Restarts::default(), Duration::from_secs(1));
        for wait in [20, 30, 50, 90] {
            restarts.signal();
            restarts.end_drain();
            assert_eq!(restarts.next() == Restart::MuchLater, wait > 60);
            restarts.advance(second * (wait - 1));
            assert_eq!(restarts.next(), Restart::Soon);
            restarts.advance(second);
            assert_eq!(restarts.next(), Restart::ByKubelet);
        }
        restarts.advance(second * 570);
        assert_eq!(restarts.next(), Restart::Allowed);
        assert_eq!(
            Restarts::remembering(false, true).next(),
            Restart::ByKubelet
        );
    }

    #[test]
    fn each_apiserver_gets_one_signal_and_each_drain_three() {
        let mut restarts = Restarts::default();
        for _ in 0..3 {
            assert_ne!(restarts.next(), Restart::TooOften);
            restarts.signal();
            for probe in [Probe::Ready, Probe::ShuttingDown, Probe::Failed] {
                restarts.see_probe(probe);
                assert!(restarts.signalled);
            }
            restarts.see_probe(Probe::Ready);
            assert!(!restarts.signalled);
        }
        assert_eq!(restarts.next(), Restart::TooOften);
    }
}
