//! Notices a new apiserver process by its listening socket.

use std::time::Duration;

use crate::agent::Parts;
use crate::agent::local_apiserver::LocalApiserver;
use crate::base::kernel::{self, listeners};
use crate::decision::{Observation, Snapshot};

/// The inode of the apiserver's listening socket.
pub async fn current(local: &LocalApiserver) -> Option<u32> {
    let address = local.address().await;
    kernel::ask(move || listeners::inode(address)).await.ok()
}

/// Polls only while there is a preStop mark, which a new apiserver ends.
pub async fn follow(parts: &Parts) {
    let (local, decision) = (&parts.local, &parts.decision);
    let old = |now: &Snapshot| now.prestop.and_then(|prestop| prestop.listener);
    loop {
        decision.until(|now| old(now).is_some()).await;
        let before = old(&decision.snapshot());
        let changed = current(local).await.is_some_and(|now| Some(now) != before);
        if changed && old(&decision.snapshot()) == before {
            decision.apply(Observation::NewApiserver).await;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
