//! A kubelet's part, for labs that have none: it shows Pods in the API.

use serde_json::{Value, json};

use crate::lab::{Lab, Member, drainward, run};

pub const PODS: &str = "/api/v1/namespaces/kube-system/pods";

/// Shows the apiserver's Pod, with the shipped patch and then `change` made to its spec.
pub fn mirror(lab: &Lab, member: &Member, change: impl FnOnce(&mut Value)) {
    let state = member.dir.join("state");
    let patch = run(drainward()
        .args(["manifest", "kubeadm-patch", "--state-dir"])
        .arg(state));
    let mut pod: Value = serde_saphyr::from_str(&patch).unwrap();
    let name = format!("kube-apiserver-{}", member.name);
    pod["metadata"] = json!({"name": name, "annotations": {"kubernetes.io/config.mirror": "1"}});
    pod["spec"]["nodeName"] = json!(member.name);
    pod["spec"]["containers"][0]["image"] = json!("never-pulled");
    change(&mut pod["spec"]);
    remove(lab, &name);
    lab.api.create(PODS, &pod);
}

pub fn without_hook(spec: &mut Value) {
    spec["containers"][0]["lifecycle"] = Value::Null;
}

pub fn report_running(lab: &Lab, pod: &str) {
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"status": {"phase": "Running", "conditions": conditions}});
    lab.api.patch(&format!("{PODS}/{pod}/status"), &status);
}

/// Shows a running Pod on the member, whose label `app.kubernetes.io/name` is `app`.
pub fn show(lab: &Lab, member: &Member, app: &str) {
    let name = format!("{app}-{}", member.name);
    let pod = json!({
        "metadata": {"name": name, "labels": {"app.kubernetes.io/name": app}},
        "spec": {
            "nodeName": member.name,
            "terminationGracePeriodSeconds": 300,
            "containers": [{"name": "main", "image": "never-pulled"}],
        },
    });
    lab.api.service_account_token("kube-system", "default");
    lab.api.create(PODS, &pod);
    report_running(lab, &name);
}

pub fn remove(lab: &Lab, pod: &str) {
    let path = format!("{PODS}/{pod}?gracePeriodSeconds=0");
    lab.api.request("DELETE", &path, &Value::Null);
}
