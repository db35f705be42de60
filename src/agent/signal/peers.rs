//! Asks the other members where they stand.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::prober::Prober;
use crate::agent::Parts;
use crate::agent::effect::store::StoreHandle;
use crate::agent::handle::DecisionHandle;
use crate::api::Credentials;
use crate::api::{Failure, plain_get};
use crate::decision::{Answer, Observation, Pool, Stage};
use crate::protocol::standing::{Account, LARGEST, ROUTE};
use crate::protocol::state::ClusterId;

const INTERVAL: Duration = Duration::from_secs(1);
/// While announced, the member waits for a peer to give way.
const ANNOUNCED_INTERVAL: Duration = Duration::from_millis(50);
/// For an agent that is in the pool, while this one is idle. Each round asks again at once.
const IDLE_INTERVAL: Duration = Duration::from_secs(3);
/// Both timeouts plus the poll interval must stay below `Timeouts::answer`.
const AGENT_TIMEOUT: Duration = Duration::from_millis(1500);
const APISERVER_TIMEOUT: Duration = Duration::from_secs(3);

/// How an agent recognises itself, and its cluster, among its peers.
pub struct Identity {
    /// Random for each run.
    pub instance: String,
    /// Addresses that turned out to lead to this agent.
    pub aliases: Mutex<BTreeSet<SocketAddr>>,
    store: StoreHandle,
}

impl Identity {
    pub fn new(store: StoreHandle) -> Self {
        Self {
            instance: format!("{:016x}", RandomState::new().hash_one(())),
            aliases: Mutex::default(),
            store,
        }
    }

    /// The CAs are today's, since the stored ones may be from before a rotation.
    pub fn cluster(&self, credentials: &Credentials) -> Option<ClusterId> {
        let service = self.store.lock().context.cluster.as_ref()?.service.clone();
        let ca = credentials.own().ca_hashes();
        ClusterId { ca, service }.shortened()
    }
}

/// Keeps one task asking each peer in the snapshot.
pub async fn run(parts: &'static Parts) {
    let decision = &parts.decision;
    // Dropping a set ends its task.
    let mut askers = BTreeMap::<SocketAddr, JoinSet<()>>::new();
    loop {
        let peers: Vec<_> = decision.snapshot().peer_agents().collect();
        askers.retain(|peer, _| peers.contains(peer));
        for peer in &peers {
            let asker = askers.entry(*peer).or_default();
            if asker.is_empty() {
                asker.spawn(keep_asking(parts, *peer));
            }
        }
        decision
            .until(|now| now.peer_agents().ne(peers.iter().copied()))
            .await;
    }
}

async fn keep_asking(parts: &Parts, agent: SocketAddr) {
    let prober = tokio::sync::Mutex::new(Prober::new(parts.peer_target(agent)));
    let ask = || async { ask(parts, agent, &mut *prober.lock().await).await };
    poll(&parts.decision, agent, ask).await;
}

async fn ask(parts: &Parts, agent: SocketAddr, prober: &mut Prober) -> Answer {
    let absence = match timeout(AGENT_TIMEOUT, ask_agent(agent)).await {
        Ok(Ok(account)) if account.instance == parts.identity.instance => {
            crate::base::lock(&parts.identity.aliases).insert(agent);
            Answer::Silent
        }
        Ok(Ok(account)) => {
            // A kept connection would count as one that the peer has to hand off.
            prober.disconnect();
            let clusters =
                (account.cluster.as_ref()).zip(parts.identity.cluster(&parts.credentials));
            if clusters.is_some_and(|(theirs, ours)| theirs.is_other_than(&ours, false)) {
                return Answer::Foreign;
            }
            return Answer::Agent(account.standing());
        }
        Ok(Err(Failure::Refused)) => Answer::NoAgent,
        _ => Answer::Silent,
    };
    let credential = parts.credentials.own();
    absence(prober.probe(&credential, APISERVER_TIMEOUT).await.0)
}

/// Asks one peer again and again, and at once when this member announces that it wants to go.
pub async fn poll<F: Future<Output = Answer>>(
    decision: &DecisionHandle,
    peer: SocketAddr,
    ask: impl Fn() -> F,
) {
    loop {
        // Taken from a published snapshot, so the question follows the announcement.
        let round = decision.snapshot().round;
        let once = async {
            let answer = ask().await;
            tracing::debug!(%peer, round, ?answer, "a peer answered");
            let is_settled = matches!(&answer, Answer::Agent(standing)
                if (standing.pool, standing.stage) == (Pool::In, Stage::Staying));
            let answer = Observation::Answer {
                peer,
                round,
                answer,
            };
            decision.apply(answer).await;
            let now = decision.snapshot();
            match now.standing.stage {
                Stage::Announced => sleep(ANNOUNCED_INTERVAL).await,
                // Once /readyz fails here, the decision must know whether it fails there too.
                _ if is_settled && now.is_idle() => {
                    let _ = timeout(IDLE_INTERVAL, decision.until(|later| !later.is_idle())).await;
                }
                _ => sleep(INTERVAL).await,
            }
        };
        tokio::select! {
            () = once => {}
            () = decision.until(|now| now.round != round) => {}
        }
    }
}

pub async fn agent_answers(agent: SocketAddr) -> bool {
    matches!(timeout(AGENT_TIMEOUT, ask_agent(agent)).await, Ok(Ok(_)))
}

/// A new connection each time, since only that can be refused.
async fn ask_agent(agent: SocketAddr) -> Result<Account, Failure> {
    let body = plain_get(agent, ROUTE, LARGEST).await?;
    serde_json::from_slice(&body).map_err(|error| Failure::broken(&error))
}
