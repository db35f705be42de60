//! Marks: the signs that this member will stop.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What marked the member.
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
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    Cordon,
    Taint,
    Label,
    Annotation,
    Condition,
    NodeDrain,
    PodDrain,
    Command,
    File,
    NodeDeleting,
    NodeGone,
    HostShutdown,
    PodDeleting,
    PodDisrupted,
    PodGone,
    Sigterm,
    Prestop,
    Logind,
}

impl Cause {
    /// A final mark announces a stop that will happen whatever the agent does; the others are planned.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::NodeDeleting
                | Self::NodeGone
                | Self::HostShutdown
                | Self::PodDeleting
                | Self::PodDisrupted
                | Self::PodGone
                | Self::Sigterm
                | Self::Prestop
                | Self::Logind
        )
    }

    /// The kubelet is about to send the apiserver SIGTERM. A second one would kill it at once.
    pub fn is_signalled_by_kubelet(self) -> bool {
        self.is_final() && !matches!(self, Self::NodeDeleting | Self::NodeGone | Self::Logind)
    }

    pub fn kind(self) -> &'static str {
        if self.is_final() { "final" } else { "planned" }
    }
}

/// One sign that this member will stop.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mark {
    pub cause: Cause,
    /// The taint's key, the operator's reason and so on. May be empty.
    pub detail: String,
}

impl Mark {
    /// `detail` comes from users, so it is cleaned before it reaches a response, a log or a terminal.
    pub fn new(cause: Cause, detail: &str) -> Self {
        let detail = crate::text::one_line(detail);
        Self { cause, detail }
    }
}

impl From<Cause> for Mark {
    fn from(cause: Cause) -> Self {
        Self::new(cause, "")
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.cause),
            detail => write!(f, "{} ({detail})", self.cause),
        }
    }
}
