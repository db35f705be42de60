//! Whether etcd keeps its quorum if this member stops.
//!
//! The local etcd says how many members it has, and which it is connected to. The peers say which
//! of those will stay. As for the pool, a member announces first and asks afterwards, so of two
//! that go, the later one sees the other.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::peer::{Peer, PeerInputs};
use crate::peers::Peers;
use crate::{Stage, Standing};

/// What the etcd on this host says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Etcd {
    /// None runs here.
    Absent,
    /// It did not answer, or has only just started.
    Unreadable,
    Learner,
    Voter {
        id: u64,
        /// Each other member's id, and whether this one is connected to it.
        others: BTreeMap<u64, bool>,
    },
}

/// What this member's stop would do to etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quorum {
    /// No etcd has been seen on this host.
    NoEtcd,
    Unknown,
    /// Its own etcd is dead already, or is a learner.
    HasNoVote,
    /// With one or two members, every stop ends the quorum.
    NoneToSpare,
    Kept,
    Lost {
        members: usize,
        staying: usize,
    },
}

impl Quorum {
    /// Where no wait could help, the stop goes on.
    pub fn allows_stop(self) -> bool {
        !matches!(self, Self::Unknown | Self::Lost { .. })
    }
}

impl fmt::Display for Quorum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoEtcd => "no etcd runs on this member",
            Self::Unknown => "this member's etcd does not say who its other members are",
            Self::HasNoVote => {
                "this member's etcd is down or has no vote, so its stop costs no quorum"
            }
            Self::NoneToSpare => {
                "etcd has fewer than three members, so it has no quorum while this one is stopped"
            }
            Self::Kept => "etcd keeps its quorum without this member",
            Self::Lost { members, staying } => {
                let needed = majority(*members);
                return write!(
                    f,
                    "etcd would lose its quorum: it needs {needed} of its {members} members, and \
                     without this one has {staying} up and staying"
                );
            }
        })
    }
}

fn majority(members: usize) -> usize {
    members / 2 + 1
}

/// How sure it is that a peer's etcd stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prospect {
    /// It has withdrawn, is about to stop, or may have been called safe to stop unheard.
    Gone,
    /// It has not answered since this member announced.
    Unheard,
    /// It has announced too, and has the lower rank.
    GivesWay,
    Stays,
}

impl Peer {
    fn prospect(&self, me: &Standing, inputs: PeerInputs) -> Prospect {
        let Some(standing) = self.standing() else {
            return match (self.in_round, self.has_no_agent_of_ours()) {
                (false, _) => Prospect::Unheard,
                (true, true) => Prospect::Stays,
                (true, false) => Prospect::Gone,
            };
        };
        match self.judge(inputs).1 {
            _ if !standing.outlasts(me) => Prospect::Gone,
            Stage::Staying | Stage::Announced if !self.in_round => Prospect::Unheard,
            Stage::Staying => Prospect::Stays,
            Stage::Announced if me.rank() < standing.rank() => Prospect::GivesWay,
            Stage::Announced | Stage::Leaving | Stage::Left => Prospect::Gone,
        }
    }
}

/// The last reading of the local etcd.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LocalEtcd {
    last: Etcd,
    /// Its member id. It outlasts the process.
    pub id: Option<u64>,
    /// `last` was read since a withdrawal or a stop began to wait.
    pub is_fresh: bool,
}

impl LocalEtcd {
    pub fn new(may_exist: bool) -> Self {
        Self {
            last: if may_exist {
                Etcd::Unreadable
            } else {
                Etcd::Absent
            },
            id: None,
            is_fresh: !may_exist,
        }
    }

    pub fn observe(&mut self, etcd: Etcd) {
        if let Etcd::Voter { id, .. } = etcd {
            self.id = Some(id);
        }
        (self.last, self.is_fresh) = (etcd, true);
    }

    /// Whether a member may be joining or leaving.
    pub fn may_change(&self, pool_has_all: bool) -> bool {
        match &self.last {
            Etcd::Absent => false,
            Etcd::Unreadable | Etcd::Learner => true,
            Etcd::Voter { others, .. } => !pool_has_all || others.values().any(|is_up| !is_up),
        }
    }

    /// Counts on the peers whose prospect is `least` or better.
    pub fn quorum(
        &self,
        me: &Standing,
        peers: &Peers,
        inputs: PeerInputs,
        least: Prospect,
    ) -> Quorum {
        let others = match &self.last {
            Etcd::Absent if self.id.is_none() => return Quorum::NoEtcd,
            Etcd::Absent | Etcd::Learner => return Quorum::HasNoVote,
            Etcd::Unreadable => return Quorum::Unknown,
            Etcd::Voter { others, .. } if others.len() < 2 => return Quorum::NoneToSpare,
            Etcd::Voter { others, .. } => others,
        };
        let (stay, go): (Vec<_>, Vec<_>) =
            (peers.all.values()).partition(|peer| peer.prospect(me, inputs) >= least);
        let ids = stay.iter().filter_map(|peer| peer.standing()?.etcd);
        let by_id: BTreeSet<_> = ids.filter(|id| others.get(id) == Some(&true)).collect();
        // A peer with an older agent, or none, gives no id. So the connected members are counted
        // too, less one for each peer that goes.
        let connected = others
            .values()
            .filter(|is_connected| **is_connected)
            .count();
        let by_number = connected.saturating_sub(go.len()).min(stay.len());
        let (members, staying) = (others.len() + 1, by_id.len().max(by_number));
        if staying >= majority(members) {
            Quorum::Kept
        } else {
            Quorum::Lost { members, staying }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_followed_from_a_members_first_start_until_the_old_one_has_gone() {
        let voter = |others: &[(u64, bool)]| Etcd::Voter {
            id: 1,
            others: others.iter().copied().collect(),
        };
        for (etcd, pool_has_all, may_change) in [
            (Etcd::Unreadable, true, true),
            (voter(&[(2, true)]), false, true),
            (voter(&[(2, true), (3, false)]), true, true),
            (voter(&[(2, true)]), true, false),
            (Etcd::Absent, false, false),
        ] {
            let mut local = LocalEtcd::new(true);
            local.observe(etcd);
            assert_eq!(local.may_change(pool_has_all), may_change, "{local:?}");
        }
    }
}
