//! A hosted control plane on a real kubelet, behind a kube-proxy that lags.

mod proxy;
mod tenant;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::kubectl::Kubectl;
use super::webhook::{self, PROBE};
use crate::lab::{
    self, Api, Cli, Host, Kubeadm, POD_RANGE, Replacement, SERVICE_RANGE, WAIT_LIMIT, wait_for,
    wait_until,
};
use crate::support::{SECOND, assert_has};
use proxy::Proxy;
use tenant::Defence;

const LAG: Duration = Duration::from_secs(5);
const PODS: &str = "/api/v1/namespaces/tenant-a/pods";

struct Hosting {
    api: Api,
    kubectl: Kubectl,
    proxy: Proxy,
    client: Host,
    /// The tenant's own.
    kubeconfig: PathBuf,
    node: Kubeadm,
}

#[test]
fn an_apiserver_deployment_rolls_with_no_failed_request_behind_a_lagging_kube_proxy() {
    lab::isolated_as_root(|| {
        let hosting = Hosting::start();
        // A rollout shows how the old Pod stops, so each brings the next defence.
        assert_eq!(hosting.roll(Defence::Hook, Defence::Recipe), [0; 3]);
        assert_eq!(hosting.roll(Defence::Recipe, Defence::None), [0; 3]);
        let [new_connections, ..] = hosting.roll(Defence::None, Defence::Recipe);
        assert!(new_connections > 0, "the lag does no harm");

        hosting.proxy.set_lag(Duration::ZERO);
        hosting.a_crashing_sidecar_makes_its_pod_unready();
        hosting.the_webhook_holds_a_forced_delete_until_the_pod_is_drained();
    });
}

impl Hosting {
    fn start() -> Self {
        let (node, client) = (Kubeadm::prepare(), Host::add(100));
        node.init("nodeRegistration: {taints: []}");
        let via = node.host.v4.to_string();
        client.run("ip", &["route", "add", SERVICE_RANGE, "via", &via]);
        (node.etcd.host).run("ip", &["route", "add", POD_RANGE, "via", &via]);
        let kubectl = Kubectl::new(Path::new("/etc/kubernetes/admin.conf"));
        let hosting = Self {
            api: node.api().keeping_its_connection(),
            proxy: Proxy::start(&node, &kubectl),
            kubeconfig: tenant::prepare(&kubectl),
            kubectl,
            client,
            node,
        };
        hosting.deploy("create", Defence::Hook);
        webhook::install(&hosting.kubectl);
        finish(hosting.wait_rollout());
        hosting
    }

    fn deploy(&self, verb: &str, defence: Defence) {
        let deployment = tenant::deployment(&self.node, &self.kubectl, defence);
        (self.kubectl)
            .with_file(&format!("{verb} -f"), &deployment)
            .ok();
    }

    fn wait_rollout(&self) -> Cli {
        let mut command = lab::drainward();
        command.args(["wait-rollout", "deployment/tenant-a", "-n", "tenant-a"]);
        Cli::spawn(self.kubectl.aim(&mut command))
    }

    /// The path and the address of the Pod that is not terminating.
    fn pod(&self) -> (String, String) {
        let pods = self.api.get(PODS);
        let mut pods = pods["items"].as_array().unwrap().iter();
        let pod = pods
            .find(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .unwrap();
        let name = pod["metadata"]["name"].as_str().unwrap();
        (
            format!("{PODS}/{name}"),
            pod["status"]["podIP"].as_str().unwrap().into(),
        )
    }

    /// The new connections, writes and watches that failed.
    fn roll(&self, from: Defence, to: Defence) -> [u64; 3] {
        let (old, ip) = self.pod();
        wait_until("the Service to lead to the Pod", || {
            self.proxy.sends_to(&ip)
        });
        self.proxy.set_lag(LAG);
        let mut command = self.client.command(lab::drainward().get_program());
        command.args(["measure", "--json", "--kubeconfig"]);
        let measuring = Cli::spawn(command.arg(&self.kubeconfig));
        measuring.wait_log(" s  failed: ");

        self.deploy("replace", to);
        let ours = self.wait_rollout();
        finish(
            self.kubectl
                .spawn("rollout status -n tenant-a deployment/tenant-a"),
        );
        let returned = Instant::now();
        wait_until("kube-proxy to let go", || !self.proxy.sends_to(&ip));
        let lagged = returned.elapsed();
        // With no defence it would wait for its watches until it is killed, and show nothing more.
        let ended = (from != Defence::None).then(|| {
            finish(ours);
            assert_eq!(self.api.find(&old), None);
            returned.elapsed()
        });
        let seen = measuring.log().lines().count();
        wait_until("more load", || measuring.log().lines().count() > seen + 1);
        let (report, _) = lab::stop_measuring(measuring);
        println!(
            "{from:?}: after kubectl, kube-proxy took {lagged:.1?} and wait-rollout {ended:.1?}"
        );
        let events = self
            .api
            .get("/api/v1/namespaces/tenant-a/events")
            .to_string();
        assert!(!events.contains("FailedPreStopHook"), "{events}");
        Replacement::KINDS.map(|kind| {
            println!("  {kind}: {}", report[kind]);
            report[kind]["failed"].as_u64().unwrap()
        })
    }

    fn readiness(&self, pod: &str) -> Value {
        let pod = self.api.get(pod);
        let mut conditions = pod["status"]["conditions"].as_array().unwrap().iter();
        conditions
            .find(|one| one["type"] == "Ready")
            .unwrap()
            .clone()
    }

    fn a_crashing_sidecar_makes_its_pod_unready(&self) {
        let (pod, _) = self.pod();
        let before = self.readiness(&pod)["lastTransitionTime"].take();
        let status = self.api.get(&pod)["status"]["containerStatuses"].take();
        let mut containers = status.as_array().unwrap().iter();
        let sidecar = containers.find(|one| one["name"] == "drainward").unwrap();
        let id = sidecar["containerID"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        (self.node.host).run("ctr", &["-n", "k8s.io", "tasks", "kill", "-s", "KILL", id]);
        wait_until("the Pod to have been unready, and be Ready again", || {
            let now = self.readiness(&pod);
            now["lastTransitionTime"] != before && now["status"] == "True"
        });
    }

    fn the_webhook_holds_a_forced_delete_until_the_pod_is_drained(&self) {
        let (pod, ip) = self.pod();
        let probe = json!({"httpGet": {"path": "/deletable", "port": "drainward"}}).to_string();
        let metadata = json!({"labels": {PROBE: "true"}, "annotations": {PROBE: probe}});
        self.api.patch(&pod, &json!({"metadata": metadata}));
        wait_until("the Service to lead to the Pod", || {
            self.proxy.sends_to(&ip)
        });
        let name = pod.rsplit('/').next().unwrap();
        let force = || {
            self.kubectl
                .run(&format!("delete pod -n tenant-a {name} --force"))
        };
        assert_has(&force().stderr, &["is still busy", "port 6440: status 500"]);
        wait_until("the Pod to leave the Service", || !self.proxy.sends_to(&ip));
        let allowed = wait_for("the delete to be allowed", WAIT_LIMIT, || {
            std::thread::sleep(SECOND / 2);
            Some(force()).filter(lab::Outcome::success)
        });
        assert!(!allowed.stderr.contains("drainward"), "{allowed:?}");
    }
}

/// An apiserver may take long to start on a busy machine.
#[track_caller]
fn finish(waiting: Cli) {
    waiting.wait_within(3 * WAIT_LIMIT).ok();
}
