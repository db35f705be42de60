//! Decides who the other members are.
//!
//! The Endpoints `default/kubernetes` usually list them. But a hosted control plane lists its
//! balancer there, which may lead back to this member. So they are believed only if they list this
//! member too.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::peer::Peer;
use crate::peers::Peers;
use crate::timers::{PeerTimer, Timer, Timers};
use crate::{LastAgent, Stage};

/// An apiserver that restarts is delisted for a while, and is still a member.
const KEEP_DELISTED: Duration = Duration::from_mins(10);
/// A ready apiserver lists itself every 10 s.
const LISTS_ITSELF_WITHIN: Duration = Duration::from_secs(15);

/// What was read about the members. Each address is that of a member's agent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Roster {
    /// Those of `--peer`, less this member.
    Named {
        peers: BTreeSet<SocketAddr>,
        /// Whether the Endpoints list this member, if they were read too.
        is_listed: Option<bool>,
    },
    Endpoints {
        listed: BTreeSet<SocketAddr>,
        /// The addresses, among the listed and the known peers, that lead to this member.
        own: BTreeSet<SocketAddr>,
    },
    Unreadable,
}

impl Roster {
    /// Whether the `kubernetes` Service lists this member, if this tells.
    pub(crate) fn is_listed(&self) -> Option<bool> {
        match self {
            Self::Named { is_listed, .. } => *is_listed,
            Self::Endpoints { listed, own } => Some(!listed.is_disjoint(own)),
            Self::Unreadable => None,
        }
    }
}

/// Why the last reading did not tell who the members are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RosterProblem {
    Unreadable,
    /// The Endpoints have listed this member, and no longer do. The known peers stand.
    NoLongerListed,
    /// The Endpoints have never listed this member, so they list something else.
    NotMembers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Discovery {
    Pending,
    Failed,
    Done,
}

/// Why the Endpoints are taken for a list of members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    None,
    /// The last agent stored some peers.
    Inherited,
    /// This agent has seen them list this member.
    Seen,
}

/// What the Endpoints last said of a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Listing {
    Listed,
    /// It has left them: its apiserver stopped, or its lease in etcd ran out.
    Delisted,
    /// It came from Endpoints that are no longer believed, and is kept since its agent answered.
    Void,
}

/// What the rest of the decision says about this member.
#[derive(Clone, Copy)]
pub struct RosterInputs {
    pub is_ready: bool,
    /// The Service policy keeps it unlisted on purpose.
    pub is_kept_out: bool,
}

impl Peers {
    pub fn read(&mut self, roster: &Roster, me: RosterInputs, timers: &mut Timers<Timer>) {
        self.problem = None;
        match roster {
            Roster::Named { peers, .. } => {
                self.all.retain(|address, _| peers.contains(address));
                self.list(peers.iter().copied());
            }
            Roster::Endpoints { listed, own } => {
                let is_listed = !listed.is_disjoint(own);
                if is_listed {
                    self.trust = Trust::Seen;
                }
                if is_listed || (me.is_kept_out && self.trust != Trust::None) {
                    timers.stop(Timer::SelfUnlisted);
                } else if me.is_ready {
                    timers.run_while(Timer::SelfUnlisted, true, LISTS_ITSELF_WITHIN);
                }
                self.read_endpoints(listed, own, timers.left(Timer::SelfUnlisted));
                self.all.retain(|address, _| !own.contains(address));
                self.own.extend(own);
            }
            Roster::Unreadable => self.problem = Some(RosterProblem::Unreadable),
        }
        if self.discovery == Discovery::Pending {
            self.discovery = Discovery::Failed;
        }
    }

    /// `time_to_be_listed` counts down while the Endpoints lack this member, though it is ready and
    /// is not kept out.
    fn read_endpoints(
        &mut self,
        listed: &BTreeSet<SocketAddr>,
        own: &BTreeSet<SocketAddr>,
        time_to_be_listed: Option<Duration>,
    ) {
        let has_members = self.all.values().any(|peer| peer.listing != Listing::Void);
        match time_to_be_listed {
            Some(Duration::ZERO) if self.trust == Trust::Seen => {
                self.problem = Some(RosterProblem::NoLongerListed);
            }
            Some(Duration::ZERO) => {
                self.problem = Some(RosterProblem::NotMembers);
                self.void();
            }
            // Peers that were found before this member was ready may be the balancer too.
            Some(_) if self.trust == Trust::None && has_members => self.void(),
            Some(_) if !has_members => {}
            // An apiserver has just answered, so this does not show that the peers are gone.
            _ if listed.is_empty() => {}
            _ => {
                self.all
                    .retain(|address, peer| listed.contains(address) || peer.survives_delisting());
                self.list(listed.difference(own).copied());
            }
        }
    }

    fn list(&mut self, members: impl Iterator<Item = SocketAddr>) {
        self.discovery = Discovery::Done;
        for address in members {
            let peer = self.all.entry(address);
            let peer = peer.or_insert_with(|| Peer::new(LastAgent::Never));
            peer.listing = Listing::Listed;
            peer.timers.stop(PeerTimer::Delisted);
        }
    }

    /// Drops the peers, but for those at whose address an agent has answered.
    pub fn void(&mut self) {
        self.all.retain(|_, peer| {
            peer.listing = Listing::Void;
            peer.last_agent != LastAgent::Never
        });
        if self.all.is_empty() {
            self.discovery = Discovery::Failed;
        }
    }
}

impl Peer {
    /// Notes that the Endpoints lack it, and says whether it is still a member.
    fn survives_delisting(&mut self) -> bool {
        // The Service policy can keep a withdrawn peer unlisted for days.
        let is_withdrawn = self
            .standing()
            .is_some_and(|peer| peer.stage == Stage::Left);
        if is_withdrawn || self.listing == Listing::Listed {
            self.listing = Listing::Delisted;
            self.timers.start(PeerTimer::Delisted, KEEP_DELISTED);
        }
        self.listing == Listing::Delisted && self.timers.is_running(PeerTimer::Delisted)
    }
}
