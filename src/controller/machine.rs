//! The fields of a Machine that the controller uses, parsed from v1beta1 or v1beta2.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::core::ObjectMeta;
use serde::Deserialize;

use super::resource::cluster_api_resource;
use crate::config::Name;
use crate::protocol::annotations::HOLD;
use crate::protocol::holder::OWNER;

pub const GROUP: &str = "cluster.x-k8s.io";
pub const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/drainward";
pub const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/drainward";
const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
const PAUSED: &str = "cluster.x-k8s.io/paused";
/// `clusterctl move` deletes the objects that it has copied, while their machines live on.
const MOVED: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The reasons of the condition `Deleting` that come before our pre-terminate hook, and so start no
/// deadline. An unknown reason is not among them, since it may be a new name for waiting on a hook.
const BEFORE_PRE_TERMINATE: [&str; 5] = [
    "Deleting",
    "InternalError",
    "WaitingForPreDrainHook",
    "DrainingNode",
    "WaitingForVolumeDetach",
];

/// A version of Cluster API's group.
pub type Version = &'static str;
/// The preferred one is first.
pub const VERSIONS: [Version; 2] = ["v1beta2", "v1beta1"];

/// Which of our hooks is the first that Cluster API will meet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hook {
    #[default]
    PreDrain,
    PreTerminate,
}

impl Hook {
    pub fn annotation(self) -> &'static str {
        match self {
            Self::PreDrain => PRE_DRAIN,
            Self::PreTerminate => PRE_TERMINATE,
        }
    }

    /// Before Kubernetes 1.31, etcd's member is removed without waiting for a pre-terminate hook.
    /// Pre-drain is slower, and works with every version.
    fn fitting(version: &str) -> Self {
        let mut numbers = version.trim_start_matches('v').split('.');
        let mut next = || numbers.next()?.parse::<u32>().ok();
        if next().zip(next()) >= Some((1, 31)) {
            Self::PreTerminate
        } else {
            Self::PreDrain
        }
    }
}

/// How far Cluster API says that the deletion has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeletionProgress {
    #[default]
    Unreported,
    Begun,
    AtPreTerminate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ApiMachine")]
pub struct Machine {
    pub metadata: ObjectMeta,
    /// Its Cluster's name, or empty if that is no valid name. The API does not validate the field,
    /// and we put it in URLs and Events.
    pub cluster: String,
    pub node: Option<Name>,
    pub control_plane: bool,
    pub paused: bool,
    pub hook: Option<Hook>,
    /// The label brought that hook, and not the user.
    pub has_own_hook: bool,
    /// The hook to add, for its version of Kubernetes.
    pub fitting_hook: Hook,
    /// As its infrastructure provider gives them.
    pub addresses: Vec<IpAddr>,
    pub progress: DeletionProgress,
    /// The annotation that records our hold, not yet validated.
    pub hold: Option<String>,
}

impl Machine {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn deleted_at(&self) -> Option<Timestamp> {
        self.metadata.deletion_timestamp.as_ref().map(|time| time.0)
    }

    /// Whether this is a control-plane Machine of `other`'s cluster that is not being deleted.
    /// Cluster API finds the last Machine by the same rule.
    pub fn outlives(&self, other: &Self) -> bool {
        self.control_plane
            && self.deleted_at().is_none()
            && (self.namespace(), &self.cluster) == (other.namespace(), &other.cluster)
    }
}

cluster_api_resource!(Machine, "machines");

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiMachine {
    metadata: Metadata,
    spec: MachineSpec,
    status: MachineStatus,
}

/// Not `ObjectMeta`, whose managed fields are most of an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    deletion_timestamp: Option<Time>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn is_paused(&self) -> bool {
        self.annotations.contains_key(PAUSED) || self.annotations.contains_key(MOVED)
    }
}

/// Only what names the object, since thousands are cached.
impl From<Metadata> for ObjectMeta {
    fn from(metadata: Metadata) -> Self {
        Self {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            deletion_timestamp: metadata.deletion_timestamp,
            ..Self::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineSpec {
    cluster_name: String,
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MachineStatus {
    node_ref: NodeRef,
    addresses: Vec<MachineAddress>,
    conditions: Vec<MachineCondition>,
    /// Where v1beta1 has the newer conditions, from Cluster API 1.9 on.
    v1beta2: Option<Box<MachineStatus>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MachineAddress {
    address: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeRef {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MachineCondition {
    r#type: String,
    status: String,
    reason: String,
}

impl MachineCondition {
    fn progress(&self) -> DeletionProgress {
        match (&*self.r#type, &*self.status, &*self.reason) {
            ("Deleting", "True", "WaitingForPreTerminateHook")
            | ("PreTerminateDeleteHookSucceeded", "False", _) => DeletionProgress::AtPreTerminate,
            ("Deleting", "True", reason) if BEFORE_PRE_TERMINATE.contains(&reason) => {
                DeletionProgress::Begun
            }
            ("PreDrainDeleteHookSucceeded", ..) => DeletionProgress::Begun,
            _ => DeletionProgress::Unreported,
        }
    }
}

impl From<ApiMachine> for Machine {
    fn from(served: ApiMachine) -> Self {
        let (mut metadata, status) = (served.metadata, served.status);
        let newer = status.v1beta2.iter().flat_map(|newer| &newer.conditions);
        let conditions = status.conditions.iter().chain(newer);
        let has = |key| metadata.annotations.contains_key(key);
        let owners = [PRE_DRAIN, PRE_TERMINATE].map(|key| metadata.annotations.get(key));
        let addresses = status
            .addresses
            .iter()
            .filter_map(|one| one.address.parse().ok());
        Self {
            has_own_hook: owners.iter().any(Option::is_some)
                && owners.iter().flatten().all(|owner| *owner == OWNER),
            fitting_hook: Hook::fitting(&served.spec.version),
            addresses: Vec::from_iter(addresses.collect::<BTreeSet<_>>()),
            cluster: (served.spec.cluster_name.parse().map(|Name(name)| name)).unwrap_or_default(),
            node: status.node_ref.name.parse().ok(),
            control_plane: metadata.labels.contains_key(CONTROL_PLANE),
            paused: metadata.is_paused(),
            hook: (has(PRE_DRAIN).then_some(Hook::PreDrain))
                .or(has(PRE_TERMINATE).then_some(Hook::PreTerminate)),
            progress: (conditions.map(MachineCondition::progress).max()).unwrap_or_default(),
            hold: metadata.annotations.remove(HOLD),
            metadata: metadata.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_names_in_a_machine_are_fit_for_a_url(name in test_inputs::text(&["a-1", "../b/c?d"])) {
            let served = serde_json::json!({
                "spec": {"clusterName": name},
                "status": {"nodeRef": {"name": name}},
            });
            let Machine { cluster, node, .. } = serde_json::from_value(served)?;
            prop_assert!(cluster.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)));
            prop_assert_eq!(node.map(|node| node.0).unwrap_or_default(), cluster);
        }
    }
}
