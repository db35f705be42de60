//! What members tell each other. `protocol::standing` has its form on the wire.

use serde::{Deserialize, Serialize};

/// Deadlines that differ by less than this count as equal. Each member reads another's a little late.
const SAME_DEADLINE_SECONDS: u32 = 3;

/// A member's own account of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Standing {
    pub member: String,
    pub pool: Pool,
    pub stage: Stage,
    /// It has a final mark, or a stop that goes ahead at a deadline.
    pub must_stop: bool,
    /// How long that stop is held, if it is.
    pub held_seconds: Option<u32>,
    /// The last probe of its /readyz failed.
    pub failing: bool,
    /// It is giving up its clients, or did so in the last minute.
    pub sheds: bool,
    /// The balancer checks its API port, so its agent's death does not eject it.
    pub gate: bool,
    /// `stage` is only what would happen.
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
    /// The lower rank wins a tie, and every member computes the same ranks.
    pub fn rank(&self) -> (bool, &str) {
        (!self.must_stop, &self.member)
    }

    /// Whether this member can cover for `other`. Of those that must all stop, the one whose stop
    /// can wait longest goes last.
    pub fn outlasts(&self, other: &Self) -> bool {
        let waits_as_long = |seconds: u32| {
            seconds.saturating_add(SAME_DEADLINE_SECONDS) >= other.held_seconds.unwrap_or(0)
        };
        !self.must_stop || (other.must_stop && self.held_seconds.is_some_and(waits_as_long))
    }
}
