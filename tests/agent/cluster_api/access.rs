//! How the controller reaches workload clusters.

use std::fs;
use std::time::Instant;

use serde_json::{Value, json};

use super::scene::Scene;
use super::stage::{DRAIN, HOLD, Machine, kubeconfig};
use crate::lab::{API_PORT, scratch};
use crate::support::{SECOND, assert_has};

pub fn a_kubeconfig_that_names_a_program_or_a_file_is_refused(scene: &Scene) {
    let controller = scene.start(&["--answer-timeout=1s"]);
    // Each would work but for its one field.
    let (folder, lab) = (scratch("files"), scene.lab);
    lab.ca
        .client("admin", "system:masters")
        .write(&folder, "admin");
    fs::write(folder.join("token"), lab.members[0].kubelet_token()).unwrap();
    let (ran, file) = (folder.join("ran"), |name: &str| json!(folder.join(name)));
    let cases = [
        ("user", "exec", json!({"command": "touch", "args": [ran]})),
        ("user", "auth-provider", json!({"name": "oidc"})),
        ("user", "tokenFile", file("token")),
        ("user", "client-certificate", file("admin.crt")),
        ("user", "client-key", file("admin.key")),
        ("cluster", "certificate-authority", file("admin.crt")),
        ("cluster", "insecure-skip-tls-verify", json!(true)),
        ("cluster", "proxy-url", json!("http://127.0.0.1:1")),
    ];
    let machines = cases.map(|(part, field, value)| {
        let mut kubeconfig = scene.admin.clone();
        kubeconfig[format!("{part}s")][0][part][field] = value;
        let machine = scene.machine_behind(&field.to_lowercase(), &kubeconfig);
        machine.delete_up_to_the_hook();
        (machine, field)
    });
    for (machine, field) in machines {
        let why = machine.wait_release("Warning", "Unreachable");
        assert_has(&why, &["is refused", &format!("`{field}`")]);
        assert_eq!(machine.on_node(DRAIN), None);
    }
    assert!(!ran.exists());

    let broken = scene.machine_behind("broken", &json!({"users": "hush-hush"}));
    broken.delete_up_to_the_hook();
    let why = broken.wait_release("Warning", "Unreachable");
    assert_has(&why, &["broken-kubeconfig is not a kubeconfig"]);
    let said = controller.log() + &Value::from(broken.events()).to_string();
    let key = scene.admin["users"][0]["user"]["client-key-data"].as_str();
    assert!(!said.contains("hush-hush") && !said.contains(key.unwrap()));
}

pub fn a_rotated_secret_is_followed_during_a_deletion(scene: &Scene) {
    let _controller = scene.start(&[]);
    let (lab, api) = (scene.lab, &scene.management.api);
    // The rights that the docs ask for, and no more.
    let rbac = "/apis/rbac.authorization.k8s.io/v1";
    let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "patch"]}]);
    let role = json!({"metadata": {"name": "marker"}, "rules": rules});
    api.create(&format!("{rbac}/clusterroles"), &role);
    let [old, new] = ["old", "new"].map(|user| {
        let binding = json!({
            "metadata": {"name": user},
            "roleRef": {"kind": "ClusterRole", "name": "marker"},
            "subjects": [{"kind": "User", "name": user}],
        });
        api.create(&format!("{rbac}/clusterrolebindings"), &binding);
        kubeconfig(
            lab.members[0].address(API_PORT),
            &lab.ca,
            &lab.ca.client(user, "none"),
        )
    });
    let machine = scene.machine_behind("rotated", &old);
    machine.delete();
    machine.report("DrainingNode");
    machine.wait_on_node(DRAIN);

    api.delete(&format!("{rbac}/clusterrolebindings/old"));
    assert_eq!(
        machine.wait_event("403 Forbidden")["reason"],
        "RequestFailed"
    );
    let rotated = json!({"stringData": {"value": new.to_string()}});
    api.patch(&scene.management.secret_path("rotated"), &rotated);
    machine.report("WaitingForPreTerminateHook");
    machine.answer_drained();
    machine.wait_release("Normal", "Drained");
}

pub fn slow_clusters_delay_no_other(scene: &Scene) {
    let _controller = scene.start(&[]);
    let (_port, silent) = scene.silent_cluster();
    let is_quick = |round: u8| {
        let slow: Vec<_> = (0..12)
            .map(|number| scene.machine_behind(&format!("slow{round}-{number}"), &silent))
            .collect();
        let quick = scene.machine(&format!("quick{round}"));
        slow.iter().for_each(Machine::delete_up_to_the_hook);
        let began = Instant::now();
        quick.delete_up_to_the_hook();
        quick.wait_on_node(HOLD);
        let took = began.elapsed();
        slow[0].wait_event("no answer in time");
        // Behind even one of the others, it would have waited for 5 s.
        took < 4 * SECOND
    };
    // The other scenes can slow a round down, but nothing could speed a blocked one up.
    assert!((0..3).any(is_quick), "it waited for the slow clusters");
}
