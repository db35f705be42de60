//! What the controller's parts share.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use kube::runtime::reflector::Store;
use tokio_util::task::TaskTracker;

use super::decision::{ClusterState, HoldLimits};
use super::fleet::cluster::Cluster;
use super::installation::Installation;
use super::kubeconfig::WorkloadAccess;
use super::machine::Machine;
use super::management::Management;
use super::metrics::{ControllerMetrics, RequestKind};

/// The longest that an exit waits for writes that are under way.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Context {
    pub management: Management,
    pub installation: Installation,
    pub limits: HoldLimits,
    pub metrics: ControllerMetrics,
    pub replica: Mutex<ReplicaState>,
    /// By the UID of a Machine that is being deleted.
    pub deletions: Mutex<HashMap<String, DeletionState>>,
    /// Writes to the API that must finish even if their reconcile is cancelled, so that no hook
    /// is removed without its Event.
    pub writes: TaskTracker,
}

/// What this replica remembers of one deletion. The deadline is stored on the Machine, so losing
/// this can only restart the answer timeout.
#[derive(Clone, Default)]
pub struct DeletionState {
    pub cluster: ClusterState,
    /// Cached until a request fails. The Secret is then read again, in case it was rotated.
    pub access: Option<WorkloadAccess>,
    pub silent_since: Option<Instant>,
    /// The kinds of request whose failure has been logged already.
    pub reported: Vec<RequestKind>,
}

impl Context {
    pub fn stand_by(&self) {
        let mut replica = crate::base::lock(&self.replica);
        (replica.leading, replica.machines) = (false, None);
        (replica.watch_problem, replica.clusters) = (None, None);
        self.installation.stand_by();
        crate::base::lock(&self.deletions).clear();
    }

    pub async fn finish_writes(&self) {
        self.writes.close();
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.writes.wait()).await;
    }
}

/// This replica's role and problems, for the health routes and the metrics.
#[derive(Default)]
pub struct ReplicaState {
    pub leading: bool,
    /// Set while the leader's watch works.
    pub machines: Option<Store<Machine>>,
    pub clusters: Option<Store<Cluster>>,
    pub watch_problem: Option<String>,
    /// Whether the Lease has been read at all.
    pub has_read_lease: bool,
    pub lease_problem: Option<String>,
}

impl ReplicaState {
    /// A standby is ready too, or a Deployment could never roll.
    pub fn readiness(&self) -> Result<&'static str, String> {
        match (&self.lease_problem, &self.watch_problem) {
            (Some(problem), _) => Err(problem.clone()),
            (_, Some(problem)) => Err(format!("cannot watch Machines: {problem}")),
            _ if self.machines.is_some() => Ok("leading"),
            _ if self.leading || !self.has_read_lease => Err("starting".into()),
            _ => Ok("standing by"),
        }
    }
}
