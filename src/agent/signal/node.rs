//! The marks on the member's Node.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::watch::{Place, Watched};
use crate::api::Credential;
use crate::base::text::one_line;
use crate::config::{Config, Selector};
use crate::decision::{Cause, Content, Mark, Object};
use crate::protocol::annotations::{DRAIN, HOLD, MACHINE, SHADOW, is_on};
use crate::protocol::report::{ASK, MemberReport, REPORT};
use crate::service::Topic;

/// Taints that tools put on a Node which they are about to stop.
const TAINTS: [&str; 4] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "node.kubernetes.io/out-of-service",
    "node.cloudprovider.kubernetes.io/shutdown",
];

/// What the Node has for `drainward cluster`. The decision needs none of it.
#[derive(Clone, Default, PartialEq)]
pub struct NodeNotes {
    pub exists: bool,
    /// A cordoned Node's guard has been evicted, and a Machine is held by the controller.
    pub needs_guard: bool,
    pub question: Option<String>,
    pub report: Option<MemberReport>,
}

impl NodeNotes {
    /// The question, unless the stored report answers it.
    pub fn open_question(&self) -> Option<&String> {
        let answer = self.report.as_ref().and_then(|one| one.answers.as_ref());
        self.question.as_ref().filter(|one| Some(*one) != answer)
    }
}

impl Watched for Node {
    const OBJECT: Object = Object::Node;
    const TOPIC: Topic = Topic::Node;

    fn place(config: &Config, credential: &Credential) -> Option<Place> {
        let name = credential.node_name(config)?.0;
        Some(Place {
            selector: format!("metadata.name={name}"),
            namespace: None,
            name,
        })
    }

    fn notes(&self) -> Option<NodeNotes> {
        let report = self.annotations().get(REPORT);
        Some(NodeNotes {
            exists: true,
            needs_guard: !self.annotations().contains_key(MACHINE)
                && (self.spec.as_ref()).is_none_or(|spec| spec.unschedulable != Some(true)),
            question: self.annotations().get(ASK).map(|text| one_line(text)),
            report: report.and_then(|text| serde_json::from_str(text).ok()),
        })
    }

    fn content(&self, config: &Config) -> Content {
        let mut marks = BTreeSet::new();
        let mut mark = |holds: bool, cause, detail: &str| {
            marks.extend(holds.then(|| Mark::new(cause, detail)));
        };
        let picks = |all: &[Selector], key: &str, value: &str| {
            all.iter().any(|one| one.matches(key, value))
        };

        let is_deleting = self.metadata.deletion_timestamp.is_some();
        mark(is_deleting, Cause::NodeDeleting, "");
        if let Some(spec) = &self.spec {
            let is_cordoned = spec.unschedulable == Some(true);
            mark(config.mark_cordon && is_cordoned, Cause::Cordon, "");
            for taint in spec.taints.iter().flatten() {
                let (key, value) = (taint.key.as_str(), taint.value.as_deref());
                let picked = (config.mark_taint.iter())
                    .any(|one| one.matches(key, value.unwrap_or_default(), &taint.effect));
                mark(picked || TAINTS.contains(&key), Cause::Taint, key);
            }
        }
        for (key, value) in self.labels() {
            mark(picks(&config.mark_label, key, value), Cause::Label, key);
        }
        for (key, value) in self.annotations() {
            mark(key == DRAIN, Cause::NodeDrain, value);
            let picked = picks(&config.mark_annotation, key, value);
            mark(picked, Cause::Annotation, key);
        }
        let conditions = self.status.iter().flat_map(|status| &status.conditions);
        for condition in conditions.flatten() {
            let (kind, value) = (condition.type_.as_str(), condition.status.as_str());
            let picked = config.mark_condition.iter().any(|wanted| {
                wanted.key == kind && wanted.value.as_deref().unwrap_or("True") == value
            });
            mark(picked, Cause::Condition, kind);
            let message = condition.message.as_deref().unwrap_or_default();
            let announced = kind == "Ready" && message.contains("node is shutting down");
            mark(announced && is_of_this_boot(self), Cause::HostShutdown, "");
        }
        Content {
            uid: self.uid(),
            hold: self.annotations().get(HOLD).map(|id| one_line(id)),
            marks,
            is_machine: self.annotations().contains_key(MACHINE),
            shadow: self.annotations().get(SHADOW).map(|value| is_on(value)),
        }
    }
}

/// The marks that an agent with these settings finds on the Node.
pub fn marks(node: &Node, config: &Config) -> BTreeSet<Mark> {
    node.content(config).marks
}

/// After a reboot the Node says "shutting down" until its kubelet reaches the API, which
/// it may only do through this member.
fn is_of_this_boot(node: &Node) -> bool {
    let info = (node.status.as_ref()).and_then(|status| status.node_info.as_ref());
    info.is_none_or(|info| info.boot_id.is_empty() || info.boot_id == crate::base::boot_id())
}
