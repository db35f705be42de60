//! The apiservers that a task may ask, in the order to try them, and the credential for each.

use std::net::SocketAddr;

use crate::agent::Parts;
use crate::api::Target;
use crate::config::Server;
use crate::decision::{Pool, Probe, Snapshot, Stage};

/// The most peers' apiservers to try, since each that is silent costs a timeout.
const PEERS: usize = 2;

impl Parts {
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
        let targets = peers.iter().map(|peer| self.peer_target(peer.address));
        targets.take(PEERS).collect()
    }

    /// The apiserver beside another member's agent.
    pub fn peer_target(&self, agent: SocketAddr) -> Target {
        let server = Server::at((agent.ip(), self.config.apiserver.port).into());
        Target::member(server, &self.config)
    }
}
