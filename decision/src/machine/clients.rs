//! Orders what moves clients: the handoff's signal, and every reset.

use std::time::Duration;

use super::{Address, Decision, Streams};
use crate::handoff::HandoffStep;
use crate::phase::State;
use crate::timers::Timer;
use crate::{
    Blocker, Cause, Count, Inspection, Method, NoRestart, PathsView, Probe, ProcessOrder, Reset,
    Shed, Sources, Target,
};

/// An apiserver that is not stopping this long after the signal did not get it, or hangs. After a
/// signal to the sandbox, the kubelet takes a few seconds to send its SIGTERM.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a request in flight gets to end. Over TLS it looks like a stream, which never ends.
/// It cannot be longer: the member's Node stays Ready only if its apiserver is back about 26 s
/// after the port has closed. `docs/internals/stops.md` works that out.
const REQUEST_GRACE: Duration = Duration::from_secs(20);
/// The restarted kube-vip may win the election again, and is then signalled again after this.
const KUBE_VIP_PAUSE: Duration = Duration::from_secs(10);
/// A marked member's apiserver is probed more often than this.
const NEXT_PROBE: Duration = Duration::from_secs(1);
const BUSY_COUNT: Duration = Duration::from_millis(100);
/// A member that is only cordoned can keep its clients for days.
const QUIET_COUNT: Duration = Duration::from_secs(1);

impl Decision {
    pub(super) fn follow_clients(&mut self) {
        let step = self.due_step();
        let awaits_stop = step == Some(HandoffStep::Waiting)
            && self.restarts.has_signalled()
            && !self.readiness.is_stopping();
        (self.timers).run_while(Timer::Signal, awaits_stop, SIGNAL_TIMEOUT);
        match step.map(|step| self.next_step(step)) {
            Some(Ok(next)) => self.set_step(next),
            Some(Err(why)) => {
                self.give_up_restart(why);
                // The Service is no longer waited for, which may end the drain.
                return self.settle();
            }
            None => {}
        }
        let resets = self.due_step() == Some(HandoffStep::Resetting);
        (self.timers).run_while(Timer::BusyConnections, resets, REQUEST_GRACE);

        let handoff = &self.policy.handoff;
        let has_closed_port = self.readiness.last == Some(Probe::Refused)
            && self.marks.any()
            && !self.is_shadow()
            && handoff.method != Method::None
            && !handoff.is_sidecar;
        (self.timers).run_while(Timer::LastRequests, has_closed_port, REQUEST_GRACE);
        if !has_closed_port {
            self.streams = Streams::MayRemain;
        }
    }

    /// The handoff's step, while there are clients to move and a stop that needs them moved.
    fn due_step(&self) -> Option<HandoffStep> {
        let State::HandingOff {
            connections, step, ..
        } = self.state
        else {
            return None;
        };
        // A released stop may take a while, and the Service can list the member meanwhile.
        let is_needed = if self.can_leave_service() {
            (self.stop_is_coming() || self.released) && connections > 0
        } else if self.must_leave_service() {
            self.stop_is_coming() || self.released
        } else {
            self.stop_is_coming() && connections > 0
        };
        // An apiserver that is stopping, or that its kubelet will stop, moves its clients itself.
        let moves_them_itself = self.readiness.last == Some(Probe::ShuttingDown)
            || self.has_mark(Cause::is_signalled_by_kubelet);
        let is_allowed = self.policy.handoff.method != Method::None && !self.is_shadow();
        (is_needed && is_allowed && !moves_them_itself).then_some(step)
    }

    fn next_step(&mut self, step: HandoffStep) -> Result<HandoffStep, NoRestart> {
        use HandoffStep::{Inspected, Inspecting, Resetting, Signalling, Waiting};
        Ok(match step {
            Waiting if self.policy.handoff.method == Method::Reset => Resetting,
            Waiting | Inspecting | Inspected(_) if self.readiness.is_stopping() => Waiting,
            Waiting if self.restarts.awaits_report() => Inspecting,
            Waiting if self.timers.ran_out(Timer::Signal) => return Err(NoRestart::SignalIgnored),
            // Only Pods of a brief relisting are left, and an operator may be at work on the host.
            Waiting
                if self.can_leave_service()
                    && !self.restarts.has_signalled()
                    && (!self.stop_is_coming() || self.restarts.has_restarted()) =>
            {
                if self.awaits_service() {
                    Waiting
                } else {
                    Resetting
                }
            }
            // In `Signalling`, the apiserver was replaced before the signal could be sent.
            Waiting | Signalling(_) if !self.restarts.has_signalled() => Inspecting,
            Inspected(apiserver) => {
                match (self.restarts).choose(apiserver, self.service_at_signal(), &self.timers)? {
                    Some(target) => {
                        self.restarts.record_signal(&mut self.timers);
                        Signalling(target)
                    }
                    None => step,
                }
            }
            same => same,
        })
    }

    fn set_step(&mut self, next: HandoffStep) {
        if let State::HandingOff { step, .. } = &mut self.state {
            *step = next;
        }
    }

    fn give_up_restart(&mut self, why: NoRestart) {
        self.restarts.failure = Some(why);
        self.set_step(HandoffStep::Resetting);
    }

    pub(super) fn see_inspection(&mut self, outcome: Result<Inspection, String>) {
        match outcome {
            _ if self.due_step() != Some(HandoffStep::Inspecting) => {}
            // The agent obeys these orders one at a time, so it would have reported a signal first.
            _ if self.restarts.awaits_report() => {
                self.restarts.take_back_signal(&mut self.timers);
                self.set_step(HandoffStep::Waiting);
            }
            Ok(apiserver) => self.set_step(HandoffStep::Inspected(apiserver)),
            Err(why) => {
                self.timers.start(Timer::Missing, NEXT_PROBE);
                self.give_up_restart(NoRestart::CannotSignal(why));
            }
        }
    }

    /// An apiserver that could not be inspected had only crashed, so the handoff tries its successor.
    pub(super) fn see_crash(&mut self) {
        if self.timers.is_running(Timer::Missing) {
            self.restarts.failure = None;
            self.set_step(HandoffStep::Waiting);
        }
    }

    pub(super) fn see_signal(&mut self, target: Target, outcome: Result<(), String>) {
        match (target, outcome) {
            (Target::KubeVip, _) => self.timers.start(Timer::KubeVip, KUBE_VIP_PAUSE),
            (_, Ok(())) => {
                self.restarts.see_sent_signal();
                self.set_step(HandoffStep::Waiting);
                // The apiserver unlists itself at SIGTERM. A later read corrects this if it did not.
                self.see_listing(false);
            }
            (_, Err(why)) => {
                self.restarts.take_back_signal(&mut self.timers);
                self.give_up_restart(match target {
                    Target::Sandbox => NoRestart::CannotSignalSandbox(why),
                    _ => NoRestart::CannotSignal(why),
                });
            }
        }
    }

    pub(super) fn see_reset_begin(&mut self, reset: &Reset) {
        if matches!(reset, Reset::Shed(..)) {
            self.shedding.see_resets(&mut self.timers);
        }
    }

    pub(super) fn see_reset_end(&mut self, reset: &Reset) {
        match reset {
            Reset::Shed(path, _) => self.shedding.see_done(*path),
            Reset::Streams => self.streams = Streams::Ended,
            Reset::Stranded(address) if self.address == Address::Left(*address) => {
                self.address = Address::Elsewhere;
            }
            // A handoff's order stands until a count finds no connection.
            Reset::Counted { .. } | Reset::Stranded(_) => {}
        }
    }

    pub(super) fn process_order(&self) -> Option<ProcessOrder> {
        let moves_address = self.wants_address_moved()
            && self.policy.handoff.method == Method::Restart
            && !self.timers.is_running(Timer::KubeVip);
        match self.due_step() {
            Some(HandoffStep::Inspecting) => Some(ProcessOrder::Inspect),
            Some(HandoffStep::Signalling(target)) => Some(ProcessOrder::Signal(target)),
            _ => moves_address.then_some(ProcessOrder::Signal(Target::KubeVip)),
        }
    }

    /// There is one resetter, so the orders that it finishes at once come first.
    pub(super) fn reset_order(&self, paths: &PathsView) -> Option<Reset> {
        let configured = &self.policy.balancer.checkers;
        if let Address::Left(address) = self.address {
            Some(Reset::Stranded(address))
        } else if self.timers.ran_out(Timer::LastRequests) && self.streams == Streams::MayRemain {
            Some(Reset::Streams)
        } else if let Some(path) = self.shedding.order().filter(|_| !self.is_shadow()) {
            // No signal is sent, since an apiserver that hangs would not act on one.
            let sources = match path {
                Shed::Balancer => Sources::of_balancer(paths, configured),
                Shed::Everyone => Sources::other_hosts(configured),
            };
            Some(Reset::Shed(path, sources.that_have_let_go(paths)))
        } else {
            let spares_busy = self.timers.is_running(Timer::BusyConnections);
            (self.due_step() == Some(HandoffStep::Resetting))
                .then_some(Reset::Counted { spares_busy })
        }
    }

    pub(super) fn count_order(&self, paths: &PathsView, blockers: &[Blocker]) -> Option<Count> {
        let (is_busy, ignores_new) = match self.state {
            State::Staying(_) | State::Drained(_) => return None,
            State::Withdrawing { .. } => (blockers == [Blocker::Count], false),
            State::HandingOff { .. } => {
                // Pods go on arriving until kube-proxy has caught up, and the same GOAWAY moves
                // them. Any other new connection did not come by a path that a drain closes.
                let expects_pods =
                    self.readiness.last == Some(Probe::ShuttingDown) || self.awaits_service();
                (
                    self.due_step().is_some() || self.restarts.has_signalled(),
                    !expects_pods,
                )
            }
        };
        let configured = &self.policy.balancer.checkers;
        Some(Count {
            sources: match self.policy.handoff.method {
                // A Pod's connection may never end by itself, so only the balancer's are waited for.
                Method::None => Sources::of_balancer(paths, configured),
                Method::Restart | Method::Reset => Sources::other_hosts(configured),
            },
            ignores_new,
            interval: if is_busy { BUSY_COUNT } else { QUIET_COUNT },
        })
    }
}
