//! What is known of the paths, for the agent's tasks and for people.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::{
    CanaryOrder, Checked, Concern, Known, LetGo, Means, Path, PathInputs, Paths, Retry, Role,
};
use crate::Timing;
use crate::timers::{PathTimer, TableTimer};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathsView {
    pub timing: Timing,
    /// Each monitor and proxy, and any other source that a drain waits for.
    pub rows: Vec<PathView>,
    /// The addresses that canaries are sent to.
    pub endpoint: Vec<IpAddr>,
    /// Whether the endpoint has let go, as far as the rows do not show.
    pub endpoint_let_go: Option<LetGo>,
    /// The endpoint keeps its clients' addresses, as `--passthrough` or a canary says.
    pub passthrough: bool,
    pub canaries_work: bool,
    pub canary_order: Option<CanaryOrder>,
    /// Make a trial of this source: see [`Retry`].
    pub trial: Option<IpAddr>,
    /// Find out whether this source is a Node.
    pub unidentified: Option<IpAddr>,
    /// Report the connections from these by their source, and those of other hosts together.
    /// `None` while no connection matters.
    pub arrival_sources: Option<Vec<IpNet>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathView {
    pub source: IpAddr,
    pub role: Role,
    pub is_node: bool,
    /// What its monitor checks, and how often.
    pub monitor: Option<(Checked, Duration)>,
    pub means: Means,
    pub retry: Option<Retry>,
    pub let_go: Option<LetGo>,
    /// Its connections no longer count, though it may be a balancer that ignores its checks.
    pub is_in_doubt: bool,
}

impl PathsView {
    /// The proxies behind the endpoint.
    pub fn proxies(&self) -> impl Iterator<Item = IpAddr> {
        let proxies = self.rows.iter().filter(|path| path.role == Role::Endpoint);
        proxies.map(|path| path.source)
    }

    /// The sources that check the API port regularly.
    pub fn learnt(&self) -> impl Iterator<Item = IpAddr> {
        let on_api_port =
            |path: &&PathView| path.monitor.is_some_and(|(what, _)| what != Checked::Agent);
        self.rows.iter().filter(on_api_port).map(|path| path.source)
    }

    pub fn interval_of(&self, source: IpAddr) -> Option<Duration> {
        let path = self.rows.iter().find(|path| path.source == source)?;
        path.monitor.map(|(_, interval)| interval)
    }
}

impl Paths {
    pub fn view(&self, now: &PathInputs) -> PathsView {
        let is_due = |path: &&Path| {
            self.needs_trial(path, now) && !path.departure.timers.is_running(PathTimer::Trial)
        };
        let is_unidentified = |known: &Known| {
            let matters = known.role != Role::Endpoint || now.policy.gate_lease.is_some();
            matters
                && known.is_node.is_none()
                && now.may_refuse(known.source)
                && !now.names(known.source)
        };
        let unidentified = self.notable().map(|path| path.known).find(is_unidentified);
        let watches = now.concern != Concern::None && !now.peer_inputs.shadow;
        let shown = (self.rows.iter()).filter(|path| !path.is_stray() || self.counts(path, now));
        PathsView {
            timing: self.timing,
            rows: shown.map(|one| self.row_view(one, now)).collect(),
            endpoint: self.canaries.endpoint.clone(),
            endpoint_let_go: self.endpoint.departure.let_go,
            passthrough: self.is_passthrough(now),
            canaries_work: self.canaries.work,
            canary_order: self.canaries.order,
            trial: self.rows.iter().find(is_due).map(|path| path.known.source),
            unidentified: unidentified.map(|known| known.source),
            arrival_sources: watches.then(|| self.arrival_sources(now)),
        }
    }

    fn arrival_sources(&self, now: &PathInputs) -> Vec<IpNet> {
        let hearsay = now.peers_paths().filter(|path| path.is_endpoint);
        let sources = (self.rows.iter().map(|path| path.known.source))
            .chain(hearsay.map(|path| path.source))
            .chain(self.canaries.endpoint.iter().copied());
        let named = now.policy.balancer.checkers.iter().copied();
        named.chain(sources.map(IpNet::from)).collect()
    }

    fn row_view(&self, path: &Path, now: &PathInputs) -> PathView {
        let may_be_checked =
            now.policy.balancer.may_miss_checks || self.timers.is_running(TableTimer::Watch);
        PathView {
            source: path.known.source,
            role: path.known.role,
            is_node: !path.is_endpoint() && path.known.is_node == Some(true),
            monitor: (path.monitor().zip(path.interval())).filter(|_| path.is_active()),
            means: match path.means(now) {
                Means::None(_) if may_be_checked => Means::Unknown,
                means => means,
            },
            retry: path.known.retry,
            let_go: path.departure.let_go,
            is_in_doubt: path.departure.timers.ran_out(PathTimer::Doubt),
        }
    }
}
