//! What one replacement cost, and which of its steps caused each loss.

use std::fmt;
use std::iter::Sum;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Hold;
use crate::Replacement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The new member is added to the balancer, and joins.
    Join,
    /// etcd's leadership is moved off the old member.
    LeaderChange,
    /// From the cordon to the end.
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub failed: u64,
    pub total: u64,
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self::default(), |sum, count| Self {
            failed: sum.failed + count.failed,
            total: sum.total + count.total,
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.failed, self.total)
    }
}

/// The requests of the clients on one path.
pub struct Requests {
    /// From `drainward measure`.
    pub report: Value,
    /// When each step began, in order. What came before the first counts as [`Step::Join`].
    pub(super) steps: Vec<(Timestamp, Step)>,
}

impl Requests {
    /// New connections, writes and watches, by the second in which they began. A second that is
    /// shared by two steps counts for the later one.
    pub fn during(&self, step: Step) -> [Count; 3] {
        let started = self.started();
        let step_at = |time| {
            let begun = self.steps.iter().rfind(|(began, _)| *began < time);
            begun.map_or(Step::Join, |(_, step)| *step)
        };
        Replacement::KINDS.map(|kind| {
            let seconds = (1..).zip(self.report["timeline"].as_array().unwrap());
            seconds
                .filter(|(end, _)| step_at(started + Duration::from_secs(*end)) == step)
                .map(|(_, second)| Count {
                    failed: second[kind]["failed"].as_u64().unwrap(),
                    total: second[kind]["total"].as_u64().unwrap(),
                })
                .sum()
        })
    }

    /// The seconds in which failed requests began, counted from the start of the stop.
    pub fn seconds_with_failures(&self) -> Vec<i64> {
        let (stop, _) = self.steps.last().unwrap();
        let first = self.started().duration_since(*stop).as_secs();
        let has_failures = |second: &Value| {
            let mut kinds = Replacement::KINDS.iter();
            kinds.any(|kind| second[kind]["failed"] != 0)
        };
        let seconds = (first..).zip(self.report["timeline"].as_array().unwrap());
        let failed = seconds.filter(|(_, second)| has_failures(second));
        failed.map(|(time, _)| time).collect()
    }

    fn started(&self) -> Timestamp {
        self.report["started"].as_str().unwrap().parse().unwrap()
    }
}

pub struct Outcome {
    pub through_balancer: Requests,
    pub through_service: Option<Requests>,
    /// Those of the kubelets that were there from the first step to the last.
    pub heartbeats: Option<Count>,
    /// The longest that a new `ReplicaSet` waited for a bound Pod, in a cluster with kubelets.
    pub wait_for_a_pod: Option<Duration>,
    /// The terms of etcd's that no step asked for, which are a sign of an overloaded machine.
    pub unplanned_elections: u64,
    pub hold: Option<Hold>,
}

impl Outcome {
    pub fn not_ready_nodes(&self) -> usize {
        let nodes = self.through_balancer.report["not_ready_nodes"].as_array();
        nodes.expect("`measure` could not read the Nodes").len()
    }
}
