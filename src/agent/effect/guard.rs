//! Deletes an evicted guard once its member is drained, so that `kubectl drain` returns at once.
//!
//! The kubelet would do it 10 to 30 s later, since the handoff has taken its only apiserver away.

use std::time::Duration;

use http::Method;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::agent::Parts;
use crate::agent::doctor::guards;
use crate::api::{Connection, Failure, first_answer, json_request};
use crate::config::Name;
use crate::decision::{HoldKind, Phase, Snapshot};

const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run(parts: &Parts) {
    let waits = |now: &Snapshot| {
        (now.holds.values()).any(|hold| hold.kind == HoldKind::Guard && hold.release.is_none())
    };
    loop {
        parts.decision.until(waits).await;
        parts.decision.until(|now| !waits(now)).await;
        let credential = parts.credentials.objects();
        if parts.decision.snapshot().phase == Phase::Drained
            && let Some(node) = &credential.node_name(&parts.config)
        {
            let delete = |connection| delete_evicted(connection, node);
            if let Err(why) =
                first_answer(parts.object_targets(), &credential, TIMEOUT, delete).await
            {
                tracing::info!(why, "the guard is left for the kubelet to delete");
            }
        }
    }
}

async fn delete_evicted(mut connection: Connection, node: &Name) -> Result<(), Failure> {
    let mut guards = guards(&mut connection, node).await?;
    guards.retain(|guard| guard.metadata.deletion_timestamp.is_some());
    for guard in guards {
        let (namespace, name) = (guard.namespace().unwrap_or_default(), guard.name_any());
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}");
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": guard.uid()}});
        let IgnoredAny = connection
            .json(json_request(&Method::DELETE, &path, &options))
            .await?;
    }
    Ok(())
}
