//! One of several kubeadm nodes, each with files and processes of its own.

use std::fs;

use super::{Files, KUBELET_CONFIG, Runtime, System};
use crate::{Cli, Host, Process, WAIT_LIMIT, scratch};

/// Dropping it ends all its processes.
pub struct Node {
    pub system: System,
    pub runtime: Runtime,
    kubelet: Process,
}

impl Node {
    /// A machine with containerd, and a kubelet that waits for kubeadm.
    pub fn boot(name: &str, host: &Host) -> Self {
        let system = System::separate(name, host);
        Files::shield(&system);
        let runtime = Runtime::start(name, &system);
        // In systemd's place.
        let service = format!(
            "while sleep 0.5; do [ ! -f {KUBELET_CONFIG} ] || kubelet --config={KUBELET_CONFIG} \
             --kubeconfig=/etc/kubernetes/kubelet.conf --node-ip={} --oom-score-adj=0 \
             --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf; done",
            host.v4
        );
        let mut shell = system.command("sh");
        let kubelet = Process::spawn(&format!("{name}-kubelet"), shell.args(["-c", &service]));
        Self {
            system,
            runtime,
            kubelet,
        }
    }

    /// Runs `kubeadm init` or `kubeadm join` with this configuration.
    pub fn kubeadm(&self, verb: &str, config: &str) {
        let file = scratch("kubeadm").join("kubeadm.yaml");
        fs::write(&file, config).unwrap();
        let mut command = self.system.command("kubeadm");
        let kubeadm = Cli::spawn(command.args([verb, "--config"]).arg(file));
        kubeadm.wait_within(8 * WAIT_LIMIT).ok();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.system.path(path)).unwrap()
    }

    /// How often the kubelet has failed to renew its Lease or to report its status.
    pub fn failed_heartbeats(&self) -> u64 {
        const FAILURES: [&str; 3] = [
            "Failed to update lease",
            "Failed to ensure lease exists",
            "Error updating node status",
        ];
        let log = self.kubelet.log();
        let counts = FAILURES.map(|words| log.matches(words).count() as u64);
        counts.iter().sum()
    }
}
