//! Reads the lists of members: `--peer`, and the Endpoints `default/kubernetes`.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use k8s_openapi::api::core::v1::Endpoints;
use tokio::time::timeout;

use super::connections::own_addresses;
use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::service::ENDPOINTS;
use crate::api::{Connection, first_answer};
use crate::base::kernel;
use crate::config::MEMBERS;
use crate::decision::{Observation, Roster, RosterProblem, Snapshot};
use crate::protocol::problem::Problem;
use crate::service::Topic;

const TIMEOUT: Duration = Duration::from_secs(2);
const KNOWN_STAND: &str = "the members already known stand, and --peer can name them";

fn unknown(problem: &str) -> Problem {
    Topic::Peers.fault(format!("{problem}; {KNOWN_STAND}"))
}

pub async fn run(parts: &Parts) {
    let reason_to_read = |now: &Snapshot| (now.marks.is_empty(), now.ready);
    loop {
        let before = parts.decision.snapshot();
        let (roster, failure) = match read(parts).await {
            Ok(roster) => (roster, None),
            Err(failure) => (Roster::Unreadable, Some(failure)),
        };
        parts.decision.apply(Observation::Roster(roster)).await;
        let after = parts.decision.snapshot();
        let matters = parts.config.min_peers > 0 || parts.config.gate;
        let notice = notice(parts, after.roster_problem).or(failure);
        (parts.notices).set_problem(Topic::Peers, notice.filter(|_| matters));
        let interval = after.orders.polls.endpoints;
        let changed = parts.decision.until(|now| {
            reason_to_read(now) != reason_to_read(&before) || now.orders.polls.endpoints < interval
        });
        let _ = timeout(interval, changed).await;
        yield_to_checks().await;
    }
}

fn notice(parts: &Parts, problem: Option<RosterProblem>) -> Option<Problem> {
    if parts.config.listen.ip.is_some_and(|ip| ip.is_loopback()) {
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

async fn read(parts: &Parts) -> Result<Roster, Problem> {
    let port = parts.config.listen.port;
    let own = kernel::ask(own_addresses).await;
    let own =
        own.map_err(|error| unknown(&format!("cannot list this host's addresses: {error}")))?;
    let aliases = crate::base::lock(&parts.identity.aliases).clone();
    let is_own = |agent: &SocketAddr| {
        let is_here = agent.ip().is_loopback() || own.contains(&agent.ip());
        (is_here && agent.port() == port) || aliases.contains(agent)
    };
    let now = parts.decision.snapshot();
    if parts.config.peer.is_empty() {
        let listed = endpoints(parts).await?;
        let known = listed.iter().copied().chain(now.peer_agents());
        let own = known.filter(is_own).collect();
        return Ok(Roster::Endpoints { listed, own });
    }
    let mut is_listed = None;
    if now.service.has_policy == Some(true) {
        is_listed = endpoints(parts)
            .await
            .ok()
            .map(|all| all.iter().any(is_own));
    }
    let named = parts.config.peer.iter();
    let named = named.map(|peer| SocketAddr::new(peer.ip, peer.port.unwrap_or(port)));
    let peers = named.filter(|agent| !is_own(agent)).collect();
    Ok(Roster::Named { peers, is_listed })
}

/// The agent's address on each host that they list.
async fn endpoints(parts: &Parts) -> Result<BTreeSet<SocketAddr>, Problem> {
    let credential = parts.credentials.own();
    let failed = |why: &str| {
        let detail = format!("cannot get the Endpoints default/kubernetes: {why}; {KNOWN_STAND}");
        Topic::Peers.failed_request(detail, credential.is_complete())
    };
    if !credential.is_complete() {
        return Err(failed("there is no credential yet"));
    }
    let get = async |mut connection: Connection| connection.get::<Endpoints>(ENDPOINTS).await;
    let endpoints = first_answer(parts.own_targets(), &credential, TIMEOUT, get).await;
    let subsets = endpoints.map_err(|why| failed(&why))?.subsets;
    let addresses = subsets
        .into_iter()
        .flatten()
        .filter_map(|one| one.addresses);
    let ips = addresses.flatten().filter_map(|one| one.ip.parse().ok());
    let agents: BTreeSet<_> = ips
        .map(|ip| SocketAddr::new(ip, parts.config.listen.port))
        .collect();
    if agents.len() > MEMBERS {
        return Err(unknown(&format!(
            "there are more members than the limit of {MEMBERS}"
        )));
    }
    Ok(agents)
}
