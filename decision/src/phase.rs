//! The phases of a member, and the one table of transitions between them.

use serde::{Deserialize, Serialize};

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

/// Why a phase changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// The apiserver became ready.
    Ready,
    /// The apiserver stopped being ready.
    Unready,
    /// The member is marked, and may go.
    Withdraw,
    /// The balancer has let go.
    LetGo,
    /// None of its connections remains.
    HandedOff,
    /// The `kubernetes` Service lists it again.
    Relisted,
    /// The balancer may have taken the member back, so it has to let go again.
    Readmitted,
    /// The withdrawal ended; the apiserver's readiness gives the phase.
    Return(Health),
}

/// What is known of the local apiserver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    NeverReady,
    Ready,
    Unready,
}

/// A trigger that the table does not allow in this phase.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{trigger:?} is not a transition out of {phase}")]
pub struct InvalidTransition {
    phase: Phase,
    trigger: Trigger,
}

impl Phase {
    /// The transition table.
    pub fn after(self, trigger: Trigger) -> Result<Self, InvalidTransition> {
        use Phase::{Drained, HandingOff, Serving, Starting, Unready, Withdrawing};
        Ok(match (self, trigger) {
            (Starting | Unready, Trigger::Ready) => Serving,
            (Serving, Trigger::Unready) => Unready,
            (Starting | Serving | Unready, Trigger::Withdraw)
            | (Withdrawing | HandingOff | Drained, Trigger::Readmitted) => Withdrawing,
            (Withdrawing, Trigger::LetGo) | (Drained, Trigger::Relisted) => HandingOff,
            (HandingOff, Trigger::HandedOff) => Drained,
            (Withdrawing | HandingOff | Drained, Trigger::Return(health)) => health.into(),
            (phase, trigger) => return Err(InvalidTransition { phase, trigger }),
        })
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the member has left because of a mark.
    pub fn is_withdrawn(self) -> bool {
        matches!(self, Self::Withdrawing | Self::HandingOff | Self::Drained)
    }
}

impl From<Health> for Phase {
    fn from(health: Health) -> Self {
        match health {
            Health::NeverReady => Self::Starting,
            Health::Ready => Self::Serving,
            Health::Unready => Self::Unready,
        }
    }
}
