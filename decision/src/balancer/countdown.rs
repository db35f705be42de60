//! A countdown.

use std::time::Duration;

/// Stopped, running, or run out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Countdown(Option<Duration>);

impl Countdown {
    pub const STOPPED: Self = Self(None);

    pub fn new(length: Duration) -> Self {
        Self(Some(length))
    }

    pub fn shorten_to(&mut self, most: Duration) {
        self.0 = self.0.map(|left| left.min(most));
    }

    /// Starts it, unless more than `least` is left.
    pub fn extend_to(&mut self, least: Duration) {
        self.0 = self.0.max(Some(least));
    }

    /// Makes it end when it would have, had it been started with the new length.
    pub fn change_length(&mut self, old: Duration, new: Duration) {
        self.0 = self.0.map(|left| (left + new).saturating_sub(old));
    }

    /// Says whether it still runs.
    pub fn advance(&mut self, elapsed: Duration) -> bool {
        self.0 = self.0.map(|left| left.saturating_sub(elapsed));
        self.is_running()
    }

    pub fn is_running(self) -> bool {
        self.left().is_some()
    }

    pub fn ran_out(self) -> bool {
        self.0 == Some(Duration::ZERO)
    }

    /// The time left, while it runs.
    pub fn left(self) -> Option<Duration> {
        self.0.filter(|left| !left.is_zero())
    }
}
