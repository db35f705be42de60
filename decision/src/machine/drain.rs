//! From withdrawn to drained. A member is drained when nothing leads clients to it any more: not
//! the balancer, a floating address, an open connection or the `kubernetes` Service.

use std::net::SocketAddr;
use std::time::Duration;

use super::{Address, Decision};
use crate::handoff::HandoffStep;
use crate::holds::HoldInputs;
use crate::phase::{Intent, State};
use crate::timers::Timer;
use crate::{Blocker, Cause, Method, Phase, Probe, Release, Stuck};

/// The time that a floating address gets to move, beyond the detection time. kube-vip's Lease
/// lasts 15 s.
const ELECTION: Duration = Duration::from_secs(20);
/// A count can fail for a moment, as when descriptors run out, or for good, with no `sock_diag`.
const COUNT_TIMEOUT: Duration = Duration::from_secs(5);

impl Decision {
    pub(super) fn follow_drain(&mut self) {
        if self.is_shadow() {
            self.address = Address::Elsewhere;
        }
        let let_go = self.paths.let_go(&path_inputs!(self));
        if self.state.let_go().is_some() && (self.holds_address() || let_go.is_none()) {
            self.await_paths();
        }
        let patience = self.paths.timing.detection_time() + ELECTION;
        (self.timers).run_while(Timer::AddressMove, self.wants_address_moved(), patience);
        if !matches!(
            self.state,
            State::Withdrawing { .. } | State::HandingOff { .. }
        ) {
            self.timers.stop(Timer::Uncounted);
        }

        if let State::Withdrawing { connections, .. } = self.state {
            match (let_go, &self.blockers()[..]) {
                (Some(how), []) => {
                    let step = HandoffStep::Waiting;
                    self.state = State::HandingOff {
                        how,
                        connections,
                        step,
                    };
                }
                // More clients may come, so they have to be counted again.
                _ => {
                    self.state = State::Withdrawing {
                        connections,
                        is_final_count: false,
                    }
                }
            }
        }
        if let State::Drained(how) = self.state
            && self.must_leave_service()
        {
            self.state = State::HandingOff {
                how,
                connections: 0,
                step: HandoffStep::Waiting,
            };
        }
        if let State::HandingOff { how, .. } = self.state
            && self.blockers().is_empty()
        {
            self.state = State::Drained(how);
        }
    }

    /// What keeps the member from its next phase.
    pub(super) fn blockers(&self) -> Vec<Blocker> {
        let mut blockers = Vec::new();
        match self.state {
            State::Staying(Intent::None) | State::Drained(_) => {}
            State::Staying(Intent::Announced) => blockers.push(Blocker::Round),
            State::Staying(Intent::Deferred(why)) => blockers.push(Blocker::Peers(why)),
            State::Withdrawing { is_final_count, .. } => {
                if self.timers.ran_out(Timer::AddressMove) {
                    blockers.push(Blocker::Stuck(Stuck::AddressStays));
                } else if self.holds_address() {
                    blockers.push(Blocker::Address);
                }
                blockers.extend(self.paths.blocker(&path_inputs!(self)));
                if blockers.is_empty() && !is_final_count {
                    blockers.push(Blocker::Count);
                }
            }
            State::HandingOff { connections, .. } => {
                let has_stop = self.stop_is_near();
                blockers.extend((connections > 0).then_some(Blocker::Connections { has_stop }));
                blockers.extend(
                    self.awaits_service()
                        .then_some(Blocker::Service { has_stop }),
                );
            }
        }
        blockers
    }

    pub(super) fn see_connections(&mut self, count: Option<usize>) {
        (self.timers).run_while(Timer::Uncounted, count.is_none(), COUNT_TIMEOUT);
        let Some(count) = count.or(self.timers.ran_out(Timer::Uncounted).then_some(0)) else {
            return;
        };
        match &mut self.state {
            State::Withdrawing {
                connections,
                is_final_count,
            } => {
                (*connections, *is_final_count) = (count, true);
            }
            State::HandingOff { connections, .. } => *connections = count,
            State::Staying(_) | State::Drained(_) => {}
        }
    }

    /// Tells the paths what this probe shows of the API port, against the last one.
    pub(super) fn follow_port(&mut self, probe: Probe) {
        let (last, is_held) = (self.readiness.last, self.holds.waiting().next().is_some());
        let is_judged = !self.state.is_withdrawn() || (is_held && self.phase() != Phase::Drained);
        if probe == Probe::Refused {
            self.paths.see_closed_port(&self.policy.timeouts);
            self.see_crash();
        } else if last == Some(Probe::Refused) && is_judged && !self.restarts.has_signalled() {
            // It crashed, and no canary or client could show a path meanwhile.
            self.paths.begin_departure();
        } else if probe == Probe::ShuttingDown && last != Some(probe) && !is_held {
            self.paths.see_unheld_stop(&self.policy.timeouts);
        }
    }

    pub(super) fn has_mark(&self, wanted: fn(Cause) -> bool) -> bool {
        self.marks.causes().any(wanted)
    }

    /// A bare mark may be taken back, so only a stop that is sure to come disturbs clients.
    pub(super) fn stop_is_coming(&self) -> bool {
        self.has_mark(|cause| matches!(cause, Cause::NodeDeleting | Cause::NodeGone))
            || self.holds.waiting().next().is_some()
    }

    /// Every client comes through the holder of a floating address, so a handoff there would
    /// refuse them all.
    fn holds_address(&self) -> bool {
        matches!(self.address, Address::Here(_))
    }

    pub(super) fn wants_address_moved(&self) -> bool {
        self.holds_address()
            && matches!(self.state, State::Withdrawing { .. })
            && self.stop_is_coming()
    }

    pub(super) fn see_address(&mut self, here: Option<SocketAddr>) {
        self.paths.floats |= here.is_some();
        let may_reset = self.is_out() && self.policy.handoff.method != Method::None;
        self.address = match (here, self.address) {
            (Some(address), _) => Address::Here(address),
            (None, Address::Here(address) | Address::Left(address)) if may_reset => {
                Address::Left(address)
            }
            (None, _) => Address::Elsewhere,
        };
    }

    /// The member may have withdrawn long ago. The balancer may have taken it back, or been mended.
    pub(super) fn verify_for_a_new_hold(&mut self) {
        self.leaders.look_again();
        if self.is_out() {
            self.paths.refresh(&path_inputs!(self));
        }
    }

    pub(super) fn hold_inputs(&self) -> HoldInputs {
        let is_deferred = matches!(self.state, State::Staying(Intent::Deferred(_)));
        let hook_is_useless =
            if self.has_mark(|cause| matches!(cause, Cause::HostShutdown | Cause::Logind)) {
                Some(Release::HostShutdown)
            } else if self.readiness.last.is_some() && !self.readiness.is_ready() {
                Some(Release::Unready)
            } else {
                (is_deferred && self.peers.are_known() && self.peers.all.is_empty())
                    .then_some(Release::Alone)
            };
        HoldInputs {
            phase: self.phase(),
            shadow: self.is_shadow(),
            is_marked: (!self.guard_awaits_node()).then(|| self.marks.any()),
            awaits_results: self.paths.canaries.is_awaited()
                || self.timers.is_running(Timer::Elections),
            awaits_pods: self.is_leaving_service() || self.timers.is_running(Timer::ServiceMargin),
            is_unlisting: self.restarts.has_signalled()
                && self.readiness.last != Some(Probe::Refused)
                && self.timers.is_running(Timer::ServiceMargin),
            hook_is_useless,
            refused: self.refused_holds(),
        }
    }

    /// A guard is evicted right after a cordon, which the watch may not have shown yet.
    pub(super) fn guard_awaits_node(&self) -> bool {
        self.awaits_node && !self.marks.any()
    }
}
