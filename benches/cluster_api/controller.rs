//! drainward's controller, with the arguments and the rights that its manifest gives it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use crate::lab::cluster_api::{INFRASTRUCTURE, note};
use crate::lab::{Kubeadm, Process, block, drainward, program, run, scratch};
use crate::site::{self, Site};

const LABEL: &str = "drainward.io/protect";

/// Puts the image under test on every server, and returns its name. That follows from its
/// content, so that a lab which is kept gets a new build. Each `suffix` gives another name.
pub fn publish(site: &Site, suffix: &str) -> String {
    let archive = fs::canonicalize(Kubeadm::image()).unwrap();
    let digest = &run(program("sha256sum").arg(&archive))[..12];
    let name = format!("lab.local/drainward:{digest}{suffix}");
    let copy = site.folder.join(format!("{digest}.tar"));
    if !copy.exists() {
        fs::copy(archive, &copy).unwrap();
    }
    let cluster = format!("{INFRASTRUCTURE}/labclusters/lab");
    (site.management.api).patch(&cluster, &json!({"spec": {"images": {&name: copy}}}));
    Site::wait("the servers to have the image", || {
        let has_it =
            |server: &Value| site::items(&server["status"]["images"]).contains(&json!(name));
        site.servers().iter().all(has_it)
    });
    name
}

/// Runs the README's line that has these words, in the management cluster.
fn follow_the_readme(site: &Site, words: &str, image: &str) -> String {
    const ALIAS: &str = r#"drainward() { "$0" "$@"; }"#;
    let lines = block("README.md", "kubectl label");
    let line = lines.lines().find(|line| line.contains(words)).unwrap();
    let line = line.replace("NAME", "lab").replace("REF", image);
    let mut shell = site.client.command("bash");
    shell.args(["-o", "pipefail", "-c", &format!("{ALIAS}; {line}")]);
    shell.env("KUBECONFIG", &site.management.kubeconfig);
    run(shell.env("HOME", "/run").arg(drainward().get_program()))
}

/// The management cluster has no kubelet, so it is a plain process.
pub struct Controller<'a> {
    site: &'a Site,
    image: String,
    args: Vec<String>,
    kubeconfig: PathBuf,
    process: Process,
}

impl<'a> Controller<'a> {
    pub fn start(site: &'a Site, image: &str) -> Self {
        follow_the_readme(site, "manifest controller", image);
        Self::run_applied(site, image)
    }

    /// Does the kubelet's part, once the manifest has been applied.
    pub fn run_applied(site: &'a Site, image: &str) -> Self {
        let manifest = run(drainward().args(["manifest", "controller", "--image", image]));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&manifest).unwrap();
        let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
        let (metadata, pod) = deployment
            .map(|d| (&d["metadata"], &d["spec"]["template"]["spec"]))
            .unwrap();
        let mut args: Vec<String> =
            serde_json::from_value(pod["containers"][0]["args"].clone()).unwrap();
        // It has no Pod to learn that from.
        args.push(format!("--agent-image={image}"));

        let (namespace, account) = (&metadata["namespace"], &pod["serviceAccountName"]);
        let token = (site.management.api)
            .service_account_token(namespace.as_str().unwrap(), account.as_str().unwrap());
        let admin = fs::read_to_string(&site.management.kubeconfig).unwrap();
        let mut config: Value = serde_json::from_str(&admin).unwrap();
        config["users"][0]["user"] = json!({"token": token});
        config["contexts"][0]["context"]["namespace"] = namespace.clone();
        let kubeconfig = scratch("controller").join("kubeconfig");
        fs::write(&kubeconfig, config.to_string()).unwrap();

        let process = Process::logging_to("controller", &site.folder.join("drainward.log"));
        let controller = Self {
            site,
            image: image.to_owned(),
            args,
            kubeconfig,
            process,
        };
        controller.spawn();
        controller
    }

    fn spawn(&self) {
        let mut command = self.site.client.command("setsid");
        command.arg(drainward().get_program()).args(&self.args);
        self.process
            .start(command.arg("--kubeconfig").arg(&self.kubeconfig));
    }

    /// Its successor starts at once, and must wait for the Lease to expire.
    pub fn kill_and_restart(&self) {
        self.process.kill();
        note("the controller is killed");
        self.spawn();
    }

    pub fn label(&self) {
        follow_the_readme(self.site, "kubectl label", &self.image);
    }

    /// Runs the commands with which the manual looks at a protected cluster.
    pub fn look(&self) {
        println!("{}", follow_the_readme(self.site, "fleet", &self.image));
        let exec = "exec --namespace=kube-system daemonset/drainward-agent -- /drainward";
        for command in ["status", "doctor"] {
            run(self.site.kubectl().args(exec.split(' ')).arg(command));
        }
    }

    /// Waits until the condition is true, no upgrade is under way, and each member has its hook
    /// and an agent of this image.
    pub fn wait_until_protected(&self) -> Duration {
        Site::wait("the cluster to be protected", || {
            self.process.assert_running();
            let (members, cluster) = (self.site.members(), self.site.cluster().unwrap());
            let annotations = &cluster["metadata"]["annotations"];
            self.site
                .protection()
                .is_some_and(|it| it["status"] == "True")
                && members.iter().all(|machine| site::hook(machine).is_some())
                && annotations.get("drainward.io/upgrade").is_none()
                && self.ready_agents() == members.len()
        })
    }

    fn ready_agents(&self) -> usize {
        let pods = self
            .site
            .try_workload("/api/v1/namespaces/kube-system/pods");
        let is_ready_agent = |pod: &&Value| {
            pod["spec"]["containers"][0]["image"] == self.image
                && site::condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True")
        };
        site::items(&pods.unwrap_or_default()["items"])
            .iter()
            .filter(is_ready_agent)
            .count()
    }

    /// Takes the label off, and waits until the condition, the hooks and the agents have gone.
    pub fn unlabel(&self) -> Duration {
        (self.site).patch_cluster(&json!({"metadata": {"labels": {LABEL: null}}}));
        Site::wait("drainward to be removed", || {
            self.process.assert_running();
            let is_ours = |pod: &Value| site::name(pod).contains("drainward");
            self.site.protection().is_none()
                && self
                    .site
                    .members()
                    .iter()
                    .all(|machine| site::hook(machine).is_none())
                && (self
                    .site
                    .try_workload("/api/v1/namespaces/kube-system/pods"))
                .is_some_and(|pods| !site::items(&pods["items"]).iter().any(is_ours))
        })
    }

    /// The reasons of the Events in which the controller says that it released this Machine.
    pub fn releases(&self, machine: &str) -> Vec<String> {
        let selector = format!("source=drainward-controller,involvedObject.name={machine}");
        let events =
            (self.site.management).list(&format!("/api/v1/events?fieldSelector={selector}"));
        let is_release = |event: &&Value| {
            event["message"]
                .to_string()
                .contains("Removed drainward's hook")
        };
        let reason = |event: &Value| event["reason"].as_str().unwrap().to_owned();
        events.iter().filter(is_release).map(reason).collect()
    }
}

/// It gives up its Lease, so that the next one need not wait.
impl Drop for Controller<'_> {
    fn drop(&mut self) {
        if self.process.is_running() {
            self.process.terminate();
            self.process.wait_exit(crate::lab::WAIT_LIMIT);
        }
    }
}
