//! The agent's loop: it gives the decision its observations and its time, and publishes.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::deadlines::HoldDeadlines;
use super::handle::{DecisionHandle, LoopEnd};
use crate::decision::{Decision, Files, Memory, Observation, Policy, Snapshot};

/// The loop wakes by itself this long after a probe was due, so it seldom has to.
const AFTER_A_PROBE: Duration = Duration::from_millis(100);
const SHORTEST_STALL: Duration = Duration::from_millis(500);

pub struct Driver {
    decision: Decision,
    end: LoopEnd,
    deadlines: HoldDeadlines,
    /// Waking later than planned by more than this means that the agent was frozen.
    stall: Duration,
}

impl Driver {
    pub fn new(
        policy: Policy,
        mut memory: Memory,
        files: Files,
        gate_closed: bool,
    ) -> (Self, DecisionHandle) {
        let stall = SHORTEST_STALL.max(policy.balancer.monitor.timing(None).timeout);
        let deadlines = HoldDeadlines(std::mem::take(&mut memory.deadlines));
        let mut decision = Decision::new(policy, memory, files, gate_closed);
        deadlines.restore(&mut decision);
        let (handle, end) = DecisionHandle::new(decision.snapshot());
        (
            Self {
                decision,
                end,
                deadlines,
                stall,
            },
            handle,
        )
    }

    /// `record` gets the memory, the last snapshot and the next. The next is published only once it
    /// returns, so that a restart never takes back what a balancer or a peer was told.
    pub async fn run(mut self, mut record: impl AsyncFnMut(Memory, &Snapshot, &Snapshot)) -> ! {
        let mut clock = Instant::now();
        loop {
            let before = self.end.snapshots.borrow().clone();
            let heartbeat = before.orders.polls.interval + AFTER_A_PROBE;
            let planned =
                (self.decision.next_deadline()).map_or(heartbeat, |left| left.min(heartbeat));
            let input = timeout_at(clock + planned, self.end.inputs.recv()).await;
            // `_done` is dropped after publishing, which tells its sender.
            let (observation, _done) = input.ok().flatten().unzip();
            let last = std::mem::replace(&mut clock, Instant::now());
            let elapsed = clock - last;
            self.end.heartbeat.send_replace(clock);
            if elapsed > planned + self.stall {
                tracing::warn!(
                    seconds = elapsed.as_secs_f64(),
                    "the agent did not run for a while"
                );
                self.decision.observe(Observation::Stalled(elapsed));
            } else {
                self.decision.advance(elapsed);
            }
            if let Some(observation) = observation {
                self.decision.observe(observation);
            }

            let (now, mut memory) = (self.decision.snapshot(), self.decision.memory());
            memory.deadlines = self.deadlines.follow(&now);
            record(memory, &before, &now).await;
            if now != *before {
                self.end.snapshots.send_replace(Arc::new(now));
            }
        }
    }
}
