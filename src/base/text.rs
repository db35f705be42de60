//! Reads durations, and puts errors into words.

use std::error::Error;
use std::time::Duration;

pub use drainward_decision::text::{cut, one_line, plain};

/// Parses a duration, such as `1m30s`.
pub fn duration(text: &str) -> Option<Duration> {
    // humantime panics on a sum of exactly 2^64 seconds, which short numbers cannot reach.
    let mut numbers = text.split(|c: char| !c.is_ascii_digit() && !c.is_whitespace());
    let is_short = text.len() <= 64 && numbers.all(|number| number.trim().len() <= 10);
    is_short.then(|| humantime::parse_duration(text).ok())?
}

/// An error's deepest cause, which is the one that says what happened.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    one_line(&causes.last().unwrap_or(error).to_string())
}
