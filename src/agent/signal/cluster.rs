//! Notices that the host has been reused for another cluster, and drops the old one's marks.
//!
//! Otherwise a member whose Node was deleted would stay drained in the new cluster, and its
//! kubelet could never reach the API to register a new Node.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::{Node, Service};
use kube::core::params::{GetParams, ListParams};
use kube::core::{ObjectList, Request};
use tokio::time::{sleep, timeout};

use crate::agent::apiservers::Apiservers;
use crate::agent::effect::store::StoreHandle;
use crate::agent::handle::{DecisionHandle, yield_to_checks};
use crate::api::{Connection, Credential, Failure};
use crate::config::Config;
use crate::decision::{Cause, Observation, Probe, Snapshot};
use crate::protocol::state::ClusterId;

const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// Keeps the stored identity current as the CA rotates.
const INTERVAL: Duration = Duration::from_mins(5);
const NODE_GONE_INTERVAL: Duration = Duration::from_secs(5);

pub struct ClusterChecker {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
    pub store: StoreHandle,
}

impl ClusterChecker {
    pub async fn run(self) {
        if self.config.pod.is_some() {
            // A sidecar's state is about its Pod, and another Pod has another UID.
            return std::future::pending().await;
        }
        let is_up = |now: &Snapshot| now.last_probe == Some(Probe::Ready);
        let is_gone = |now: &Snapshot| now.marks.iter().any(|mark| mark.cause == Cause::NodeGone);
        loop {
            self.decision.until(is_up).await;
            yield_to_checks().await;
            let before = self.decision.snapshot();
            if timeout(TIMEOUT, self.check(&before)).await != Ok(Some(())) {
                sleep(RETRY).await;
                continue;
            }
            let interval = if is_gone(&before) {
                NODE_GONE_INTERVAL
            } else {
                INTERVAL
            };
            let change =
                (self.decision).until(|now| !is_up(now) || is_gone(now) != is_gone(&before));
            let _ = timeout(interval, change).await;
        }
    }

    /// `None` if it has to be tried again. The watch reports trouble with the API, so this does not.
    async fn check(&self, before: &Snapshot) -> Option<()> {
        let credential = Some(self.api.credentials.own()).filter(|own| own.is_complete())?;
        let (mut found, node) = self.identify(&credential).await.ok()?;
        let has_lost_node = |now: &Snapshot| {
            let remembered = &now.node.content.uid;
            remembered.is_some() && *remembered != node
        };
        let stored = self.store.lock().context.cluster.clone();
        match stored {
            Some(stored) if found.is_other_than(&stored, has_lost_node(before)) => {
                tracing::warn!("the stored state is of another cluster, so its marks are dropped");
                self.decision.apply(Observation::AnotherCluster).await;
                // The old Node is kept while the watch still believes in it, for a second at most.
                if has_lost_node(&self.decision.snapshot()) {
                    return None;
                }
            }
            Some(stored) => found.service = found.service.or(stored.service),
            None => {}
        }
        self.store.lock().context.cluster = Some(found);
        Some(())
    }

    /// The local apiserver's cluster, and the UID of the member's Node there.
    async fn identify(
        &self,
        credential: &Credential,
    ) -> Result<(ClusterId, Option<String>), Failure> {
        let mut connection = Connection::open(&self.api.local.target(), credential).await?;
        let mut node = None;
        if let Some(name) = credential.node_name(&self.config) {
            let params = ListParams::default().fields(&format!("metadata.name={name}"));
            let request = Request::new("/api/v1/nodes").list(&params);
            let mut nodes: ObjectList<Node> = connection.json(request).await?;
            node = nodes.items.pop().and_then(|node| node.metadata.uid);
        }
        let request = Request::new("/api/v1/namespaces/default/services");
        let request = request.get("kubernetes", &GetParams::default());
        let service = match connection.json::<Service>(request).await {
            Err(Failure::Status(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, _)) => None,
            service => service?.metadata.uid,
        };
        let ca = credential.ca_hashes();
        Ok((ClusterId { ca, service }, node))
    }
}
