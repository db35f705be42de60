//! All judgement of the balancer: who checks, whether the member is in the pool, and whether it
//! has been let go. `docs/internals/evidence.md` gives the rules in words.

mod admission;
mod canaries;
mod countdown;
mod departure;
mod evidence;
mod history;
mod learnt;
mod misses;
mod observe;
mod pulse;
mod tally;
mod view;

use std::net::SocketAddr;
use std::time::Duration;

use admission::{Admission, Doubt};
use canaries::Canaries;
use departure::Departure;
pub use departure::{LetGo, Stuck};
pub use evidence::{
    CanaryOrder, CanaryResults, Check, CheckKind, Evidence, Landing, Route, ServerState,
};
use history::CheckHistory;
use learnt::LearntCheckers;
use misses::Misses;
use pulse::Pulse;
use tally::Tally;
pub use view::BalancerView;

use crate::{Memory, Phase, Policy, Timing};
use countdown::Countdown;

/// What the rest of the decision says about the member.
#[derive(Clone, Copy)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct BalancerInputs {
    pub phase: Phase,
    pub passing: bool,
    /// The member has not really withdrawn, so nothing that the balancer does is a surprise.
    pub shadow: bool,
    pub marked: bool,
    /// A stop is waiting for news from canaries.
    pub stop_waits: bool,
    /// The member is sick, and its clients wait for news from canaries.
    pub shedding_needs_canaries: bool,
    /// This member, and the others that may be in the pool.
    pub members: usize,
    /// This member passes its check, and another is in the pool.
    pub has_company: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Balancer {
    timing: Timing,
    /// The last interval that was measured. It is stored, since a closed gate hides it.
    measured: Option<Duration>,
    /// Runs until a new agent has had time to see every checker.
    watch: Countdown,
    history: CheckHistory,
    learnt: LearntCheckers,
    tally: Tally,
    pub canaries: Canaries,
    admission: Admission,
    misses: Misses,
    /// There while the member is withdrawn.
    departure: Option<Departure>,
    /// A leaky bucket of new connections. Overflow means clients, not checks.
    connection_load: Duration,
    /// Single canaries in a row that missed a member which the balancer does not let go.
    misses_while_stuck: usize,
    gate_has_hurt: bool,
    pulse: Option<Pulse>,
}

impl Balancer {
    pub fn new(policy: &Policy, memory: &Memory) -> Self {
        let measured = memory
            .check_interval_ms
            .map(|ms| Duration::from_millis(ms.into()));
        let timing = policy.balancer.monitor.timing(measured);
        Self {
            timing,
            measured,
            watch: Countdown::new(policy.timeouts.watch),
            history: CheckHistory::default(),
            learnt: LearntCheckers::remembering(&memory.checkers, timing.interval),
            tally: Tally::default(),
            canaries: Canaries::default(),
            admission: Admission::default(),
            misses: Misses::default(),
            departure: None,
            connection_load: Duration::ZERO,
            misses_while_stuck: 0,
            gate_has_hurt: false,
            pulse: None,
        }
    }

    pub fn remember(&self, memory: &mut Memory) {
        memory.checkers = self.learnt.all();
        memory.check_interval_ms = self
            .measured
            .and_then(|time| time.as_millis().try_into().ok());
    }

    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The member has begun to fail its check, or has to wait for the balancer all over again.
    pub fn begin_departure(&mut self, policy: &Policy) {
        match &mut self.departure {
            Some(departure) => departure.restart(self.timing, &policy.timeouts),
            None => self.departure = Some(Departure::new(self.timing, &policy.timeouts)),
        }
        self.misses.reset();
    }

    /// Asks for fresh canaries before a withdrawal or a release.
    pub fn refresh(&mut self, now: BalancerInputs, policy: &Policy) {
        if !now.phase.is_withdrawn() {
            self.misses = Misses::default();
        }
        self.canaries.refresh(now.members, &policy.timeouts);
    }

    /// The agent was frozen, so the balancer may have dropped the member meanwhile.
    pub fn forget_admission(&mut self) {
        self.admission = Admission::Failing;
    }

    pub fn see_peer_out(&mut self, peer: SocketAddr) {
        self.misses.drop_companion(peer);
    }

    pub fn has_admitted(&self) -> bool {
        self.admission == Admission::Admitted
    }

    pub fn let_go(&self) -> Option<LetGo> {
        self.departure.as_ref()?.verdict(self.misses.are_proof())
    }

    pub fn stuck(&self) -> Option<Stuck> {
        self.departure.as_ref()?.stuck
    }

    pub fn clients_arrive(&self) -> bool {
        (self.departure.as_ref()).is_some_and(Departure::clients_arrive)
    }

    pub fn time_until_let_go(&self) -> Option<Duration> {
        self.departure.as_ref()?.time_left()
    }

    /// Applies the rules that time or the member's phase may have triggered.
    pub fn follow(&mut self, now: BalancerInputs, policy: &Policy) {
        self.measure_interval(policy);
        if !now.phase.is_withdrawn() {
            self.departure = None;
            if !now.marked {
                self.misses = Misses::default();
            }
        }
        let (is_checked, withdrawing) = (self.is_checked(policy), now.phase == Phase::Withdrawing);
        let doubt = match (self.canaries.work, self.canaries.rotates && !is_checked) {
            (false, _) => Doubt::None,
            (true, false) => Doubt::NoCanaryCame,
            (true, true) => Doubt::NotInTheBalancer,
        };
        (self.admission).follow(now.passing, self.timing.rise_time(), doubt);
        self.follow_stuck(withdrawing, is_checked, policy);
        let pulses = withdrawing && self.gate_is_unsafe(policy);
        self.pulse = pulses.then(|| self.pulse.take().unwrap_or_default());

        let is_leaving = withdrawing && !now.shadow && self.stuck().is_none();
        let busy = is_leaving
            || now.stop_waits
            || now.shedding_needs_canaries
            || self.admission.timer().is_some();
        self.canaries.follow(busy, now.members);
    }

    fn follow_stuck(&mut self, withdrawing: bool, is_checked: bool, policy: &Policy) {
        let refuses = policy.gate_lease.is_some() && !self.refused_sources(policy).is_empty();
        let is_unchecked = !is_checked && self.watch.ran_out() && !refuses;
        let Some(departure) = &mut self.departure else {
            return;
        };
        let cause = match (is_unchecked, departure.is_overdue()) {
            (true, _) => Some(Stuck::NotChecked),
            (false, true) => Some(Stuck::ChecksIgnored),
            (false, false) => None,
        };
        // Single canaries miss a member in the pool for a while, so with those it stays stuck.
        let is_kept = departure.stuck.is_some()
            && self.canaries.work
            && self.misses_while_stuck < 8 * self.canaries.odds(3);
        let is_stuck = withdrawing && (departure.is_contradicted() || is_kept);
        departure.stuck = cause.filter(|_| is_stuck);
    }

    pub fn is_checked(&self, policy: &Policy) -> bool {
        let has_learnt = policy.gate_lease.is_some() && !self.learnt.all().is_empty();
        self.history.has_checks() || has_learnt || policy.balancer.may_miss_checks
    }

    /// The slowest checker counts. A stranger's checks can replace the default only once the
    /// agent has watched for long enough to have seen the real monitor too.
    fn measure_interval(&mut self, policy: &Policy) {
        let stored = self.measured.filter(|_| self.watch.is_running());
        let intervals = self.history.monitors_intervals(stored.unwrap_or_default());
        if intervals.is_empty() {
            return;
        }
        let trusted = self.trusted(policy);
        let is_trusted = |source| trusted.iter().any(|range| range.contains(source));
        let of_trusted = intervals.iter().filter(|(source, _)| is_trusted(*source));
        let of_anyone = (intervals.values().max())
            .filter(|slowest| self.watch.ran_out() || **slowest >= self.timing.interval);
        let slowest = of_trusted.map(|(_, interval)| interval).max().or(of_anyone);
        self.measured = slowest.copied().or(self.measured);

        let (old, new) = (self.timing, policy.balancer.monitor.timing(self.measured));
        if new != old {
            self.timing = new;
            if let Some(timer) = self.admission.timer() {
                timer.change_length(old.rise_time(), new.rise_time());
            }
            if let Some(departure) = &mut self.departure {
                departure.retime(old, new, &policy.timeouts);
            }
        }
    }

    /// Whether a pulsing gate is open between two checks.
    pub fn spares_clients(&self, policy: &Policy) -> bool {
        let windows = self.pulse_windows(policy);
        !windows.is_empty() && windows.iter().all(|(closed, _)| !closed)
    }

    fn pulse_windows(&self, policy: &Policy) -> Vec<(bool, Option<Duration>)> {
        let Some(pulse) = &self.pulse else {
            return Vec::new();
        };
        let checkers = self.checkers(policy);
        let windows = self.history.all().filter_map(|(source, kind, series)| {
            let lag = match kind {
                CheckKind::Handshake => Duration::ZERO,
                CheckKind::Tls { .. } if series.period.is_some() => pulse::TLS_LAG,
                _ => return None,
            };
            let is_checker = checkers.iter().any(|range| range.contains(&source));
            is_checker.then(|| pulse.window(series, lag))
        });
        windows.collect()
    }

    /// `checks_can_pass` says that the gate is open and the apiserver answers.
    pub fn advance(&mut self, elapsed: Duration, checks_can_pass: bool) {
        self.watch.advance(elapsed);
        self.history.advance(elapsed);
        self.tally.advance(elapsed);
        self.canaries.advance(elapsed, checks_can_pass);
        self.connection_load = self.connection_load.saturating_sub(elapsed);
        if checks_can_pass {
            self.learnt.advance(elapsed);
        }
        if let Some(timer) = self.admission.timer() {
            timer.advance(elapsed);
        }
        if let Some(departure) = &mut self.departure {
            departure.advance(elapsed);
        }
        if let Some(pulse) = &mut self.pulse {
            pulse.advance(elapsed);
        }
    }

    /// The time left on everything that is running.
    pub fn deadlines(&self, policy: &Policy) -> impl Iterator<Item = Duration> {
        let admission = { self.admission }.timer().copied();
        let timers = [self.watch].into_iter().chain(admission);
        let timers = timers
            .chain(self.history.timers())
            .chain(self.learnt.timers());
        let timers = timers.chain(self.canaries.timers());
        let timers = timers.chain(self.departure.iter().flat_map(Departure::timers));
        let windows = self.pulse_windows(policy).into_iter();
        timers
            .filter_map(Countdown::left)
            .chain(windows.filter_map(|(_, change)| change))
    }
}
