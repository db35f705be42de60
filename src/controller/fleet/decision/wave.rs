//! Upgrades the agents of a few Clusters at a time, and stops while one of those is worse for it.

use std::fmt;

use jiff::{SignedDuration, Timestamp};

use super::Activity;
use crate::controller::fleet::cluster::Cluster;
use crate::controller::fleet::condition::Reason;

/// On a Cluster whose agents are being upgraded. It is all the state that the waves have.
pub const UPGRADE: &str = "drainward.io/upgrade";
/// The longest that a Cluster's agents may take to be replaced, and to settle.
const TIME_LIMIT: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upgrade {
    /// The condition's reason when it began.
    pub before: String,
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    UnderWay,
    Done,
    Worse,
}

impl Upgrade {
    pub fn parse(text: &str) -> Option<Self> {
        let (before, since) = text.split_once(' ')?;
        let (before, since) = (before.into(), since.parse().ok()?);
        Some(Self { before, since })
    }

    /// `reason` is the condition's at present.
    pub fn progress(&self, reason: &str, is_rolled_out: bool, now: Timestamp) -> Progress {
        let is_late = now.duration_since(self.since) > TIME_LIMIT;
        if reason == Reason::Starting.name() {
            if is_late {
                Progress::Worse
            } else {
                Progress::UnderWay
            }
        } else if reason != Reason::Protected.name() && reason != self.before {
            Progress::Worse
        } else if is_rolled_out || (is_late && reason != Reason::Protected.name()) {
            // A Cluster whose Pods could not run before may never finish rolling.
            Progress::Done
        } else {
            Progress::UnderWay
        }
    }
}

impl fmt::Display for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.0}", self.before, self.since)
    }
}

/// When a Cluster whose agents are outdated may have new ones.
#[derive(Debug, PartialEq, Eq)]
pub enum Turn<'a> {
    Later,
    IfThereIsRoom,
    /// Now, since it has its place in the wave from an earlier revision.
    Again(&'a Upgrade),
}

pub fn turn<'a>(
    earlier: Option<&'a Upgrade>,
    reason: &str,
    activity: Activity,
    now: Timestamp,
) -> Turn<'a> {
    match (earlier, activity) {
        (None, Activity::Calm) => Turn::IfThereIsRoom,
        (Some(earlier), Activity::Calm) => Turn::Again(earlier),
        // The earlier revision may be why it does not settle, and this one the cure.
        (Some(earlier), Activity::Unsettled)
            if earlier.progress(reason, false, now) == Progress::Worse =>
        {
            Turn::Again(earlier)
        }
        _ => Turn::Later,
    }
}

pub fn stops_upgrades(cluster: &Cluster, now: Timestamp) -> bool {
    let state = cluster.upgrade.as_ref().zip(cluster.condition.as_ref());
    !cluster.is_deleting()
        && state.is_some_and(|(upgrade, condition)| {
            upgrade.progress(&condition.reason, false, now) == Progress::Worse
        })
}

/// Whether one more Cluster may begin. `has_begun` names those that the cache does not show yet.
pub fn has_room<'a>(
    clusters: impl Iterator<Item = &'a Cluster>,
    has_begun: impl Fn(&Cluster) -> bool,
    size: usize,
    now: Timestamp,
) -> bool {
    let wave =
        clusters.filter(|one| !one.is_deleting() && (one.upgrade.is_some() || has_begun(one)));
    let wave: Vec<_> = wave.collect();
    wave.len() < size && !wave.iter().any(|one| stops_upgrades(one, now))
}
