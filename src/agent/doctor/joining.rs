//! Whether the next member can join unnoticed, where its agent starts only after it has joined.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{Check, Problem};
use crate::decision::{Checked, PathsView};
use crate::protocol::holder::{AGENT, NAME_LABEL};

/// From when an apiserver listens until it is ready, with a margin.
const START: Duration = Duration::from_secs(10);

pub fn examine(paths: &PathsView, pods: &[Pod]) -> Option<Problem> {
    let is_daemon = |pod: &Pod| {
        pod.labels()
            .get(NAME_LABEL)
            .is_some_and(|name| name == AGENT)
            && (pod.owner_references().iter()).any(|owner| owner.kind == "DaemonSet")
    };
    let monitors = paths.rows.iter().filter_map(|path| path.monitor);
    let on_tcp =
        monitors.filter(|(what, _)| matches!(what, Checked::ApiPort | Checked::ApiPortOnly));
    let quickest = on_tcp.map(|(_, interval)| interval).min()?;
    // The first check may come the moment that the port opens.
    let admits_after = quickest * paths.timing.rise.saturating_sub(1);
    (admits_after < START && pods.iter().any(is_daemon)).then(|| {
        Check::Balancer.warning(
            "the monitor admits a new apiserver within 10 s, when it may still answer 403, and a \
             DaemonSet's agent starts too late to prevent that",
            "give the monitor a longer interval or rise, and the agent the same --check-rise",
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decision::{Decision, Files, Means, Memory, PathView, Policy, Role};

    #[test]
    fn only_a_quick_tcp_monitor_beside_a_daemon_set_is_a_warning() {
        for (what, seconds, owner, warns) in [
            (Checked::ApiPort, 2, "DaemonSet", true),
            (Checked::ApiPort, 10, "DaemonSet", false),
            (Checked::ApiPort, 2, "Node", false),
            (Checked::Agent, 2, "DaemonSet", false),
        ] {
            let decision = Decision::new(
                Policy::default(),
                Memory::default(),
                Files::default(),
                false,
            );
            let mut paths = decision.snapshot().paths;
            paths.rows.push(PathView {
                source: [192, 0, 2, 1].into(),
                role: Role::Endpoint,
                is_node: false,
                monitor: Some((what, Duration::from_secs(seconds))),
                means: Means::Gate,
                retry: None,
                let_go: None,
                is_in_doubt: false,
            });
            let owners = json!([{"apiVersion": "v1", "kind": owner, "name": "a", "uid": "1"}]);
            let pod =
                json!({"metadata": {"labels": {NAME_LABEL: AGENT}, "ownerReferences": owners}});
            let found = examine(&paths, &[serde_json::from_value(pod).unwrap()]);
            assert_eq!(found.is_some(), warns, "{what:?} {seconds} {owner}");
        }
    }
}
