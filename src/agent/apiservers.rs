//! The apiservers that a task may ask, in the order to try them, and the credential for each.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::handle::DecisionHandle;
use super::local_apiserver::LocalApiserver;
use crate::api::{Credentials, Target};
use crate::config::{Config, Name, Server};
use crate::decision::{Pool, Probe, Snapshot, Stage};

/// The most peers' apiservers to try, since each that is silent costs a timeout.
const PEERS: usize = 2;

#[derive(Clone)]
pub struct Apiservers {
    config: Arc<Config>,
    decision: DecisionHandle,
    pub credentials: Arc<Credentials>,
    pub local: LocalApiserver,
    /// The address of the cluster's endpoint, if it has only one. Such an address may float.
    pub sole_endpoint: watch::Sender<Option<SocketAddr>>,
    /// The name that canaries ask for, and verify.
    pub endpoint_name: watch::Sender<Name>,
}

impl Apiservers {
    pub fn new(
        config: Arc<Config>,
        decision: DecisionHandle,
        credentials: Arc<Credentials>,
    ) -> Self {
        Self {
            local: LocalApiserver::new(config.clone()),
            sole_endpoint: watch::Sender::default(),
            endpoint_name: watch::Sender::new(config.apiserver_name.clone()),
            config,
            decision,
            credentials,
        }
    }

    /// Those of the member's own cluster. The local one is first while it is ready, else last.
    pub fn own_targets(&self) -> Vec<Target> {
        let (now, local) = (self.decision.snapshot(), self.local.target());
        let is_local = |server: &Server| {
            *server == local.server || (server.is_loopback() && server.port == local.server.port)
        };
        let remote = self.credentials.own().remote();
        let mut targets = Vec::from_iter(remote.filter(|remote| !is_local(&remote.server)));
        // A kubelet's kubeconfig often names the member's own address, so it is no real fallback.
        targets.extend(self.peer_targets(&now));
        if matches!(now.last_probe, None | Some(Probe::Ready)) {
            targets.insert(0, local);
        } else {
            targets.push(local);
        }
        targets
    }

    /// Those that have the member's Node and Pod.
    pub fn object_targets(&self) -> Vec<Target> {
        if self.credentials.is_hosted() {
            return Vec::from_iter(self.credentials.objects().remote());
        }
        self.own_targets()
    }

    /// A peer that is leaving is left alone, since it would take our connection for a client's.
    fn peer_targets(&self, now: &Snapshot) -> Vec<Target> {
        let mut peers: Vec<_> = now.peers.iter().flatten().collect();
        peers.retain(|peer| peer.stage == Stage::Staying && peer.pool != Pool::Out);
        peers.sort_by_key(|peer| peer.pool != Pool::In);
        let agents = (peers.iter()).map(|peer| peer.address);
        let servers =
            agents.map(|agent| Server::at((agent.ip(), self.config.apiserver.port).into()));
        let targets = servers.map(|server| Target::member(server, &self.config));
        targets.take(PEERS).collect()
    }
}
