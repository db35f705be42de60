//! Whether the other members let this one withdraw.
//!
//! A member first announces that it wants to go, then asks all peers in a *round*, and counts only
//! those that had not announced. So of all members that go, the last to announce saw enough peers
//! that stay, however late the answers came. Rank only decides who takes an announcement back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::peer::{Peer, PeerInputs};
use crate::roster::{Discovery, Trust};
use crate::{CanaryResults, LastAgent, Pool, RosterProblem, Stage, Standing};

/// Why a marked member stays.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Deferral {
    /// Too few others are in the pool and staying.
    TooFewPeers,
    /// Enough others might be, but they cannot be found or do not answer.
    PeersUnknown,
    /// Another member's gate closed, and the balancer has yet to notice.
    AwaitingTurn,
    /// etcd cannot spare this member.
    Quorum,
}

/// What the answers since the announcement allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Go,
    /// Answers are outstanding, or a peer of lower rank has yet to give way.
    Wait,
    Stay(Deferral),
}

/// How the member that wants to withdraw stands itself.
pub struct Applicant<'a> {
    pub standing: &'a Standing,
    pub min_peers: usize,
    pub urgency: Urgency,
    /// It waits while another member's gate is refusing the balancer's clients.
    pub takes_turns: bool,
    /// The round has timed out, so peers that have not answered count as unknown.
    pub round_is_over: bool,
}

#[derive(Clone, Copy)]
pub struct Urgency {
    /// Its stop comes whatever the peers do, so it stays only if it is known to be needed.
    pub has_final_mark: bool,
    /// It has no time to wait for better news of its peers.
    pub is_hurried: bool,
}

/// The other members. `roster.rs` has the rules for who is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peers {
    /// By their agent's address.
    pub all: BTreeMap<SocketAddr, Peer>,
    /// The addresses that are known to lead to this member.
    pub own: BTreeSet<SocketAddr>,
    pub discovery: Discovery,
    pub trust: Trust,
    pub problem: Option<RosterProblem>,
}

impl Peers {
    pub fn remembering(peers: Option<BTreeMap<SocketAddr, LastAgent>>) -> Self {
        let discovery = match peers {
            Some(_) => Discovery::Done,
            None => Discovery::Pending,
        };
        let all = peers.into_iter().flatten();
        let all: BTreeMap<_, _> = all.map(|(id, agent)| (id, Peer::new(agent))).collect();
        Self {
            trust: if all.is_empty() {
                Trust::None
            } else {
                Trust::Inherited
            },
            all,
            discovery,
            own: BTreeSet::new(),
            problem: None,
        }
    }

    pub fn memory(&self) -> Option<BTreeMap<SocketAddr, LastAgent>> {
        let agents = self.all.iter().map(|(id, peer)| (*id, peer.last_agent));
        self.are_known().then(|| agents.collect())
    }

    pub fn see_canaries(&mut self, results: &CanaryResults) {
        for address in results.elsewhere().flatten() {
            if let Some(peer) = self.all.get_mut(address) {
                peer.was_reached = true;
            }
        }
    }

    /// Whether this is the address of a peer, or this member's own.
    pub fn is_member(&self, address: IpAddr) -> bool {
        self.own
            .iter()
            .chain(self.all.keys())
            .any(|agent| agent.ip() == address)
    }

    pub fn are_known(&self) -> bool {
        self.discovery == Discovery::Done
    }

    pub fn have_all_answered(&self) -> bool {
        self.discovery != Discovery::Pending && self.all.values().all(Peer::has_answered)
    }

    /// Whether the peers are known, and `holds` of each.
    pub fn each(&self, holds: impl Fn(&Peer) -> bool) -> bool {
        self.are_known() && self.all.values().all(holds)
    }

    /// Whether the others are in the same trouble as this member, whose /readyz fails.
    ///
    /// A silent peer may be well, behind a partition. But where half the members are seen to fail,
    /// the silent ones have no quorum of their own.
    pub fn share_trouble(&self, inputs: PeerInputs) -> bool {
        let failing = 1 + self.all.values().filter(|peer| peer.is_failing()).count();
        let half_fail = 2 * failing > self.all.len();
        self.each(|peer| peer.is_seen_to_fail(inputs) || (half_fail && peer.is_silent()))
    }

    pub fn pools(&self, inputs: PeerInputs) -> impl Iterator<Item = Pool> {
        self.all.values().map(move |peer| peer.judge(inputs).0)
    }

    /// For one path. `is_in_path` says whether that has a peer.
    pub fn verdict(
        &self,
        me: &Applicant,
        inputs: PeerInputs,
        is_in_path: impl Fn(&Peer) -> bool,
    ) -> Verdict {
        // By name, since one member may have several addresses.
        let [mut staying, mut giving_way, mut unknown] = [const { BTreeSet::new() }; 3];
        let (mut turn_taken, mut turn_contested) = (false, false);
        let mut complete = self.discovery != Discovery::Pending;
        for (address, peer) in &self.all {
            let standing = peer.standing();
            let name = standing.map(|standing| &standing.member).ok_or(address);
            let (pool, stage) = peer.judge(inputs);
            let gives_way = standing.is_some_and(|peer| me.standing.rank() < peer.rank());
            let can_cover = standing.is_none_or(|peer| peer.outlasts(me.standing));
            complete &= peer.in_round;
            match (pool, stage) {
                _ if !can_cover => false,
                (Pool::Unknown, _) if peer.was_out => false,
                (Pool::Unknown, _) => unknown.insert(name),
                // An answer from before the round can keep this member, but not let it go. A
                // failing peer is slow to answer, so its old answer may be all there is.
                (Pool::In, _) if !peer.in_round => unknown.insert(name),
                (Pool::In, _) if !is_in_path(peer) => false,
                (Pool::In, Stage::Staying) => staying.insert(name),
                (Pool::In, Stage::Announced) if gives_way => giving_way.insert(name),
                _ => false,
            };
            if me.takes_turns && peer.in_round && standing.is_some_and(|peer| peer.mode.gate) {
                match stage {
                    Stage::Announced if gives_way => turn_contested = true,
                    Stage::Announced | Stage::Leaving => turn_taken = true,
                    Stage::Staying => turn_taken |= peer.is_falling(None),
                    Stage::Left => {}
                }
            }
        }
        giving_way.retain(|name| !staying.contains(name));
        unknown.retain(|name| !staying.contains(name) && !giving_way.contains(name));
        let (staying, giving_way) = (staying.len(), giving_way.len());
        let unknown = if self.are_known() {
            unknown.len()
        } else {
            me.min_peers
        };

        let enough = |peers: usize| peers >= me.min_peers;
        if enough(staying) && !me.takes_turns {
            return Verdict::Go;
        }
        if !complete && !me.round_is_over {
            return Verdict::Wait;
        }
        // If another peer has answered, no firewall is to blame, and a silent one is probably dead.
        let hears_an_agent = self
            .all
            .values()
            .any(|peer| peer.standing().is_some() || peer.was_out);
        let counts_unknown_peers =
            me.urgency.has_final_mark && (me.urgency.is_hurried || !hears_an_agent);
        let counted = staying + if counts_unknown_peers { unknown } else { 0 };
        if !enough(staying + giving_way + unknown) {
            Verdict::Stay(Deferral::TooFewPeers)
        } else if !enough(counted + giving_way) {
            Verdict::Stay(Deferral::PeersUnknown)
        } else if turn_taken {
            Verdict::Stay(Deferral::AwaitingTurn)
        } else if enough(counted) && !turn_contested {
            Verdict::Go
        } else {
            Verdict::Wait
        }
    }
}
