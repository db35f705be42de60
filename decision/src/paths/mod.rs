//! The table of paths. It has a row for each address that checks this member or brings it clients,
//! and one for the cluster's endpoint. `docs/internals/paths.md` gives the rules in words.

mod canaries;
mod checks;
mod clients;
mod departure;
mod evidence;
mod gate;
mod inputs;
mod let_go;
mod misses;
mod observe;
mod path;
mod pulse;
mod view;

use std::time::Duration;

use canaries::Canaries;
pub use clients::Cover;
use departure::Departure;
pub use departure::LetGo;
pub use evidence::{
    CanaryOrder, CanaryResults, Check, CheckKind, Evidence, EvidenceKind, Landing, Retry, Route,
    ServerState,
};
pub use gate::Means;
pub use inputs::{Concern, Need, PathInputs, Pods};
pub use let_go::Stuck;
use misses::Misses;
use path::Path;
pub use path::{Checked, Known, Role};
pub use view::{PathView, PathsView};

use crate::timers::{PathTimer, TableTimer, Timers};
use crate::{Blocker, Memory, Policy, Pool, Timeouts, Timing};

/// The most rows.
const PATHS: usize = 64;
/// How long a source is watched before it is taken to bring no clients.
const LOOK: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Paths {
    rows: Vec<Path>,
    /// Stands for all that has no address of its own: a balancer that keeps its clients'
    /// addresses, and one that is not known at all.
    endpoint: Path,
    /// That of the slowest monitor.
    pub timing: Timing,
    /// The interval behind `timing`. It is stored, since a closed gate hides it.
    measured: Option<Duration>,
    timers: Timers<TableTimer>,
    pub canaries: Canaries,
    pub misses: Misses,
    /// The member fails its check, so each row's departure counts.
    is_failing: bool,
    /// The endpoint is an address that has been on this host.
    pub floats: bool,
}

impl Paths {
    /// `let_go` says how all paths had let go when the last agent ended, if they had.
    pub fn new(policy: &Policy, memory: &Memory, let_go: Option<LetGo>) -> Self {
        let measured = memory.check_interval_ms.map(path::millis);
        let timing = policy.balancer.monitor.timing(measured);
        // Version 0.2.0 stored only the addresses of the gate's checkers.
        let checkers = memory.checkers.iter().filter(|_| memory.paths.is_empty());
        let checkers = checkers.map(|source| Known {
            monitor: Some((Checked::ApiPort, path::in_millis(timing.interval))),
            ..Known::new(*source)
        });
        let known = memory.paths.iter().copied().chain(checkers).take(PATHS);
        let mut paths = Self {
            rows: known.map(|known| Path::new(known, timing)).collect(),
            endpoint: Path::endpoint(timing),
            timing,
            measured,
            timers: Timers::default(),
            canaries: Canaries::default(),
            misses: Misses::default(),
            is_failing: let_go.is_some(),
            floats: false,
        };
        (paths.timers).start(TableTimer::Watch, policy.timeouts.watch);
        if let_go.is_some() {
            paths.begin_departure();
            (paths.all_mut()).for_each(|path| path.departure.let_go = let_go);
        }
        paths
    }

    pub fn remember(&self, memory: &mut Memory) {
        // The next agent would take one that has stopped for one that checks.
        let current = self.lasting().filter(|path| !path.has_stopped_checking());
        memory.paths = current.map(|path| path.known).collect();
        let learnt = self
            .rows
            .iter()
            .filter(|path| path.checks_api_port() && path.is_active());
        memory.checkers = learnt.map(|path| path.known.source).collect();
        memory.check_interval_ms = self.measured.map(path::in_millis);
    }

    fn all(&self) -> impl Iterator<Item = &Path> {
        self.rows.iter().chain([&self.endpoint])
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Path> {
        self.rows.iter_mut().chain([&mut self.endpoint])
    }

    fn lasting(&self) -> impl Iterator<Item = &Path> {
        self.rows.iter().filter(|path| !path.is_stray())
    }

    /// The same, and those that are expected to last.
    fn notable(&self) -> impl Iterator<Item = &Path> {
        (self.rows.iter()).filter(|path| !path.is_stray() || path.is_being_learnt())
    }

    /// The sources that check regularly, or did when they could last be seen.
    fn checkers(&self) -> impl Iterator<Item = &Path> {
        self.rows.iter().filter(|path| path.has_monitor())
    }

    /// The sources that a canary came through.
    fn proxies(&self) -> impl Iterator<Item = &Path> {
        self.rows.iter().filter(|path| path.is_endpoint())
    }

    /// The member fails its check, or pretends to in shadow mode.
    fn is_leaving(&self) -> bool {
        self.endpoint.departure.has_failed()
    }

    pub fn has_admitted(&self) -> bool {
        self.endpoint.rising.is_none()
    }

    /// The rise time of the slowest checker, trusted or not.
    pub fn longest_rise(&self) -> Duration {
        let intervals = self.rows.iter().filter_map(Path::interval);
        let mut timing = self.timing;
        timing.interval = intervals.fold(timing.interval, Duration::max);
        timing.rise_time()
    }

    /// A balancer may have dropped the member, so each has to admit it anew.
    pub fn forget_admission(&mut self) {
        (self.all_mut()).for_each(|path| path.rising = Some(Duration::ZERO));
    }

    /// No check of the endpoint's row is ever seen, so its time runs from now.
    pub fn begin_departure(&mut self) {
        self.endpoint.departure = Departure::default();
        self.endpoint.departure.see_failure();
        self.misses.reset();
    }

    /// The gate was open while it should have been closed, so the balancers count from zero.
    pub fn see_leak(&mut self) {
        self.begin_departure();
        self.rows.iter_mut().for_each(Path::begin_departure);
    }

    /// A proxy rests a member whose port was closed, so canaries must come here again before their
    /// misses count.
    pub fn see_closed_port(&mut self, timeouts: &Timeouts) {
        self.timers.start(TableTimer::ClosedPort, timeouts.retries);
        self.misses = Misses::default();
    }

    /// The port closes after the apiserver's shutdown delay. Only a long one is worth pulses.
    pub fn see_unheld_stop(&mut self, timeouts: &Timeouts) {
        self.timers
            .start(TableTimer::ClosedPort, timeouts.retries * 2);
    }

    /// Asks for fresh canaries before a withdrawal or a release.
    pub fn refresh(&mut self, now: &PathInputs) {
        if !self.is_leaving() {
            self.misses = Misses::default();
        }
        self.canaries.refresh(self.odds(now), &now.policy.timeouts);
    }

    /// How many canaries it takes, on average, for one to reach a given member in the pool.
    /// A canary meets only one instance of the balancer, and each must have let go.
    fn odds(&self, now: &PathInputs) -> usize {
        let others = now.peers.pools(now.peer_inputs);
        let others = others.filter(|pool| *pool != Pool::Out).count();
        let proxies = self.proxies().count();
        (1 + others.max(1)) * self.canaries.endpoint.len().max(proxies).max(1)
    }

    /// Applies the rules that time or the member's state may have triggered.
    pub fn follow(&mut self, now: &PathInputs) {
        self.follow_member(now);
        self.retime(now);
        if self.is_leaving() {
            self.judge(now);
        }
        let blocker = self.blocker(now);
        let is_under_way = blocker.is_some() && !self.is_at_rest(now);
        let is_busy = (is_under_way && now.concern != Concern::None && !now.peer_inputs.shadow)
            || (now.concern == Concern::Stop && now.state.is_withdrawn())
            || (now.is_passing && !self.has_admitted());
        let is_stuck = matches!(blocker, Some(Blocker::Stuck(_)));
        self.canaries.follow(is_busy, is_stuck, self.odds(now));
    }

    fn follow_member(&mut self, now: &PathInputs) {
        if self.is_failing == now.is_passing {
            self.is_failing = !now.is_passing;
            self.forget_admission();
            self.rows.iter_mut().for_each(Path::begin_departure);
            // A canary that the gate refused may come again, which would look like an admission.
            self.canaries.order.take_if(|_| now.is_passing);
            if now.is_passing && self.canaries.is_awaited() {
                self.refresh(now);
            }
        }
        if now.is_passing {
            // While it fails it forgets nobody, or the gate would let that one in again.
            (self.rows).retain(|path| !path.timers.ran_out(PathTimer::Forget));
            self.all_mut()
                .for_each(|path| path.follow_rise(now.is_ailing));
            // A backup gets no canary, so its balancer's checks have to do.
            let admits =
                |path: &Path| path.rising.is_none() && self.is_balancer(path.known.source, now);
            if !self.has_admitted() && self.checkers().any(admits) {
                self.endpoint.rising = None;
            }
        }
        if now.is_passing && !now.state.is_withdrawn() {
            self.endpoint.departure = Departure::default();
        } else if !self.is_leaving() {
            self.begin_departure();
        }
        // One that has run out would be one more state for the model.
        let is_recent = self.timers.is_running(TableTimer::ClosedPort);
        (self.timers).run_while(TableTimer::ClosedPort, is_recent, Duration::ZERO);
        let is_concerned = now.concern != Concern::None;
        let look = LOOK.min(now.policy.timeouts.watch);
        self.timers.run_while(TableTimer::Look, is_concerned, look);
        if !is_concerned {
            self.misses = Misses::default();
        }
    }

    /// The slowest checker counts. A stranger's checks can replace the default only once the agent
    /// has watched for long enough to have seen the real monitor too.
    fn retime(&mut self, now: &PathInputs) {
        let policy = now.policy;
        let trusted = self.rows.iter().filter(|path| path.is_trusted(policy));
        let of_trusted = trusted.filter_map(Path::interval).max();
        let of_anyone = self.rows.iter().filter_map(Path::interval).max();
        let has_watched = self.timers.ran_out(TableTimer::Watch);
        let of_anyone = of_anyone.filter(|one| has_watched || *one >= self.timing.interval);
        self.measured = of_trusted.or(of_anyone).or(self.measured);

        let (monitor, measured) = (policy.balancer.monitor, self.measured);
        self.timing = monitor.timing(measured);
        // A reload starts the balancer's count again, so an admission that canaries could show, and
        // do not, is given twice the time.
        let rises = 1 + u32::from(self.canaries.work);
        for index in 0..self.rows.len() {
            let path = &self.rows[index];
            let expected = measured.max(now.peers_interval(path.known.source));
            let mut timing = monitor.timing(path.interval().or(expected));
            if self.is_balancer(path.known.source, now) {
                timing.rise *= rises;
            }
            self.rows[index].retime(timing);
        }
        self.endpoint.retime(Timing {
            rise: self.timing.rise * rises,
            // Its first failed check may come a whole interval after its time has begun.
            fall: self.timing.fall + 1,
            ..self.timing
        });
    }

    /// `shows_checks` says that a check of the API port would be seen, passed or refused.
    pub fn advance(&mut self, elapsed: Duration, shows_checks: bool) {
        self.timers.advance(elapsed);
        self.canaries.timers.advance(elapsed);
        let is_failing = self.is_failing;
        (self.all_mut()).for_each(|path| path.advance(elapsed, shows_checks, is_failing));
    }

    /// The times after which something may change.
    pub fn deadlines(&self, now: &PathInputs) -> impl Iterator<Item = Duration> {
        let of_rows = self.all().flat_map(|path| path.deadlines(self.is_failing));
        let pulses = self.rows.iter().map(|path| self.next_pulse(path, now));
        let own = [self.timers.next(), self.canaries.timers.next()];
        of_rows.chain(pulses).chain(own).flatten()
    }

    /// The time until every path should have let go, by the timers.
    pub fn time_left(&self) -> Option<Duration> {
        let quiet = self.endpoint.departure.timers.left(PathTimer::Clients);
        let longest = self.all().filter_map(Path::time_left).chain(quiet).max();
        longest.filter(|left| !left.is_zero())
    }
}
