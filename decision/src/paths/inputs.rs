//! What the rest of the decision tells the table about the member.

use std::net::IpAddr;
use std::time::Duration;

use super::PATHS;
use crate::peer::{Peer, PeerInputs};
use crate::peers::Peers;
use crate::phase::State;
use crate::{PathStanding, Policy};

/// Why the gate is to refuse, which says how much it may risk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The member is marked or sick, and no stop may follow.
    Mark,
    Stop,
    /// The apiserver is starting, so a client would fail here anyway.
    Joining,
}

/// Why the agent watches for new connections, and sends canaries in batches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Concern {
    None,
    /// The member is marked, or may have to shed its clients.
    Trouble,
    /// A stop waits for news.
    Stop,
}

/// Whether the `kubernetes` Service sends Pods to this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pods {
    /// It does, and a drain cannot end that.
    KeepComing,
    ComeUntilHandoff,
    /// The member leaves by a write, so they will stop with no restart of the apiserver.
    WillStop,
    HaveStopped,
}

#[derive(Clone, Copy)]
pub struct PathInputs<'a> {
    pub policy: &'a Policy,
    pub peers: &'a Peers,
    pub peer_inputs: PeerInputs<'a>,
    pub state: State,
    pub is_passing: bool,
    /// Its /readyz fails, which a TLS monitor may see for itself.
    pub is_ailing: bool,
    /// `None` unless the gate is in force.
    pub need: Option<Need>,
    /// Its stop cannot wait for a turn.
    pub is_hurried: bool,
    pub concern: Concern,
    pub pods: Pods,
}

impl PathInputs<'_> {
    pub(super) fn names(&self, source: IpAddr) -> bool {
        self.policy.balancer.names(source)
    }

    /// Members dial each other, and so are never refused.
    pub(super) fn may_refuse(&self, source: IpAddr) -> bool {
        let balancer = &self.policy.balancer;
        !source.is_loopback()
            && !self.peers.is_member(source)
            && (balancer.checkers.is_empty() || self.names(source) || balancer.node_proxies)
    }

    /// What the peers say of their own paths. That is not verified, so it only ever lengthens a
    /// wait, or keeps a member out that cannot serve.
    pub(super) fn peers_paths(&self) -> impl Iterator<Item = &PathStanding> {
        self.peers.all.values().flat_map(Peer::paths).take(PATHS)
    }

    pub(super) fn is_peers_proxy(&self, source: IpAddr) -> bool {
        (self.peers_paths()).any(|path| path.is_endpoint && path.source == source)
    }

    /// How often this source checks the peers.
    pub(super) fn peers_interval(&self, source: IpAddr) -> Option<Duration> {
        let paths = self.peers_paths().filter(|path| path.source == source);
        paths.filter_map(|path| path.interval).max()
    }
}
