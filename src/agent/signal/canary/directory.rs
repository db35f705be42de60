//! Which member has which serving certificate. kubeadm gives each its own.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustls::pki_types::CertificateDer;

use super::flight::Canary;
use crate::agent::Parts;
use crate::config::{Config, MEMBERS};
use crate::decision::{Pool, Snapshot};

/// How often a member in the pool is dialled again while its certificate is unknown.
const RETRY: Duration = Duration::from_mins(1);

pub enum Owner {
    Me,
    /// By its agent's address.
    Peer(SocketAddr),
    /// Nobody known, or several members.
    Unclear,
}

#[derive(Default)]
pub struct Directory {
    /// `None` is this member.
    members: BTreeMap<Option<SocketAddr>, CertificateDer<'static>>,
    /// The certificates that canaries have met since the peers last changed.
    met: Vec<CertificateDer<'static>>,
    /// The peers that may have been in the pool at the last update.
    peers: Vec<SocketAddr>,
    updated: Option<Instant>,
}

impl Directory {
    /// Dials the members' apiservers directly, if a canary met a certificate that needs it.
    pub async fn update(
        &mut self,
        canaries: &[Canary],
        now: &Snapshot,
        parts: &Parts,
        config: &Config,
    ) {
        let present = now
            .peers
            .iter()
            .flatten()
            .filter(|peer| peer.pool != Pool::Out);
        let peers: Vec<SocketAddr> = present.map(|peer| peer.address).collect();
        let is_due = !self.is_complete() && self.updated.is_none_or(|at| at.elapsed() > RETRY);
        let has_new_peer = peers.iter().any(|peer| !self.peers.contains(peer));
        let is_new = |canary: &Canary| !self.met.contains(&canary.certificate);
        if canaries.is_empty() || !(is_due || has_new_peer || canaries.iter().any(is_new)) {
            return;
        }

        let (credential, own) = (
            parts.credentials.own().anonymous(),
            parts.local.address().await,
        );
        let name = parts.endpoint_name.borrow().clone();
        let members = peers.iter().copied().map(Some).chain([None]);
        let dialled = join_all(members.map(async |member| {
            let address = member.map_or(own, |agent| (agent.ip(), config.apiserver.port).into());
            let canary = Canary::send(address, &name, &credential).await?;
            Some((member, canary.certificate))
        }));
        let dialled = dialled.await;
        (self.members).retain(|member, _| {
            member.is_none_or(|agent| now.peer_agents().any(|one| one == agent))
        });
        self.members.extend(dialled.into_iter().flatten());
        if self.met.len() > 2 * MEMBERS {
            self.met.clear();
        }
        for certificate in canaries
            .iter()
            .map(|canary| &canary.certificate)
            .chain(self.members.values())
        {
            if !self.met.contains(certificate) {
                self.met.push(certificate.clone());
            }
        }
        (self.peers, self.updated) = (peers, Some(Instant::now()));
    }

    fn is_complete(&self) -> bool {
        let mut members = self.peers.iter().copied().map(Some).chain([None]);
        members.all(|member| self.members.contains_key(&member))
    }

    pub fn owner(&self, canary: &Canary) -> Owner {
        let owners = self
            .members
            .iter()
            .filter(|(_, certificate)| **certificate == canary.certificate);
        match owners.map(|(member, _)| *member).collect::<Vec<_>>()[..] {
            // While some certificate is unknown, it may be the same as this one.
            [None] if self.is_complete() && !self.peers.is_empty() => Owner::Me,
            [Some(agent)] if self.members.contains_key(&None) => Owner::Peer(agent),
            _ => Owner::Unclear,
        }
    }
}
