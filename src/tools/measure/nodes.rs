//! Finds the Nodes that stop being Ready during a measurement.
//!
//! It polls, since a watch could hang on the very member that is being stopped. A Node that is
//! Ready again by the next poll still shows a new transition time.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use http::Method;
use k8s_openapi::List;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::Value;

use super::client::{Call, Client};
use crate::api::Failure;

pub const POLL_INTERVAL: Duration = Duration::from_secs(15);
/// Keeps a page of Nodes with long lists of images under the limit for an answer.
const PAGE_SIZE: u32 = 100;

#[derive(Default)]
pub struct Nodes {
    /// The transition time of each Node that was seen Ready.
    ready_since: HashMap<String, Option<Time>>,
    went_not_ready: BTreeSet<String>,
    was_listed: bool,
}

impl Nodes {
    /// Nothing, if the Nodes could never be listed.
    pub fn went_not_ready(&self) -> Option<BTreeSet<String>> {
        self.was_listed.then(|| self.went_not_ready.clone())
    }

    pub async fn poll(&mut self, client: &Client) -> Result<(), Failure> {
        let mut token = String::new();
        loop {
            let path = format!("/api/v1/nodes?limit={PAGE_SIZE}&continue={token}");
            let call = Call(Method::GET, path, Value::Null);
            let page: List<Node> = serde_json::from_slice(&client.fetch(&call, &mut 0).await?)
                .map_err(|error| Failure::broken(&error))?;
            page.items.into_iter().for_each(|node| self.note(node));
            token = page.metadata.continue_.unwrap_or_default();
            if token.is_empty() {
                self.was_listed = true;
                return Ok(());
            }
        }
    }

    fn note(&mut self, node: Node) {
        let name = node.metadata.name.unwrap_or_default();
        let conditions = node.status.and_then(|status| status.conditions);
        let mut conditions = conditions.into_iter().flatten();
        let ready = conditions.find(|one| one.type_ == "Ready" && one.status == "True");
        let since = ready.map(|condition| condition.last_transition_time);
        match (self.ready_since.get(&name), since) {
            (Some(before), now) if now.as_ref() != Some(before) => {
                self.went_not_ready.insert(name);
            }
            (None, Some(now)) => {
                self.ready_since.insert(name, now);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each poll is a status and the minute of its transition.
    fn goes_not_ready(polls: &[(&str, u8)]) -> bool {
        let mut nodes = Nodes::default();
        for (status, minute) in polls {
            let time = format!("2026-01-01T00:0{minute}:00Z");
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": time});
            let node = json!({"metadata": {"name": "a"}, "status": {"conditions": [ready]}});
            nodes.note(serde_json::from_value(node).unwrap());
        }
        nodes.went_not_ready.contains("a")
    }

    #[test]
    fn a_node_counts_if_it_was_ready_and_then_was_not_even_between_two_polls() {
        assert!(goes_not_ready(&[("True", 0), ("Unknown", 1)]));
        assert!(goes_not_ready(&[("True", 0), ("True", 2)]));
        assert!(goes_not_ready(&[("False", 0), ("True", 1), ("False", 2)]));
    }

    #[test]
    fn a_node_that_stays_as_it_was_or_joins_does_not_count() {
        assert!(!goes_not_ready(&[("True", 0), ("True", 0)]));
        assert!(!goes_not_ready(&[("False", 0), ("Unknown", 1)]));
        assert!(!goes_not_ready(&[("False", 0), ("True", 1), ("True", 1)]));
    }
}
