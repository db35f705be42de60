//! A real kube-proxy that hears everything late.

use std::time::Duration;
use std::{fs, thread};

use crate::hosted::kubectl::Kubectl;
use crate::lab::{self, API_PORT, BALANCER_V4, Host, Kubeadm, Process, Relay};

pub struct Proxy {
    relay: Relay,
    host: Host,
    process: Process,
}

impl Proxy {
    /// It reaches the apiserver through a relay, which has no lag at first.
    pub fn start(node: &Kubeadm, kubectl: &Kubectl) -> Self {
        let apiserver = node.host.v4;
        let folder = lab::scratch("kube-proxy");
        let direct = fs::read_to_string(&kubectl.kubeconfig).unwrap();
        let relay = format!("//{BALANCER_V4}:{API_PORT}\n    tls-server-name: kubernetes");
        let relayed = direct.replace(&format!("//{apiserver}:{API_PORT}"), &relay);
        fs::write(folder.join("kubeconfig"), relayed).unwrap();
        Self {
            relay: Relay::start((BALANCER_V4, API_PORT).into(), (apiserver, API_PORT).into()),
            host: node.host.clone(),
            process: lab::kube_proxy(
                &node.host,
                Kubeadm::NAME,
                ("iptables", "30s"),
                &folder.join("kubeconfig"),
            ),
        }
    }

    pub fn set_lag(&self, lag: Duration) {
        self.relay.set_lag(lag);
    }

    /// Whether its rules lead to this Pod.
    pub fn sends_to(&self, ip: &str) -> bool {
        self.process.assert_running();
        let rules = self.host.run("iptables-save", &["-t", "nat"]);
        // A poll every moment would starve the apiservers.
        thread::sleep(Duration::from_millis(200));
        rules.contains(&format!("--to-destination {ip}:"))
    }
}
