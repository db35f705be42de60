//! Reads a Node in a workload cluster, and annotates it if need be.
//!
//! It polls, on a new connection each time. A watch would pass through the balancer, and could
//! be one of the very connections that the member waits for.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::core::Request;
use kube::core::params::{ListParams, Patch, PatchParams};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, json};

use super::decision::{MachineHold, NodeState, NodeView};
use super::kubeconfig::WorkloadAccess;
use super::machine::Machine;
use crate::api::{Connection, Failure};
use crate::base::text::one_line;
use crate::config::Name;
use crate::protocol::annotations::{DRAIN, HOLD, PHASE, RELEASED};
use crate::protocol::report::{MemberReport, REPORT};

/// Cluster API's annotation for the Machine that a Node belongs to.
const OWNER: &str = "cluster.x-k8s.io/machine";

/// Unlike k8s-openapi's list, this refuses an answer that has no `items`.
#[derive(Deserialize)]
struct NodeList {
    items: Vec<Node>,
}

fn annotation(node: &Node, key: &str) -> Option<String> {
    node.annotations().get(key).map(|text| one_line(text))
}

/// Since when its kubelet has not reported, or else now, if the Node does not say.
pub fn dead_since(node: &Node) -> Option<Timestamp> {
    let mut conditions = (node.status.iter().flat_map(|status| &status.conditions)).flatten();
    // `False` comes from a live kubelet, under which the agent may well run.
    let ready = conditions.find(|one| one.type_ == "Ready" && one.status == "Unknown")?;
    Some((ready.last_transition_time.as_ref()).map_or_else(Timestamp::now, |time| time.0))
}

fn summary(node: &Node) -> NodeState {
    let report = node.annotations().get(REPORT);
    let report = report.and_then(|text| serde_json::from_str::<MemberReport>(text).ok());
    NodeState {
        dead_since: dead_since(node),
        cut_off: report.is_some_and(|report| report.is_cut_off()),
        marked: annotation(node, DRAIN).is_some(),
        hold: annotation(node, HOLD),
        phase: annotation(node, PHASE),
        released: annotation(node, RELEASED),
    }
}

/// Leaves the Node marked, and with `hold` on it. Returns what was there before.
pub async fn sync_node(
    access: &WorkloadAccess,
    machine: &Machine,
    name: &Name,
    hold: Option<&MachineHold>,
) -> Result<NodeView, Failure> {
    let mut connection = Connection::open(&access.target, &access.credential).await?;
    let nodes = Request::new("/api/v1/nodes");
    // An empty list proves that the Node is gone. A 404 to a GET could come from any proxy.
    let by_name = ListParams::default().fields(&format!("metadata.name={name}"));
    let found: NodeList = connection.json(nodes.list(&by_name)).await?;
    // Where host names are used again, a Node of this name may be a newer member's.
    let is_ours = |node: &&Node| annotation(node, OWNER).is_none_or(|one| one == machine.name());
    let Some(node) = found.items.first().filter(is_ours) else {
        return Ok(NodeView::NoNode);
    };

    let (before, mut annotations) = (summary(node), Map::new());
    if !before.marked {
        let why = format!("Machine {machine} is being deleted");
        annotations.insert(DRAIN.into(), why.into());
    }
    if let Some(hold) = hold.filter(|hold| before.hold.as_ref() != Some(&hold.id)) {
        annotations.insert(HOLD.into(), json!(hold.id));
        // An existing answer is for an earlier hold.
        annotations.insert(RELEASED.into(), json!(null));
    }
    if !annotations.is_empty() {
        let patch = json!({"metadata": {"uid": node.metadata.uid, "annotations": annotations}});
        let patch = nodes.patch(&name.0, &PatchParams::default(), &Patch::Merge(patch));
        connection.json::<IgnoredAny>(patch).await?;
    }
    Ok(NodeView::Node(before))
}
