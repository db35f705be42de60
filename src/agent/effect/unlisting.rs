//! Asks the Service policy to keep the withdrawn members out of the `kubernetes` Service.
//!
//! The request is an annotation with an expiry, so that a dead agent keeps nobody out for long.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::annotations::patch;
use crate::agent::apiservers::Apiservers;
use crate::agent::handle::{DecisionHandle, yield_to_checks};
use crate::config::Config;
use crate::decision::{Snapshot, Stage};
use crate::protocol::annotations::{UNLIST, UNLIST_SELF};

/// With the renewal, this leaves 40 s for a restart of the agent or for clocks that differ.
const LEASE: Duration = Duration::from_mins(1);
const RENEW_AFTER: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);
/// The apiservers go on listing a dead one until its lease in etcd ends, after 15 s.
const AFTER_SILENCE: Duration = Duration::from_secs(20);

pub struct Unlister {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
}

/// Who is withdrawn. A peer whose agent does not answer is not in here.
#[derive(Default, PartialEq)]
struct Withdrawn {
    this_member: bool,
    peers: BTreeMap<IpAddr, bool>,
}

impl Withdrawn {
    fn of(now: &Snapshot) -> Self {
        let is_in_force = now.service.has_policy == Some(true) && !now.shadow;
        let answering = (now.peers.iter().flatten()).filter(|peer| peer.member.is_some());
        let peers = answering.filter_map(|peer| {
            let is_withdrawn = is_in_force && matches!(peer.stage, Stage::Leaving | Stage::Left);
            Some((peer.address.parse::<SocketAddr>().ok()?.ip(), is_withdrawn))
        });
        Self {
            this_member: now.service.keeps_out,
            peers: peers.collect(),
        }
    }

    fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        (self.peers.iter()).filter_map(|(address, is_withdrawn)| is_withdrawn.then_some(*address))
    }
}

impl Unlister {
    /// Each member also names its withdrawn peers. A member's own request goes with its Node, which
    /// may be deleted right after the power-off. And one write can add several apiservers, while
    /// the policy sees one Node at a time.
    pub async fn run(self) {
        // An earlier agent may have left the annotation.
        let mut may_be_set = self.decision.snapshot().memory.service_policy;
        let (mut known, mut silent) = (Withdrawn::default(), BTreeMap::new());
        loop {
            yield_to_checks().await;
            silent.extend(known.addresses().map(|peer| (peer, Instant::now())));
            known = Withdrawn::of(&self.decision.snapshot());
            silent.retain(|peer, since| {
                !known.peers.contains_key(peer) && since.elapsed() < AFTER_SILENCE
            });
            let words = self.words(&known, silent.keys().copied());
            if may_be_set || !words.is_empty() {
                if let Err(why) = self.write(&words).await {
                    // The phase is written in the same way, and its notice reports the cause.
                    tracing::debug!(why, "cannot set {UNLIST}");
                    may_be_set = true;
                    sleep(RETRY).await;
                    continue;
                }
                may_be_set = !words.is_empty();
            }
            let changed = self.decision.until(|now| Withdrawn::of(now) != known);
            if may_be_set {
                let _ = timeout(RENEW_AFTER, changed).await;
            } else {
                changed.await;
            }
        }
    }

    fn words(&self, known: &Withdrawn, silent: impl Iterator<Item = IpAddr>) -> BTreeSet<String> {
        let own = self.api.local.advertised().filter(|_| known.this_member);
        let addresses = known.addresses().chain(silent).chain(own);
        (addresses.map(|address| address.to_string()))
            .chain(known.this_member.then(|| UNLIST_SELF.to_owned()))
            .collect()
    }

    async fn write(&self, words: &BTreeSet<String>) -> Result<(), String> {
        let Some(node) = self.api.credentials.objects().node_name(&self.config) else {
            return Ok(());
        };
        let value = (!words.is_empty()).then(|| {
            let until = Timestamp::now().checked_add(LEASE).unwrap_or_default();
            (words.iter()).fold(format!("{until:.0}"), |text, word| text + " " + word)
        });
        let change = json!({"metadata": {"annotations": {UNLIST: value}}});
        patch(&self.api, "/api/v1/nodes", &node.0, &change).await
    }
}
