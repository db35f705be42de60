//! Runs the doctor unasked, for the metrics and the member's report, and when the Node asks.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::agent::Parts;
use crate::agent::signal::node::NodeNotes;
use crate::decision::{Probe, Snapshot};
use crate::protocol::problem::Level;

const INTERVAL: Duration = Duration::from_mins(5);
/// Shorter, so that an alert ends soon after its fix.
const INTERVAL_WHILE_UNWELL: Duration = Duration::from_mins(1);
/// For a kubelet to show the restarted apiserver's Pod, and for the peers to be found.
const SETTLING_TIME: Duration = Duration::from_secs(15);
/// Bounds the work that the Node's annotation can cause.
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run(parts: &Parts) {
    let (mut node, mut interval, mut answers) =
        (parts.node_notes.subscribe(), Duration::ZERO, None);
    loop {
        let is_new =
            |notes: &NodeNotes| notes.open_question().is_some() && notes.question != answers;
        tokio::select! {
            Ok(_) = node.wait_for(is_new) => {}
            () = until_due(parts, interval) => {}
        }
        answers.clone_from(&node.borrow().question);
        let mut examination = super::examine(parts).await;
        examination.answers.clone_from(&answers);
        let is_well = (examination.findings.iter()).all(|one| one.level == Level::Ok);
        interval = if is_well {
            INTERVAL
        } else {
            INTERVAL_WHILE_UNWELL
        };
        parts.metrics.examination.send_replace(Some(examination));
        sleep(PAUSE).await;
    }
}

/// Due after `interval`, or after a restart of the apiserver, which may have lost the hook.
async fn until_due(parts: &Parts, interval: Duration) {
    let decision = &parts.decision;
    // After a quick restart, the probes may only see the new apiserver starting.
    let before = decision.snapshot().last_probe;
    let is_news = |now: &Snapshot| now.last_probe != before || is_disturbed(now);
    let _ = timeout(interval, decision.until(is_news)).await;
    loop {
        decision.until(|now| !is_disturbed(now)).await;
        if (timeout(SETTLING_TIME, decision.until(is_disturbed)).await).is_err() {
            return;
        }
    }
}

/// During a stop the findings would be about the stop, and the agent has more urgent work.
fn is_disturbed(now: &Snapshot) -> bool {
    matches!(now.last_probe, Some(Probe::ShuttingDown | Probe::Refused))
        || now.holds.values().any(|hold| hold.release.is_none())
}
