//! One row of the table: an address that checks this member, or that brings it clients.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::checks::{Checks, LONGEST_GAP};
use super::pulse::Pulse;
use super::{Departure, Retry};
use crate::timers::{PathTimer, Timers};
use crate::{Policy, Timing};

/// How long a proxy that makes no check is remembered after its last canary.
const PROXY_LIFETIME: Duration = Duration::from_mins(10);
/// A checker is forgotten after this many missed checks.
const MISSED_CHECKS: u32 = 10;

/// What is known of a source. It is stored, so that a restart forgets no path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Known {
    pub source: IpAddr,
    pub role: Role,
    /// What it checks, and every how many milliseconds. `None` unless it checks regularly.
    pub monitor: Option<(Checked, u32)>,
    /// `None` until that has been tried.
    pub is_node: Option<bool>,
    /// What it did in this withdrawal's trial.
    pub retry: Option<Retry>,
}

impl Known {
    pub fn new(source: IpAddr) -> Self {
        Self {
            source,
            role: Role::Checker,
            monitor: None,
            is_node: None,
            retry: None,
        }
    }
}

/// Whether a source brings clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It only checks, as far as was seen. It may be a prober.
    Checker,
    /// Clients come from its address too.
    Clients,
    /// A canary came through it, so it is a proxy behind the cluster's endpoint.
    Endpoint,
}

/// What a monitor checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checked {
    Agent,
    ApiPort,
    /// The API port, by a balancer that sends no client from the address of its checks.
    ApiPortOnly,
    /// The API port, with a TLS connection of about this many bytes.
    ApiPortOverTls(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    pub known: Known,
    pub checks: Checks,
    pub timing: Timing,
    pub timers: Timers<PathTimer>,
    /// How long the member has passed its check. `None` once this path has admitted it.
    pub rising: Option<Duration>,
    /// Means nothing while the member passes its check.
    pub departure: Departure,
    /// A leaky bucket of new connections. Overflow means clients, not checks.
    pub load: Duration,
}

pub fn millis(millis: u32) -> Duration {
    Duration::from_millis(millis.into())
}

pub fn in_millis(time: Duration) -> u32 {
    time.as_millis().try_into().unwrap_or(u32::MAX)
}

impl Path {
    pub fn new(known: Known, timing: Timing) -> Self {
        let mut path = Self {
            known,
            checks: Checks::expecting(known.monitor),
            timing,
            timers: Timers::default(),
            rising: Some(Duration::ZERO),
            departure: Departure::default(),
            load: Duration::ZERO,
        };
        path.renew();
        path
    }

    /// The endpoint's row has no address, and is never forgotten.
    pub fn endpoint(timing: Timing) -> Self {
        let mut path = Self::new(Known::new(Ipv4Addr::UNSPECIFIED.into()), timing);
        (path.known.role, path.timers) = (Role::Endpoint, Timers::default());
        path
    }

    pub fn is_endpoint(&self) -> bool {
        self.known.role == Role::Endpoint
    }

    pub fn has_monitor(&self) -> bool {
        self.known.monitor.is_some()
    }

    pub fn is_being_learnt(&self) -> bool {
        self.timers.is_running(PathTimer::Expected)
    }

    pub fn may_have_monitor(&self) -> bool {
        self.timers.is_running(PathTimer::Asked)
            || self.is_being_learnt()
            || self.checks.on_api_port().is_some()
    }

    /// It is neither a monitor nor a proxy, as far as is known yet.
    pub fn is_stray(&self) -> bool {
        !self.has_monitor() && !self.is_endpoint()
    }

    pub fn interval(&self) -> Option<Duration> {
        Some(millis(self.known.monitor?.1))
    }

    pub fn monitor(&self) -> Option<Checked> {
        match self.known.monitor? {
            (Checked::Agent, _) if self.departure.needs_gate => Some(Checked::ApiPort),
            (checked, _) => Some(checked),
        }
    }

    pub fn checks_agent(&self) -> bool {
        self.monitor() == Some(Checked::Agent) && self.is_active()
    }

    pub fn checks_api_port(&self) -> bool {
        self.monitor().is_some_and(|one| one != Checked::Agent)
    }

    pub fn checks_over_tls(&self) -> bool {
        matches!(self.monitor(), Some(Checked::ApiPortOverTls(1..)))
    }

    pub fn is_active(&self) -> bool {
        self.timers.is_running(PathTimer::Active)
    }

    pub fn has_stopped_checking(&self) -> bool {
        self.has_monitor() && !self.is_active()
    }

    /// Whether only the gate can keep it away, and refusing its address would refuse no Pod.
    pub fn is_for_the_gate(&self) -> bool {
        let is_unchecking_proxy = self.is_endpoint() && !self.has_monitor();
        self.known.is_node != Some(true) && (self.checks_api_port() || is_unchecking_proxy)
    }

    /// Only these sources' checks may shorten a wait.
    pub fn is_trusted(&self, policy: &Policy) -> bool {
        let balancer = &policy.balancer;
        balancer.names(self.known.source) || (balancer.checkers.is_empty() && self.is_endpoint())
    }

    /// Its monitor was seen, or if it has none, the source was.
    pub fn renew(&mut self) {
        if let Some(interval) = self.interval() {
            self.timers.start(PathTimer::Active, interval * 7 / 2);
        }
        self.timers.start(PathTimer::Forget, self.lifetime());
    }

    fn lifetime(&self) -> Duration {
        match self.interval() {
            Some(interval) => interval * MISSED_CHECKS,
            None if self.is_endpoint() => PROXY_LIFETIME,
            None => LONGEST_GAP,
        }
    }

    /// The balancer counts failed checks from zero.
    pub fn begin_departure(&mut self) {
        let series = self.checks.on_api_port().filter(|_| self.has_monitor());
        self.departure = Departure {
            pulse: series.and_then(|series| Pulse::new(series, self.timing.interval)),
            ..Departure::default()
        };
        self.timers.start(PathTimer::Forget, self.lifetime());
    }

    pub fn follow_rise(&mut self, is_ailing: bool) {
        self.known.retry = None;
        if is_ailing && self.checks_over_tls() {
            self.rising = Some(Duration::ZERO);
        }
        (self.rising).take_if(|time| *time >= self.timing.rise_time());
    }

    /// The timers that count checks start again at a new interval.
    pub fn retime(&mut self, timing: Timing) {
        if std::mem::replace(&mut self.timing, timing).interval != timing.interval {
            self.departure.timers.stop(PathTimer::Overdue);
            self.departure.timers.stop(PathTimer::Doubt);
        }
    }

    /// Times its failed checks, against far more than any monitor needs.
    pub fn follow_patience(&mut self, policy: &Policy) {
        let (timing, departure) = (self.timing, &mut self.departure);
        departure.ignores_checks &= departure.is_contradicted();
        if let Some(checks) = policy.timeouts.ignored_checks {
            let patience = (timing.detection_time() * 2).max(timing.interval * checks);
            let has_failed = departure.has_failed();
            (departure.timers).run_while(PathTimer::Overdue, has_failed, patience);
        }
    }

    /// The time until it is assumed to have let go. `None` until something has failed.
    pub fn time_left(&self) -> Option<Duration> {
        let time = self.timing.time_after_first_failure();
        Some(time.saturating_sub(self.departure.failing_for?))
    }

    pub fn has_had_time(&self) -> bool {
        self.time_left() == Some(Duration::ZERO)
    }

    /// `shows_checks` says that a check of the API port would be seen now.
    pub fn advance(&mut self, elapsed: Duration, shows_checks: bool, is_failing: bool) {
        if shows_checks || !self.checks_api_port() {
            self.timers.advance(elapsed);
        }
        self.checks.advance(elapsed);
        self.load = self.load.saturating_sub(elapsed);
        if let Some(time) = self.rising.as_mut().filter(|_| !is_failing) {
            *time += elapsed;
        }
        let departure = &mut self.departure;
        departure.timers.advance(elapsed);
        if let Some(time) = &mut departure.failing_for {
            *time = (*time + elapsed).min(self.timing.time_after_first_failure());
        }
        if let Some(pulse) = &mut departure.pulse {
            pulse.advance(elapsed);
        }
    }

    pub fn deadlines(&self, is_failing: bool) -> [Option<Duration>; 4] {
        let rising = self.rising.filter(|_| !is_failing);
        [
            rising.and_then(|time| self.timing.rise_time().checked_sub(time)),
            self.time_left(),
            self.timers.next(),
            self.departure.timers.next(),
        ]
    }
}
