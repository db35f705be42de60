//! Asks the Service policy to keep the withdrawn members out of the `kubernetes` Service.
//!
//! The request is an annotation with an expiry, so that a dead agent keeps nobody out for long.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::annotations::patch;
use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::decision::Unlist;
use crate::protocol::annotations::{UNLIST, UNLIST_SELF};

/// With the renewal, this leaves 40 s for a restart of the agent or for clocks that differ.
const LEASE: Duration = Duration::from_mins(1);
const RENEW_AFTER: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(2);

pub async fn run(parts: &Parts) {
    // An earlier agent may have left the annotation.
    let mut may_be_set = parts.decision.snapshot().service.has_policy == Some(true);
    loop {
        yield_to_checks().await;
        let order = parts.decision.snapshot().orders.unlist.clone();
        let words = words(parts, &order);
        if may_be_set || !words.is_empty() {
            if let Err(why) = write(parts, &words).await {
                // The phase is written in the same way, and its notice reports the cause.
                tracing::debug!(why, "cannot set {UNLIST}");
                may_be_set = true;
                sleep(RETRY).await;
                continue;
            }
            may_be_set = !words.is_empty();
        }
        let changed = parts.decision.until(|now| now.orders.unlist != order);
        if may_be_set {
            let _ = timeout(RENEW_AFTER, changed).await;
        } else {
            changed.await;
        }
    }
}

fn words(parts: &Parts, order: &Unlist) -> BTreeSet<String> {
    let own = parts.local.advertised().filter(|_| order.this_member);
    (order.peers.iter().chain(&own).map(ToString::to_string))
        .chain(order.this_member.then(|| UNLIST_SELF.to_owned()))
        .collect()
}

async fn write(parts: &Parts, words: &BTreeSet<String>) -> Result<(), String> {
    let Some(node) = parts.credentials.objects().node_name(&parts.config) else {
        return Ok(());
    };
    let value = (!words.is_empty()).then(|| {
        let until = Timestamp::now().checked_add(LEASE).unwrap_or_default();
        (words.iter()).fold(format!("{until:.0}"), |text, word| text + " " + word)
    });
    let change = json!({"metadata": {"annotations": {UNLIST: value}}});
    patch(parts, "/api/v1/nodes", &node.0, &change).await
}
