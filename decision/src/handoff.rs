//! Decides whether the apiserver can be restarted to move its clients, and by which signal.
//!
//! A second SIGTERM kills an apiserver at once. And a kubelet backs off when a container exits
//! twice in ten minutes, which would leave that kubelet with no apiserver and its Node `NotReady`.

use std::time::Duration;

use crate::memory::StoredRestarts;
use crate::timers::{Timer, Timers};
use crate::{Probe, Target};

/// A kubelet forgets a restart after ten minutes. It counts from the restart, not from the signal.
const KUBELETS_MEMORY: Duration = Duration::from_mins(11);
/// A kubelet's back-off begins with this, and doubles with each restart.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);
/// From the signal to the apiserver's exit, from which the kubelet counts its back-off.
const EXIT: Duration = Duration::from_secs(10);
/// Resets are better than a longer wait for the back-off.
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// Each member that joins or leaves can list this one again. That must not restart it for ever.
const MOST_IN_A_DRAIN: u32 = 3;

/// How far the handoff has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HandoffStep {
    /// For a stop that needs the handoff, or for the signalled apiserver to move its clients.
    Waiting,
    Inspecting,
    /// The signal waits for a kubelet's back-off to end, or for Pods to stop coming.
    Inspected(Inspection),
    Signalling(Target),
    Resetting,
}

/// How the apiserver's process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Inspection {
    /// It has a grace period for watches. Without one they keep it until they are reset.
    pub ends_watches: bool,
    /// How long it goes on serving after SIGTERM.
    pub shutdown_delay: Duration,
    pub runs: Runs,
}

/// Where the apiserver runs. In a container, a kubelet restarts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Runs {
    OnTheHost,
    /// In a Pod whose sandbox is a process, as with containerd.
    BesideASandbox,
    /// In a Pod with no such process, as with CRI-O.
    WithNoSandbox,
}

/// The member's place in the `kubernetes` Service.
#[derive(Clone, Copy)]
pub enum ServiceAtSignal {
    /// No policy would keep the restarted apiserver out.
    TakesItBack,
    /// Only the signal can remove it.
    Listed,
    /// Pods may come for this long yet.
    Leaving(Duration),
    Left,
}

/// Why the handoff resets connections instead of restarting the apiserver.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum NoRestart {
    #[error("{0}")]
    CannotSignal(String),
    #[error("it runs without --shutdown-watch-termination-grace-period=5s")]
    KeepsWatches,
    #[error("it has been three times in this drain")]
    TooOften,
    #[error("its kubelet would back off")]
    BackOff,
    #[error("its kubelet would back off, and {0}")]
    CannotSignalSandbox(String),
    #[error("it has had its one SIGTERM")]
    SignalIgnored,
}

/// Whether the present apiserver has had its one SIGTERM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Signalled {
    #[default]
    No,
    /// The agent has yet to report it as sent. An order that ends first may never be obeyed.
    Ordered,
    Yes,
    /// By an earlier agent, so its stop may have gone unseen, as in a reboot.
    Earlier,
    /// It has also been seen to stop.
    Stopping,
    /// It has closed its port, so whatever answers there next is another process.
    Gone,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Restarts {
    signalled: Signalled,
    in_this_drain: u32,
    /// Those that a kubelet remembers.
    recent: u32,
    /// Why the last attempt in this drain was given up.
    pub failure: Option<NoRestart>,
}

impl Restarts {
    pub fn remembering(stored: &StoredRestarts, timers: &mut Timers<Timer>) -> Self {
        timers.run_while(
            Timer::KubeletMemory,
            stored.restarted_lately,
            KUBELETS_MEMORY,
        );
        Self {
            signalled: if stored.signalled {
                Signalled::Earlier
            } else {
                Signalled::No
            },
            recent: stored.restarted_lately.into(),
            ..Self::default()
        }
    }

    pub fn memory(&self) -> StoredRestarts {
        StoredRestarts {
            signalled: self.has_signalled(),
            restarted_lately: self.recent > 0,
        }
    }

    pub fn has_signalled(&self) -> bool {
        self.signalled != Signalled::No
    }

    pub fn awaits_report(&self) -> bool {
        self.signalled == Signalled::Ordered
    }

    pub fn has_restarted(&self) -> bool {
        self.in_this_drain > 0
    }

    /// Whom to signal now, or `None` to wait.
    pub fn choose(
        &self,
        apiserver: Inspection,
        service: ServiceAtSignal,
        timers: &Timers<Timer>,
    ) -> Result<Option<Target>, NoRestart> {
        let back_off = timers.left(Timer::BackOff).unwrap_or_default();
        let protects_pods = match service {
            ServiceAtSignal::TakesItBack => false,
            ServiceAtSignal::Listed => !apiserver.shutdown_delay.is_zero(),
            ServiceAtSignal::Leaving(_) | ServiceAtSignal::Left => true,
        };
        if !apiserver.ends_watches && !protects_pods {
            Err(NoRestart::KeepsWatches)
        } else if matches!(service, ServiceAtSignal::Leaving(time) if time > apiserver.shutdown_delay)
        {
            Ok(None)
        } else if self.in_this_drain >= MOST_IN_A_DRAIN {
            Err(NoRestart::TooOften)
        } else if apiserver.runs == Runs::OnTheHost || self.recent == 0 {
            Ok(Some(Target::Apiserver))
        } else if apiserver.runs == Runs::WithNoSandbox {
            // The kubelet will delay its start. The first delay is too short to cost the Node its
            // readiness, and a later one may not be.
            let is_short = self.recent == 1;
            (is_short.then_some(Some(Target::Apiserver))).ok_or(NoRestart::BackOff)
        } else if back_off > LONGEST_WAIT {
            Err(NoRestart::BackOff)
        } else {
            // A kubelet stops and starts a Pod whose sandbox has ended, all in one step. It then
            // counts its back-off from the exit before, which is long enough ago.
            Ok(back_off.is_zero().then_some(Target::Sandbox))
        }
    }

    /// Called as the signal is ordered, so that it is stored before it is sent.
    pub fn record_signal(&mut self, timers: &mut Timers<Timer>) {
        timers.start(
            Timer::BackOff,
            FIRST_BACK_OFF * (1 << self.recent.min(5)) + EXIT,
        );
        timers.start(Timer::KubeletMemory, KUBELETS_MEMORY);
        self.recent = self.recent.saturating_add(1);
        self.in_this_drain += 1;
        (self.signalled, self.failure) = (Signalled::Ordered, None);
    }

    pub fn see_sent_signal(&mut self) {
        if self.awaits_report() {
            self.signalled = Signalled::Yes;
        }
    }

    /// The signal that was ordered was not sent, so no kubelet counts a restart.
    pub fn take_back_signal(&mut self, timers: &mut Timers<Timer>) {
        timers.stop(Timer::BackOff);
        self.recent = self.recent.saturating_sub(1);
        self.in_this_drain = self.in_this_drain.saturating_sub(1);
        self.signalled = Signalled::No;
    }

    /// An apiserver that has begun to stop is never ready again, so a ready one is its successor.
    pub fn see_probe(&mut self, probe: Probe) {
        self.signalled = match self.signalled {
            Signalled::No => Signalled::No,
            _ if probe == Probe::Refused => Signalled::Gone,
            Signalled::Ordered | Signalled::Yes | Signalled::Earlier
                if probe == Probe::ShuttingDown =>
            {
                Signalled::Stopping
            }
            Signalled::Stopping | Signalled::Gone if probe == Probe::Ready => Signalled::No,
            same => same,
        };
    }

    pub fn follow(&mut self, is_marked: bool, is_ready: bool, timers: &Timers<Timer>) {
        if !is_marked {
            (self.in_this_drain, self.failure) = (0, None);
            if self.signalled == Signalled::Gone
                || (self.signalled == Signalled::Earlier && is_ready)
            {
                self.signalled = Signalled::No;
            }
        }
        if !timers.is_running(Timer::KubeletMemory) {
            (self.recent, self.in_this_drain) = (0, 0);
            // Not sooner, since the next drain may meet the same process. But not never, since the
            // probes may have missed its stop.
            if !is_marked {
                self.signalled = Signalled::No;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ServiceAtSignal::Left;
    use super::*;

    const IN_A_POD: Inspection = Inspection {
        ends_watches: true,
        shutdown_delay: Duration::ZERO,
        runs: Runs::BesideASandbox,
    };

    #[test]
    fn the_wait_follows_the_kubelets_back_off_until_it_forgets() {
        let (mut restarts, mut timers) = (Restarts::default(), Timers::default());
        let second = Duration::from_secs(1);
        for wait in [20, 30, 50, 90] {
            restarts.record_signal(&mut timers);
            restarts.follow(false, true, &timers);
            assert_eq!(
                restarts.choose(IN_A_POD, Left, &timers) == Err(NoRestart::BackOff),
                wait > 60
            );
            timers.advance(second * (wait - 1));
            assert_eq!(restarts.choose(IN_A_POD, Left, &timers), Ok(None));
            timers.advance(second);
            assert_eq!(
                restarts.choose(IN_A_POD, Left, &timers),
                Ok(Some(Target::Sandbox))
            );
        }
        let mut next_timers = Timers::default();
        let next_agent = Restarts::remembering(&restarts.memory(), &mut next_timers);
        assert_eq!(
            next_agent.choose(IN_A_POD, Left, &next_timers),
            Ok(Some(Target::Sandbox))
        );
        timers.advance(second * 570);
        restarts.follow(false, true, &timers);
        assert_eq!(
            restarts.choose(IN_A_POD, Left, &timers),
            Ok(Some(Target::Apiserver))
        );
    }

    #[test]
    fn an_apiserver_that_is_ready_after_a_reboot_may_be_signalled_in_the_next_drain() {
        let (mut restarts, mut timers) = (Restarts::default(), Timers::default());
        restarts.record_signal(&mut timers);
        let mut next_agent = Restarts::remembering(&restarts.memory(), &mut timers);
        for (is_marked, is_ready, is_spent) in [
            (true, true, true),
            (false, false, true),
            (false, true, false),
        ] {
            next_agent.follow(is_marked, is_ready, &timers);
            assert_eq!(next_agent.has_signalled(), is_spent);
        }
    }

    #[test]
    fn with_no_sandbox_only_the_shortest_back_off_is_accepted() {
        let (mut restarts, mut timers) = (Restarts::default(), Timers::default());
        let apiserver = Inspection {
            runs: Runs::WithNoSandbox,
            ..IN_A_POD
        };
        for _ in 0..2 {
            let chosen = restarts.choose(apiserver, Left, &timers);
            assert_eq!(chosen, Ok(Some(Target::Apiserver)));
            restarts.record_signal(&mut timers);
        }
        assert_eq!(
            restarts.choose(apiserver, Left, &timers),
            Err(NoRestart::BackOff)
        );
    }

    #[test]
    fn a_signal_that_could_not_be_sent_is_no_restart() {
        let (mut restarts, mut timers) = (Restarts::default(), Timers::default());
        restarts.record_signal(&mut timers);
        restarts.take_back_signal(&mut timers);
        assert_eq!(restarts, Restarts::default());
    }

    #[test]
    fn each_apiserver_gets_one_signal_and_each_drain_three() {
        let (mut restarts, mut timers) = (Restarts::default(), Timers::default());
        for _ in 0..3 {
            assert_ne!(
                restarts.choose(IN_A_POD, Left, &timers),
                Err(NoRestart::TooOften)
            );
            restarts.record_signal(&mut timers);
            for probe in [Probe::Ready, Probe::ShuttingDown, Probe::Failed] {
                restarts.see_probe(probe);
                assert!(restarts.has_signalled());
            }
            restarts.see_probe(Probe::Ready);
            assert!(!restarts.has_signalled());
        }
        assert_eq!(
            restarts.choose(IN_A_POD, Left, &timers),
            Err(NoRestart::TooOften)
        );
    }
}
