//! One control-plane machine: its apiserver, its Node, and the files that kubeadm leaves on it.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::cluster::Shared;
use super::{
    API_PORT, AgentBuilder, Api, Apiserver, BALANCER_V4, BALANCER_V6, Ca, Etcd, Host, Identity,
    Key, VIP, YEAR, apiserver, scratch, write_atomically,
};

pub struct Member {
    /// `cp1`, `cp2` and so on. Also the name of its Node, and of its server in the balancer.
    pub name: String,
    /// The address that it advertises. Its host has one of each family.
    pub ip: IpAddr,
    pub host: Host,
    pub apiserver: Apiserver,
    /// The etcd that its apiserver uses: its own, or the lab's shared one.
    pub etcd: Arc<Etcd>,
    /// Its own files.
    pub dir: PathBuf,
    /// Its `kubelet.conf`.
    pub kubeconfig: PathBuf,
    shared: Arc<Shared>,
}

impl Member {
    pub(super) fn new(name: &str, host: Host, etcd: Arc<Etcd>, shared: &Arc<Shared>) -> Self {
        let dir = scratch(name);
        let pki = dir.join("pki");
        fs::create_dir(&pki).unwrap();
        shared.write_files(&pki);
        let mut flags = apiserver::flags(&host, shared.family, &etcd.url());
        flags.extend_from_slice(&shared.apiserver_flags);
        let member = Self {
            name: name.to_owned(),
            ip: host.ip(shared.family),
            apiserver: Apiserver::new(name, &host, &pki, flags, shared.admin.clone()),
            host,
            etcd,
            kubeconfig: dir.join("kubelet.conf"),
            dir,
            shared: shared.clone(),
        };
        member
            .serving_certificate(&shared.ca)
            .write(&pki, "apiserver");
        member.rotate_kubelet_certificate(&member.kubelet_certificate(&shared.ca, Key::Ec));
        member.write_kubeconfig(&format!("https://{}", shared.endpoint), &shared.ca.cert);
        member
    }

    /// An agent for this member, to be configured and started.
    pub fn agent(&self) -> AgentBuilder {
        AgentBuilder::new(self)
    }

    pub fn address(&self, port: u16) -> SocketAddr {
        SocketAddr::new(self.ip, port)
    }

    /// An administrator's client that only talks to this member.
    pub fn api(&self) -> Api {
        let server = self.address(API_PORT);
        Api::new(&self.shared.client, &[server], self.apiserver.admin())
    }

    /// Cuts the power: no reset tells its clients. Drop or kill its agent afterwards. To bring it
    /// back, reconnect its host and start its programs.
    pub fn power_off(&self) {
        self.host.disconnect();
        self.apiserver.kill();
        if self.etcd.host.v4 == self.host.v4 {
            self.etcd.kill();
        }
    }

    /// Registers a Ready Node with kubeadm's labels and taint.
    pub fn create_node(&self) -> Value {
        let role = "node-role.kubernetes.io/control-plane";
        let node = json!({
            "metadata": {"name": self.name, "labels": {
                "kubernetes.io/hostname": self.name,
                "kubernetes.io/os": "linux",
                role: "",
                "node.kubernetes.io/exclude-from-external-load-balancers": "",
            }},
            "status": {
                "addresses": [
                    {"type": "InternalIP", "address": self.ip},
                    {"type": "Hostname", "address": self.name},
                ],
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            },
        });
        self.shared.api.create("/api/v1/nodes", &node);
        // This also removes admission's not-ready taint, as the missing node controller would.
        let taints = json!({"spec": {"taints": [{"key": role, "effect": "NoSchedule"}]}});
        self.shared.api.patch_node(&self.name, &taints)
    }

    pub fn delete_node(&self) {
        self.shared.api.delete(&self.node_path());
    }

    pub fn node_path(&self) -> String {
        format!("/api/v1/nodes/{}", self.name)
    }

    /// Creates a Pod on this member and reports it as running. Returns its path.
    pub fn create_pod(&self, namespace: &str, name: &str) -> String {
        let api = &self.shared.api;
        api.ensure_service_account(namespace, "default");
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let containers = json!([{"name": "main", "image": "never-pulled"}]);
        // An older apiserver would wait for a token that no controller makes here.
        let spec = json!({
            "nodeName": self.name, "containers": containers, "automountServiceAccountToken": false,
        });
        api.create(&pods, &json!({"metadata": {"name": name}, "spec": spec}));
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let status = json!({"status": {"phase": "Running", "conditions": conditions}});
        api.patch(&format!("{pods}/{name}/status"), &status);
        format!("{pods}/{name}")
    }

    /// A bearer token with the kubelet's identity.
    pub fn kubelet_token(&self) -> String {
        Shared::kubelet_token(&self.name)
    }

    /// A new client certificate with the kubelet's identity.
    pub fn kubelet_certificate(&self, ca: &Ca, key: Key) -> Identity {
        let user = format!("system:node:{}", self.name);
        ca.client_with(&user, "system:nodes", key, SystemTime::now() + YEAR)
    }

    /// The symbolic link that `kubelet.conf` names as both certificate and key.
    pub fn kubelet_pem(&self) -> PathBuf {
        self.dir.join("kubelet-client-current.pem")
    }

    /// Does what a kubelet does: writes a new file, then moves the link to it.
    pub fn rotate_kubelet_certificate(&self, identity: &Identity) {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("kubelet-client-{}.pem", NEXT.fetch_add(1, Relaxed));
        let (file, link) = (self.dir.join(name), self.dir.join("updated.pem"));
        fs::write(&file, identity.combined()).unwrap();
        symlink(file, &link).unwrap();
        fs::rename(link, self.kubelet_pem()).unwrap();
    }

    /// Replaces `kubelet.conf`. At first it names the balancer and the lab's authority.
    pub fn write_kubeconfig(&self, server: &str, ca_pem: &str) {
        let text = kubelet_conf(&self.name, server, ca_pem, &self.kubelet_pem());
        write_atomically(&self.kubeconfig, text);
    }

    /// A serving certificate with kubeadm's names, which leave out 127.0.0.1 and localhost.
    pub fn serving_certificate(&self, ca: &Ca) -> Identity {
        let service = apiserver::service_ip(self.shared.family);
        let addresses = [
            service,
            self.ip,
            BALANCER_V4.into(),
            BALANCER_V6.into(),
            VIP.into(),
        ];
        let addresses = addresses.map(|address| address.to_string());
        let mut names = vec![
            self.name.as_str(),
            "kubernetes",
            "kubernetes.default",
            "kubernetes.default.svc",
            "kubernetes.default.svc.cluster.local",
        ];
        names.extend(addresses.iter().map(String::as_str));
        ca.server("kube-apiserver", &names)
    }

    /// Restarts its apiserver so that it serves with, and accepts only, another authority. The
    /// kubelet's files stay as they are, and from then on only [`Self::api`] reaches it.
    pub fn restart_with_ca(&self, ca: &Ca) {
        self.apiserver.kill();
        let pki = &self.apiserver.pki;
        self.serving_certificate(ca).write(pki, "apiserver");
        write_atomically(&pki.join("ca.crt"), &ca.cert);
        self.apiserver.set_admin(Shared::admin(ca));
        self.apiserver.start();
    }
}

pub(super) fn kubelet_conf(node: &str, server: &str, ca_pem: &str, pem: &Path) -> String {
    let (ca, pem) = (BASE64_STANDARD.encode(ca_pem), pem.display());
    format!(
        "apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: {server}
  name: kubernetes
contexts:
- context:
    cluster: kubernetes
    user: system:node:{node}
  name: system:node:{node}@kubernetes
current-context: system:node:{node}@kubernetes
kind: Config
users:
- name: system:node:{node}
  user:
    client-certificate: {pem}
    client-key: {pem}
"
    )
}
