//! The commands that hold a stop, and how long each may.

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub const NAME_LABEL: &str = "app.kubernetes.io/name";
/// The value of [`NAME_LABEL`] on an agent's Pod.
pub const AGENT: &str = "drainward";
/// With the value [`OWNER`], this is on all that the controller deploys. It changes nothing else.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// Also the value of a hook that the controller added. A hook with any other value is the user's.
pub const OWNER: &str = "drainward-controller";
/// The value of [`NAME_LABEL`] on a guard's Pod.
pub const GUARD: &str = "drainward-guard";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Holder {
    Drain,
    Guard,
    /// It also marks the member.
    Prestop,
}

impl Holder {
    pub fn usual_grace_period(self) -> Duration {
        match self {
            Self::Prestop => Duration::from_secs(30),
            Self::Drain | Self::Guard => Duration::from_mins(5),
        }
    }

    /// How much of a Pod's grace period it may use. The rest is for the stop itself.
    pub fn limit(self, grace_period: Duration) -> Duration {
        grace_period.saturating_sub(match self {
            Self::Prestop => (grace_period / 3).min(Duration::from_secs(10)),
            Self::Drain | Self::Guard => (grace_period / 10).min(Duration::from_secs(2)),
        })
    }
}
