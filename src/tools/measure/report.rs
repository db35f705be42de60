//! What a measurement counted.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::api::Failure;
use crate::base::text::one_line;

/// The most kinds of error that are listed.
const ERRORS: usize = 20;

#[derive(Clone, Copy)]
pub enum Kind {
    NewConnection,
    Write,
    Watch,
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
    /// The Nodes that were Ready and then were not. Nothing, if they could not be listed.
    pub not_ready_nodes: Option<BTreeSet<String>>,
    /// When the timeline begins.
    started: jiff::Timestamp,
    /// One entry for each second.
    pub timeline: Vec<Tallies>,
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
        let error = failure.map(ToString::to_string);
        if let Some(error) =
            error.filter(|error| self.errors.len() < ERRORS || self.errors.contains_key(error))
        {
            *self.errors.entry(error).or_default() += 1;
        }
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
