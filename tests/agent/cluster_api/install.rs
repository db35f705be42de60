//! Installing the controller, upgrading Cluster API under it, and uninstalling it.

use std::fs;

use serde_json::{Value, json};

use super::scene::Scene;
use super::stage::{
    Controller, DRAIN, HOLD, KCP_HOOK, Machine, Management, PRE_DRAIN, PRE_TERMINATE, documents,
};
use crate::lab::{self, API_PORT, Cli, Lab, drainward, scratch, stays};
use crate::support::{SECOND, assert_has};

fn is_held_until_drained(machine: &Machine) {
    machine.delete();
    machine.report("DrainingNode");
    machine.wait_on_node(DRAIN);
    stays("no hold yet", SECOND, || machine.on_node(HOLD).is_none());
    machine.report("WaitingForPreTerminateHook");
    machine.answer_drained();
    machine.wait_release("Normal", "Drained");
}

#[test]
fn the_shipped_controller_waits_for_cluster_api_and_follows_it_from_v1beta1_to_v1beta2() {
    lab::isolated(|| {
        let lab = Lab::start();
        let mut scene = Scene::within(&lab, Management::of(&lab));
        let shipped = documents("controller.yaml");
        for object in &shipped {
            scene.management.create(object);
        }
        // The namespace admits only Pods that meet the restricted standard.
        let spec = &shipped[0]["spec"]["template"]["spec"];
        let pod = json!({"metadata": {"name": "replica"}, "spec": spec});
        lab.api
            .create("/api/v1/namespaces/drainward-system/pods", &pod);
        let (container, agent) = (&spec["containers"][0], &documents("static-pod.yaml")[0]);
        assert_eq!(container["image"], agent["spec"]["containers"][0]["image"]);

        let apiserver = lab.members[0].address(API_PORT);
        let controller = Controller::spawn(&lab, apiserver, &["--answer-timeout=5m"]);
        controller.wait_readyz(503, "is this the management cluster?");
        let probe = |name: &str| {
            let path = container[name]["httpGet"]["path"].as_str().unwrap();
            controller.get(path).unwrap().0
        };
        assert_eq!(
            [probe("livenessProbe"), probe("readinessProbe")],
            [200, 503]
        );
        for version in ["v1beta1", "v1beta2"] {
            scene.management.serve(&[version]);
            scene.management.version = version;
            is_held_until_drained(&scene.machine(version));
            assert_has(&controller.log(), &[&format!("version=\"{version}\"")]);
        }

        hooks_go_from_a_control_plane_whose_version_is_not_the_machines(&scene);

        let names = [
            "\nprocess_open_fds ",
            "\ndrainward_controller_process_open_fds ",
        ];
        assert_has(&controller.get("/metrics").unwrap().1, &names);

        // Not being able to read the Cluster neither wedges a deletion nor hurries it.
        let machine = scene.machine("unserved");
        lab.api.serve_only("clusters.cluster.x-k8s.io", "v1beta1");
        is_held_until_drained(&machine);
        machine.wait_event("cannot read the Cluster");

        let role = "/apis/rbac.authorization.k8s.io/v1/namespaces/drainward-system/roles";
        lab.api.delete(&format!("{role}/drainward-controller"));
        controller.wait_readyz(503, "cannot use the Lease drainward-controller: 403");
    });
}

fn hooks_go_from_a_control_plane_whose_version_is_not_the_machines(scene: &Scene) {
    let (api, group) = (&scene.management.api, "controlplane.cluster.x-k8s.io");
    api.serve_only(&format!("kubeadmcontrolplanes.{group}"), "v1beta1");
    let hooks = json!({"annotations": {PRE_DRAIN: "", "other": ""}});
    scene.management.create(&json!({
        "apiVersion": format!("{group}/v1beta1"),
        "kind": "KubeadmControlPlane",
        "metadata": {"namespace": "default", "name": "old"},
        "spec": {"machineTemplate": {"metadata": hooks}},
    }));
    let file = scratch("user").join("config");
    fs::write(&file, scene.admin.to_string()).unwrap();
    let mut command = drainward();
    command.args(["controller", "remove-hooks", "--kubeconfig"]);
    Cli::spawn(command.arg(file)).wait().ok();
    let plane = api.get(&format!(
        "/apis/{group}/v1beta1/namespaces/default/kubeadmcontrolplanes/old"
    ));
    let left = &plane["spec"]["machineTemplate"]["metadata"]["annotations"];
    assert_eq!(left, &json!({"other": ""}));
}

#[test]
fn a_bad_kubeconfig_is_an_error_that_does_not_quote_it() {
    lab::isolated(|| {
        let (folder, secret) = (scratch("bad"), "hush-hush");
        fs::write(folder.join("broken"), format!("users: {secret}\n")).unwrap();
        for (file, words) in [("broken", "not a kubeconfig"), ("missing", "missing")] {
            let mut command = drainward();
            command
                .args(["controller", "--kubeconfig"])
                .arg(folder.join(file));
            let outcome = Cli::spawn(&mut command).wait();
            assert_eq!(outcome.code, Some(1));
            assert_has(&outcome.stderr, &[words, "--kubeconfig"]);
            assert!(!outcome.stderr.contains(secret), "{outcome:?}");
        }
    });
}

pub fn one_command_removes_every_hook_of_ours(scene: &Scene) {
    let (management, namespace) = (&scene.management, &scene.management.namespace);
    let hooks = json!({"annotations": {PRE_DRAIN: "", PRE_TERMINATE: "", "other": ""}});
    management.create(&json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2",
        "kind": "KubeadmControlPlane",
        "metadata": {"namespace": namespace, "name": "plane"},
        "spec": {"machineTemplate": {"metadata": hooks}},
    }));
    let [live, wedged] = ["live", "wedged"].map(|name| scene.machine(name));
    live.patch_metadata(&hooks);
    wedged.delete_up_to_the_hook();
    let remove = |kubeconfig: &Value, flags: &[&str]| {
        let (mut command, file) = (drainward(), scratch("user").join("config"));
        fs::write(&file, kubeconfig.to_string()).unwrap();
        command.args(["controller", "remove-hooks", "--namespace", namespace]);
        Cli::spawn(command.args(flags).env("KUBECONFIG", file)).wait()
    };

    let mut stranger = scene.admin.clone();
    stranger["users"][0]["user"] = json!({"token": scene.lab.members[0].kubelet_token()});
    let refused = remove(&stranger, &[]);
    assert_eq!(refused.code, Some(1));
    assert_has(&refused.stderr, &["403 Forbidden"]);

    let planned = remove(&scene.admin, &["--dry-run"]).ok();
    assert_has(&planned, &["/plane\n", "/live\n", "/wedged\n"]);
    assert!(live.is_hooked() && wedged.is_hooked());
    assert_eq!(
        remove(&scene.admin, &[]).ok(),
        planned.replace("would remove", "removed")
    );
    assert_eq!(live.annotations(), json!({KCP_HOOK: "", "other": ""}));
    assert_eq!(wedged.annotations(), json!({KCP_HOOK: ""}));
    assert_eq!(wedged.wait_event("remove-hooks")["reason"], "HookRemoved");
    let group = "/apis/controlplane.cluster.x-k8s.io/v1beta2";
    let plane = (management.api).get(&format!(
        "{group}/namespaces/{namespace}/kubeadmcontrolplanes/plane"
    ));
    assert_eq!(
        plane["spec"]["machineTemplate"]["metadata"]["annotations"],
        json!({"other": ""})
    );
    assert_has(&remove(&scene.admin, &[]).ok(), &["nothing has a hook"]);
}
