//! Writes the phase and the released hold as annotations on the Node or Pod, for controllers that
//! can only reach the member through the API.

use std::time::Duration;

use http::StatusCode;
use kube::core::Request;
use kube::core::params::{Patch, PatchParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::{Connection, Failure, first_answer};
use crate::decision::{Cause, HoldKind, Release, Seen, Snapshot, annotation_hold};
use crate::protocol::annotations::{PHASE, RELEASED};
use crate::service::Topic;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);

/// The collection, the name and the patch.
type Answer = (String, String, Value);

pub async fn run(parts: &Parts) {
    let decision = &parts.decision;
    let mut written = Vec::new();
    loop {
        decision
            .until(|now| answers(parts, now, &written) != written)
            .await;
        yield_to_checks().await;
        let wanted = answers(parts, &decision.snapshot(), &written);
        let mut problem = None;
        for answer in wanted.iter().filter(|answer| !written.contains(answer)) {
            problem = write(parts, answer).await.err().or(problem);
        }
        let has_credential = parts.credentials.objects().is_complete();
        let notice =
            (problem.as_ref()).map(|why| Topic::Annotations.failed_request(why, has_credential));
        parts.notices.set_problem(Topic::Annotations, notice);
        if problem.is_none() {
            written = wanted;
        } else {
            // A failed patch may still have been applied, so every patch is sent again.
            for (.., patch) in &mut written {
                *patch = Value::Null;
            }
            sleep(RETRY).await;
        }
    }
}

fn answers(parts: &Parts, now: &Snapshot, written: &[Answer]) -> Vec<Answer> {
    let answer = |collection: String, seen: &Seen, always: bool| {
        let (uid, hold) = (seen.content.uid.as_ref()?, seen.content.hold.as_ref());
        let is_released = |id: &&String| {
            let hold = now.holds.get(&annotation_hold(id));
            // A command stops nothing at its deadline, and must not take that for a release.
            hold.is_some_and(|hold| match hold.kind {
                HoldKind::Command => hold.release == Some(Release::Drained),
                _ => hold.release.is_some(),
            })
        };
        let begun = written.iter().any(|(earlier, ..)| *earlier == collection);
        // Shadow mode writes only to release a hold, which would otherwise wait in vain.
        (hold.is_some() || begun || (always && !now.shadow)).then(|| {
            let phase = (!now.shadow).then_some(now.phase);
            let annotations = json!({PHASE: phase, RELEASED: hold.filter(is_released)});
            let patch = json!({"metadata": {"uid": uid, "annotations": annotations}});
            (collection, seen.name.clone(), patch)
        })
    };
    // A Pod's service account needs the right to patch only where the annotations are used.
    let asked = now.marks.iter().any(|mark| mark.cause == Cause::PodDrain);
    let pod = parts.config.pod.as_ref().and_then(|pod| {
        let pods = format!("/api/v1/namespaces/{}/pods", pod.namespace);
        answer(pods, &now.pod, asked)
    });
    let node = answer("/api/v1/nodes".into(), &now.node, true);
    node.into_iter().chain(pod).collect()
}

async fn write(parts: &Parts, (collection, name, change): &Answer) -> Result<(), String> {
    let outcome = patch(parts, collection, name, change).await;
    outcome.map_err(|failures| format!("cannot set {PHASE} on {name}: {failures}"))
}

/// Merges `change` into the member's Node or Pod. An object that has gone is no error.
pub async fn patch(
    parts: &Parts,
    collection: &str,
    name: &str,
    change: &Value,
) -> Result<(), String> {
    let send = |mut connection: Connection| async move {
        let request =
            Request::new(collection).patch(name, &PatchParams::default(), &Patch::Merge(change));
        match connection.json::<serde::de::IgnoredAny>(request).await {
            Err(failure) if is_about_a_vanished_object(&failure, name) => Ok(()),
            outcome => outcome.map(drop),
        }
    };
    let credential = parts.credentials.objects();
    first_answer(parts.object_targets(), &credential, TIMEOUT, send).await
}

/// Whether the object is gone or has been replaced, which the watch will report. An admission
/// policy can refuse with the same codes, so only the apiserver's own words tell.
fn is_about_a_vanished_object(failure: &Failure, name: &str) -> bool {
    let Failure::Status(code, message) = failure else {
        return false;
    };
    match *code {
        StatusCode::NOT_FOUND => message.ends_with(&format!("\"{name}\" not found")),
        StatusCode::CONFLICT => message.contains("UID in precondition"),
        StatusCode::UNPROCESSABLE_ENTITY => message.contains("metadata.uid: Invalid value"),
        _ => false,
    }
}
