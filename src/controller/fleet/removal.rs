//! Undoes all that the label did: first the hooks, then the agents, their rights and the policy.

use kube::core::params::ListParams;
use serde_json::{Map, Value, json};

use super::agents;
use super::cluster::{Cluster, KUBEADM};
use super::condition::{self, Reason, Verdict};
use super::decision::wave::UPGRADE;
use super::deploy::{Found, delete_if_ours};
use super::survey::{self, DAEMON_SETS};
use super::workload::Workload;
use crate::api::Failure;
use crate::api::object::path;
use crate::controller::kubeconfig;
use crate::controller::machine::{Machine, Version};
use crate::controller::management::{Management, without_hooks};
use crate::protocol::annotations::{PHASE, RELEASED, UNLIST};
use crate::protocol::holder::{MANAGED_BY, OWNER};
use crate::protocol::report::{ASK, REPORT};
use crate::tools::manifest::daemon_set::{DAEMON_SET, NODE_LABEL};

/// Where the members' rights are. They must go before the policy that limits them.
const RIGHTS: [&str; 3] = [
    "clusterrolebindings",
    "namespaces/default/rolebindings",
    "namespaces/default/roles",
];

pub struct Removal<'a> {
    pub management: &'a Management,
    pub version: Version,
    pub cluster: &'a Cluster,
}

impl Removal<'_> {
    /// Removes what can go now. Returns what the condition says of the rest, if any is left.
    pub async fn step(&self, machines: &[Machine]) -> Result<Option<Verdict>, Failure> {
        let (management, version, cluster) = (self.management, self.version, self.cluster);
        let (leaving, staying): (Vec<_>, _) =
            machines.iter().partition(|one| one.deleted_at().is_some());
        for machine in staying.into_iter().filter(|one| one.has_own_hook) {
            management
                .annotate(version, machine, without_hooks())
                .await?;
            tracing::info!(parent: None, %machine, "unhooked");
        }
        if cluster.upgrade.is_some() {
            let patch = json!({"metadata": {"annotations": {UPGRADE: null}}});
            management.patch(&version, cluster, &patch).await?;
        }
        // Without its agent, a drained member would return to the pool just before it stops.
        let held = leaving
            .iter()
            .find(|one| one.has_own_hook || one.hold.is_some());
        let left = match held {
            Some(machine) => Some(Reason::Removing.because(format!(
                "The agents stay until Machine {} is gone.",
                machine.name()
            ))),
            None if cluster.control_plane != KUBEADM => None,
            None => match self.clear_workload().await {
                Ok(true) => None,
                Ok(false) => Some(Reason::Removing.because("The agents are stopping.")),
                Err(problem) => {
                    let why = "The hooks are removed, but not yet all that is in the cluster.";
                    Some(Reason::Removing.because(why).quoting(problem))
                }
            },
        };
        condition::set(management, version, cluster, left.as_ref()).await?;
        Ok(left)
    }

    async fn clear_workload(&self) -> Result<bool, String> {
        let cluster = self.cluster;
        let access = kubeconfig::read(self.management, cluster.namespace(), cluster.name()).await?;
        let attempt = async { clear(&mut Workload::open(&access).await?).await };
        (attempt.await).map_err(|failure| format!("{}: {failure}", access.target.server))
    }
}

/// Returns whether all is gone. Each agent takes its gate's table with it, and its kubelet its state.
async fn clear(workload: &mut Workload) -> Result<bool, Failure> {
    delete_if_ours(workload, &format!("{DAEMON_SETS}/{DAEMON_SET}")).await?;
    let nodes = survey::take(workload).await?.nodes;
    // A running agent would write its annotations again. A dead Node's Pod never ends.
    if nodes
        .iter()
        .any(|node| node.own_pod.is_some() && !node.is_dead)
    {
        return Ok(false);
    }
    let ours = ListParams::default().labels(&format!("{MANAGED_BY}={OWNER}"));
    for collection in RIGHTS.map(|place| format!("/apis/rbac.authorization.k8s.io/v1/{place}")) {
        for found in workload.list::<Found>(&collection, &ours).await? {
            let name = found.metadata.name.unwrap_or_default();
            workload.delete(&format!("{collection}/{name}")).await?;
        }
    }
    for object in (agents::policy().iter().rev()).chain([&agents::pull_secret_name()]) {
        delete_if_ours(workload, &path(object)).await?;
    }
    for node in nodes.iter().filter(|node| node.is_selected) {
        let written = [PHASE, RELEASED, UNLIST, REPORT, ASK].into_iter();
        let written = written.filter(|_| node.other_pod.is_none());
        let annotations: Map<_, _> = written.map(|key| (key.into(), Value::Null)).collect();
        let metadata = json!({"labels": {NODE_LABEL.0: null}, "annotations": annotations});
        workload
            .merge(&node.path(), &json!({"metadata": metadata}))
            .await?;
    }
    Ok(true)
}
