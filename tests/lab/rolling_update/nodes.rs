//! Members that kubeadm sets up, and one worker. Each has containerd, a kubelet and kube-proxy.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::kubeadm_config::{self, ETCD_PATCH, PATCHES};
use super::measuring::LOAD;
use super::{Cluster, Machine, Measuring};
use crate::kubeadm::{ADMIN, Image, Node};
use crate::{
    API_PORT, Cli, Host, Kubeadm, LoadBalancer, POD_RANGE, Process, WAIT_LIMIT, drainward, feed,
    kube_proxy, program, run, scratch, wait_for,
};

const WORKER: &str = "worker";
const MEASURING_POD: &str = "pod/drainward-measure";
const STATIC_POD: &str = "/etc/kubernetes/manifests/drainward.yaml";
const COMPONENTS: [&str; 3] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
];
/// What Cluster API gives a new member from the cluster's Secrets.
const SHARED_KEYS: [&str; 8] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "etcd/ca.crt",
    "etcd/ca.key",
    "sa.pub",
    "sa.key",
];

pub struct KubeadmNodes {
    members: Vec<Machine>,
    nodes: HashMap<String, Node>,
    /// These are plain processes, since their image would need nft and its libraries.
    proxies: HashMap<String, (Host, Process)>,
    proxy_mode: String,
    images: Vec<Image>,
    is_bare: bool,
    static_pod: Option<String>,
    kubeconfig: PathBuf,
    next_number: u8,
}

impl KubeadmNodes {
    /// This takes minutes.
    pub fn start(balancer: &dyn LoadBalancer) -> Self {
        Self::start_with_proxy(balancer, "nftables")
    }

    /// With kube-proxy in this mode.
    pub fn start_with_proxy(balancer: &dyn LoadBalancer, proxy_mode: &str) -> Self {
        Self::build(balancer, proxy_mode, false)
    }

    /// The members have nothing of drainward's: neither its image nor its patch.
    pub fn start_bare(balancer: &dyn LoadBalancer) -> Self {
        Self::build(balancer, "nftables", true)
    }

    fn build(balancer: &dyn LoadBalancer, proxy_mode: &str, is_bare: bool) -> Self {
        let version = run(program("kubeadm").args(["version", "-o", "short"]));
        let etcd = run(program("etcd").arg("--version"));
        let (version, etcd) = (version.trim(), etcd.split_whitespace().nth(2).unwrap());
        let image = |name, version| Image::of(&format!("lab.local/{name}:{version}"), name);
        let mut images = Vec::from(COMPONENTS.map(|name| image(name, version)));
        images.push(image("etcd", etcd));
        let mut cluster = Self {
            members: Vec::new(),
            nodes: HashMap::new(),
            proxies: HashMap::new(),
            proxy_mode: proxy_mode.to_owned(),
            images,
            is_bare,
            static_pod: None,
            kubeconfig: scratch("admin").join("admin.conf"),
            next_number: 1,
        };
        cluster.init(balancer, version, etcd);
        for _ in 0..2 {
            let machine = cluster.boot();
            cluster.join(&machine);
            balancer.add(&machine.name, &machine.host);
        }
        cluster.add_worker();
        cluster
    }

    fn init(&mut self, balancer: &dyn LoadBalancer, version: &str, etcd_version: &str) {
        let first = self.boot();
        let node = &self.nodes[&first.name];
        let config = kubeadm_config::init(&first.host, version, etcd_version);
        std::thread::scope(|scope| {
            scope.spawn(|| node.kubeadm("init", &config));
            // A member that already listens is up at once, and need not rise.
            wait_for("the first apiserver", 4 * WAIT_LIMIT, || {
                first.host.connect((first.host.v4, API_PORT)).ok()
            });
            balancer.add(&first.name, &first.host);
        });
        fs::write(&self.kubeconfig, node.read(ADMIN)).unwrap();
        self.start_proxy(&first.name, &first.host);
        self.members.push(first);
    }

    pub fn node(&self, machine: &Machine) -> &Node {
        &self.nodes[&machine.name]
    }

    /// Gives a machine the cluster's keys, and a `JoinConfiguration` at this path.
    pub fn prepare_to_join(&self, machine: &Machine, config: &str) {
        self.copy_keys(machine);
        (self.node(machine).system).write(config, &kubeadm_config::join_as_member(&machine.host));
    }

    fn copy_keys(&self, machine: &Machine) {
        for file in SHARED_KEYS.map(|file| format!("/etc/kubernetes/pki/{file}")) {
            (self.node(machine).system).write(&file, &self.node(&self.members[0]).read(&file));
        }
    }

    fn add_worker(&mut self) {
        let host = Host::add(101);
        let node = Node::boot(WORKER, &host);
        node.runtime.import(&Kubeadm::image());
        // As a CNI plugin does for addresses outside the Pods' range.
        host.nft(&format!(
            "table ip lab_pods {{
                chain out {{ type nat hook postrouting priority srcnat; ip saddr {POD_RANGE} masquerade; }}
            }}"
        ));
        node.kubeadm("join", &kubeadm_config::join_as_worker());
        self.nodes.insert(WORKER.to_owned(), node);
        self.start_proxy(WORKER, &host);
        self.wait_ready(&["node", WORKER]);
    }

    fn start_proxy(&mut self, name: &str, host: &Host) {
        let proxy = kube_proxy(host, name, (&self.proxy_mode, "30s"), &self.kubeconfig);
        self.proxies.insert(name.to_owned(), (host.clone(), proxy));
    }

    /// Waits until the objects that `kubectl wait` finds by these words exist and are Ready.
    fn wait_ready(&self, objects: &[&str]) {
        wait_for(format!("{objects:?} to be Ready"), 4 * WAIT_LIMIT, || {
            let mut kubectl = self.kubectl(self.members.last().unwrap());
            kubectl.args(["wait", "--for=condition=Ready", "--timeout=20s"]);
            let is_ready = kubectl.args(objects).output().unwrap().status.success();
            if !is_ready {
                std::thread::sleep(std::time::Duration::from_secs(1));
            }
            is_ready.then_some(())
        });
    }

    fn wait_for_guard(&self, machine: &Machine) {
        let on_node = format!("--field-selector=spec.nodeName={}", machine.name);
        let guards = "--selector=app.kubernetes.io/name=drainward-guard";
        self.wait_ready(&["pods", "--namespace=kube-system", guards, &on_node]);
    }

    /// Returns the command that deletes it.
    fn start_measuring_pod(&self, through: &Machine) -> Command {
        let manifest = include_str!("../../../deploy/measure.yaml");
        let args = format!("--json, {}", LOAD.join(", "));
        self.apply(through, &manifest.replace("--json", &args));
        self.wait_ready(&[MEASURING_POD]);
        let mut delete = self.kubectl(through);
        delete.args(["delete", MEASURING_POD]);
        delete
    }

    /// As [`Cluster::measure_service`], for when every apiserver restarts: it reads the Pod's log
    /// from the worker's disk. There each line has a prefix, and a long one is split into parts.
    pub fn measure_from_the_worker(&self, through: &Machine) -> Measuring {
        // The log is written after the program's exit too, so follow it until its shim has gone.
        const FOLLOW: &str = r"tail -f -n +1 --pid $(ps -o ppid= -C drainward) $(ls -t /var/log/pods/*measure*/*/0.log | head -n 1) |
            sed -uE ':a; /^\S+ \S+ P /{N; s/ P (.*)\n\S+ \S+ (.) / \2 \1/; ba}; s/^(\S+ ){3}//'";
        let delete = self.start_measuring_pod(through);
        let mut shell = self.nodes[WORKER].system.command("sh");
        Measuring::in_pod(shell.args(["-c", FOLLOW]), delete)
    }

    fn apply(&self, through: &Machine, yaml: &str) {
        feed(self.kubectl(through).args(["apply", "--filename=-"]), yaml);
    }
}

fn manifest(kind: &str, flags: &[String]) -> String {
    run(drainward().args(["manifest", kind]).args(flags))
}

fn right(machine: &Machine) -> String {
    crate::cluster::may_leave(&machine.name, machine.host.v4.into())
}

impl Cluster for KubeadmNodes {
    fn members(&self) -> Vec<Machine> {
        self.members.clone()
    }

    fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    fn install(&mut self, flags: &[String]) {
        let static_pod = self.static_pod.insert(manifest("static-pod", flags));
        for member in &self.members {
            self.nodes[&member.name]
                .system
                .write(STATIC_POD, static_pod);
        }
        let rights: Vec<_> = self.members.iter().map(right).collect();
        self.apply(&self.members[0], &manifest("cluster", &rights));
        self.members
            .iter()
            .for_each(|member| self.wait_for_guard(member));
    }

    fn boot(&mut self) -> Machine {
        let machine = Machine::add(self.next_number);
        self.next_number += 1;
        let node = Node::boot(&machine.name, &machine.host);
        for image in &self.images {
            node.runtime.import(image.archive());
        }
        let patch = |name, text| {
            node.system
                .write(&format!("{PATCHES}/{name}+strategic.yaml"), text);
        };
        patch("etcd", ETCD_PATCH);
        // Also with no agent, so that installing it restarts no apiserver. The patch does nothing
        // until an apiserver is signalled.
        if !self.is_bare {
            node.runtime.import(&Kubeadm::image());
            patch(
                "kube-apiserver-drainward",
                &manifest("kubeadm-patch", &[right(&machine)]),
            );
        }
        if let Some(static_pod) = &self.static_pod {
            node.system.write(STATIC_POD, static_pod);
        }
        self.nodes.insert(machine.name.clone(), node);
        machine
    }

    fn join(&mut self, machine: &Machine) {
        let (name, node) = (&machine.name, &self.nodes[&machine.name]);
        self.copy_keys(machine);
        node.kubeadm("join", &kubeadm_config::join_as_member(&machine.host));
        if self.static_pod.is_some() {
            self.apply(machine, &manifest("service-policy", &[right(machine)]));
        }
        self.start_proxy(name, &machine.host);
        self.wait_ready(&["node", name]);
        for component in COMPONENTS.into_iter().chain(["etcd"]) {
            self.wait_ready(&[
                "pod",
                "--namespace=kube-system",
                &format!("{component}-{name}"),
            ]);
        }
        self.members.push(machine.clone());
    }

    fn drain(&mut self, machine: &Machine, through: &Machine) -> Option<Cli> {
        let mut kubectl = self.kubectl(through);
        Some(Cli::spawn(kubectl.args(["drain", &machine.name])))
    }

    fn power_off(&mut self, machine: &Machine) {
        machine.host.disconnect();
        self.members.retain(|member| member.name != machine.name);
        self.nodes.remove(&machine.name);
        self.proxies.remove(&machine.name);
    }

    fn agent_log(&self, machine: &Machine) -> String {
        let mut shell = self.nodes[&machine.name].system.command("sh");
        let cat = "cat /var/log/pods/kube-system_drainward-cp*/*/*.log";
        String::from_utf8_lossy(&shell.args(["-c", cat]).output().unwrap().stdout).into_owned()
    }

    fn etcdctl(&self, machine: &Machine) -> Command {
        const PKI: &str = "/etc/kubernetes/pki/etcd";
        let mut command = self.nodes[&machine.name].system.command("etcdctl");
        command.args([
            "--endpoints=https://127.0.0.1:2379".to_owned(),
            format!("--cacert={PKI}/ca.crt"),
            format!("--cert={PKI}/healthcheck-client.crt"),
            format!("--key={PKI}/healthcheck-client.key"),
        ]);
        command
    }

    fn measure_service(&self, through: &Machine) -> Option<Measuring> {
        let (mut logs, delete) = (self.kubectl(through), self.start_measuring_pod(through));
        let logs = logs.args(["logs", "--follow", MEASURING_POD]);
        Some(Measuring::in_pod(logs, delete))
    }

    fn failed_heartbeats(&self) -> Vec<(String, u64)> {
        let joined = self.members.iter().map(|member| member.name.as_str());
        let count = |name: &str| (name.to_owned(), self.nodes[name].failed_heartbeats());
        joined.chain([WORKER]).map(count).collect()
    }
}
