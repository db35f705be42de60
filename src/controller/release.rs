//! Why a hook is removed. Each reason has one name, in Events, the log and metrics.

use strum::{EnumMessage, IntoStaticStr, VariantNames};

use crate::api::events::Severity;

/// The messages complete "Removed drainward's hook, since".
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantNames)]
pub enum ReleaseReason {
    #[strum(message = "the member is drained")]
    Drained,
    #[strum(message = "the agent is in shadow mode")]
    Shadow,
    #[strum(message = "the Cluster is being deleted")]
    ClusterDeleting,
    #[strum(message = "no other member remains to serve")]
    LastMachine,
    #[strum(message = "the Machine has no Node")]
    NoNode,
    #[strum(message = "this is no control-plane Machine; take the hook out of its template")]
    NotControlPlane,
    #[strum(message = "the Node's kubelet does not report")]
    NodeDead,
    #[strum(message = "no agent has answered on the Node; see that each member runs one")]
    NoAgent,
    #[strum(message = "the agent cannot reach its peers; open their port between the members")]
    PeersUnreachable,
    #[strum(message = "the cluster cannot be reached")]
    Unreachable,
    #[strum(message = "the agent's --hold-timeout ended before the member was drained")]
    AgentDeadline,
    #[strum(message = "--hold-timeout ended before the agent answered")]
    Deadline,
}

impl ReleaseReason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A warning means that clients may lose requests, or that something needs fixing.
    pub fn severity(self) -> Severity {
        match self {
            Self::Drained
            | Self::Shadow
            | Self::ClusterDeleting
            | Self::LastMachine
            | Self::NoNode => Severity::Normal,
            Self::NotControlPlane
            | Self::NodeDead
            | Self::NoAgent
            | Self::PeersUnreachable
            | Self::Unreachable
            | Self::AgentDeadline
            | Self::Deadline => Severity::Warning,
        }
    }
}
