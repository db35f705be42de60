//! Puts the members together and starts them.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::KeyPair;
use rustls::ClientConfig;
use serde_json::{Value, json};

use super::{
    API_PORT, Api, BalancerBuilder, Ca, Etcd, Family, Host, Member, Monitor, Traffic, cluster_info,
    drainward, run, scratch, turn, wait_until,
};

/// A running control plane. The next one can start when this one and its agents are dropped.
pub struct Lab {
    pub members: Vec<Member>,
    /// An administrator on the client host, who goes straight to any member that answers.
    pub api: Arc<Api>,
    /// A host that is neither a member nor the balancer.
    pub client: Host,
    pub ca: Ca,
    pub family: Family,
    shared: Arc<Shared>,
}

impl Lab {
    /// One member with its Node, on IPv4.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> LabBuilder {
        LabBuilder {
            members: 1,
            family: Family::V4,
            endpoint: None,
            endpoint_port: API_PORT,
            stacked_etcd: false,
            nodes: true,
            stopped: Vec::new(),
            apiserver_flags: Vec::new(),
        }
    }

    #[track_caller]
    pub fn member(&self, name: &str) -> &Member {
        let member = self.members.iter().find(|member| member.name == name);
        member.expect("members are named cp1, cp2 and so on")
    }

    /// The files of one more member, which is not started and not among [`Self::members`].
    pub(super) fn new_member(&self, name: &str, host: &Host, etcd: Etcd) -> Member {
        Member::new(name, host.clone(), Arc::new(etcd), &self.shared)
    }

    /// A balancer for all members, to be configured and started.
    pub fn balancer(&self, monitor: Monitor) -> BalancerBuilder {
        BalancerBuilder::new(&self.members, monitor)
    }

    pub fn balancer_address(&self) -> SocketAddr {
        self.shared.endpoint
    }

    /// New connections from the client host through the balancer, this many a second.
    pub fn traffic(&self, rate: u32) -> Traffic {
        let tls = self.shared.admin.clone();
        Traffic::start(&self.client, self.balancer_address(), tls, rate)
    }

    /// Writes an administrator's kubeconfig, for kubectl and its like.
    pub fn admin_kubeconfig(&self, server: SocketAddr) -> PathBuf {
        let admin = self.ca.client("kubernetes-super-admin", "system:masters");
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": format!("https://{server}"),
                "tls-server-name": server.ip().is_loopback().then_some("kubernetes"),
                "certificate-authority-data": BASE64_STANDARD.encode(&self.ca.cert),
            }}],
            "users": [{"name": "admin", "user": {
                "client-certificate-data": BASE64_STANDARD.encode(admin.cert),
                "client-key-data": BASE64_STANDARD.encode(admin.key),
            }}],
        });
        let path = scratch("admin").join("admin.conf");
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// Applies `drainward manifest service-policy`. With it alone, a member leaves the Service only
    /// at SIGTERM.
    pub fn apply_service_policy(&self) {
        self.create_all(&service_policy(&[]));
    }

    /// Grants the right that `install` does.
    pub fn allow_leaving(&self, member: &Member) {
        let mut right = service_policy(&[may_leave(&member.name, member.ip)]);
        self.create_all(&right.split_off(service_policy(&[]).len()));
    }

    fn create_all(&self, objects: &[Value]) {
        for object in objects {
            let [version, kind] = ["apiVersion", "kind"].map(|key| object[key].as_str().unwrap());
            let plural = format!("{kind}s").to_lowercase().replace("ys", "ies");
            let scope = match object["metadata"]["namespace"].as_str() {
                Some(namespace) => format!("{version}/namespaces/{namespace}"),
                None => version.to_owned(),
            };
            self.api.create(&format!("/apis/{scope}/{plural}"), object);
        }
    }

    /// Waits until Endpoints `default/kubernetes` lists every member whose apiserver runs.
    pub fn wait_endpoints(&self) {
        wait_until("the running members to be in Endpoints", || {
            let listed = self.api.endpoints();
            let mut running = self.members.iter().filter(|m| m.apiserver.is_running());
            running.all(|member| listed.contains(&member.ip.to_string()))
        });
    }
}

fn service_policy(flags: &[String]) -> Vec<Value> {
    let manifest = run(drainward().args(["manifest", "service-policy"]).args(flags));
    serde_saphyr::from_multiple(&manifest).unwrap()
}

/// The flag of `drainward manifest`.
pub fn may_leave(node: &str, address: IpAddr) -> String {
    format!("--may-leave={node}={address}")
}

pub struct LabBuilder {
    members: u8,
    family: Family,
    endpoint: Option<IpAddr>,
    endpoint_port: u16,
    stacked_etcd: bool,
    nodes: bool,
    stopped: Vec<String>,
    apiserver_flags: Vec<String>,
}

impl LabBuilder {
    pub fn members(mut self, count: u8) -> Self {
        self.members = count;
        self
    }

    /// Members advertise their IPv6 addresses.
    pub fn ipv6(mut self) -> Self {
        self.family = Family::V6;
        self
    }

    /// The address that kubeconfigs and `cluster-info` name, if it is not the bridge's.
    pub fn endpoint(mut self, address: impl Into<IpAddr>) -> Self {
        self.endpoint = Some(address.into());
        self
    }

    pub fn endpoint_port(mut self, port: u16) -> Self {
        self.endpoint_port = port;
        self
    }

    /// Each member runs an etcd of its own, instead of all sharing one on another host.
    pub fn stacked_etcd(mut self) -> Self {
        self.stacked_etcd = true;
        self
    }

    pub fn without_nodes(mut self) -> Self {
        self.nodes = false;
        self
    }

    /// Leaves this member's apiserver for the test to start, and its Node for the test to create.
    pub fn stopped(mut self, member: &str) -> Self {
        self.stopped.push(member.to_owned());
        self
    }

    pub fn apiserver_flag(mut self, flag: &str) -> Self {
        self.apiserver_flags.push(flag.to_owned());
        self
    }

    /// Gives the apiservers the flags of `drainward manifest kubeadm-patch`. They do nothing until
    /// an apiserver is signalled.
    pub fn patched(self) -> Self {
        self.patched_with(&[])
    }

    /// With the short delay that `install` gives, for members that may leave the Service.
    pub fn patched_by_install(self) -> Self {
        self.patched_with(&[may_leave("any", crate::BALANCER_V4.into())])
    }

    /// The same for the settings that these flags give.
    pub fn patched_with(mut self, flags: &[String]) -> Self {
        let patch = run(drainward().args(["manifest", "kubeadm-patch"]).args(flags));
        let words = patch.split([' ', '"', '\'', ',', '\n', ']']);
        let flags = words.filter(|word| word.starts_with("--shutdown-") && word.contains('='));
        self.apiserver_flags.extend(flags.map(String::from));
        self
    }

    /// Returns when the members are ready and in Endpoints, and their Nodes exist.
    pub fn start(self) -> Lab {
        let lab = self.assemble();
        let started: Vec<_> = (lab.members.iter())
            .filter(|member| !self.stopped.contains(&member.name))
            .collect();
        assert_eq!(
            started.len() + self.stopped.len(),
            lab.members.len(),
            "{:?} are not all members",
            self.stopped
        );
        if started.is_empty() {
            return lab;
        }
        thread::scope(|scope| {
            for member in &started {
                scope.spawn(|| {
                    member.etcd.wait_healthy();
                    let _turn = turn::to_start();
                    member.apiserver.start();
                });
            }
        });
        lab.wait_endpoints();
        cluster_info::publish(&lab.api, lab.balancer_address(), &lab.ca);
        if self.nodes {
            for member in started {
                member.create_node();
            }
        }
        lab
    }

    /// Makes the hosts and the files, and starts etcd.
    fn assemble(&self) -> Lab {
        let names: Vec<_> = (1..=self.members).map(|n| format!("cp{n}")).collect();
        let hosts: Vec<_> = (1..=self.members).map(|n| Host::add(10 + n)).collect();
        let etcds = if self.stacked_etcd {
            let stacked: Vec<_> = names.iter().map(String::as_str).zip(&hosts).collect();
            Etcd::start_cluster(&stacked)
        } else {
            Etcd::start_cluster(&[("shared", &Host::add(200))])
        };
        let etcds: Vec<_> = etcds.into_iter().map(Arc::new).collect();

        let (ca, client) = (Ca::new("kubernetes"), Host::add(100));
        let admin = Shared::admin(&ca);
        let address = |host: &Host| SocketAddr::new(host.ip(self.family), API_PORT);
        let servers: Vec<_> = hosts.iter().map(address).collect();
        let endpoint = self.endpoint.unwrap_or(self.family.balancer());
        let shared = Arc::new(Shared {
            api: Arc::new(Api::new(&client, &servers, admin.clone())),
            admin,
            ca: ca.clone(),
            client: client.clone(),
            family: self.family,
            endpoint: SocketAddr::new(endpoint, self.endpoint_port),
            apiserver_flags: self.apiserver_flags.clone(),
            service_account_key: super::key_pair(),
            names: names.clone(),
        });
        let members = (names.iter().zip(hosts).zip(etcds.iter().cycle()))
            .map(|((name, host), etcd)| Member::new(name, host, etcd.clone(), &shared))
            .collect();
        Lab {
            members,
            api: shared.api.clone(),
            client,
            ca,
            family: self.family,
            shared,
        }
    }
}

/// What the members have in common.
pub(super) struct Shared {
    pub api: Arc<Api>,
    pub admin: Arc<ClientConfig>,
    pub ca: Ca,
    pub client: Host,
    pub family: Family,
    pub endpoint: SocketAddr,
    pub apiserver_flags: Vec<String>,
    service_account_key: KeyPair,
    names: Vec<String>,
}

impl Shared {
    pub fn admin(ca: &Ca) -> Arc<ClientConfig> {
        ca.tls(Some(&ca.client("kubernetes-super-admin", "system:masters")))
    }

    pub fn kubelet_token(member: &str) -> String {
        format!("token-of-{member}")
    }

    /// Writes the files that are the same on every member.
    pub fn write_files(&self, pki: &Path) {
        let token = |name: &String| {
            let token = Self::kubelet_token(name);
            format!("{token},system:node:{name},{name},system:nodes")
        };
        let tokens: Vec<_> = self.names.iter().map(token).collect();
        for (name, content) in [
            ("ca.crt", self.ca.cert.clone()),
            ("sa.key", self.service_account_key.serialize_pem()),
            ("sa.pub", self.service_account_key.public_key_pem()),
            ("tokens.csv", tokens.join("\n")),
        ] {
            fs::write(pki.join(name), content).unwrap();
        }
    }
}
