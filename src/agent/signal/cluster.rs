//! Notices that the host has been reused for another cluster, and drops the old one's marks.
//!
//! Otherwise a member whose Node was deleted would stay drained in the new cluster, and its
//! kubelet could never reach the API to register a new Node.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::core::params::ListParams;
use kube::core::{ObjectList, Request};
use tokio::time::{sleep, timeout};

use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::{Connection, Credential, Failure};
use crate::decision::{Cause, Observation, Probe, Snapshot};
use crate::protocol::state::ClusterId;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// Keeps the stored identity current as the CA rotates.
const INTERVAL: Duration = Duration::from_mins(5);
const NODE_GONE_INTERVAL: Duration = Duration::from_secs(5);

pub async fn run(parts: &Parts) {
    let is_up = |now: &Snapshot| now.last_probe == Some(Probe::Ready);
    let is_gone = |now: &Snapshot| now.marks.iter().any(|mark| mark.cause == Cause::NodeGone);
    loop {
        parts.decision.until(is_up).await;
        yield_to_checks().await;
        let before = parts.decision.snapshot();
        if timeout(TIMEOUT, check(parts, &before)).await != Ok(Some(())) {
            sleep(RETRY).await;
            continue;
        }
        let interval = if is_gone(&before) {
            NODE_GONE_INTERVAL
        } else {
            INTERVAL
        };
        let change = (parts.decision).until(|now| !is_up(now) || is_gone(now) != is_gone(&before));
        let _ = timeout(interval, change).await;
    }
}

/// `None` if it has to be tried again. The watch reports trouble with the API, so this does not.
async fn check(parts: &Parts, before: &Snapshot) -> Option<()> {
    let credential = Some(parts.credentials.own()).filter(|own| own.is_complete())?;
    let (mut found, node) = identify(parts, &credential).await.ok()?;
    let has_lost_node = |now: &Snapshot| {
        let remembered = &now.node.content.uid;
        remembered.is_some() && *remembered != node
    };
    let stored = parts.folder.store.lock().context.cluster.clone();
    match stored {
        Some(stored) if found.is_other_than(&stored, has_lost_node(before)) => {
            tracing::warn!("the stored state is of another cluster, so its marks are dropped");
            parts.decision.apply(Observation::AnotherCluster).await;
            // The old Node is kept while the watch still believes in it, for a second at most.
            if has_lost_node(&parts.decision.snapshot()) {
                return None;
            }
        }
        Some(stored) => found.service = found.service.or(stored.service),
        None => {}
    }
    parts.folder.store.lock().context.cluster = Some(found);
    Some(())
}

/// The local apiserver's cluster, and the UID of the member's Node there.
async fn identify(
    parts: &Parts,
    credential: &Credential,
) -> Result<(ClusterId, Option<String>), Failure> {
    let mut connection = Connection::open(&parts.local.target(), credential).await?;
    let mut node = None;
    if let Some(name) = credential.node_name(&parts.config) {
        let params = ListParams::default().fields(&format!("metadata.name={name}"));
        let request = Request::new("/api/v1/nodes").list(&params);
        let mut nodes: ObjectList<Node> = connection.json(request).await?;
        node = nodes.items.pop().and_then(|node| node.metadata.uid);
    }
    let path = "/api/v1/namespaces/default/services/kubernetes";
    let service = match connection.get::<Service>(path).await {
        Err(Failure::Status(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, _)) => None,
        service => service?.metadata.uid,
    };
    let ca = credential.ca_hashes();
    Ok((ClusterId { ca, service }, node))
}
