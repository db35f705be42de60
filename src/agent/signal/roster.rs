//! Reads the lists of members: `--peer`, and the Endpoints `default/kubernetes`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Endpoints;
use kube::core::Request;
use kube::core::params::GetParams;
use tokio::time::timeout;

use super::connections::own_addresses;
use super::peers::Identity;
use crate::agent::apiservers::Apiservers;
use crate::agent::handle::{DecisionHandle, yield_to_checks};
use crate::api::{Connection, first_answer};
use crate::base::kernel;
use crate::config::{Config, MEMBERS};
use crate::decision::{Observation, Roster, RosterProblem, Snapshot};
use crate::protocol::problem::Problem;
use crate::service::{Notices, Topic};

const TIMEOUT: Duration = Duration::from_secs(2);
const KNOWN_STAND: &str = "the members already known stand, and --peer can name them";

pub struct RosterPoller {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
    pub identity: Arc<Identity>,
}

fn unknown(problem: &str) -> Problem {
    Topic::Peers.fault(format!("{problem}; {KNOWN_STAND}"))
}

impl RosterPoller {
    pub async fn run(self) {
        let reason_to_read = |now: &Snapshot| (now.marks.is_empty(), now.ready);
        loop {
            let before = self.decision.snapshot();
            let (roster, failure) = match self.read().await {
                Ok(roster) => (roster, None),
                Err(failure) => (Roster::Unreadable, Some(failure)),
            };
            self.decision.apply(Observation::Roster(roster)).await;
            let after = self.decision.snapshot();
            let matters = self.config.min_peers > 0 || self.config.gate;
            let notice = self.notice(after.roster_problem).or(failure);
            (self.notices).set_problem(Topic::Peers, notice.filter(|_| matters));
            let interval = after.orders.polls.endpoints;
            let changed = self.decision.until(|now| {
                reason_to_read(now) != reason_to_read(&before)
                    || now.orders.polls.endpoints < interval
            });
            let _ = timeout(interval, changed).await;
            yield_to_checks().await;
        }
    }

    fn notice(&self, problem: Option<RosterProblem>) -> Option<Problem> {
        if self.config.listen.ip.is_some_and(|ip| ip.is_loopback()) {
            return Some(Topic::Peers.fault(
                "--listen is on loopback, so the peers take this member for one with no agent and \
                 count on it; listen on the member's address",
            ));
        }
        match problem? {
            RosterProblem::Unreadable => None,
            RosterProblem::NoLongerListed => Some(unknown(
                "the Endpoints default/kubernetes no longer list this member",
            )),
            RosterProblem::NotMembers => Some(Topic::Peers.fault(
                "the Endpoints default/kubernetes lack this member, so they do not list the \
                 members; name them with --peer",
            )),
        }
    }

    async fn read(&self) -> Result<Roster, Problem> {
        let port = self.config.listen.port;
        let own = kernel::ask(own_addresses).await;
        let own =
            own.map_err(|error| unknown(&format!("cannot list this host's addresses: {error}")))?;
        let aliases = crate::base::lock(&self.identity.aliases).clone();
        let is_own = |agent: &SocketAddr| {
            let is_here = agent.ip().is_loopback() || own.contains(&agent.ip());
            (is_here && agent.port() == port) || aliases.contains(agent)
        };
        let now = self.decision.snapshot();
        if self.config.peer.is_empty() {
            let listed = self.endpoints().await?;
            let own = listed
                .iter()
                .copied()
                .chain(now.peer_agents())
                .filter(is_own)
                .collect();
            return Ok(Roster::Endpoints { listed, own });
        }
        let mut is_listed = None;
        if now.service.has_policy == Some(true) {
            is_listed = self
                .endpoints()
                .await
                .ok()
                .map(|all| all.iter().any(is_own));
        }
        let named = self.config.peer.iter();
        let named = named.map(|peer| SocketAddr::new(peer.ip, peer.port.unwrap_or(port)));
        let peers = named.filter(|agent| !is_own(agent)).collect();
        Ok(Roster::Named { peers, is_listed })
    }

    /// The agent's address on each host that they list.
    async fn endpoints(&self) -> Result<BTreeSet<SocketAddr>, Problem> {
        let credential = self.api.credentials.own();
        let failed = |why: &str| {
            let detail =
                format!("cannot get the Endpoints default/kubernetes: {why}; {KNOWN_STAND}");
            Topic::Peers.failed_request(detail, credential.is_complete())
        };
        if !credential.is_complete() {
            return Err(failed("there is no credential yet"));
        }
        let get = |mut connection: Connection| async move {
            let request = Request::new("/api/v1/namespaces/default/endpoints");
            (connection.json::<Endpoints>(request.get("kubernetes", &GetParams::default()))).await
        };
        let endpoints = first_answer(self.api.own_targets(), &credential, TIMEOUT, get).await;
        let subsets = endpoints
            .map_err(|why| failed(&why))?
            .subsets
            .into_iter()
            .flatten();
        let addresses = subsets.filter_map(|subset| subset.addresses).flatten();
        let ips = addresses.filter_map(|one| one.ip.parse().ok());
        let agents: BTreeSet<_> = ips
            .map(|ip| SocketAddr::new(ip, self.config.listen.port))
            .collect();
        if agents.len() > MEMBERS {
            return Err(unknown(&format!(
                "there are more members than the limit of {MEMBERS}"
            )));
        }
        Ok(agents)
    }
}
