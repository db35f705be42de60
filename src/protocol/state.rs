//! The format of the state file. An agent of any version may have written it, or may read it next.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::text::one_line;
use crate::decision::{Cause, Files, Known, LastAgent, Mark, Memory, Phase};

/// New optional fields keep the version, since readers ignore fields that they do not know.
const VERSION: u32 = 1;

pub const SYNCED: &str = "state.json";
/// A change that is not yet synced. It outranks [`SYNCED`] if it is whole.
pub const STAGED: &str = "state.json.staged";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    #[serde(flatten)]
    pub memory: Memory,
    #[serde(flatten)]
    pub context: Context,
}

/// What is stored beside the decision's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    /// The cluster that the memory is about. `None` until an apiserver has answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    /// The files `drain` and `shadow` as last read, for a start at which they cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    drain_file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shadow_file: Option<bool>,
}

impl Context {
    pub fn files(&self) -> Files {
        Files {
            drain: self.drain_file.as_deref().map(one_line),
            shadow: self.shadow_file,
        }
    }

    pub fn set_files(&mut self, files: &Files) {
        (self.drain_file, self.shadow_file) = (files.drain.clone(), files.shadow);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterId {
    /// The SHA-256 of each CA's public key, as kubeadm's `--discovery-token-ca-cert-hash` has it.
    pub ca: BTreeSet<String>,
    /// The UID of the Service `default/kubernetes`, if the agent may read it.
    pub service: Option<String>,
}

impl ClusterId {
    /// For the peers. `None` if it says too little to tell clusters apart, or has too many CAs.
    pub fn shortened(&self) -> Option<Self> {
        let end = |text: &String| text.chars().rev().take(12).collect();
        (1..=8).contains(&self.ca.len()).then(|| Self {
            ca: self.ca.iter().map(end).collect(),
            service: self.service.as_ref().map(end),
        })
    }

    /// Any one sign also occurs within a cluster: a CA is rotated, the Service is deleted and made
    /// again, or the member's Node is deleted. So it takes two, and the same Service rules it out.
    pub fn is_other_than(&self, stored: &Self, has_lost_node: bool) -> bool {
        let services = self.service.as_ref().zip(stored.service.as_ref());
        let has_new_ca = self.ca.is_disjoint(&stored.ca);
        match services.map(|(now, then)| now == then) {
            Some(true) => false,
            Some(false) => has_new_ca || has_lost_node,
            None => has_new_ca && has_lost_node,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    boot: String,
    #[serde(flatten)]
    state: T,
}

#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("its format is version {0}, and this agent reads {VERSION}")]
    Version(u32),
    #[error("{}", one_line(&.0.to_string()))]
    Damaged(#[from] serde_json::Error),
}

impl State {
    pub fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec_pretty(&Versioned {
            version: VERSION,
            boot: crate::base::boot_id().into(),
            state: self,
        })
    }

    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let Header { version } = serde_json::from_slice(bytes)?;
        if version != VERSION {
            return Err(Unusable::Version(version));
        }
        let mut json = serde_json::from_slice(bytes)?;
        replace_unknown_values(&mut json);
        let mut stored: Versioned<Self> = serde_json::from_value(json)?;
        if stored.boot != crate::base::boot_id() {
            stored.state.memory.after_reboot();
        }
        sanitize(&mut stored.state.memory);
        Ok(stored.state)
    }
}

/// After a downgrade the file may have values of a later version. Each becomes the known value
/// that claims least, so that the member stays marked and counts on nobody too soon.
fn replace_unknown_values(json: &mut Value) {
    fn replace<T: DeserializeOwned + Serialize>(value: &mut Value, fallback: &T) {
        if value.is_string() && T::deserialize(&*value).is_err() {
            *value = json!(fallback);
        }
    }
    for marks in ["/node/marks", "/pod/marks"] {
        let marks = json.pointer_mut(marks).and_then(Value::as_array_mut);
        for cause in marks
            .into_iter()
            .flatten()
            .filter_map(|mark| mark.get_mut("cause"))
        {
            replace(cause, &Cause::Condition);
        }
    }
    // A path that is dropped is learnt again.
    if let Some(paths) = json.get_mut("paths").and_then(Value::as_array_mut) {
        paths.retain(|path| Known::deserialize(path).is_ok());
    }
    if let Some(phase) = json.get_mut("withdrawn") {
        replace(phase, &Phase::Withdrawing);
    }
    if let Some(peers) = json.get_mut("peers").and_then(Value::as_object_mut) {
        peers.retain(|peer, _| peer.parse::<SocketAddr>().is_ok());
        peers
            .values_mut()
            .for_each(|agent| replace(agent, &LastAgent::GateLeaving));
    }
}

/// Somebody may have edited the file, and its texts go into logs and terminals.
fn sanitize(memory: &mut Memory) {
    let is_interval = |millis: &u32| (100..=65_000).contains(millis);
    memory.check_interval_ms = memory.check_interval_ms.filter(is_interval);
    (memory.paths).retain(|path| path.monitor.is_none_or(|(_, millis)| is_interval(&millis)));
    for seen in [&mut memory.node, &mut memory.pod] {
        let content = &mut seen.content;
        let marks = content.marks.iter();
        content.marks = (marks.map(|mark| Mark::new(mark.cause, &mark.detail))).collect();
        content.hold = content.hold.as_deref().map(one_line);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::decision::{Decision, Policy, Role};

    proptest! {
        #[test]
        fn a_damaged_file_is_refused_or_is_a_state_that_an_agent_starts_from(
            bytes in test_inputs::bytes(&[include_str!("../../tests/fixtures/state-v1.json")]),
        ) {
            if let Ok(state) = State::parse(&bytes) {
                prop_assert_eq!(&State::parse(&state.encode()?)?, &state);
                let decision = Decision::new(policy(), state.memory, state.context.files(), false);
                let reasons = decision.snapshot().reasons().concat();
                prop_assert_eq!(crate::base::text::plain(&reasons), reasons);
            }
        }
    }

    fn policy() -> Policy {
        Policy {
            min_peers: 1,
            ..Policy::default()
        }
    }

    #[test]
    fn values_of_a_later_version_leave_the_member_marked_and_withdrawn() {
        let released = include_str!("../../tests/fixtures/released/state-drained.json");
        let later = ["cordon", "drained", "never"]
            .iter()
            .fold(released.to_owned(), |text, known| {
                text.replace(&format!(": \"{known}\""), ": \"later\"")
            });
        let memory = State::parse(later.as_bytes()).unwrap().memory;
        assert_eq!(memory.node.content.marks.len(), 4);
        assert_eq!(memory.withdrawal.withdrawn, Some(Phase::Withdrawing));
        assert_eq!(
            memory.peers.unwrap()[&"192.0.2.100:6440".parse().unwrap()],
            LastAgent::GateLeaving
        );
    }

    #[test]
    fn a_path_with_an_unknown_value_or_an_absurd_interval_is_dropped() {
        let released = include_str!("../../tests/fixtures/released/state-drained.json");
        let mut file: Value = serde_json::from_str(released).unwrap();
        let path = |role, millis| json!({"source": "192.0.2.1", "role": role, "monitor": ["api-port", millis]});
        let rows = [
            ("later", 500),
            ("checker", 0),
            ("checker", 65_001),
            ("endpoint", 500),
        ];
        file["paths"] = rows
            .map(|(role, millis)| path(role, millis))
            .into_iter()
            .collect();
        file["check_interval_ms"] = 0.into();
        let memory = State::parse(file.to_string().as_bytes()).unwrap().memory;
        let kept: Vec<_> = memory.paths.iter().map(|path| path.role).collect();
        assert_eq!(
            (kept, memory.check_interval_ms),
            (vec![Role::Endpoint], None)
        );
    }

    #[test]
    fn it_takes_two_signs_to_show_another_cluster() {
        let id = |ca: &str, service: &str| ClusterId {
            ca: ca.split(' ').map(Into::into).collect(),
            service: (!service.is_empty()).then(|| service.into()),
        };
        for (case, now, has_lost_node, is_other) in [
            ("a rotation", id("new", "s"), false, false),
            ("a rotation and a deleted Node", id("new", "s"), true, false),
            ("a rotation, Service unknown", id("new", ""), false, false),
            ("a rotation under way", id("old new", ""), true, false),
            ("a Service made again", id("old", "t"), false, false),
            ("a new cluster", id("new", "t"), false, true),
            ("a new cluster, Service unknown", id("new", ""), true, true),
            ("a new cluster with the old CA", id("old", "t"), true, true),
        ] {
            assert_eq!(
                now.is_other_than(&id("old", "s"), has_lost_node),
                is_other,
                "{case}"
            );
        }
    }
}
