//! Weighs each piece of evidence about the balancer.

use std::time::Duration;

use super::{
    Balancer, BalancerInputs, CanaryResults, Check, CheckKind, Evidence, LetGo, ServerState,
};
use crate::{Phase, Policy};

impl Balancer {
    /// Says whether the evidence shows that a withdrawn member is in the pool.
    pub fn observe(&mut self, evidence: &Evidence, now: BalancerInputs, policy: &Policy) -> bool {
        let interval = self.timing.interval;
        match evidence {
            Evidence::Check(check) => return self.check(*check, now, policy),
            Evidence::Canaries(results) => return self.canaries(results, now, policy),
            // A TLS check of the API port is one connection in each interval.
            Evidence::Accepted { count, within } => {
                // One poll may gather several checks. The last of them may have come just now.
                let cost = interval * 3 / 4;
                let earlier_checks = within.as_millis() / cost.as_millis().max(1);
                let count = count.saturating_sub(earlier_checks.try_into().unwrap_or(u32::MAX));
                return self.connections(count, cost, now, policy);
            }
            // HAProxy may check a failing member faster: see its `fastinter` and `downinter`.
            Evidence::Refused(count) if self.refusals_matter(policy) => {
                let are_clients = self.connections(*count, interval / 4, now, policy);
                self.gate_has_hurt |= are_clients && self.canaries.is_sticky();
                return are_clients;
            }
            Evidence::Refused(_) => {}
            Evidence::AnyConnection { quiet } => {
                if let Some(departure) = &mut self.departure {
                    departure.any_connection(*quiet);
                }
            }
            Evidence::Endpoint(addresses) => {
                self.canaries.endpoint.clone_from(addresses);
                self.canaries.work &= !addresses.is_empty();
            }
        }
        false
    }

    /// A proxy that makes no checks may try this member for ever, and go on to the next each
    /// time. It gets as long as a monitor could need, in case its checks are only unseen.
    fn refusals_matter(&self, policy: &Policy) -> bool {
        let is_early =
            |departure: &super::Departure| departure.is_within_twice_the_detection_time();
        self.is_checked(policy) || self.departure.as_ref().is_some_and(is_early)
    }

    /// Connections are clients' once there are more than checks could explain. `cost` is the
    /// least time between two checks.
    fn connections(
        &mut self,
        count: u32,
        cost: Duration,
        now: BalancerInputs,
        policy: &Policy,
    ) -> bool {
        let checkers = self
            .history
            .intervals()
            .len()
            .max(self.learnt.all().len())
            .max(1);
        let cost = cost / u32::try_from(checkers).unwrap_or(1);
        let limit = self.timing.interval * 5 / 4;
        let load = self.connection_load + cost.saturating_mul(count.min(1000));
        // After overflow, drain one slot, so that the next check does not overflow it.
        self.connection_load = load.min(if load > limit {
            limit.saturating_sub(cost)
        } else {
            limit
        });
        let Some(departure) = self
            .departure
            .as_mut()
            .filter(|_| load > limit && !now.shadow)
        else {
            return false;
        };
        departure.clients_arrived(self.timing, &policy.timeouts);
        true
    }

    fn check(&mut self, check: Check, now: BalancerInputs, policy: &Policy) -> bool {
        let (timing, timeouts) = (self.timing, &policy.timeouts);
        let is_gates = self
            .checkers(policy)
            .iter()
            .any(|range| range.contains(&check.source));
        let series = self.history.record(check);
        let is_api_check = match check.kind {
            CheckKind::Handshake => true,
            CheckKind::Tls { .. } => series.is_some_and(|series| series.period.is_some()),
            CheckKind::Answered(_) | CheckKind::Refused => false,
        };
        if let Some(series) = series.filter(|_| policy.balancer.checkers.is_empty()) {
            (self.learnt).see(
                check,
                series,
                timing.interval,
                policy.balancer.monitor.interval,
            );
        }
        let got_through = is_api_check
            && is_gates
            && (self.pulse.as_mut()).is_some_and(|pulse| pulse.check_passed(check.age));
        if got_through {
            self.begin_departure(policy);
        }

        let trusted = self.trusted(policy);
        let is_trusted = trusted.iter().any(|range| range.contains(&check.source));
        // With the gate it is another check that decides.
        let decides =
            is_trusted && check.kind == CheckKind::Answered("http") && policy.gate_lease.is_none();
        let watched =
            (self.watch.left()).map_or(Duration::MAX, |left| timeouts.watch.saturating_sub(left));
        let tallied = decides.then(|| {
            self.tally
                .record(check, now.passing, &trusted, timing, watched)
        });
        // A count of failures means something only beside a fall that somebody gave.
        let may_count =
            !policy.balancer.checkers.is_empty() || policy.balancer.monitor.fall.is_some();
        let tallied = tallied
            .flatten()
            .filter(|how| may_count || *how == LetGo::Seen);
        if decides && check.reported == Some(ServerState::Up) {
            self.admission.confirm();
        }

        let Some(departure) = self.departure.as_mut().filter(|_| !now.shadow) else {
            return false;
        };
        match check.reported {
            Some(state @ (ServerState::Up | ServerState::Falling)) => {
                departure.reported_up(check.source, timing);
                if state == ServerState::Falling {
                    departure.expect_progress(timing, timeouts);
                }
                return true;
            }
            Some(ServerState::LastChance | ServerState::Down) => {
                departure.reported_leaving(check.source);
            }
            None => {}
        }
        if let Some(how) = tallied.filter(|_| now.phase == Phase::Withdrawing) {
            departure.checkers_let_go(how);
            // A member that is stuck sends no batches, and only a batch can confirm this.
            if how == LetGo::Seen && departure.stuck.is_some() {
                self.canaries.refresh(now.members, timeouts);
            }
        }
        false
    }

    fn canaries(&mut self, results: &CanaryResults, now: BalancerInputs, policy: &Policy) -> bool {
        self.canaries
            .take(results, now.has_company, &policy.timeouts);
        let checkers = self.checkers(policy).len().max(1);
        let gate_was_hit = results.refused as usize > checkers + 1;
        // Some got through, so the others were refused here and not sent elsewhere in time.
        self.gate_has_hurt |= gate_was_hit && results.lost() >= 2 && self.canaries.work;
        let arrived = results.here() > 0 || (gate_was_hit && self.refusals_matter(policy));
        if results.here() > 0 {
            self.admission.confirm();
        }
        if now.stop_waits && !now.phase.is_withdrawn() && self.canaries.work {
            self.canaries.search(results.landings.len());
        }
        let is_leaving = now.marked
            && matches!(
                now.phase,
                Phase::Serving | Phase::Unready | Phase::Withdrawing
            );
        let odds = self.canaries.odds(now.members);
        let progressed =
            (is_leaving || arrived && now.marked) && self.misses.take(results, gate_was_hit, odds);

        let Some(departure) = self.departure.as_mut().filter(|_| !now.shadow) else {
            self.misses.reset();
            return false;
        };
        self.misses_while_stuck = match departure.stuck {
            Some(_) if !arrived => self.misses_while_stuck + results.landings.len(),
            _ => 0,
        };
        if !arrived && results.elsewhere().count() > 1 {
            departure.canary_came = false;
        }
        if arrived {
            departure.canary_arrived(&policy.timeouts);
        } else if progressed {
            departure.canaries_progress(&policy.timeouts);
            if !self.misses.are_proof() {
                self.canaries.hurry();
            }
        }
        arrived
    }
}
