//! Keeps the member's report on its Node, for `drainward cluster`. It writes only on a change.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use crate::agent::Parts;
use crate::agent::doctor::Examination;
use crate::agent::effect::annotations::patch;
use crate::decision::{Quorum, Snapshot};
use crate::etcd::metrics::{self, Role};
use crate::protocol::problem::Level;
use crate::protocol::report::{MemberReport, REPORT};

/// Changes come in bursts, and one write does for them all.
const GATHERING_TIME: Duration = Duration::from_secs(1);
const RETRY: Duration = Duration::from_secs(3);
/// The most marks to name. All of a Node's annotations must fit in 256 KiB.
const MARKS: usize = 8;

pub async fn run(parts: &Parts) {
    let mut notes = parts.node_notes.subscribe();
    let mut examinations = parts.metrics.examination.subscribe();
    let was_marked = !parts.decision.snapshot().marks.is_empty();
    let first = notes.wait_for(|notes| notes.exists).await;
    let stored = first.ok().and_then(|notes| notes.report.clone());
    // A mark is older than this agent only if the last agent stored it.
    let mut marked_since =
        (stored.as_ref().filter(|_| was_marked)).and_then(|one| one.marked_since);
    let mut written: Option<(String, MemberReport)> = None;
    sleep(GATHERING_TIME).await;
    loop {
        let now = parts.decision.snapshot();
        marked_since = (!now.marks.is_empty()).then(|| marked_since.unwrap_or(Timestamp::now()));
        let examination = examinations.borrow_and_update().clone();
        let mut report = report(parts, &now, examination, marked_since);
        report.leads_etcd =
            marked_since.is_some() && now.quorum != Quorum::NoEtcd && leads_etcd().await;
        let node = &now.node;
        // Shadow mode has no effects unless somebody asks, or an earlier report would mislead.
        let may_write =
            !now.shadow || written.is_some() || stored.is_some() || report.answers.is_some();
        let is_news = |uid: &&String| {
            !(written.as_ref()).is_some_and(|(on, old)| on == *uid && old.says_the_same_as(&report))
        };
        let uid = node.content.uid.as_ref().filter(is_news);
        if let Some(uid) = uid.filter(|_| may_write) {
            if let Err(why) = write(parts, &node.name, uid, &report).await {
                // The phase is written in the same way, and its notice reports the cause.
                tracing::debug!(why, "cannot set {REPORT}");
                // A failed patch may still have been applied.
                written = None;
                sleep(RETRY).await;
                continue;
            }
            written = Some((uid.clone(), report));
        }
        let differs = |later: &Snapshot| {
            (later.phase, later.standing.pool, later.shadow)
                != (now.phase, now.standing.pool, now.shadow)
                || later.marks != now.marks
                || later.node.content.uid != node.content.uid
        };
        tokio::select! {
            Ok(()) = examinations.changed() => {}
            () = parts.decision.until(differs) => sleep(GATHERING_TIME).await,
        }
    }
}

async fn leads_etcd() -> bool {
    matches!(metrics::read().await, Ok(Some(etcd)) if etcd.role == Role::Leader)
}

fn report(
    parts: &Parts,
    now: &Snapshot,
    examination: Option<Examination>,
    marked_since: Option<Timestamp>,
) -> MemberReport {
    let held = examination.as_ref().map(|last| last.held);
    let answers = examination.as_ref().and_then(|last| last.answers.clone());
    let findings = examination.map(|mut last| {
        last.findings.retain(|finding| finding.level != Level::Ok);
        last.findings
    });
    MemberReport {
        version: env!("CARGO_PKG_VERSION").into(),
        phase: now.phase.into(),
        pool: now.standing.pool.into(),
        shadow: now.shadow,
        marks: (now.marks.iter().take(MARKS).map(ToString::to_string)).collect(),
        marked_since,
        leads_etcd: false,
        held: held.unwrap_or_default(),
        findings,
        // Without the last agent's answer, its question would be open again.
        answers: answers.or_else(|| parts.node_notes.borrow().report.as_ref()?.answers.clone()),
    }
}

async fn write(parts: &Parts, node: &str, uid: &str, report: &MemberReport) -> Result<(), String> {
    let text = serde_json::to_string(report).map_err(|error| error.to_string())?;
    let change = json!({"metadata": {"uid": uid, "annotations": {REPORT: text}}});
    patch(parts, "/api/v1/nodes", node, &change).await
}
