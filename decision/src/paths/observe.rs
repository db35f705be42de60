//! Enters each piece of evidence into the table.

use std::net::IpAddr;
use std::time::Duration;

use super::checks::LONGEST_GAP;
use super::let_go::LONGEST_FALL;
use super::path::in_millis;
use super::pulse::Pulse;
use super::{
    CanaryResults, Check, CheckKind, Checked, Concern, Evidence, Known, Landing, PATHS, Path,
    PathInputs, Paths, Retry, Role, Route, ServerState,
};
use crate::Policy;
use crate::timers::{PathTimer, TableTimer};

/// After its last failed check, a balancer may still be opening a connection.
const LAST_CONNECTIONS: Duration = Duration::from_millis(250);
/// Clients must have stayed away this long before even proof ends the wait.
const CLIENT_PAUSE: Duration = Duration::from_millis(750);
/// nginx sends nothing to a member that has refused it, for a little less than this.
const REST: Duration = Duration::from_secs(11);
/// The most batches that one source can cause. They must outlast the checks of a monitor's rise.
const LOOKS: u8 = 16;
/// The pause after a trial that told nothing. It doubles, to outlast [`REST`].
const TRIAL_PAUSE: Duration = Duration::from_millis(250);

impl Paths {
    pub fn observe(&mut self, evidence: &Evidence, now: &PathInputs) {
        let is_checked = self.is_checked();
        let is_beside_checker = |source| is_checked && !now.is_peers_proxy(source);
        match *evidence {
            Evidence::Check(check) => self.see_check(check, now),
            Evidence::Canaries(ref results) => self.see_canaries(results, now),
            Evidence::Connected(source) => self.update(source, now, |path| {
                path.known.role = path.known.role.max(Role::Clients);
                path.see_use(is_beside_checker(source));
            }),
            Evidence::Accepted {
                source,
                count,
                within,
            } => {
                if let Some(source) = source {
                    self.update(source, now, |path| {
                        path.see_use(is_beside_checker(source));
                        path.see_accepted(count, within);
                    });
                }
                self.see_stranger(source, now);
            }
            Evidence::Refused { source, count } => {
                self.update(source, now, |path| {
                    path.see_refusals(count);
                    if path.is_stray() && now.is_peers_proxy(source) {
                        path.timers.extend(PathTimer::Expected, REST);
                    }
                });
            }
            Evidence::AnyConnection { quiet } => {
                if self.is_leaving() && now.state.let_go().is_none() {
                    let departure = &mut self.endpoint.departure;
                    departure.let_go = None;
                    departure.timers.start(PathTimer::Clients, quiet);
                }
            }
            Evidence::IsNode(source, is_node) => {
                self.update(source, now, |path| path.known.is_node = Some(is_node));
            }
            Evidence::Endpoint(ref addresses) => {
                self.canaries.endpoint.clone_from(addresses);
                self.canaries.work &= !addresses.is_empty();
            }
            Evidence::Trial(source, retry) => self.update(source, now, |one| one.see_trial(retry)),
        }
    }

    /// Only a check or a canary gives a stranger a row.
    fn update(&mut self, source: IpAddr, now: &PathInputs, change: impl FnOnce(&mut Path)) {
        if self.position(source).is_some() || self.is_balancer(source, now) {
            self.row(source, now).map(change);
        }
    }

    fn position(&self, source: IpAddr) -> Option<usize> {
        self.rows.iter().position(|one| one.known.source == source)
    }

    /// Adds the row if it is new. `None` if the table is full.
    fn row(&mut self, source: IpAddr, now: &PathInputs) -> Option<&mut Path> {
        if let Some(index) = self.position(source) {
            return self.rows.get_mut(index);
        }
        if self.rows.len() >= PATHS {
            // A flood of new sources never pushes out a monitor or a proxy.
            self.rows.remove(self.rows.iter().position(Path::is_stray)?);
        }
        if self.is_balancer(source, now) {
            self.await_checks();
        }
        self.rows.push(Path::new(Known::new(source), self.timing));
        self.rows.last_mut()
    }

    /// A balancer that has just turned up is not blamed before its first checks are due.
    fn await_checks(&mut self) {
        // A TLS monitor takes about eight checks to learn, and the others show at their first.
        let halves = if self.checkers().any(Path::checks_over_tls) {
            18
        } else {
            5
        };
        (self.timers).extend(TableTimer::Watch, self.timing.interval * halves / 2);
    }

    /// A connection that no monitor explains may mean that a balancer has moved, or has taken the
    /// member back. Canaries will tell.
    fn see_stranger(&mut self, source: Option<IpAddr>, now: &PathInputs) {
        let row = source.and_then(|source| self.position(source));
        if row.is_some_and(|row| self.rows[row].has_monitor()) {
            return;
        }
        let can_tell = now.state.let_go().is_some() && !self.canaries.is_awaited();
        let is_news = match row.map(|row| &mut self.rows[row].departure.looks) {
            Some(looks) => {
                *looks = looks.saturating_add(u8::from(can_tell));
                *looks <= LOOKS
            }
            None => {
                self.timers.is_running(TableTimer::ClosedPort)
                    || !self.timers.is_running(TableTimer::Strangers)
            }
        };
        if !source.is_some_and(|source| self.is_balancer(source, now)) {
            (self.timers).start(TableTimer::Strangers, self.timing.detection_time());
        }
        if is_news && can_tell {
            self.refresh(now);
        }
    }

    fn see_check(&mut self, check: Check, now: &PathInputs) {
        // A client that connects at a steady rate must not shorten what the last agent measured.
        let is_new = self.timers.is_running(TableTimer::Watch);
        let least = self.measured.filter(|_| is_new).unwrap_or_default() * 9 / 10;
        let Some(path) = self.row(check.source, now) else {
            return;
        };
        if let Some(interval) = now.peers_interval(check.source) {
            path.expect(interval);
        }
        let is_answered = matches!(check.kind, CheckKind::Answered(_));
        if is_answered {
            path.timers.start(PathTimer::Asked, LONGEST_GAP);
        }
        let is_monitors = path.learn(check, least);
        if now.is_passing {
            if path.is_trusted(now.policy) && check.reported == Some(ServerState::Up) {
                path.rising = None;
                self.endpoint.rising = None;
            }
        } else if is_answered {
            path.see_failed_check(check.reported, now.policy);
        } else if is_monitors {
            path.see_passed_check(check.age);
        }
    }

    fn see_canaries(&mut self, results: &CanaryResults, now: &PathInputs) {
        (self.canaries).take(results, now.state.is_withdrawn(), &now.policy.timeouts);
        let has_clients = |path: &Path| path.departure.timers.is_running(PathTimer::Clients);
        let gate_was_hit = results.refused > 0 && self.rows.iter().any(has_clients);
        let is_closer = self.misses.take(results, gate_was_hit, self.odds(now));
        if now.is_passing {
            self.misses.reset();
        }
        // Where a check is failing, canaries are expected to stop, so half the misses will do.
        let is_expected = self.can_fail_a_check(now) && !self.are_overdue(now);
        // The odds allow for a dead address, so a lost canary missed, unless it may have come here.
        let sent = results.landings.len();
        let misses = match (self.canaries.work, is_expected) {
            (false, true) => usize::MAX,
            (true, _) if results.listens || is_expected => {
                (sent - results.lost().min(results.refused as usize)) << u8::from(is_expected)
            }
            _ => 0,
        };
        let is_proof = self.misses.are_proof();
        let mut is_unsettled = is_closer && !is_proof;
        let has_missed = results.here() == 0 && results.elsewhere().count() > 1 && !gate_was_hit;
        for Path { departure, .. } in self.all_mut() {
            departure.misses_due = departure.misses_due.map(|due| due.saturating_sub(misses));
            departure.is_missed = is_proof && !departure.awaits_misses();
            is_unsettled |= has_missed && departure.awaits_misses();
        }
        if is_unsettled && !now.is_passing && now.concern != Concern::None {
            self.canaries.hurry();
        }
        for landing in &results.landings {
            if let Landing::Here(route) = landing {
                self.see_canary(*route, now);
            }
        }
    }

    fn see_canary(&mut self, route: Option<Route>, now: &PathInputs) {
        let path = match route {
            Some(Route::Proxy(source)) => self.proxy(source, now),
            Some(Route::Passthrough) | None => None,
        };
        // Each of nginx's workers rests a member by itself, and a canary meets only one.
        let has_no_check =
            |row: usize| !(self.rows[row].has_monitor() || self.rows[row].may_have_monitor());
        let may_rest = now.policy.gate_lease.is_some() && path.is_some_and(has_no_check);
        (self.endpoint.rising).take_if(|time| now.is_passing && (!may_rest || *time >= REST));
        let path = path.map_or(&mut self.endpoint, |index| &mut self.rows[index]);
        if now.is_passing {
            path.rising = None;
        } else {
            let departure = &mut path.departure;
            // No trial could tell anything while canaries were not coming this way.
            if !departure.awaits_misses() {
                departure.trials = 0;
                departure.timers.stop(PathTimer::Trial);
            }
            departure.contradict(now.policy.timeouts.canary_evidence);
            departure.misses_due = Some(self.misses.needed.max(1));
        }
    }

    /// Notes that a canary came through this source, and returns the index of its row.
    fn proxy(&mut self, source: IpAddr, now: &PathInputs) -> Option<usize> {
        let path = self.row(source, now)?;
        let was_stray = path.is_stray();
        path.known.role = Role::Endpoint;
        if !path.is_active() {
            path.known.monitor = None;
        }
        path.see_use(false);
        if was_stray {
            self.await_checks();
        }
        self.position(source)
    }
}

impl Path {
    /// Says whether the check may be a monitor's. `least` is the shortest interval that TLS
    /// connections may show.
    fn learn(&mut self, check: Check, least: Duration) -> bool {
        // A monitor may check at another pace from the first failure until it admits the member.
        let keeps_pace = self.rising.is_none();
        let is_monitors = self.checks.record(check, keeps_pace);
        match self.checks.monitor() {
            Some((Checked::ApiPortOverTls(1..), period)) if period < least => {}
            Some((checked, period)) => {
                // Rounded, and kept through jitter, since each change is stored.
                let new = in_millis(period).saturating_add(25) / 50 * 50;
                let old = self.known.monitor.map(|(_, old)| old);
                let is_rushed = !keeps_pace && self.monitor() == Some(checked) && old > Some(new);
                let old = old.filter(|old| old.abs_diff(new) <= new / 10 || is_rushed);
                self.known.monitor = Some((checked, old.unwrap_or(new)));
            }
            // They were a client's after all.
            None if self.checks_over_tls() => self.known.monitor = None,
            None => {}
        }
        if is_monitors || self.is_stray() {
            self.renew();
        }
        is_monitors
    }

    /// The peers are checked from here so often. That may be a mistake, so the wait has an end.
    fn expect(&mut self, interval: Duration) {
        (self.timers).run_while(PathTimer::Learning, true, interval * 16);
        let left = self.timers.left(PathTimer::Learning).unwrap_or_default();
        (self.timers).extend(PathTimer::Expected, left.min(interval * 7 / 2));
    }

    fn see_failed_check(&mut self, reported: Option<ServerState>, policy: &Policy) {
        if self.departure.needs_gate {
            return;
        }
        let (balancer, timing) = (&policy.balancer, self.timing);
        let is_believed = self.is_trusted(policy) && self.checks.is_one_monitors(timing.interval);
        // A count of failures means something only beside a fall that somebody gave.
        let is_counted = !balancer.checkers.is_empty() || balancer.monitor.fall.is_some();
        let departure = &mut self.departure;
        departure.see_failure();
        departure.failed_checks = LONGEST_FALL.min(departure.failed_checks + 1);
        departure.says_down = is_believed && reported == Some(ServerState::Down);
        departure.counted =
            u32::from(is_believed && is_counted) * departure.counted.saturating_add(1);
        if departure.counted >= timing.fall {
            let nearly = (timing.time_after_first_failure()).saturating_sub(LAST_CONNECTIONS);
            departure.failing_for = departure.failing_for.max(Some(nearly));
        }
        if reported == Some(ServerState::Falling) {
            departure.timers.stop(PathTimer::Overdue);
        }
        match reported {
            Some(ServerState::Up | ServerState::Falling) => {
                (departure.timers).start(PathTimer::SaysUp, timing.interval * 3 / 2);
                departure.contradict(Duration::ZERO);
            }
            Some(_) => departure
                .timers
                .shorten(PathTimer::SaysUp, LAST_CONNECTIONS),
            None => {}
        }
    }

    /// Something that came `age` ago got through to the API port.
    fn see_passed_check(&mut self, age: Duration) {
        let Some(series) = self.checks.on_api_port() else {
            return;
        };
        if series.since_last() != Some(age) {
            return;
        }
        let (has_monitor, checks_agent) = (self.has_monitor(), self.checks_agent());
        let departure = &mut self.departure;
        let is_setback = if let Some(pulse) = &mut departure.pulse {
            pulse.see_pass(age, series.period)
        } else {
            departure.pulse = Pulse::new(series, self.timing.interval).filter(|_| has_monitor);
            true
        };
        // One passed check may be enough to take the member back, which must have time to show.
        departure.is_missed = false;
        if is_setback {
            departure.timers.stop(PathTimer::Retries);
        }
        // One that is reported late may have come before the first refusal.
        if is_setback && !checks_agent && departure.failing_for.is_none_or(|time| time > age) {
            (departure.let_go, departure.failing_for) = (None, None);
        }
    }

    fn see_refusals(&mut self, count: u32) {
        self.departure.see_failure();
        self.checks.see_refusal();
        if let Some(pulse) = &mut self.departure.pulse {
            pulse.see_refusal();
        }
        // A proxy that makes no check may try this member for ever, and go on to the next each time.
        let Some(checked) = self.monitor() else {
            return;
        };
        self.renew();
        if checked != Checked::ApiPortOnly {
            // HAProxy may check a failing member faster than a healthy one.
            self.see_connections(count, self.timing.interval / 4);
        }
    }

    fn see_accepted(&mut self, count: u32, within: Duration) {
        let is_no_check = if self.checks_agent() {
            self.departure.let_go.is_none() && !self.checks.has_api_port_monitor()
        } else {
            self.checks.on_api_port().is_some_and(|one| !one.is_tls())
        };
        // A Node may have a prober beside its proxy.
        let probers = self
            .checks
            .tls_period()
            .filter(|_| self.known.is_node == Some(true));
        if is_no_check && probers.is_none() {
            return self.see_clients(count);
        }
        // A TLS check is one connection in each interval, and one poll may gather several.
        let cost = probers.unwrap_or(Duration::MAX).min(self.timing.interval) * 3 / 4;
        let earlier_checks = in_millis(within) / in_millis(cost).max(1);
        self.see_connections(count.saturating_sub(earlier_checks), cost);
    }

    /// With no monitor, only its connections show that a path is still there. Beside a checker, a
    /// few of them do not make a path of an address that no canary came through.
    fn see_use(&mut self, is_beside_checker: bool) {
        if !self.has_monitor() && (self.is_endpoint() || !is_beside_checker) {
            self.timers.start(PathTimer::Active, LONGEST_GAP);
            self.renew();
        }
    }

    /// Connections are clients' once there are more than checks could explain. `cost` is the least
    /// time between two checks.
    fn see_connections(&mut self, count: u32, cost: Duration) {
        let limit = self.timing.interval * 5 / 4;
        self.load += cost * count.min(1000);
        if self.load > limit {
            // Drain one slot, so that the next check does not overflow it.
            self.load = limit.saturating_sub(cost);
            self.see_clients(count);
        }
    }

    fn see_clients(&mut self, count: u32) {
        self.known.role = self.known.role.max(Role::Clients);
        let departure = &mut self.departure;
        if !departure.timers.ran_out(PathTimer::Doubt) {
            // A short pause is likely to be chance where they come one by one, and more so where
            // they have outlasted any fall.
            let are_sparse = count < 3 && departure.timers.ran_out(PathTimer::Flow);
            let intervals = if are_sparse { 8 } else { 1 };
            let quiet = if departure.failed_checks == LONGEST_FALL && departure.is_contradicted() {
                CLIENT_PAUSE * 24
            } else {
                (self.timing.interval * intervals).clamp(CLIENT_PAUSE * 4, CLIENT_PAUSE * 12)
            };
            departure.timers.start(PathTimer::Clients, CLIENT_PAUSE);
            // A client that a pulse refused comes again after a second, and makes no flow sparse.
            departure.timers.start(PathTimer::Flow, CLIENT_PAUSE * 2);
            departure.contradict(self.timing.interval.max(quiet));
        }
    }

    fn see_trial(&mut self, retry: Option<Retry>) {
        self.known.retry = retry;
        let departure = &mut self.departure;
        let pause = TRIAL_PAUSE * (1 << departure.trials.min(4));
        departure.timers.start(PathTimer::Trial, pause);
        departure.trials = departure.trials.saturating_add(1);
    }
}
