//! Keeps the deadline of an annotation's hold across restarts of the agent. Every other hold has
//! a client that keeps its deadline.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::decision::{Decision, HoldKind, Observation, Snapshot, annotation_hold};

/// Each hold's deadline, in seconds since the epoch.
pub struct HoldDeadlines(pub BTreeMap<String, i64>);

impl HoldDeadlines {
    /// This only ever shortens a hold, so a clock that was set back does no harm.
    pub fn restore(&self, decision: &mut Decision) {
        for (id, deadline) in self.0.iter().filter(|(id, _)| is_an_annotations(id)) {
            let left = deadline.saturating_sub(Timestamp::now().as_second());
            let limit = Duration::from_secs(left.try_into().unwrap_or(0));
            decision.observe(Observation::HoldOpened {
                id: id.clone(),
                limit,
                kind: HoldKind::Stop,
            });
        }
    }

    /// Dates the holds that are new, and returns all deadlines for storing.
    pub fn follow(&mut self, now: &Snapshot) -> BTreeMap<String, i64> {
        self.0.retain(|id, _| now.holds.contains_key(id));
        for (id, hold) in now.holds.iter().filter(|(id, _)| is_an_annotations(id)) {
            if let Some(left) = hold.left().filter(|_| !self.0.contains_key(id)) {
                let left = i64::try_from(left.as_secs()).unwrap_or(i64::MAX);
                self.0.insert(
                    id.clone(),
                    Timestamp::now().as_second().saturating_add(left),
                );
            }
        }
        self.0.clone()
    }
}

fn is_an_annotations(id: &str) -> bool {
    id.starts_with(&annotation_hold(""))
}
