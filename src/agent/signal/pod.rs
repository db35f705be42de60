//! The marks on the member's Pod.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::watch::{Place, Watched};
use crate::api::Credential;
use crate::base::text::one_line;
use crate::config::Config;
use crate::decision::{Cause, Content, Mark, Object};
use crate::protocol::annotations::{DRAIN, HOLD};
use crate::service::Topic;

impl Watched for Pod {
    const OBJECT: Object = Object::Pod;
    const TOPIC: Topic = Topic::Pod;

    fn place(config: &Config, credential: &Credential) -> Option<Place> {
        let pod = config.pod.as_ref()?;
        let selector = match &credential.kubelet {
            // A kubelet may only ask for the Pods of its own Node.
            Some(node) => format!("metadata.name={},spec.nodeName={node}", pod.name),
            None => format!("metadata.name={}", pod.name),
        };
        Some(Place {
            name: pod.name.to_string(),
            namespace: Some(pod.namespace.to_string()),
            selector,
        })
    }

    fn content(&self, _: &Config) -> Content {
        let mut marks = BTreeSet::new();
        let drain = self.annotations().get(DRAIN);
        marks.extend(drain.map(|reason| Mark::new(Cause::PodDrain, reason)));
        // Deleting or evicting a mirror Pod stops nothing.
        let mirror = self
            .annotations()
            .contains_key("kubernetes.io/config.mirror");
        if !mirror {
            let deleting = self.metadata.deletion_timestamp.is_some();
            marks.extend(deleting.then(|| Mark::from(Cause::PodDeleting)));
            let conditions = self.status.iter().flat_map(|status| &status.conditions);
            for condition in conditions.flatten() {
                if condition.type_ == "DisruptionTarget" && condition.status == "True" {
                    let reason = condition.reason.as_deref().unwrap_or_default();
                    marks.insert(Mark::new(Cause::PodDisrupted, reason));
                }
            }
        }
        Content {
            uid: self.uid().filter(|_| !mirror),
            marks,
            shadow: None,
            is_machine: false,
            hold: self.annotations().get(HOLD).map(|id| one_line(id)),
        }
    }
}
