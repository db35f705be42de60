//! A real kube-proxy.

use std::path::Path;

use serde_json::json;

use super::{Host, Process, scratch};

/// It writes its rules in that mode, and again after each `period`.
pub fn kube_proxy(
    host: &Host,
    node: &str,
    (mode, period): (&str, &str),
    kubeconfig: &Path,
) -> Process {
    // The zeros keep it from setting the machine's conntrack limits.
    let config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1", "kind": "KubeProxyConfiguration",
        "mode": mode, "hostnameOverride": node, "oomScoreAdj": 0,
        "clientConnection": {"kubeconfig": kubeconfig},
        "conntrack": {"maxPerCore": 0, "min": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "iptables": {"syncPeriod": period, "localhostNodePorts": false},
        "nftables": {"syncPeriod": period},
    });
    let file = scratch("kube-proxy").join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = host.command("kube-proxy");
    Process::spawn("kube-proxy", command.arg("--config").arg(&file))
}
