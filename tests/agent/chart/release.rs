//! A release's life on a real apiserver. The test does the kubelet's part for the webhook.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::{CHART, args, every_part, file_of, helm, pod};
use crate::cluster_api::stage::{Management, PRE_TERMINATE, VERSIONS};
use crate::hosted::kubectl::Kubectl;
use crate::lab::{self, API_PORT, BALANCER_V4, Lab, Process, drainward, program, run, wait_until};
use crate::support::assert_has;

const SECRET: &str = "/api/v1/namespaces/ours/secrets/drainward-webhook";
const ADMISSION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/drainward-webhook";

fn serve_the_operators_kinds(lab: &Lab) {
    for kind in ["PodMonitor", "PrometheusRule"] {
        let (group, plural) = ("monitoring.coreos.com", kind.to_lowercase() + "s");
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
        let names = json!({"kind": kind, "plural": plural});
        let crd = json!({
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
        });
        lab.api.define(&crd);
    }
}

/// With the release's arguments, Secret and account, at its Service's address.
fn start_webhook(lab: &Lab) -> Process {
    let (keys, account) = (
        "/run/secrets/drainward",
        "/run/secrets/kubernetes.io/serviceaccount",
    );
    for folder in [keys, account] {
        fs::create_dir_all(folder).unwrap();
    }
    for (name, data) in lab.api.get(SECRET)["data"].as_object().unwrap() {
        let data = BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
        fs::write(format!("{keys}/{name}"), data).unwrap();
    }
    let token = lab.api.service_account_token("ours", "drainward-webhook");
    fs::write(format!("{account}/token"), token).unwrap();
    fs::write(format!("{account}/ca.crt"), &lab.ca.cert).unwrap();
    let service = lab
        .api
        .get("/api/v1/namespaces/ours/services/drainward-webhook");
    let address = service["spec"]["clusterIP"].as_str().unwrap();
    run(program("ip").args(["address", "add", address, "dev", "lo"]));

    let deployment = lab
        .api
        .get("/apis/apps/v1/namespaces/ours/deployments/drainward-webhook");
    let mut command = drainward();
    command
        .args(args(pod(&deployment)))
        .arg(format!("--listen={address}:443"));
    command.env("KUBERNETES_SERVICE_HOST", lab.members[0].ip.to_string());
    command.env("KUBERNETES_SERVICE_PORT", API_PORT.to_string());
    Process::spawn("webhook", &mut command)
}

/// A Pod whose probe finds its port closed. Returns its path.
fn busy_pod(lab: &Lab) -> String {
    let (path, probe) = (
        lab.members[0].create_pod("default", "busy"),
        "drainward.io/finalizer-probe",
    );
    let metadata =
        json!({"labels": {probe: "true"}, "annotations": {probe: r#"{"tcpSocket": {"port": 9}}"#}});
    lab.api.patch(&path, &json!({"metadata": metadata}));
    lab.api.patch(
        &format!("{path}/status"),
        &json!({"status": {"podIP": BALANCER_V4}}),
    );
    path
}

/// The test runs the release's Job, with its arguments and its account.
fn uninstall_with_no_replica_running(lab: &Lab, uninstall: impl FnOnce() -> String + Send) {
    let management = Management {
        api: lab.api.clone(),
        version: "v1beta2",
        namespace: "default".into(),
    };
    management.serve(&VERSIONS);
    let machines = management.kubeadm_cluster("one", &Management::admin(lab), &["cp1"]);
    machines[0].patch_metadata(&json!({"annotations": {PRE_TERMINATE: "drainward-controller"}}));
    let reported = json!({"status": {"conditions": [{"type": "DrainwardProtected"}]}});
    lab.api
        .patch(&(management.cluster_path("one") + "/status"), &reported);
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/drainward-controller";
    lab.api.patch(
        role,
        &json!({"metadata": {"finalizers": ["drainward.io/hooks"]}}),
    );
    let mut account = Management::admin(lab);
    let token = lab
        .api
        .service_account_token("ours", "drainward-controller");
    account["users"][0]["user"] = json!({"token": token});
    account["contexts"][0]["context"]["namespace"] = "ours".into();

    std::thread::scope(|scope| {
        scope.spawn(uninstall);
        let path = "/apis/batch/v1/namespaces/ours/jobs/drainward-uninstall";
        let job = lab::wait_for("the Job", lab::WAIT_LIMIT, || lab.api.find(path));
        assert_eq!(pod(&job)["serviceAccountName"], "drainward-controller");
        run(drainward()
            .args(args(pod(&job)))
            .env("KUBECONFIG", file_of(&account)));
        let now = format!("{:.0}", jiff::Timestamp::now());
        let conditions =
            ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
        let status = json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions});
        lab.api
            .patch(&format!("{path}/status"), &json!({"status": status}));
        // There is no node to clean up.
        let path = path.replace("uninstall", "clean-up");
        lab::wait_for("the second Job", lab::WAIT_LIMIT, || lab.api.find(&path));
        (lab.api).patch(&format!("{path}/status"), &json!({"status": status}));
    });
    assert!(!machines[0].is_hooked() && management.condition("one").is_null());
}

#[test]
fn every_part_installs_upgrades_with_the_same_keys_and_uninstalls() {
    lab::isolated(|| {
        let lab = Lab::start();
        serve_the_operators_kinds(&lab);
        let kubeconfig = lab.admin_kubeconfig(lab.members[0].address(API_PORT));
        let values = file_of(&every_part()).display().to_string();
        let helm = |args: &[&str]| {
            run(helm()
                .env("KUBECONFIG", &kubeconfig)
                .arg("--namespace=ours")
                .args(args))
        };
        let notes = helm(&[
            "install",
            "one",
            CHART,
            "--create-namespace",
            "--values",
            &values,
        ]);
        assert_has(&notes, &["drainward cluster", "remove-hooks"]);

        let manifest = lab::scratch("release").join("manifest.yaml");
        fs::write(&manifest, helm(&["get", "manifest", "one"])).unwrap();
        let objects = || {
            let mut kubectl = program("kubectl");
            kubectl
                .env("KUBECONFIG", &kubeconfig)
                .env("KUBECACHEDIR", lab::scratch("cache"));
            kubectl.args(["get", "--ignore-not-found", "--output=name", "--filename"]);
            run(kubectl.arg(&manifest)).lines().count()
        };
        assert_eq!(objects(), 36);

        let _webhook = start_webhook(&lab);
        let force = busy_pod(&lab) + "?gracePeriodSeconds=0&dryRun=All";
        let is_held = || {
            lab.api
                .request("DELETE", &force, &Value::Null)
                .1
                .contains("is still busy")
        };
        wait_until("the webhook to hold a deletion", is_held);

        let keys = || {
            [
                lab.api.get(SECRET)["data"].take(),
                lab.api.get(ADMISSION)["webhooks"].take(),
            ]
        };
        let before = keys();
        helm(&[
            "upgrade",
            "one",
            CHART,
            "--values",
            &values,
            "--set=agent.settings.handoff=reset",
        ]);
        let agent = lab
            .api
            .get("/apis/apps/v1/namespaces/ours/daemonsets/drainward");
        assert!(args(pod(&agent)).contains(&"--handoff=reset"));
        assert_ne!(pod(&agent)["hostPID"], true);
        assert_eq!(keys(), before);
        assert!(is_held());

        // How docs/hosted.md rotates them.
        lab.api.delete(SECRET);
        helm(&["upgrade", "one", CHART, "--reuse-values"]);
        let [secret, webhooks] = keys();
        assert_ne!(secret["token"], before[0]["token"]);
        assert_eq!(webhooks[0]["clientConfig"]["caBundle"], secret["tls.crt"]);

        uninstall_with_no_replica_running(&lab, || helm(&["uninstall", "one"]));
        assert_eq!(objects(), 0);

        // A policy that was applied by hand neither stops an install, nor becomes the release's.
        Kubectl::of(&lab).apply_manifest(&["service-policy"]);
        helm(&["install", "one", CHART]);
        let made = helm(&["get", "manifest", "one"]);
        assert!(made.contains("addresses:cp1") && !made.contains("ValidatingAdmissionPolicy"));
    });
}
