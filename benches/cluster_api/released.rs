//! A cluster that was made by the last release's recipe, in which each Machine installs a static Pod.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::{Value, json};

use crate::cases::{delete, expect_releases};
use crate::controller::{Controller, publish};
use crate::lab::{Targets, cluster_api, drainward, feed, program, run};
use crate::load::{Allowed, measure};
use crate::site::{self, Site};

const HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/drainward";

/// Upgrades it as that recipe says, with a new controller and a new URL, and then labels it.
pub fn upgrade(site: &Site, targets: &Targets) {
    let Some(released) = env::var_os("DRAINWARD_TEST_RELEASED").map(PathBuf::from) else {
        return println!("  left out, since DRAINWARD_TEST_RELEASED names no binary");
    };
    assert!(site.cluster().is_none(), "run the case `delete` first");
    let apply_policy = |binary: &Path| {
        let policy = run(program(binary).args(["manifest", "service-policy"]));
        feed(site.kubectl().args(["apply", "--filename=-"]), &policy);
    };
    let hook = format!(
        "  machineTemplate:\n    metadata: {}\n",
        json!({"annotations": {HOOK: ""}})
    );
    let commands = format!(
        "  kubeadmConfigSpec:\n    preKubeadmCommands: {}\n",
        install(&released)
    );
    let cluster = cluster_api::cluster(3).replace("  machineTemplate:\n", &hook);
    site.create(&cluster.replace("  kubeadmConfigSpec:\n", &commands));
    site.have_replicas(3);
    apply_policy(&released);
    let mut check = site.client.command(&released);
    run(check
        .args(["cluster", "--wait", "--kubeconfig"])
        .arg(site.workload_kubeconfig()));

    let today = PathBuf::from(drainward().get_program());
    let (controller, old) = (Controller::start(site, &publish(site, "")), site.names());
    measure(site, targets, Allowed::Nothing, || {
        apply_policy(&today);
        let config = json!({"preKubeadmCommands": install(&today)});
        site.change_control_plane(&json!({"kubeadmConfigSpec": config}));
        site.wait_until_replaced(&old, || {});
    });
    expect_releases(site, targets, &controller, &old, "Drained");

    controller.label();
    Site::wait("the condition to be true", || {
        site.protection().is_some_and(|it| it["status"] == "True")
    });
    let pods = site.workload().get("/api/v1/namespaces/kube-system/pods");
    let is_deployed = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet";
    let is_alone = !site::items(&pods["items"]).iter().any(is_deployed);
    targets.judge("the label leaves the static Pods alone", is_alone);
    delete(site, targets, &controller);
}

/// The recipe's command. It has `/opt` for `/root`, which a server shares with the real machine.
fn install(binary: &Path) -> Value {
    let binary = fs::canonicalize(binary).unwrap();
    let digest = &run(program("sha256sum").arg(&binary))[..64];
    json!([format!(
        "curl -fsSL --retry 5 -o /opt/drainward file://{} && \
         echo '{digest}  /opt/drainward' | sha256sum --check && \
         chmod +x /opt/drainward && /opt/drainward install --yes",
        binary.display()
    )])
}
