//! What members tell each other. The agent's `protocol::standing` has its form on the wire.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A member's own account of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub member: String,
    pub pool: Pool,
    pub stage: Stage,
    pub stop: Stop,
    /// The last probe of its /readyz failed.
    pub failing: bool,
    /// It is giving up its clients, or did so in the last minute.
    pub sheds: bool,
    pub mode: Mode,
    /// The member id of the etcd on its host.
    pub etcd: Option<u64>,
    /// The sources that check it, or that a canary came from. `None` if its agent does not say.
    pub paths: Option<Vec<PathStanding>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct PathStanding {
    pub source: IpAddr,
    /// It has passed this source's check for long enough.
    pub is_admitted: bool,
    /// The cluster's endpoint leads through this source, or is this floating address.
    pub is_endpoint: bool,
    /// A member that joins has to refuse this source until it is ready.
    pub is_gated: bool,
    /// The member's gate is working on this source, which has yet to let go.
    pub is_falling: bool,
    /// How often it checks, if it does.
    pub interval: Option<Duration>,
}

/// Whether a member must stop: it has a final mark, or a hold whose stop goes ahead at a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    No,
    /// It must, and the stop is held for this many seconds more.
    Held(u32),
    /// It must, and nothing holds the stop.
    Due,
}

impl Stop {
    pub(crate) fn comes_within(self, time: Duration) -> bool {
        match self {
            Self::No => false,
            Self::Held(seconds) => u64::from(seconds) <= time.as_secs(),
            Self::Due => true,
        }
    }
}

/// How a member's agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mode {
    /// The balancer checks its API port, so its agent's death does not eject it.
    pub gate: bool,
    /// It only pretends to withdraw, so its stage is what would happen.
    pub shadow: bool,
}

/// Whether a member is in the balancer's pool.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Pool {
    /// The balancer has admitted it, and its last probe was good.
    In,
    /// It passes its check, but not for long enough or not steadily.
    Unproven,
    /// It has withdrawn, or its apiserver is not ready.
    Out,
    Unknown,
}

/// How far a member is on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    /// Unmarked or deferred: it will announce before it goes.
    Staying,
    /// It may go at any moment.
    Announced,
    /// It went, and the balancer may not have noticed yet.
    Leaving,
    Left,
}

impl Standing {
    pub fn must_stop(&self) -> bool {
        self.stop != Stop::No
    }

    /// The lower rank wins a tie, and every member computes the same ranks.
    pub(crate) fn rank(&self) -> (bool, &str) {
        (!self.must_stop(), &self.member)
    }

    /// Whether this member can serve while `other` stops. Of those that must all stop, the one
    /// whose stop can wait longest goes last.
    pub fn outlasts(&self, other: &Self) -> bool {
        match (self.stop, other.stop) {
            (Stop::No, _) | (Stop::Held(_), Stop::Due) => true,
            (Stop::Held(ours), Stop::Held(theirs)) => ours >= theirs,
            _ => false,
        }
    }
}
