//! Asks the Service policy to keep this member out of the `kubernetes` Service.
//!
//! The request is an annotation with an expiry, so that a dead agent keeps nobody out for long.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::annotations::patch;
use crate::agent::apiservers::Apiservers;
use crate::agent::handle::{DecisionHandle, yield_to_checks};
use crate::config::Config;
use crate::decision::{Snapshot, Stage};
use crate::protocol::annotations::UNLIST;

/// With the renewal, this leaves 40 s for a restart of the agent or for clocks that differ.
const LEASE: Duration = Duration::from_mins(1);
const RENEW_AFTER: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);

pub struct Unlister {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
}

impl Unlister {
    pub async fn run(self) {
        // An earlier agent may have left the annotation.
        let mut may_be_set = self.decision.snapshot().memory.service_policy;
        loop {
            if !may_be_set {
                self.decision.until(|now| now.service.keeps_out).await;
            }
            yield_to_checks().await;
            let wanted = self.addresses(&self.decision.snapshot());
            let written = self.write(wanted.as_ref()).await;
            may_be_set = wanted.is_some() || written.is_err();
            if let Err(why) = written {
                // The phase is written in the same way, and its notice reports the cause.
                tracing::debug!(why, "cannot set {UNLIST}");
                sleep(RETRY).await;
            } else if may_be_set {
                let changed = self.decision.until(|now| self.addresses(now) != wanted);
                let _ = timeout(RENEW_AFTER, changed).await;
            }
        }
    }

    /// One write adds every restarted apiserver at once, and the policy sees one Node at a time. So
    /// each withdrawn member also names the others.
    fn addresses(&self, now: &Snapshot) -> Option<BTreeSet<IpAddr>> {
        let peers = now.peers.iter().flatten();
        let withdrawn = peers.filter(|peer| matches!(peer.stage, Stage::Leaving | Stage::Left));
        let others = withdrawn.filter_map(|peer| peer.address.parse::<SocketAddr>().ok());
        let all = others
            .map(|agent| agent.ip())
            .chain(self.api.local.advertised());
        now.service.keeps_out.then(|| all.collect())
    }

    async fn write(&self, addresses: Option<&BTreeSet<IpAddr>>) -> Result<(), String> {
        let Some(node) = self.api.credentials.objects().node_name(&self.config) else {
            return Ok(());
        };
        let value = addresses.map(|addresses| {
            let until = format!(
                "{:.0}",
                Timestamp::now().checked_add(LEASE).unwrap_or_default()
            );
            let words = std::iter::once(until).chain(addresses.iter().map(IpAddr::to_string));
            words.collect::<Vec<_>>().join(" ")
        });
        let change = json!({"metadata": {"annotations": {UNLIST: value}}});
        patch(&self.api, "/api/v1/nodes", &node.0, &change).await
    }
}
