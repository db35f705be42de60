//! Judges whether the balancer has let go of a member that has withdrawn.
//!
//! It has let go when that is seen, or else when the detection time is over. Neither counts while
//! something recent shows that the member is still in the pool.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::countdown::Countdown;
use super::history::CHECKERS;
use crate::{Timeouts, Timing};

/// After its last failed check, the balancer may still be opening a connection.
const LAST_CONNECTIONS: Duration = Duration::from_millis(250);
/// Clients must have stayed away this long before even proof ends the wait.
const CLIENT_PAUSE: Duration = Duration::from_millis(750);

/// How the agent knows that the balancer has let go.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum LetGo {
    /// Canaries, or the balancer itself, showed it.
    Seen,
    /// A timer ran out, and nothing showed otherwise.
    Assumed,
}

/// Why the balancer is not expected to let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stuck {
    /// It sends clients, and no check of its has been seen.
    NotChecked,
    /// It sends clients after far more failed checks than any monitor needs.
    ChecksIgnored,
    /// It is an address that floats between the members, and it stays on this one.
    AddressStays,
}

impl Stuck {
    /// The cause, and what to change.
    pub fn explain(self, has_gate: bool) -> (&'static str, &'static str) {
        match (self, has_gate) {
            (Self::NotChecked, false) => (
                "the balancer still sends clients, because it does not check the agent",
                "point its monitor at the agent's port, or run the agent with --gate",
            ),
            (Self::NotChecked, true) => (
                "the balancer still sends clients, because it makes no check that the gate can fail",
                "name the address of its checks with --checker, or point its monitor at the agent's port",
            ),
            (Self::ChecksIgnored, _) => (
                "the balancer still sends clients, although its checks have long been failing",
                "see that its monitor expects status 200, and that its pool has another member",
            ),
            (Self::AddressStays, _) => (
                "the cluster's floating address stays on this member",
                "have keepalived track keepalived-check.sh, or move the address yourself",
            ),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Departure {
    detection: Countdown,
    /// Runs after evidence that the member is in the pool. Blocks `assumed`, but not `seen`.
    in_pool: Countdown,
    /// Runs after the balancer's clients have arrived. Blocks both `assumed` and `seen`.
    clients: Countdown,
    /// Runs for each checker that last said the member is up. Blocks both `assumed` and `seen`.
    says_up: BTreeMap<IpAddr, Countdown>,
    /// Runs for twice the detection time.
    grace: Countdown,
    /// Delays `assumed` while the count of misses rises.
    proving: Countdown,
    /// Runs from each new connection, for `--quiet-time`.
    quiet: Countdown,
    /// Runs until the balancer has had far more time than it should need.
    overdue: Countdown,
    says_down: bool,
    /// A canary came here, and no batch has missed the member since.
    pub canary_came: bool,
    pub stuck: Option<Stuck>,
}

impl Departure {
    pub fn new(timing: Timing, timeouts: &Timeouts) -> Self {
        let mut departure = Self::default();
        departure.restart(timing, timeouts);
        departure
    }

    /// A check has passed, so the balancer counts its failed ones from zero.
    pub fn restart(&mut self, timing: Timing, timeouts: &Timeouts) {
        self.detection = Countdown::new(timing.detection_time());
        self.expect_progress(timing, timeouts);
    }

    pub fn expect_progress(&mut self, timing: Timing, timeouts: &Timeouts) {
        if let Some(checks) = timeouts.ignored_checks {
            let twice = timing.detection_time() * 2;
            self.grace = Countdown::new(twice);
            self.overdue = Countdown::new(twice.max(timing.interval * checks));
        }
    }

    /// The interval has been measured, or has changed.
    pub fn retime(&mut self, old: Timing, new: Timing, timeouts: &Timeouts) {
        self.detection
            .change_length(old.detection_time(), new.detection_time());
        self.expect_progress(new, timeouts);
    }

    pub fn canary_arrived(&mut self, timeouts: &Timeouts) {
        self.in_pool.extend_to(timeouts.canary_evidence);
        (self.says_down, self.canary_came) = (false, true);
    }

    pub fn clients_arrived(&mut self, timing: Timing, timeouts: &Timeouts) {
        self.in_pool
            .extend_to(timeouts.canary_evidence.max(timing.interval));
        self.clients.extend_to(CLIENT_PAUSE);
    }

    /// The balancer says that the member is up, which stands until its next check.
    pub fn reported_up(&mut self, checker: IpAddr, timing: Timing) {
        if self.says_up.len() < CHECKERS {
            self.says_up
                .insert(checker, Countdown::new(timing.interval * 3 / 2));
        }
        self.says_down = false;
    }

    /// The balancer's latest check no longer says that the member is up.
    pub fn reported_leaving(&mut self, checker: IpAddr) {
        if let Some(timer) = self.says_up.get_mut(&checker) {
            timer.shorten_to(LAST_CONNECTIONS);
        }
    }

    pub fn checkers_let_go(&mut self, how: LetGo) {
        self.detection.shorten_to(LAST_CONNECTIONS);
        self.says_down = how == LetGo::Seen;
    }

    pub fn canaries_progress(&mut self, timeouts: &Timeouts) {
        self.proving = Countdown::new(timeouts.canary_evidence);
        self.stuck = None;
    }

    pub fn any_connection(&mut self, quiet: Duration) {
        self.quiet = Countdown::new(quiet);
    }

    pub fn is_contradicted(&self) -> bool {
        self.in_pool.is_running() || self.clients.is_running() || !self.says_up.is_empty()
    }

    pub fn is_within_twice_the_detection_time(&self) -> bool {
        self.grace.is_running()
    }

    pub fn is_overdue(&self) -> bool {
        self.overdue.ran_out()
    }

    pub fn clients_arrive(&self) -> bool {
        self.quiet.is_running() || self.is_contradicted()
    }

    /// HAProxy says `DOWN` of one server, and may still send clients to the same member through a
    /// backup. So its word counts only where what arrives agrees.
    fn is_down(&self) -> bool {
        self.says_down && !self.canary_came && !(self.stuck.is_some() && self.in_pool.is_running())
    }

    pub fn verdict(&self, canaries_prove_it: bool) -> Option<LetGo> {
        if self.quiet.is_running() || self.clients.is_running() || !self.says_up.is_empty() {
            None
        } else if canaries_prove_it || self.is_down() {
            Some(LetGo::Seen)
        } else {
            let waits = self.in_pool.is_running() || self.proving.is_running();
            (self.detection.ran_out() && !waits && self.stuck.is_none()).then_some(LetGo::Assumed)
        }
    }

    /// The time until the balancer should have let go, by the timers.
    pub fn time_left(&self) -> Option<Duration> {
        self.detection.left().max(self.quiet.left())
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for timer in [
            &mut self.detection,
            &mut self.in_pool,
            &mut self.clients,
            &mut self.grace,
            &mut self.proving,
            &mut self.quiet,
            &mut self.overdue,
        ] {
            timer.advance(elapsed);
        }
        self.says_up.retain(|_, timer| timer.advance(elapsed));
    }

    pub fn timers(&self) -> impl Iterator<Item = Countdown> {
        [
            self.detection,
            self.in_pool,
            self.clients,
            self.grace,
            self.proving,
            self.quiet,
            self.overdue,
        ]
        .into_iter()
        .chain(self.says_up.values().copied())
    }
}
