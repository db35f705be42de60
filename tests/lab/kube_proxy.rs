//! A real kube-proxy.

use std::path::Path;

use serde_json::json;

use super::{Host, Process, scratch};

pub fn kube_proxy(host: &Host, node: &str, mode: &str, kubeconfig: &Path) -> Process {
    // The zeros keep it from setting the machine's conntrack limits.
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "mode": mode, "hostnameOverride": node, "oomScoreAdj": 0,
        "clientConnection": {"kubeconfig": kubeconfig},
        "conntrack": {"maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "iptables": {"syncPeriod": "1s", "localhostNodePorts": false},
        "nftables": {"syncPeriod": "1s"},
    });
    let file = scratch("kube-proxy").join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = host.command("kube-proxy");
    Process::spawn("kube-proxy", command.arg("--config").arg(&file))
}
