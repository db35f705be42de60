//! Closes the gate only around each expected check, for a proxy that does not send a refused
//! client to another member. HAProxy retries after a second, and then finds the gate open.

use std::time::Duration;

use super::history::Series;

/// How far the window reaches to each side of an expected check, at first.
const REACH: Duration = Duration::from_millis(100);
/// A TLS check is dated by its end, which is noticed this much after its start at most.
pub const TLS_LAG: Duration = Duration::from_millis(150);
/// Each check that gets through doubles the window. After this many the gate stays closed.
const MISSES: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pulse {
    running_for: Duration,
    misses: u32,
}

impl Pulse {
    /// A check passed `age` ago. Says whether that was while the gate was pulsing.
    pub fn check_passed(&mut self, age: Duration) -> bool {
        let missed = age < self.running_for;
        self.misses += u32::from(missed);
        missed
    }

    /// Whether the gate is closed for this series of checks, and the time until that changes.
    /// `lag` widens the window toward the past.
    pub fn window(&self, series: &Series, lag: Duration) -> (bool, Option<Duration>) {
        let Some(period) = series.period.filter(|_| self.misses < MISSES) else {
            return (true, None);
        };
        let reach = REACH.min(period / 12) * (1 << self.misses);
        let length = reach * 2 + lag;
        if length >= period {
            return (true, None);
        }
        let since_start = (series.since_last() + reach + lag).as_nanos() % period.as_nanos();
        let since_start = Duration::from_nanos_u128(since_start);
        let closed = since_start < length;
        let end = if closed { length } else { period };
        (closed, end.checked_sub(since_start))
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.running_for = self.running_for.saturating_add(elapsed);
    }
}
