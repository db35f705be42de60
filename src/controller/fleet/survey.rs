//! Reads what a workload cluster shows of its control-plane Nodes and their agents.

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Endpoints, Event, Node, Pod};
use kube::ResourceExt;
use kube::core::params::ListParams;

use super::agents::{is_ours, revision_of};
use super::workload::Workload;
use crate::api::Failure;
use crate::base::text::{cut, one_line};
use crate::controller::workload::dead_since;
use crate::protocol::holder::{AGENT, NAME_LABEL};
use crate::protocol::report::{ASK, MemberReport, REPORT};
use crate::tools::manifest::daemon_set::{DAEMON_SET, NODE_LABEL};

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
pub const DAEMON_SETS: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets";
/// The most characters to quote of an admission policy's or a runtime's error.
const QUOTE_LIMIT: usize = 600;
/// The reasons for which a container waits on its image.
const PULL_ERRORS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "RegistryUnavailable",
];

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub nodes: Vec<SurveyedNode>,
    pub daemon_set: Option<DaemonSetState>,
    /// Why the `DaemonSet`'s last Pod could not be created. Read only while one is missing.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct SurveyedNode {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// Its kubelet has stopped reporting.
    pub is_dead: bool,
    /// It has the label that the `DaemonSet` selects.
    pub is_selected: bool,
    pub question: Option<String>,
    pub report: Option<MemberReport>,
    /// The `DaemonSet`'s Pod.
    pub own_pod: Option<PodState>,
    /// A static Pod, or one that the site has deployed.
    pub other_pod: Option<PodState>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodState {
    /// Created then, and perhaps with the scheduler's or the kubelet's complaint.
    Pending(Timestamp, Option<String>),
    Running(Timestamp),
    Stopping,
    NoImage(String),
    Failing(String),
}

#[derive(Clone, Debug, Default)]
pub struct DaemonSetState {
    pub created: Timestamp,
    pub revision: Option<String>,
    /// Every Pod is of the present template, and available.
    pub is_rolled_out: bool,
    /// It replaces no Pod.
    pub is_paused: bool,
}

impl SurveyedNode {
    pub fn pod(&self) -> Option<&PodState> {
        self.other_pod.as_ref().or(self.own_pod.as_ref())
    }

    pub fn path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }
}

pub async fn take(workload: &mut Workload) -> Result<Survey, Failure> {
    // First, so that the Pods are at least as new as a status which says that they are rolled out.
    let daemon_set = format!("{DAEMON_SETS}/{DAEMON_SET}");
    let daemon_set: Option<DaemonSet> = workload.find(&daemon_set).await?;
    let members = ListParams::default().labels(CONTROL_PLANE);
    let nodes: Vec<Node> = workload.list("/api/v1/nodes", &members).await?;
    // From the apiserver's cache, since etcd would have to read every Pod.
    let agents = ListParams::default().match_any();
    let agents = agents.labels(&format!("{NAME_LABEL}={AGENT}"));
    let pods: Vec<Pod> = workload.list("/api/v1/pods", &agents).await?;
    let mut survey = Survey {
        nodes: nodes.iter().map(|one| node(one, &pods)).collect(),
        daemon_set: daemon_set.as_ref().map(daemon_set_state),
        refusal: None,
    };
    let lacks_pod = (survey.nodes.iter()).any(|node| node.is_selected && node.own_pod.is_none());
    if let Some(uid) = daemon_set.and_then(|one| one.uid()).filter(|_| lacks_pod) {
        let failures = format!("involvedObject.uid={uid},reason=FailedCreate");
        let failures = ListParams::default().fields(&failures);
        let events = "/api/v1/namespaces/kube-system/events";
        let events: Vec<Event> = workload.list(events, &failures).await?;
        let last = (events.into_iter()).max_by_key(|event| event.last_timestamp.clone());
        survey.refusal = last.and_then(|event| Some(cut(&event.message?, QUOTE_LIMIT)));
    }
    Ok(survey)
}

/// The port on which the apiservers listen, which need not be the balancer's.
pub async fn api_port(workload: &mut Workload) -> Result<Option<u16>, Failure> {
    let path = "/api/v1/namespaces/default/endpoints/kubernetes";
    let subsets = (workload.find::<Endpoints>(path).await?).and_then(|found| found.subsets);
    let mut ports = subsets.into_iter().flatten().filter_map(|one| one.ports);
    Ok(ports.find_map(|ports| ports.first()?.port.try_into().ok()))
}

fn created(object: &impl ResourceExt) -> Timestamp {
    (object.creation_timestamp()).map_or_else(Timestamp::default, |time| time.0)
}

fn node(node: &Node, pods: &[Pod]) -> SurveyedNode {
    let pod = |wanted: bool| {
        let here = pods.iter().filter(|pod| {
            node_of(pod) == node.metadata.name.as_ref() && is_ours(&pod.metadata) == wanted
        });
        here.max_by_key(|pod| created(*pod)).map(pod_state)
    };
    let report = node.annotations().get(REPORT);
    SurveyedNode {
        name: one_line(&node.name_any()),
        uid: node.uid().unwrap_or_default(),
        created: created(node),
        is_dead: dead_since(node).is_some(),
        is_selected: node.labels().contains_key(NODE_LABEL.0),
        question: node.annotations().get(ASK).map(|text| one_line(text)),
        report: report.and_then(|text| serde_json::from_str(text).ok()),
        own_pod: pod(true),
        other_pod: pod(false),
    }
}

/// Until it is scheduled, a `DaemonSet`'s Pod names its Node only in its affinity.
fn node_of(pod: &Pod) -> Option<&String> {
    let spec = pod.spec.as_ref()?;
    spec.node_name.as_ref().or_else(|| {
        let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
        let required = &affinity.required_during_scheduling_ignored_during_execution;
        let term = required.as_ref()?.node_selector_terms.first()?;
        term.match_fields
            .as_ref()?
            .first()?
            .values
            .as_ref()?
            .first()
    })
}

fn pod_state(pod: &Pod) -> PodState {
    let quote = |reason: &Option<String>, message: &Option<String>| {
        let parts: Vec<_> = reason.iter().chain(message).map(String::as_str).collect();
        cut(&parts.join(": "), QUOTE_LIMIT)
    };
    let status = pod.status.clone().unwrap_or_default();
    if pod.metadata.deletion_timestamp.is_some() {
        return PodState::Stopping;
    }
    if status.phase.as_deref() == Some("Failed") {
        return PodState::Failing(quote(&status.reason, &status.message));
    }
    let containers = [status.init_container_statuses, status.container_statuses];
    for state in (containers.into_iter().flatten().flatten()).filter_map(|one| one.state) {
        if let Some(waiting) = state.waiting {
            let said = quote(&waiting.reason, &waiting.message);
            match waiting.reason.as_deref().unwrap_or_default() {
                "" | "ContainerCreating" | "PodInitializing" => {}
                reason if PULL_ERRORS.contains(&reason) => return PodState::NoImage(said),
                "CrashLoopBackOff" => return PodState::Failing(said),
                // A kubelet that has just joined often fails its first attempt.
                _ => return PodState::Pending(created(pod), Some(said)),
            }
        } else if let Some(ended) = state.terminated.filter(|ended| ended.exit_code != 0) {
            return PodState::Failing(format!("it exited with code {}", ended.exit_code));
        } else if let Some(since) = state.running.and_then(|running| running.started_at) {
            return PodState::Running(since.0);
        }
    }
    let mut conditions = status.conditions.into_iter().flatten();
    let unscheduled = conditions.find(|one| one.type_ == "PodScheduled" && one.status == "False");
    let complaint = unscheduled.map(|one| quote(&one.reason, &one.message));
    PodState::Pending(created(pod), complaint)
}

fn daemon_set_state(found: &DaemonSet) -> DaemonSetState {
    let status = found.status.clone().unwrap_or_default();
    let counts = [status.updated_number_scheduled, status.number_available];
    let strategy = (found.spec.as_ref()).and_then(|spec| spec.update_strategy.as_ref());
    DaemonSetState {
        created: created(found),
        revision: revision_of(&found.metadata).map(Into::into),
        is_rolled_out: status.observed_generation >= found.metadata.generation
            && (counts.iter()).all(|count| count.unwrap_or(0) == status.desired_number_scheduled),
        is_paused: strategy.is_some_and(|one| one.type_.as_deref() == Some("OnDelete")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_crash_or_a_missing_image_is_a_failure_at_once() {
        let pending =
            |said: Option<&str>| PodState::Pending(Timestamp::default(), said.map(Into::into));
        for (reason, wanted) in [
            ("ContainerCreating", pending(None)),
            (
                "CreateContainerConfigError",
                pending(Some("CreateContainerConfigError")),
            ),
            (
                "CrashLoopBackOff",
                PodState::Failing("CrashLoopBackOff".into()),
            ),
            (
                "ImagePullBackOff",
                PodState::NoImage("ImagePullBackOff".into()),
            ),
        ] {
            let status = json!({"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]});
            let pod = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
            assert_eq!(pod_state(&pod), wanted);
        }
    }
}
