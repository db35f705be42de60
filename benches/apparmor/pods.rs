//! The member's Pods as `drainward manifest` gives them, and their processes as the kernel shows them.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{Host, drainward, run, stand_in};

pub const GUARD: &str = "drainward-guard";
/// The balancer's monitor.
pub const TIMING: [&str; 4] = [
    "--check-interval=2s",
    "--check-fall=2",
    "--check-rise=2",
    "--check-timeout=4s",
];

fn manifest(kind: &str) -> Value {
    let text = run(drainward().args(["manifest", kind]).args(TIMING));
    serde_saphyr::from_str(&text).unwrap()
}

fn on_the_hosts_network(name: &str, mut spec: Value) -> Value {
    spec["hostNetwork"] = true.into();
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

pub fn agent() -> Value {
    manifest("static-pod")
}

/// The agent with nothing said of AppArmor, so that it gets the runtime's default profile.
pub fn confined_agent() -> Value {
    let mut pod = agent();
    pod["metadata"]["annotations"].take();
    pod["spec"]["containers"][0]["securityContext"]["appArmorProfile"].take();
    pod
}

/// A stand-in, with the hook and the flags.
pub fn apiserver() -> Value {
    let mut spec = manifest("kubeadm-patch")["spec"].take();
    spec["containers"][0]["image"] = stand_in::IMAGE.into();
    on_the_hosts_network("kube-apiserver", spec)
}

pub fn guard() -> Value {
    let mut spec = manifest("guard")["spec"]["template"]["spec"].take();
    // A kubelet with no apiserver has no labels.
    spec["affinity"].take();
    on_the_hosts_network(GUARD, spec)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Running {
    pub pid: u32,
    parent: u32,
    command: Vec<String>,
    /// Its AppArmor profile, and that profile's mode.
    pub profile: String,
}

/// What runs in the host's network.
pub struct Processes(Vec<Running>);

impl Processes {
    pub fn on(host: &Host) -> Self {
        let network = host.enter(|| fs::read_link("/proc/thread-self/ns/net").unwrap());
        let read = |pid: u32| {
            let text = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).ok();
            (fs::read_link(format!("/proc/{pid}/ns/net")).ok()? == network).then_some(())?;
            let status = text("status")?;
            let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"));
            Some(Running {
                pid,
                parent: parent?.trim().parse().ok()?,
                command: text("cmdline")?.split('\0').map(Into::into).collect(),
                profile: text("attr/current")?.trim_end().into(),
            })
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Self(pids.filter_map(read).collect())
    }

    /// The one whose command starts with these words.
    pub fn find(&self, words: &[&str]) -> Option<Running> {
        let is_it = |one: &&Running| one.command.iter().take(words.len()).eq(words);
        self.0.iter().find(is_it).cloned()
    }

    /// The apiserver, and the process of its Pod's sandbox.
    pub fn apiserver(&self) -> Option<(Running, Running)> {
        let apiserver = self.find(&["kube-apiserver"])?;
        let is_it = |one: &&Running| one.parent == apiserver.parent && one.command[0] == "pause";
        let sandbox = self.0.iter().find(is_it)?.clone();
        Some((apiserver, sandbox))
    }
}
