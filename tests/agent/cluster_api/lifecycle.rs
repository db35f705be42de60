//! The label from installing to uninstalling, on a real apiserver that is the management cluster
//! and the workload cluster. The agent is real, and the test is its `DaemonSet` controller and kubelet.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::stage::tenants::DAEMON_SET;
use super::stage::{Controller, Machine, Management, PRE_TERMINATE, VERSIONS};
use crate::lab::{
    self, API_PORT, Cli, Lab, WAIT_LIMIT, drainward, program, run, scratch, stays, wait_for,
    wait_until,
};
use crate::support::{SECOND, assert_has};

const POD: &str = "/api/v1/namespaces/kube-system/pods/agent";
const OURS: &str = "app.kubernetes.io/managed-by=drainward-controller";
const KINDS: &str = "daemonsets,secrets,roles,rolebindings,clusterroles,clusterrolebindings,\
                     validatingadmissionpolicies,validatingadmissionpolicybindings";
const RIGHTS: [&str; 3] = [
    "/api/v1/namespaces/drainward-system/serviceaccounts/drainward-controller",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/drainward-controller",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/drainward-controller",
];

fn kubectl(kubeconfig: &Path, args: &[&str]) -> String {
    let mut kubectl = program("kubectl");
    kubectl
        .env("KUBECONFIG", kubeconfig)
        .env("KUBECACHEDIR", scratch("cache"));
    run(kubectl.args(args))
}

/// Waits for the `DaemonSet` to select the Node, and says that its Pod runs.
fn run_pod(lab: &Lab) -> Value {
    let found = wait_for("the DaemonSet", WAIT_LIMIT, || lab.api.find(DAEMON_SET));
    let mut pod = found["spec"]["template"].clone();
    wait_until("the Node's label", || {
        let node = lab.api.get(&lab.members[0].node_path());
        let mut wanted = pod["spec"]["nodeSelector"].as_object().unwrap().iter();
        wanted.all(|(key, value)| node["metadata"]["labels"][key] == *value)
    });
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = ("agent".into(), "cp1".into());
    let account = json!({"metadata": {"name": "default"}});
    lab.api.request(
        "POST",
        "/api/v1/namespaces/kube-system/serviceaccounts",
        &account,
    );
    lab.api.create("/api/v1/namespaces/kube-system/pods", &pod);
    let state = json!({"running": {"startedAt": format!("{:.0}", jiff::Timestamp::now())}});
    let status = json!({"containerStatuses": [{"name": "drainward", "state": state}]});
    lab.api
        .patch(&format!("{POD}/status"), &json!({"status": status}));
    pod["spec"]["containers"][0].take()
}

fn end_pod(lab: &Lab) {
    lab.api.delete(&format!("{POD}?gracePeriodSeconds=0"));
}

#[test]
fn the_label_brings_all_and_unlabelling_or_deleting_the_manifest_leaves_nothing() {
    lab::isolated(|| {
        let lab = Lab::start();
        let (management, member) = (Management::of(&lab), &lab.members[0]);
        management.serve(&VERSIONS);
        let (admin, apiserver) = (Management::admin(&lab), member.address(API_PORT));
        let kubeconfig = lab.admin_kubeconfig(apiserver);
        let file = scratch("manifest").join("controller.yaml");
        fs::write(
            &file,
            run(drainward().args(["manifest", "controller", "--image=a.example/d:1"])),
        )
        .unwrap();
        let file = file.to_str().unwrap();
        kubectl(&kubeconfig, &["apply", "--filename", file]);
        // The controller finds its image in the Pod that has its host's name.
        let deployment =
            "/apis/apps/v1/namespaces/drainward-system/deployments/drainward-controller";
        let spec = lab.api.get(deployment)["spec"]["template"]["spec"].take();
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        let pod = json!({"metadata": {"name": host.trim().to_lowercase()}, "spec": spec});
        lab.api
            .create("/api/v1/namespaces/drainward-system/pods", &pod);
        let [machine]: [Machine; 1] = (management
            .kubeadm_cluster("one", &admin, &["cp1"])
            .try_into()
            .ok())
        .unwrap();
        machine.set_status(&json!({"addresses": [{"type": "InternalIP", "address": member.ip}]}));
        let theirs = json!([{"type": "Available", "status": "True"}]);
        let cluster = management.cluster_path("one");
        lab.api.patch(
            &format!("{cluster}/status"),
            &json!({"status": {"conditions": theirs}}),
        );
        let node = || lab.api.get(&member.node_path())["metadata"].take();
        let untouched = node();
        let deployed = || kubectl(&kubeconfig, &["get", KINDS, "-A", "-l", OURS, "-o", "name"]);
        let protect = || {
            management.label("one", Some("true"));
            let container = run_pod(&lab);
            assert_eq!(container["image"], "a.example/d:1");
            assert_eq!(container["args"], json!(["run", "--gate"]));
            stays("no hook with no answer", SECOND, || !machine.is_hooked());
            let agent = member.agent().args(&["--gate"]).start();
            wait_until("the hook", || {
                machine.annotations()[PRE_TERMINATE] == "drainward-controller"
            });
            wait_until("the agent to have the policy and its right", || {
                let findings = agent.cli(&["doctor"]).stdout;
                findings.contains("ok       service ") && findings.contains("ok       hold ")
            });
            agent
        };
        let assert_nothing_is_left = || {
            management.wait_unmanaged("one");
            assert_eq!(deployed(), "");
            for field in ["labels", "annotations"] {
                assert_eq!(node()[field], untouched[field]);
            }
            assert_eq!(member.host.nft("list tables"), "");
            assert_eq!(lab.api.get(&cluster)["status"]["conditions"], theirs);
        };
        let stop = |agent: lab::Agent| {
            wait_until("the DaemonSet to go", || lab.api.find(DAEMON_SET).is_none());
            assert!(!machine.is_hooked(), "the hook goes first");
            assert_has(&deployed(), &["validatingadmissionpolicy"]);
            agent.terminate();
            agent.wait_exit(lab::WAIT_LIMIT);
            end_pod(&lab);
        };
        let is_guarded = |path: &&str| lab.api.get(path)["metadata"]["finalizers"].is_array();

        let controller = Controller::start(&lab, apiserver, &["--lease-seconds=6"]);
        let agent = protect();
        assert!(RIGHTS.iter().all(is_guarded));
        management.label("one", None);
        stop(agent);
        assert_nothing_is_left();
        wait_until("the finalizers to go", || !RIGHTS.iter().any(is_guarded));

        // With no controller running, the command does the same.
        let agent = protect();
        controller.kill();
        let mut command = drainward();
        let command = Cli::spawn(
            command
                .args(["controller", "uninstall"])
                .env("KUBECONFIG", &kubeconfig),
        );
        stop(agent);
        assert_eq!(command.wait().stderr, "");
        assert_nothing_is_left();
        assert!(!RIGHTS.iter().any(is_guarded) && lab.api.find(deployment).is_none());

        kubectl(&kubeconfig, &["apply", "--filename", file]);
        let controller = Controller::start(&lab, apiserver, &[]);
        let agent = protect();
        kubectl(&kubeconfig, &["delete", "--wait=false", "--filename", file]);
        controller.signal(rustix::process::Signal::TERM);
        stop(agent);
        assert!(controller.wait_exit(WAIT_LIMIT).success());
        assert_nothing_is_left();
        assert_eq!(RIGHTS.map(|path| lab.api.find(path)), [None, None, None]);
    });
}

#[test]
fn the_manifest_takes_the_controllers_flags_and_refuses_others() {
    lab::isolated(|| {
        let manifest = |args: &[&str]| Cli::spawn(drainward().arg("manifest").args(args)).wait();
        let text = manifest(&["controller", "--", "--hooks-only"]).ok();
        let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        let deployment = objects
            .iter()
            .find(|one| one["kind"] == "Deployment")
            .unwrap();
        let args = &deployment["spec"]["template"]["spec"]["containers"][0]["args"];
        assert_eq!([&args[0], &args[1]], ["controller", "--hooks-only"]);
        for (args, words) in [
            (["controller", "--", "--hook-only"], "--hooks-only"),
            (["controller", "--", "--agent-mirror=a/b:1"], "no tag"),
            (["guard", "--", "--hooks-only"], "manifest controller"),
        ] {
            let refused = manifest(&args);
            assert_eq!(refused.code, Some(2), "{refused:?}");
            assert_has(&refused.stderr, &[words]);
        }
    });
}
