//! The phases of a member.

use serde::{Deserialize, Serialize};

use crate::handoff::HandoffStep;
use crate::readiness::Health;
use crate::{Deferral, LetGo};

/// Where a member stands. `Serving` passes the balancer's check, and so does `Unready` while every
/// member is.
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
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Phase {
    Starting,
    Serving,
    Unready,
    Withdrawing,
    HandingOff,
    Drained,
}

impl Phase {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the member has left because of a mark.
    pub fn is_withdrawn(self) -> bool {
        matches!(self, Self::Withdrawing | Self::HandingOff | Self::Drained)
    }
}

/// A phase with the data that exists only in it.
///
/// ```text
/// Staying -> Withdrawing -> HandingOff -> Drained
///                 ^              |  ^        |
///                 |              |  +--------+  the Service lists the member again
///                 +--------------+-----------+  the balancer may have taken it back
/// ```
///
/// A member moves right when it has no [`crate::Blocker`]. From any state it goes back to
/// `Staying` when its last mark ends, or when no other member can serve.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// The apiserver's health says which phase this is.
    Staying(Intent),
    Withdrawing {
        connections: usize,
        /// `connections` was counted after the balancer let go, so it misses no client.
        is_final_count: bool,
    },
    HandingOff {
        how: LetGo,
        connections: usize,
        step: HandoffStep,
    },
    Drained(LetGo),
}

/// Where a member that has not withdrawn stands with its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Intent {
    None,
    /// It has said that it wants to go, and is asking its peers.
    Announced,
    Deferred(Deferral),
}

impl State {
    pub fn phase(self, health: Health) -> Phase {
        match (self, health) {
            (Self::Staying(_), Health::NeverReady) => Phase::Starting,
            (Self::Staying(_), Health::Ready) => Phase::Serving,
            (Self::Staying(_), Health::Unready) => Phase::Unready,
            (Self::Withdrawing { .. }, _) => Phase::Withdrawing,
            (Self::HandingOff { .. }, _) => Phase::HandingOff,
            (Self::Drained(_), _) => Phase::Drained,
        }
    }

    pub fn is_withdrawn(self) -> bool {
        !matches!(self, Self::Staying(_))
    }

    /// How it is known that the balancer has let go, once it has.
    pub fn let_go(self) -> Option<LetGo> {
        match self {
            Self::HandingOff { how, .. } | Self::Drained(how) => Some(how),
            Self::Staying(_) | Self::Withdrawing { .. } => None,
        }
    }

    /// The clients' connections, while withdrawn.
    pub fn connections(self) -> Option<usize> {
        match self {
            Self::Staying(_) => None,
            Self::Withdrawing { connections, .. } | Self::HandingOff { connections, .. } => {
                Some(connections)
            }
            Self::Drained(_) => Some(0),
        }
    }
}
