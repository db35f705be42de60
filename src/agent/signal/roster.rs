//! Finds out who the other members are.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Endpoints;
use kube::core::Request;
use kube::core::params::GetParams;
use tokio::time::timeout;

use crate::agent::apiservers::Apiservers;
use crate::agent::handle::DecisionHandle;
use crate::agent::handle::yield_to_checks;
use crate::agent::signal::peers::Identity;
use crate::api::{Connection, first_answer};
use crate::base::kernel;
use crate::config::Config;
use crate::config::MEMBERS;
use crate::decision::{Observation, Phase, Roster, Snapshot, Stage};
use crate::protocol::problem::Problem;
use crate::service::Notices;
use crate::service::Topic;

/// A kubelet may get the Endpoints but not watch them.
const BUSY_INTERVAL: Duration = Duration::from_secs(2);
/// While a stop waits for the member to leave the Service, or is about to happen.
const LEAVING_INTERVAL: Duration = Duration::from_millis(200);
const STOPPING_INTERVAL: Duration = Duration::from_millis(500);
/// When idle they are read every ten checks, within these bounds. A mark triggers a read at once.
const IDLE_INTERVAL: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(30)];
const TIMEOUT: Duration = Duration::from_secs(2);
/// An apiserver that restarts is delisted for a while, and is still a member.
const KEEP_DELISTED: Duration = Duration::from_mins(10);
/// A ready apiserver lists itself every 10 s.
const LISTS_ITSELF_WITHIN: Duration = Duration::from_secs(15);
const KNOWN_STAND: &str = "the members already known stand, and --peer can name them";

#[derive(Clone)]
pub struct RosterPoller {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
    pub identity: Arc<Identity>,
}

pub async fn follow(poller: RosterPoller) {
    let last_listed: BTreeMap<_, _> = (poller.decision.snapshot().peer_agents())
        .map(|agent| (agent, Instant::now()))
        .collect();
    let mut finder = Finder {
        is_proven: !last_listed.is_empty(),
        has_been_listed: false,
        last_listed,
        unlisted_since: None,
        poller: poller.clone(),
    };
    loop {
        let before = poller.decision.snapshot();
        let (observation, mut notice) = finder.find().await;
        if poller.config.listen.ip.is_some_and(|ip| ip.is_loopback()) {
            notice = Some(Topic::Peers.fault(
                "--listen is on loopback, so the peers take this member for one with \
                 no agent and count on it; listen on the member's address",
            ));
        }
        let busy = notice.is_some()
            || finder.unlisted_since.is_some()
            || !before.marks.is_empty()
            || !before.passing;
        let matters = poller.config.min_peers > 0 || poller.config.gate;
        poller
            .notices
            .set_problem(Topic::Peers, notice.filter(|_| matters));
        poller.decision.observe(observation);
        let idle = (before.balancer.timing.interval * 10).clamp(IDLE_INTERVAL[0], IDLE_INTERVAL[1]);
        let usual = if busy { BUSY_INTERVAL } else { idle };
        let interval = service_interval(&before).unwrap_or(usual);
        let changed = |now: &Snapshot| {
            now.marks.is_empty() != before.marks.is_empty()
                || now.ready != before.ready
                || service_interval(now) != service_interval(&before)
        };
        let _ = timeout(interval, poller.decision.until(changed)).await;
        yield_to_checks().await;
    }
}

/// How often to look while a stop depends on whether the Service lists this member.
fn service_interval(now: &Snapshot) -> Option<Duration> {
    let has_stop = now.standing.must_stop || !now.holds.is_empty();
    match now.phase {
        _ if !(now.service.keeps_out && has_stop) => None,
        Phase::HandingOff if now.memory.signalled => Some(LEAVING_INTERVAL),
        Phase::HandingOff | Phase::Drained => Some(STOPPING_INTERVAL),
        _ => None,
    }
}

struct Finder {
    poller: RosterPoller,
    last_listed: BTreeMap<SocketAddr, Instant>,
    /// The known peers came from Endpoints that listed this member too, or from the last agent.
    is_proven: bool,
    /// This agent has itself seen the Endpoints list this member.
    has_been_listed: bool,
    /// Since when the Endpoints have lacked this member although it is ready.
    unlisted_since: Option<Instant>,
}

impl Finder {
    /// What was found, and what is wrong.
    async fn find(&mut self) -> (Observation, Option<Problem>) {
        let poller = self.poller.clone();
        let port = poller.config.listen.port;
        let interfaces = match kernel::ask(if_addrs::get_if_addrs).await {
            Ok(interfaces) => interfaces,
            Err(error) => return unknown(&format!("cannot list this host's addresses: {error}")),
        };
        let aliases = crate::base::lock(&poller.identity.aliases).clone();
        let is_self = |agent: &SocketAddr| {
            let here =
                agent.ip().is_loopback() || interfaces.iter().any(|one| one.ip() == agent.ip());
            (here && agent.port() == port) || aliases.contains(agent)
        };
        if !poller.config.peer.is_empty() {
            if poller.decision.snapshot().service.has_policy == Some(true)
                && let Ok(listed) = self.endpoints().await
            {
                let is_listed = listed.iter().any(|ip| is_self(&(*ip, port).into()));
                poller.decision.observe(Observation::Listed(is_listed));
            }
            let agents = poller.config.peer.iter();
            let agents = agents.map(|peer| SocketAddr::new(peer.ip, peer.port.unwrap_or(port)));
            let others = agents.filter(|agent| !is_self(agent));
            let roster = others.map(|agent| (agent.to_string(), false)).collect();
            return (Observation::Roster(Some(roster)), None);
        }

        let listed: BTreeSet<_> = match self.endpoints().await {
            Ok(ips) if ips.len() > MEMBERS => {
                return unknown(&format!(
                    "there are more members than the limit of {MEMBERS}"
                ));
            }
            Ok(ips) => ips
                .into_iter()
                .map(|ip| SocketAddr::new(ip, port))
                .collect(),
            Err(why) => {
                let detail =
                    format!("cannot get the Endpoints default/kubernetes: {why}; {KNOWN_STAND}");
                let has_credential = poller.api.credentials.own().is_complete();
                let notice = Topic::Peers.failed_request(detail, has_credential);
                return (Observation::Roster(None), Some(notice));
            }
        };
        let is_listed = listed.iter().any(is_self);
        poller.decision.observe(Observation::Listed(is_listed));
        let now = poller.decision.snapshot();
        if is_listed {
            (self.unlisted_since, self.is_proven, self.has_been_listed) = (None, true, true);
        } else if now.service.keeps_out && self.is_proven {
            self.unlisted_since = None;
        } else if now.ready {
            self.unlisted_since.get_or_insert_with(Instant::now);
        }
        let is_overdue =
            (self.unlisted_since).is_some_and(|since| since.elapsed() > LISTS_ITSELF_WITHIN);
        if is_overdue && self.has_been_listed {
            return unknown("the Endpoints default/kubernetes no longer list this member");
        }
        if is_overdue {
            // What they list instead is usually the balancer's address, which may lead back here.
            self.last_listed.clear();
            let notice = "the Endpoints default/kubernetes lack this member, so they do not \
                          list the members; name them with --peer";
            return (Observation::RosterVoid, Some(Topic::Peers.fault(notice)));
        }
        if self.unlisted_since.is_some() && (!self.is_proven || self.last_listed.is_empty()) {
            // Peers that were found before this member was ready may be such an address too.
            let was_trusted = !std::mem::take(&mut self.last_listed).is_empty();
            let void = was_trusted.then_some(Observation::RosterVoid);
            return (void.unwrap_or(Observation::Roster(None)), None);
        }
        if listed.is_empty() {
            // An apiserver has just answered, so this does not show that the peers are gone.
            return (Observation::Roster(None), None);
        }
        // The Service policy can keep a peer unlisted for days, and it is still a member.
        let withdrawn = (now.peers.iter().flatten())
            .filter(|peer| peer.member.is_some() && peer.stage == Stage::Left)
            .filter_map(|peer| peer.address.parse().ok());
        let members = listed.iter().copied().chain(withdrawn);
        (self.last_listed).extend(members.map(|agent| (agent, Instant::now())));
        (self.last_listed).retain(|agent, at| !is_self(agent) && at.elapsed() < KEEP_DELISTED);
        let agents = self.last_listed.keys();
        let roster: Roster = agents
            .map(|agent| (agent.to_string(), !listed.contains(agent)))
            .collect();
        (Observation::Roster(Some(roster)), None)
    }

    async fn endpoints(&self) -> Result<Vec<IpAddr>, String> {
        let poller = &self.poller;
        let credential = poller.api.credentials.own();
        if !credential.is_complete() {
            return Err("there is no credential yet".into());
        }
        let targets = poller.api.own_targets();
        let get = |mut connection: Connection| async move {
            let request = Request::new("/api/v1/namespaces/default/endpoints");
            (connection.json::<Endpoints>(request.get("kubernetes", &GetParams::default()))).await
        };
        let endpoints = first_answer(targets, &credential, TIMEOUT, get).await?;
        let subsets = endpoints.subsets.into_iter().flatten();
        let addresses = subsets.filter_map(|subset| subset.addresses).flatten();
        Ok(addresses.filter_map(|one| one.ip.parse().ok()).collect())
    }
}

fn unknown(problem: &str) -> (Observation, Option<Problem>) {
    let notice = Topic::Peers.fault(format!("{problem}; {KNOWN_STAND}"));
    (Observation::Roster(None), Some(notice))
}
