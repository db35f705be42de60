//! What a measurement counted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::api::Failure;
use crate::base::text::one_line;

/// The most kinds of error that are listed.
const ERRORS: usize = 20;
/// The most failed requests that are listed one by one.
const FAILURES: usize = 200;

#[derive(Clone, Copy, Serialize)]
pub enum Kind {
    #[serde(rename = "new_connections")]
    NewConnection,
    #[serde(rename = "writes")]
    Write,
    #[serde(rename = "watches")]
    Watch,
}

/// One failed request, to be matched with the servers' logs.
#[derive(Clone, Serialize)]
struct FailedRequest {
    kind: Kind,
    /// For a watch, when it last had an event.
    began: jiff::Timestamp,
    ended: jiff::Timestamp,
    error: String,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Tally {
    pub total: u32,
    pub failed: u32,
    /// Answered with Retry-After at least once. That alone is no failure.
    pub retried: u32,
}

#[derive(Clone, Default, Serialize)]
pub struct Tallies {
    new_connections: Tally,
    writes: Tally,
    watches: Tally,
}

impl Tallies {
    pub fn rows(&self) -> [(&'static str, Tally); 3] {
        [
            ("new connections", self.new_connections),
            ("long-lived writes", self.writes),
            ("watches", self.watches),
        ]
    }

    fn add(&mut self, kind: Kind, retried: bool, failed: bool) {
        let tally = match kind {
            Kind::NewConnection => &mut self.new_connections,
            Kind::Write => &mut self.writes,
            Kind::Watch => &mut self.watches,
        };
        tally.total += 1;
        tally.failed += u32::from(failed);
        tally.retried += u32::from(retried);
    }
}

#[derive(Clone, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub whole: Tallies,
    errors: BTreeMap<String, u32>,
    failures: Vec<FailedRequest>,
    /// The longest time from the end of a watch until another runs.
    longest_watch_gap_seconds: f64,
    /// The longest time for which a watcher had no event. It is at least the time between two writes.
    longest_silence_seconds: f64,
    /// How often a watcher could not resume, and had to list again.
    pub relists: u32,
    /// The longest wait for the controller-manager and the scheduler. Nothing, if they were not timed.
    pub longest_leaderless_seconds: Option<f64>,
    /// The Nodes that were Ready and then were not. Nothing, if they could not be listed.
    pub not_ready_nodes: Option<BTreeSet<String>>,
    /// When the timeline begins.
    started: jiff::Timestamp,
    /// One entry for each second.
    pub timeline: Vec<Tallies>,
}

pub fn seconds(time: Duration) -> f64 {
    (time.as_secs_f64() * 1000.0).round() / 1000.0
}

impl Report {
    pub(super) fn starting_now() -> Self {
        Self {
            started: jiff::Timestamp::now(),
            ..Self::default()
        }
    }

    pub(super) fn count(
        &mut self,
        kind: Kind,
        at: Duration,
        retried: bool,
        failure: Option<&Failure>,
    ) {
        let second = usize::try_from(at.as_secs()).unwrap_or_default();
        (self.timeline).resize_with(self.timeline.len().max(second + 1), Tallies::default);
        for tallies in [&mut self.whole, &mut self.timeline[second]] {
            tallies.add(kind, retried, failure.is_some());
        }
        let Some(error) = failure.map(ToString::to_string) else {
            return;
        };
        if self.errors.len() < ERRORS || self.errors.contains_key(&error) {
            *self.errors.entry(error.clone()).or_default() += 1;
        }
        if self.failures.len() < FAILURES {
            self.failures.push(FailedRequest {
                kind,
                began: self.started + at,
                ended: jiff::Timestamp::now(),
                error,
            });
        }
    }

    pub(super) fn count_watch_gap(&mut self, gap: Duration) {
        self.longest_watch_gap_seconds = self.longest_watch_gap_seconds.max(seconds(gap));
    }

    pub(super) fn count_silence(&mut self, silence: Duration) {
        self.longest_silence_seconds = self.longest_silence_seconds.max(seconds(silence));
    }

    pub fn has_losses(&self) -> bool {
        self.whole.rows().iter().any(|(_, tally)| tally.failed > 0)
    }

    pub(super) fn progress(&self) -> String {
        let row = |(name, tally): (_, Tally)| format!("{name} {} of {}", tally.failed, tally.total);
        let (second, rows) = (self.timeline.len().saturating_sub(1), self.whole.rows());
        format!("{second:>4} s  failed: {}", rows.map(row).join(", "))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:17}    total   failed  retried", "")?;
        for (name, tally) in self.whole.rows() {
            let (total, failed, retried) = (tally.total, tally.failed, tally.retried);
            writeln!(f, "{name:17} {total:8} {failed:8} {retried:8}")?;
        }
        let (relists, silence) = (self.relists, self.longest_silence_seconds);
        writeln!(
            f,
            "relists: {relists}; longest time with no event: {silence:.1} s"
        )?;
        if let Some(wait) = self.longest_leaderless_seconds {
            writeln!(
                f,
                "longest wait for the controller-manager and the scheduler: {wait:.1} s"
            )?;
        }
        if let Some(nodes) = &self.not_ready_nodes {
            let names: Vec<_> = nodes.iter().map(|name| one_line(name)).collect();
            let names = if names.is_empty() {
                "none".into()
            } else {
                names.join(", ")
            };
            writeln!(f, "Nodes that went NotReady: {names}")?;
        }
        (self.errors.iter()).try_for_each(|(error, count)| writeln!(f, "{count} x {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_failures_are_listed_with_their_times_and_all_are_counted() {
        let mut report = Report::starting_now();
        report.count(Kind::Watch, Duration::ZERO, false, None);
        for second in 1..=300 {
            let at = Duration::from_secs(second);
            report.count(Kind::Write, at, false, Some(&Failure::TimedOut));
        }
        let json = serde_json::to_value(&report).unwrap();
        let failures = json["failures"].as_array().unwrap();
        assert_eq!((failures.len(), report.whole.writes.failed), (200, 300));
        let began = report.started + Duration::from_secs(1);
        assert_eq!(failures[0]["began"], began.to_string());
        assert_eq!(failures[0]["kind"], "writes");
        assert_eq!(failures[0]["error"], Failure::TimedOut.to_string());
    }
}
