//! What a workload and its Pods still wait for, as phrases. There is no I/O in here.

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

const REVISION: &str = "deployment.kubernetes.io/revision";
/// The most names in one phrase.
const MAX_NAMES: usize = 5;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct RolloutProgress {
    pub awaited: Vec<String>,
    /// The UIDs of the Pods that stay.
    pub current: Vec<String>,
}

/// Fails if the Deployment's controller has given up.
pub fn of_deployment(
    deployment: &Deployment,
    sets: &[ReplicaSet],
    pods: &[Pod],
) -> Result<RolloutProgress, String> {
    let spec = deployment.spec.clone().unwrap_or_default();
    let status = deployment.status.clone().unwrap_or_default();
    if let Some(unobserved) = RolloutProgress::unobserved(deployment, status.observed_generation) {
        return Ok(unobserved);
    }
    let mut conditions = status.conditions.iter().flatten();
    if conditions.any(|one| one.reason.as_deref() == Some("ProgressDeadlineExceeded")) {
        return Err("it has exceeded its progress deadline; look at its new Pods".into());
    }
    let mut progress = RolloutProgress::default();
    let wanted = spec.replicas.unwrap_or(1);
    progress.count("updated", status.updated_replicas, wanted);
    if spec.paused == Some(true) && !progress.awaited.is_empty() {
        progress.awaited.push("`kubectl rollout resume`".into());
    }
    progress.count("available", status.available_replicas, wanted);
    progress.surplus(status.replicas.unwrap_or_default(), wanted);

    let is_ours = |set: &&ReplicaSet| {
        controller(*set).map(|one| &one.uid) == deployment.metadata.uid.as_ref()
    };
    let sets: Vec<_> = sets.iter().filter(is_ours).collect();
    let revision = deployment.annotations().get(REVISION);
    let pods = pods.iter().filter_map(|pod| {
        let owner = controller(pod)?;
        let set = (sets.iter()).find(|set| set.metadata.uid.as_ref() == Some(&owner.uid));
        // With a short history, a ReplicaSet is deleted while its Pods still terminate.
        let hash = pod.labels().get("pod-template-hash");
        let was_ours =
            hash.is_some_and(|hash| owner.name == format!("{}-{hash}", deployment.name_any()));
        let is_current = set.is_some_and(|set| set.annotations().get(REVISION) == revision);
        (set.is_some() || was_ours).then_some((pod, is_current))
    });
    progress.sort(pods);
    Ok(progress)
}

pub fn of_stateful_set(set: &StatefulSet, pods: &[Pod]) -> RolloutProgress {
    let spec = set.spec.clone().unwrap_or_default();
    let status = set.status.clone().unwrap_or_default();
    if let Some(unobserved) = RolloutProgress::unobserved(set, status.observed_generation) {
        return unobserved;
    }
    let strategy = spec.update_strategy.unwrap_or_default();
    let partition = (strategy.rolling_update.and_then(|update| update.partition)).unwrap_or(0);
    let first = (spec.ordinals.and_then(|ordinals| ordinals.start)).unwrap_or(0);
    let mut progress = RolloutProgress::default();
    let wanted = spec.replicas.unwrap_or(1);
    let to_update = wanted.saturating_sub(partition);
    progress.count("updated", status.updated_replicas, to_update);
    if strategy.type_.as_deref() == Some("OnDelete") && !progress.awaited.is_empty() {
        (progress.awaited)
            .push("you to delete the old Pods, since the strategy is OnDelete".into());
    }
    progress.count("available", status.available_replicas, wanted);
    progress.surplus(status.replicas, wanted);

    let is_ours = |pod: &&Pod| controller(*pod).map(|one| &one.uid) == set.metadata.uid.as_ref();
    progress.sort(pods.iter().filter(is_ours).map(|pod| {
        let ordinal = (pod.name_any().rsplit('-').next()).and_then(|last| last.parse::<i32>().ok());
        // Those below the partition are meant to stay as they are.
        let is_kept =
            ordinal.is_some_and(|n| (first..first.saturating_add(partition)).contains(&n));
        let revision = pod.labels().get("controller-revision-hash");
        (pod, is_kept || revision == status.update_revision.as_ref())
    }));
    progress
}

fn controller(object: &impl ResourceExt) -> Option<&OwnerReference> {
    (object.owner_references().iter()).find(|owner| owner.controller == Some(true))
}

impl RolloutProgress {
    /// Waits for the workload's controller to observe its generation. Until it has, the status
    /// describes an earlier rollout.
    fn unobserved(workload: &impl ResourceExt, observed: Option<i64>) -> Option<Self> {
        let generation = workload.meta().generation.unwrap_or_default();
        (observed.unwrap_or_default() < generation).then(|| Self {
            awaited: vec![format!("its controller to see generation {generation}")],
            current: Vec::new(),
        })
    }

    fn count(&mut self, state: &str, have: Option<i32>, wanted: i32) {
        let have = have.unwrap_or_default();
        if have < wanted {
            (self.awaited).push(format!("Pods to be {state}: {have} of {wanted}"));
        }
    }

    fn surplus(&mut self, have: i32, wanted: i32) {
        if have > wanted {
            (self.awaited).push(format!("{have} Pods to become {wanted}"));
        }
    }

    /// Takes each of the workload's Pods, with whether it is of the current revision.
    fn sort<'a>(&mut self, pods: impl Iterator<Item = (&'a Pod, bool)>) {
        let (mut old, mut terminating) = (Vec::new(), Vec::new());
        for (pod, is_current) in pods {
            let phase = (pod.status.as_ref()).and_then(|status| status.phase.as_deref());
            if pod.metadata.deletion_timestamp.is_some() {
                terminating.push(pod.name_any());
            } else if matches!(phase, Some("Succeeded" | "Failed")) {
                // An evicted Pod's object can stay for days, and serves nothing.
            } else if is_current {
                self.current.extend(pod.uid());
            } else {
                old.push(pod.name_any());
            }
        }
        self.awaited.extend(phrase("old Pods to be deleted", &old));
        (self.awaited).extend(phrase("terminating Pods to end", &terminating));
    }
}

/// `None` if there are no names.
pub fn phrase(what: &str, names: &[String]) -> Option<String> {
    let (first, more) = names.split_at(names.len().min(MAX_NAMES));
    match (first.join(", "), more.len()) {
        (first, _) if first.is_empty() => None,
        (first, 0) => Some(format!("{what}: {first}")),
        (first, more) => Some(format!("{what}: {first} and {more} more")),
    }
}
