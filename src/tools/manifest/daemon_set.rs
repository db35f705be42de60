//! The agent as the `DaemonSet` that the controller deploys. Its Pod is the static Pod, less what
//! would stay behind on the host.

use serde_json::{Value, json};

use super::static_pod;
use crate::config::Config;
use crate::protocol::holder::{AGENT, NAME_LABEL};

/// Not the chart's name, so that the two are never confused.
pub const DAEMON_SET: &str = "drainward-agent";
/// The controller puts this on each member's Node that has no other agent.
pub const NODE_LABEL: (&str, &str) = ("drainward.io/agent", "managed");

pub fn render(config: &Config, image: &str) -> Value {
    let mut pod: Value =
        serde_saphyr::from_str(&static_pod::render(config, image, [].into())).unwrap_or_default();
    let mut spec = pod["spec"].take();
    if let Some(fields) = spec.as_object_mut() {
        // Admission fills in the priority. No apiserver has the preStop hook that needs the copy.
        fields.retain(|key, _| key != "priority" && key != "initContainers");
    }
    for list in ["/volumes", "/containers/0/volumeMounts"] {
        if let Some(Value::Array(items)) = spec.pointer_mut(list) {
            items.retain(|item| item["name"] != "hook");
        }
    }
    let volumes = spec["volumes"].as_array_mut().into_iter().flatten();
    for state in volumes.filter(|volume| volume["name"] == "state") {
        // It outlasts a crash and a reboot, and goes with the Pod.
        *state = json!({"name": "state", "emptyDir": {}});
    }
    spec["automountServiceAccountToken"] = false.into();
    spec["nodeSelector"] = json!({NODE_LABEL.0: NODE_LABEL.1});
    // A taint can be a mark, and must not evict the agent that is to act on it.
    spec["tolerations"] = json!([{"operator": "Exists"}]);
    let labels = json!({NAME_LABEL: AGENT});
    let mut metadata = json!({"labels": labels});
    if let Some(annotations) = pod["metadata"].get("annotations") {
        metadata["annotations"] = annotations.clone();
    }
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": DAEMON_SET, "namespace": "kube-system", "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "updateStrategy": {"type": "RollingUpdate"},
            // With no readiness probe, this is what stops the rollout of an agent that cannot start.
            "minReadySeconds": 15,
            "template": {"metadata": metadata, "spec": spec},
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_has_the_static_pods_privileges_and_can_write_nothing_on_the_host() {
        let config = Config::default();
        let ours = &render(&config, "a/b:1")["spec"]["template"]["spec"];
        let theirs: Value =
            serde_saphyr::from_str(&static_pod::render(&config, "a/b:1", [].into())).unwrap();
        for field in [
            "/hostPID",
            "/securityContext",
            "/containers/0/securityContext",
        ] {
            assert_eq!(
                ours.pointer(field).unwrap(),
                theirs["spec"].pointer(field).unwrap()
            );
        }
        let mounts = ours["containers"][0]["volumeMounts"].as_array().unwrap();
        let volumes = ours["volumes"].as_array().unwrap();
        assert_eq!(mounts.len(), volumes.len());
        for (mount, volume) in mounts.iter().zip(volumes) {
            assert_eq!(mount["name"], volume["name"]);
            assert!(
                mount["readOnly"] == true || volume["emptyDir"].is_object(),
                "{mount}"
            );
        }
    }
}
