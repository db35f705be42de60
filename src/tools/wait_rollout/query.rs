//! One query of the cluster: the workload, then its Pods, then the `EndpointSlice`s.

use std::collections::HashSet;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};

use super::progress::{self, RolloutProgress};
use super::workload::{Workload, WorkloadKind};
use crate::base::text::{one_line, root_cause};

#[derive(Debug)]
pub enum QueryError {
    /// The next query may work.
    Transient(String),
    /// It is fatal if it lasts. An apiserver that has just started may refuse a good credential
    /// until its caches have synced, and a proxy with no backend may answer 404.
    Refused(String),
    /// Waiting will not help.
    Fatal(String),
}

impl From<kube::Error> for QueryError {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) => {
                let message = one_line(&status.message);
                match status.code {
                    401 => Self::Refused("the apiserver refuses the credential; renew it".into()),
                    403 => Self::Refused(format!("{message}; grant that in a Role")),
                    404 if status.reason == "NotFound" => {
                        Self::Fatal(format!("{message}; check the name and --namespace"))
                    }
                    404 => Self::Refused(format!("{message}; check the server's URL")),
                    _ => Self::Transient(message),
                }
            }
            _ => Self::Transient(root_cause(&error)),
        }
    }
}

/// What the rollout still waits for.
pub async fn query(client: &Client, workload: &Workload) -> Result<Vec<String>, QueryError> {
    let RolloutProgress { awaited, current } = progress(client, workload).await?;
    if !awaited.is_empty() {
        return Ok(awaited);
    }
    let all = ListParams::default();
    let slices = Api::<EndpointSlice>::default_namespaced(client.clone());
    let mut listed = Vec::new();
    for slice in slices.list(&all).await? {
        for endpoint in &slice.endpoints {
            // By UID, since a StatefulSet's new Pod has the name of the old one.
            if let Some(target) = &endpoint.target_ref
                && let (Some(kind), Some(pod), Some(uid)) =
                    (&target.kind, &target.name, &target.uid)
                && kind == "Pod"
                && workload.could_name(pod)
                && !current.contains(uid)
            {
                listed.push((uid.clone(), format!("{pod} in {}", slice.name_any())));
            }
        }
    }
    if !listed.is_empty() {
        // None of the workload's old Pods runs any more, so a listed Pod that exists
        // belongs to another workload with a similar name.
        let unfinished = all.fields("status.phase!=Failed,status.phase!=Succeeded");
        let pods = Api::<Pod>::default_namespaced(client.clone());
        let pods = pods.list(&unfinished).await?;
        let existing: HashSet<_> = pods.iter().filter_map(ResourceExt::uid).collect();
        listed.retain(|(uid, _)| !existing.contains(uid));
    }
    let listed: Vec<_> = listed.into_iter().map(|(_, listing)| listing).collect();
    let awaited = progress::phrase("EndpointSlices to drop old Pods", &listed);
    Ok(awaited.into_iter().collect())
}

async fn progress(client: &Client, workload: &Workload) -> Result<RolloutProgress, QueryError> {
    let name = &workload.name.0;
    let pods = Api::<Pod>::default_namespaced(client.clone());
    match workload.kind {
        WorkloadKind::Deployment => {
            let deployment: Deployment = Api::default_namespaced(client.clone()).get(name).await?;
            let selector = deployment.spec.as_ref().map(|spec| &spec.selector);
            let selected = selected(&deployment.metadata, selector)?;
            let sets = Api::<ReplicaSet>::default_namespaced(client.clone());
            let (sets, pods) = (sets.list(&selected).await?, pods.list(&selected).await?);
            progress::of_deployment(&deployment, &sets.items, &pods.items)
                .map_err(QueryError::Fatal)
        }
        WorkloadKind::StatefulSet => {
            let set: StatefulSet = Api::default_namespaced(client.clone()).get(name).await?;
            let selected = selected(&set.metadata, set.spec.as_ref().map(|spec| &spec.selector))?;
            let pods = pods.list(&selected).await?;
            Ok(progress::of_stateful_set(&set, &pods.items))
        }
    }
}

fn selected(
    workload: &ObjectMeta,
    selector: Option<&LabelSelector>,
) -> Result<ListParams, QueryError> {
    if workload.deletion_timestamp.is_some() {
        return Err(QueryError::Fatal("it is being deleted".into()));
    }
    let selector = Selector::try_from(selector.cloned().unwrap_or_default());
    let selector = selector.map_err(|error| QueryError::Fatal(root_cause(&error)))?;
    Ok(ListParams::default().labels_from(&selector))
}
