//! What the agent's tasks share.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::watch;

use super::effect::events::Events;
use super::folder::StateFolder;
use super::handle::DecisionHandle;
use super::local_apiserver::LocalApiserver;
use super::report::Metrics;
use super::signal::checks::CheckRecorder;
use super::signal::connections::Counted;
use super::signal::node::NodeNotes;
use super::signal::peers::Identity;
use crate::api::Credentials;
use crate::config::{Config, Name};
use crate::protocol::status::GateStatus;
use crate::service::{Certificate, Notices};

/// It lasts as long as the process, so every task and thread borrows it.
pub struct Parts {
    pub config: Arc<Config>,
    pub decision: DecisionHandle,
    pub credentials: Credentials,
    pub certificate: Option<Arc<Certificate>>,
    pub folder: StateFolder,
    pub local: LocalApiserver,
    pub identity: Identity,
    pub notices: Arc<Notices>,
    pub metrics: Metrics,
    pub events: Events,
    pub checks: CheckRecorder,
    pub counted: watch::Sender<Counted>,
    pub gate_status: watch::Sender<Option<GateStatus>>,
    pub node_notes: watch::Sender<NodeNotes>,
    /// The address of the cluster's endpoint, if it has only one. Such an address may float.
    pub sole_endpoint: watch::Sender<Option<SocketAddr>>,
    /// The name that canaries ask for, and verify.
    pub endpoint_name: watch::Sender<Name>,
}
