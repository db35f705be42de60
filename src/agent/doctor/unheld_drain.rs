//! Reports a drain that no guard holds, as when the last guard's successor is still Pending.

use std::time::Duration;

use tokio::time::timeout;

use super::{Examination, access};
use crate::agent::Parts;
use crate::api::events::Severity;
use crate::decision::{Cause, HoldKind, Phase, Snapshot};

/// `kubectl drain` evicts a guard within this time of its cordon.
const EVICTION_TIME: Duration = Duration::from_secs(1);
const MESSAGE: &str = "the Node is cordoned and no guard runs on it, so `kubectl drain` does not \
                       wait; run `drainward drain --wait` there before you stop it";

/// It says nothing where no guard has ever run: there `drainward cluster` has it as a fault.
pub async fn follow(parts: &Parts) {
    let (decision, mut examinations) = (&parts.decision, parts.metrics.examination.subscribe());
    let is_cordoned = |now: &Snapshot| now.marks.iter().any(|mark| mark.cause == Cause::Cordon);
    let is_guarded = |now: &Snapshot| now.holds.values().any(|hold| hold.kind == HoldKind::Guard);
    let is_harmless = |now: &Snapshot| {
        !now.holds.is_empty() || now.phase == Phase::Drained || now.shadow || !is_cordoned(now)
    };
    let saw_a_guard = |last: &Option<Examination>| {
        (last.as_ref()).is_some_and(|last| last.held.drain == Some(true))
    };
    tokio::select! {
        Ok(_) = examinations.wait_for(saw_a_guard) => {}
        () = decision.until(is_guarded) => {}
    }
    loop {
        decision.until(is_cordoned).await;
        let is_unheld = async {
            timeout(EVICTION_TIME, decision.until(is_harmless))
                .await
                .is_err()
                && access::guard_runs(parts).await == Some(false)
        };
        if is_unheld.await && !is_harmless(&decision.snapshot()) {
            tracing::warn!("{MESSAGE}");
            parts
                .events
                .record(Severity::Warning, "DrainNotHeld", MESSAGE);
        }
        decision.until(|now| !is_cordoned(now)).await;
    }
}
