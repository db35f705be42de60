//! While this member is sick, verifies over TLS which peers' apiservers are well.
//!
//! What their agents say is not authenticated, so it cannot be a reason to cut clients off.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::prober::Prober;
use crate::agent::Parts;
use crate::decision::{Observation, Probe};

const INTERVAL: Duration = Duration::from_secs(1);
/// /readyz takes milliseconds. An apiserver that needs this long has no room for more clients.
const TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run(parts: &Parts) {
    let decision = &parts.decision;
    loop {
        decision
            .until(|now| now.orders.polls.peers_apiservers)
            .await;
        let mut probers = BTreeMap::new();
        while decision.snapshot().orders.polls.peers_apiservers {
            probe_all(parts, &mut probers).await;
            sleep(INTERVAL).await;
        }
    }
}

async fn probe_all(parts: &Parts, probers: &mut BTreeMap<SocketAddr, Prober>) {
    let mut kept = std::mem::take(probers);
    for agent in parts.decision.snapshot().peer_agents() {
        let new = || Prober::new(parts.peer_target(agent));
        probers.insert(agent, kept.remove(&agent).unwrap_or_else(new));
    }
    let credential = &parts.credentials.own();
    let verdicts = probers.iter_mut().map(|(agent, prober)| async move {
        let (probe, detail) = prober.probe(credential, TIMEOUT).await;
        tracing::debug!(%agent, detail, "probed a peer's apiserver");
        (probe == Probe::Ready && credential.has_ca()).then_some(*agent)
    });
    let well = join_all(verdicts).await.into_iter().flatten().collect();
    parts.decision.apply(Observation::WellPeers(well)).await;
}
