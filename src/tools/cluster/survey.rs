//! Reads the control-plane Nodes and drainward's Pods, and asks each agent for a new report.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::base::text::{one_line, root_cause};
use crate::protocol::annotations::{MACHINE, PHASE};
use crate::protocol::holder::{AGENT, GUARD, NAME_LABEL};
use crate::protocol::installer::Installer;
use crate::protocol::report::{ASK, MemberReport, REPORT};

pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

const POLL_INTERVAL: Duration = Duration::from_millis(300);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The apiserver that answers may be one that is stopping or starting.
const ATTEMPTS: u32 = 3;

/// What came of asking a Node's agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Asked {
    Answered,
    Unanswered,
    /// The user may not patch the Node.
    Forbidden,
}

#[derive(Clone, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct SurveyedNode {
    pub name: String,
    pub address: Option<IpAddr>,
    /// Of its agent, or else of another member's.
    pub installer: Installer,
    pub is_cordoned: bool,
    pub is_machine: bool,
    /// Its kubelet reports.
    pub is_heard: bool,
    /// An agent writes the phase annotation before its first report.
    pub has_phase: bool,
    pub report: Option<MemberReport>,
    pub asked: Asked,
    /// `None` if the user may not list Pods.
    pub agent_pod_runs: Option<bool>,
    pub guard_runs: Option<bool>,
}

pub async fn take(config: Config, limit: Duration) -> Result<Vec<SurveyedNode>, String> {
    let server = config.cluster_url.clone();
    let client = Client::try_from(config).map_err(|error| root_cause(&error))?;
    let (nodes, pods) = (Api::<Node>::all(client.clone()), Api::<Pod>::all(client));

    let members = ListParams::default().labels(CONTROL_PLANE);
    let members = (request(|| nodes.list(&members)).await)
        .map_err(|problem| format!("cannot list the Nodes at {server}: {problem}"))?
        .ok_or("this user may not list Nodes; grant that, or give another --kubeconfig")?;
    let question = jiff::Timestamp::now().to_string();
    let asking = (members.into_iter()).map(|node| ask(&nodes, node, &question, limit));
    let members = join_all(asking).await.into_iter();
    let members = members.collect::<Result<Vec<_>, _>>()?;

    // From the apiserver's cache, since etcd would have to read every Pod.
    let ours = ListParams::default().match_any();
    let ours = ours.labels(&format!("{NAME_LABEL} in ({AGENT},{GUARD})"));
    let pods = (request(|| pods.list(&ours)).await)
        .map_err(|problem| format!("cannot list the Pods at {server}: {problem}"))?;
    let pods = pods.as_ref().map(|list| list.items.as_slice());
    let surveyed = members.iter().map(|(node, asked)| {
        let runs = |name| Some(pods?.iter().any(|pod| runs_on(pod, name, node)) && is_heard(node));
        SurveyedNode {
            name: one_line(&node.name_any()),
            address: internal_address(node),
            installer: installer(pods.unwrap_or_default(), node),
            is_cordoned: (node.spec.as_ref()).is_some_and(|spec| spec.unschedulable == Some(true)),
            is_machine: node.annotations().contains_key(MACHINE),
            is_heard: is_heard(node),
            has_phase: node.annotations().contains_key(PHASE),
            report: report(node),
            asked: *asked,
            agent_pod_runs: runs(AGENT),
            guard_runs: runs(GUARD),
        }
    });
    Ok(surveyed.collect())
}

/// `None` if the user may not make the request.
pub async fn request<T, F: Future<Output = kube::Result<T>>>(
    send: impl Fn() -> F,
) -> Result<Option<T>, String> {
    let mut attempt = 1;
    loop {
        let outcome = match timeout(REQUEST_TIMEOUT, send()).await {
            Ok(Ok(answer)) => return Ok(Some(answer)),
            Ok(Err(kube::Error::Api(status))) => match status.code {
                401 => Err("the apiserver refuses the credential; renew it".into()),
                403 => Ok(None),
                _ => Err(one_line(&status.message)),
            },
            Ok(Err(error)) => Err(format!("{}; check the kubeconfig", root_cause(&error))),
            Err(_) => Err("no answer came in time".into()),
        };
        if attempt == ATTEMPTS {
            return outcome;
        }
        attempt += 1;
        sleep(POLL_INTERVAL).await;
    }
}

/// The Node as it was last read.
async fn ask(
    nodes: &Api<Node>,
    node: Node,
    question: &str,
    limit: Duration,
) -> Result<(Node, Asked), String> {
    let (name, params) = (node.name_any(), PatchParams::default());
    let patch = Patch::Merge(json!({"metadata": {"annotations": {ASK: question}}}));
    let patched = (request(|| nodes.patch(&name, &params, &patch)).await)
        .map_err(|problem| format!("cannot set {ASK} on {name}: {problem}"))?;
    let Some(mut node) = patched else {
        return Ok((node, Asked::Forbidden));
    };
    let deadline = Instant::now() + limit;
    loop {
        // Another run's question that has replaced ours is later, so its answer will do.
        let is_new =
            |answer: String| answer == question || node.annotations().get(ASK) == Some(&answer);
        if report(&node)
            .and_then(|one| one.answers)
            .is_some_and(is_new)
        {
            return Ok((node, Asked::Answered));
        }
        if Instant::now() >= deadline {
            return Ok((node, Asked::Unanswered));
        }
        sleep(POLL_INTERVAL).await;
        node = (request(|| nodes.get(&name)).await)
            .map_err(|problem| format!("cannot read the Node {name}: {problem}"))?
            .ok_or("this user may not get Nodes; grant that, or give another --kubeconfig")?;
    }
}

fn internal_address(node: &Node) -> Option<IpAddr> {
    let mut all = node
        .status
        .iter()
        .flat_map(|status| &status.addresses)
        .flatten();
    all.find(|one| one.type_ == "InternalIP")?
        .address
        .parse()
        .ok()
}

fn installer(pods: &[Pod], node: &Node) -> Installer {
    let mut nearest_first = pods.to_vec();
    nearest_first.sort_by_key(|pod| {
        pod.spec.as_ref().map(|spec| &spec.node_name) != Some(&node.metadata.name)
    });
    Installer::of(&nearest_first)
}

pub fn report(node: &Node) -> Option<MemberReport> {
    serde_json::from_str(node.annotations().get(REPORT)?).ok()
}

/// The status of a Pod is out of date while its kubelet is silent.
fn is_heard(node: &Node) -> bool {
    let conditions = node.status.iter().flat_map(|status| &status.conditions);
    !(conditions.flatten()).any(|one| one.type_ == "Ready" && one.status == "Unknown")
}

fn runs_on(pod: &Pod, name: &str, node: &Node) -> bool {
    let (Some(spec), Some(status)) = (&pod.spec, &pod.status) else {
        return false;
    };
    // A Pod whose container keeps crashing is `Running` too.
    let mut containers = (status.container_statuses.iter().flatten()).flat_map(|one| &one.state);
    pod.labels()
        .get(NAME_LABEL)
        .is_some_and(|label| label == name)
        && spec.node_name == node.metadata.name
        && status.phase.as_deref() == Some("Running")
        && containers.all(|state| state.running.is_some())
}
