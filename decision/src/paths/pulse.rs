//! Closes the gate only around each expected check, for a proxy that may not send a refused client
//! to another member. HAProxy tries the same member again after a second, and finds the gate open.

use std::time::Duration;

use super::CheckKind;
use super::checks::Series;
use super::let_go::LONGEST_FALL;

/// HAProxy's pause before it tries the same member again.
const RETRY: Duration = Duration::from_secs(1);
/// How far a window reaches to each side of an expected check, at first. Each check that slips past
/// doubles that, twice at most, so that a retry never falls into the same window.
const REACH: Duration = Duration::from_millis(100);
const WIDENINGS: u32 = 2;
/// A TLS check is dated by its end, which is noticed at most this long after its start.
const TLS_LAG: Duration = Duration::from_millis(150);
/// Pulses are given up after so many checks have passed between them, and one for each widening.
const SETBACKS: u32 = 4;

/// A *beat* is an expected check. Beat 0 is the one after the last that passed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pulse {
    /// The time from a check that passed to beat 0, and that between the later beats.
    interval: Duration,
    period: Duration,
    /// The faster pace that the last check to pass suggested.
    other_pace: Option<Duration>,
    lag: Duration,
    /// The time since the last check that passed.
    pub since: Duration,
    /// A window that had begun by then is skipped, since its check may have passed unseen, or a
    /// client may be on its last try. `None` while the gate is not pulsing.
    begun_at: Option<Duration>,
    widenings: u32,
    /// The gate has refused something since the last check passed.
    has_refused: bool,
    setbacks: u32,
    /// How long the gate has pulsed since the last setback.
    tried_for: Duration,
}

impl Pulse {
    /// `None` until this agent has seen a check, and once the next is overdue. `stored` is the
    /// interval that the last agent knew.
    pub fn new(series: &Series, stored: Duration) -> Option<Self> {
        let period = series.period.unwrap_or(stored);
        let is_seen_late = matches!(series.kind, CheckKind::Tls { .. });
        Some(Self {
            interval: period,
            period,
            other_pace: None,
            lag: TLS_LAG.min(period / 4) * u32::from(is_seen_late),
            since: series.since_last().filter(|age| *age < period * 3 / 2)?,
            begun_at: None,
            widenings: 0,
            has_refused: false,
            setbacks: 0,
            tried_for: Duration::ZERO,
        })
    }

    fn reach(&self) -> Duration {
        REACH.min(self.period / 12) * (1 << self.widenings)
    }

    /// The first beat whose window has not ended by `time`.
    fn beat_at(&self, time: Duration) -> u32 {
        let time = (time + self.period).saturating_sub(self.interval + self.reach());
        let beats = time.as_nanos() / self.period.as_nanos().max(1);
        beats.try_into().unwrap_or(u32::MAX - 1)
    }

    /// How far `time` is from the nearest beat.
    fn offset(&self, time: Duration) -> Duration {
        let past = Duration::from_nanos_u128(time.as_nanos() % self.period.as_nanos().max(1));
        past.min(self.period.saturating_sub(past))
    }

    /// Whether a client that one window refuses would meet another with its retry.
    pub fn meets_retries(&self) -> bool {
        self.offset(RETRY) < self.reach() * 2 + self.lag
    }

    /// How long a refused client may go on trying.
    pub fn retries_take(&self) -> Duration {
        self.reach() * 2 + RETRY * if self.meets_retries() { 3 } else { 1 }
    }

    /// Windows have had several chances, and the balancer has kept the member or taken it back.
    pub fn has_failed(&self) -> bool {
        self.setbacks >= SETBACKS + self.widenings
            || (self.meets_retries() && self.since > self.interval + RETRY * 9)
            // No fall is so long, so the clients come by checks that the windows do not meet.
            || self.tried_for > (self.interval * (LONGEST_FALL + 3)).max(RETRY * 20)
    }

    /// Where retries meet windows, one in four of those that a client can meet is left open, so none
    /// is refused four times. Three checks in a row still fail. Open beats are at least three apart,
    /// since a monitor may slow down after a check that passed.
    fn is_left_open(&self, beat: u32) -> bool {
        let (cycle, open): (u32, &[u32]) = match (RETRY * 9 / 8).div_duration_f32(self.period) {
            ..2.0 => (4, &[3]),
            2.0..3.0 => (8, &[3, 6]),
            3.0..4.0 => (12, &[3, 7, 11]),
            _ => (16, &[5, 8, 11, 14]),
        };
        self.meets_retries() && open.contains(&(beat % cycle))
    }

    /// Whether the gate is closed, and the time until that may change.
    pub fn window(&self) -> (bool, Duration) {
        let beat = self.beat_at(self.since);
        let time = self.interval + self.period * beat;
        let start = time.saturating_sub(self.reach() + self.lag);
        let is_within = self.since >= start;
        let next = if is_within {
            time + self.reach()
        } else {
            start
        };
        let is_closed =
            is_within && start >= self.begun_at.unwrap_or(self.since) && !self.is_left_open(beat);
        (is_closed, next.saturating_sub(self.since))
    }

    /// One check that is let through may bring the member back. So only just before the next such
    /// does it show whether the pulses have taken it out.
    pub fn has_had_effect(&self) -> bool {
        let beat = self.beat_at(self.since);
        let is_ahead = self.since + self.reach() + self.lag < self.interval + self.period * beat;
        !self.meets_retries() || (self.is_left_open(beat) && is_ahead)
    }

    pub fn follow(&mut self, is_pulsing: bool) {
        self.begun_at = is_pulsing.then(|| self.begun_at.unwrap_or(self.since + self.rest()));
    }

    /// The gate stays open so long before the beats are counted anew, so that each client which an
    /// earlier window refused gets in.
    fn rest(&self) -> Duration {
        RETRY * u32::from(self.meets_retries())
    }

    pub fn see_refusal(&mut self) {
        self.has_refused = true;
    }

    /// A check passed `age` ago. Says whether the balancer's count of failures begins again.
    pub fn see_pass(&mut self, age: Duration, measured: Option<Duration>) -> bool {
        if let Some(period) = measured.filter(|_| !self.has_refused && self.period == self.interval)
        {
            (self.interval, self.period) = (period, period);
        }
        let time = self.since.saturating_sub(age);
        let is_near = self.offset(time) <= (self.period / 8).max(self.reach() * 2).max(self.lag);
        let nearest = self.beat_at(time.saturating_sub(self.period / 4));
        if self.has_refused && is_near && self.is_left_open(nearest) {
            return false;
        }
        // On a busy host the check or the gate can be late by any amount. Where retries meet
        // windows, wider ones are risked only for what is plainly jitter.
        let is_jitter = is_near && self.offset(time) > self.reach();
        let pace = self.pace_of(time).filter(|_| self.has_refused);
        // After three failed checks, another pace is that for a member that is down. Before, it
        // must show twice, since a late check or a reload looks the same.
        let is_down = pace.is_some() && time > self.interval * 3;
        let is_repeated = self.has_refused && std::mem::replace(&mut self.other_pace, pace) == pace;
        let was_closed = self.has_refused || self.window().0;
        if let Some(pace) = pace.filter(|_| is_down || is_repeated) {
            (self.period, self.widenings, self.setbacks) = (pace, 0, 0);
        } else if is_jitter || (self.has_refused && !self.meets_retries()) {
            self.widenings = WIDENINGS.min(self.widenings + 1);
        }
        if self.has_refused {
            (self.setbacks, self.tried_for) = (self.setbacks + 1, Duration::ZERO);
        }
        let rest = (age + self.rest()) * u32::from(was_closed);
        self.begun_at = Some(rest.max(self.begun_at.unwrap_or_default().saturating_sub(time)));
        (self.since, self.has_refused) = (age, false);
        true
    }

    /// The faster pace that a check at `time` shows. HAProxy's `fastinter` and `downinter` are
    /// usually a half, a third or a quarter of its interval.
    fn pace_of(&self, time: Duration) -> Option<Duration> {
        let paces = (2..=4).map(|parts| self.interval / parts);
        let mut paces = paces.filter(|pace| (RETRY / 4..self.period).contains(pace));
        paces.find(|pace| pace.abs_diff(self.offset(time)) <= REACH.min(*pace / 6).max(self.lag))
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.since = self.since.saturating_add(elapsed);
        self.tried_for += elapsed * u32::from(self.begun_at.is_some());
    }
}
