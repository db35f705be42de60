//! The fields of a Cluster that the controller uses, and whether it is to be protected.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::core::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;

use super::condition::{CONDITION, Condition};
use super::decision::wave::{UPGRADE, Upgrade};
use crate::api::Failure;
use crate::base::text::one_line;
use crate::config::Name;
use crate::controller::machine::Metadata;
use crate::controller::management::with_timeout;
use crate::controller::resource::cluster_api_resource;

/// On a Cluster. On a Namespace, it is the default for the Clusters there.
pub const PROTECT: &str = "drainward.io/protect";
pub const KUBEADM: &str = "KubeadmControlPlane";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Wanted {
    Yes,
    No,
    /// A mistyped label must neither install nor remove anything.
    Invalid(String),
}

/// The label's value on each Namespace that has it.
#[derive(Default)]
pub struct Defaults(BTreeMap<String, String>);

impl Defaults {
    pub async fn read(client: &Client, only: Option<&Name>) -> Result<Self, Failure> {
        let api = Api::<Namespace>::all(client.clone());
        // A RoleBinding can allow a get of its own Namespace, but never a list.
        let found = if let Some(name) = only {
            Vec::from_iter(with_timeout(api.get_opt(&name.0)).await?)
        } else {
            let labelled = ListParams::default().labels(PROTECT);
            with_timeout(api.list(&labelled)).await?.items
        };
        let label = |one: &Namespace| Some((one.name_any(), one.labels().get(PROTECT)?.clone()));
        Ok(Self(found.iter().filter_map(label).collect()))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "ApiCluster")]
pub struct Cluster {
    pub metadata: ObjectMeta,
    label: Option<String>,
    pub paused: bool,
    /// The kind of its control plane. Empty if it has none yet.
    pub control_plane: String,
    /// The name of its `OpenStackCluster`, if it has one.
    pub openstack: Option<Name>,
    pub condition: Option<Condition>,
    pub upgrade: Option<Upgrade>,
}

impl Cluster {
    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn wanted(&self, defaults: &Defaults) -> Wanted {
        let label = (self.label.as_ref()).or(defaults.0.get(self.namespace()));
        match label.map(String::as_str) {
            Some("true") => Wanted::Yes,
            Some("false") | None => Wanted::No,
            Some(other) => Wanted::Invalid(one_line(other)),
        }
    }
}

cluster_api_resource!(Cluster, "clusters");

#[derive(Default, Deserialize)]
#[serde(default)]
struct ApiCluster {
    metadata: Metadata,
    spec: ClusterSpec,
    status: ClusterStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClusterSpec {
    paused: bool,
    control_plane_ref: Reference,
    infrastructure_ref: Reference,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
    kind: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterStatus {
    conditions: Vec<Condition>,
}

impl From<ApiCluster> for Cluster {
    fn from(served: ApiCluster) -> Self {
        let (mut metadata, spec) = (served.metadata, served.spec);
        let infrastructure = spec.infrastructure_ref;
        let mut conditions = served.status.conditions.into_iter();
        Self {
            label: metadata.labels.remove(PROTECT),
            paused: spec.paused || metadata.is_paused(),
            control_plane: one_line(&spec.control_plane_ref.kind),
            openstack: (infrastructure.name.parse().ok())
                .filter(|_| infrastructure.kind == "OpenStackCluster"),
            condition: conditions.find(|one| one.r#type == CONDITION),
            upgrade: (metadata.annotations.get(UPGRADE)).and_then(|text| Upgrade::parse(text)),
            metadata: metadata.into(),
        }
    }
}
