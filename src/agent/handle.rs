//! A task's handle on the decision: it sends observations in, and reads snapshots out.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::decision::{Observation, Snapshot};

/// The loop runs about once a second, so a longer silence means that it is stuck.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(5);

/// An observation, and who waits until its effect is stored and published.
pub type Input = (Observation, Option<oneshot::Sender<()>>);

/// Pauses after a change, so that checks and peers are answered before a TLS handshake takes the
/// agent's one thread.
pub async fn yield_to_checks() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

#[derive(Clone)]
pub struct DecisionHandle {
    inbox: mpsc::UnboundedSender<Input>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    heartbeat: watch::Receiver<Instant>,
}

/// The other end of every [`DecisionHandle`]. Only the agent's loop has it.
pub struct LoopEnd {
    pub inputs: mpsc::UnboundedReceiver<Input>,
    pub snapshots: watch::Sender<Arc<Snapshot>>,
    /// When the loop last ran.
    pub heartbeat: watch::Sender<Instant>,
}

impl DecisionHandle {
    pub(super) fn new(first: Snapshot) -> (Self, LoopEnd) {
        // Every sender is paced by a timer or waits for its answer, which bounds the queue.
        let (inbox, inputs) = mpsc::unbounded_channel();
        let end = LoopEnd {
            inputs,
            snapshots: watch::Sender::new(Arc::new(first)),
            heartbeat: watch::Sender::new(Instant::now()),
        };
        let handle = Self {
            inbox,
            snapshots: end.snapshots.clone(),
            heartbeat: end.heartbeat.subscribe(),
        };
        (handle, end)
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Waits for a snapshot that satisfies `wanted`, which may be the present one.
    pub async fn until(&self, wanted: impl Fn(&Snapshot) -> bool) {
        let mut snapshots = self.snapshots.subscribe();
        // `self` holds a sender, so the wait cannot fail.
        let _ = snapshots.wait_for(|snapshot| wanted(snapshot)).await;
    }

    /// Waits until there is an order of some kind, and returns it.
    pub(crate) async fn next<T>(&self, order: impl Fn(&Snapshot) -> Option<T>) -> T {
        loop {
            if let Some(order) = order(&self.snapshot()) {
                return order;
            }
            self.until(|now| order(now).is_some()).await;
        }
    }

    /// Waits until a part of the snapshot differs from what it is now.
    pub(crate) async fn changed<T: PartialEq>(&self, part: impl Fn(&Snapshot) -> T) {
        let before = part(&self.snapshot());
        self.until(|now| part(now) != before).await;
    }

    pub fn observe(&self, observation: Observation) {
        // The loop is gone only when the agent is exiting.
        let _ = self.inbox.send((observation, None));
    }

    /// Observes, and waits until the snapshot shows it.
    pub async fn apply(&self, observation: Observation) {
        let (done, wait) = oneshot::channel();
        let _ = self.inbox.send((observation, Some(done)));
        let _ = wait.await;
    }

    /// [`Self::apply`], for a thread other than the loop's.
    pub fn apply_blocking(&self, observation: Observation) {
        let (done, wait) = oneshot::channel();
        let _ = self.inbox.send((observation, Some(done)));
        let _ = wait.blocking_recv();
    }

    pub fn is_live(&self) -> bool {
        self.heartbeat.borrow().elapsed() < LIVENESS_TIMEOUT
    }
}
