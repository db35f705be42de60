//! A second member for the node's cluster, so that the node has a peer to leave its clients to.

use std::fs;

use serde_json::Value;

use super::ADMIN;
use crate::{Host, Process, drainward, scratch, turn};

/// An apiserver and its agent as plain processes. It has no Node.
pub struct SecondMember {
    pub host: Host,
    _processes: [Process; 2],
}

impl SecondMember {
    /// Joins the cluster that `kubeadm init` has made. The agent gets these variables.
    pub fn join(settings: &[(&str, &str)]) -> Self {
        let (_turn, host) = (turn::to_start(), Host::add(12));
        let manifest = fs::read_to_string("/etc/kubernetes/manifests/kube-apiserver.yaml");
        let pod: Value = serde_saphyr::from_str(&manifest.unwrap()).unwrap();
        let words = pod["spec"]["containers"][0]["command"].as_array().unwrap();
        let mut apiserver = host.command("kube-apiserver");
        apiserver.args(words[1..].iter().map(|word| word.as_str().unwrap()));
        apiserver.arg(format!("--advertise-address={}", host.v4));

        let mut agent = host.command(drainward().get_program());
        agent.args([
            "run",
            "--node-name=cp2",
            "--kubeconfig",
            ADMIN,
            "--state-dir",
        ]);
        agent.arg(scratch("state")).envs(settings.iter().copied());
        let processes = [
            Process::spawn("cp2-apiserver", &mut apiserver),
            Process::spawn("cp2-agent", &mut agent),
        ];
        processes[1].wait_log(r#"to="serving""#);
        Self {
            host,
            _processes: processes,
        }
    }
}
