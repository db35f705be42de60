//! A control plane whose apiservers are stand-ins, for what needs many runs with real agents and
//! a real balancer. It starts in a second and idles for free, so many run side by side.
//!
//! A stand-in has a certificate of its own, /readyz, and only the API that an agent reads.

mod apiserver;
mod clients;
mod container;
mod objects;
mod serve;
mod workers;

pub use serve::tls;

use std::fmt::Write as _;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

pub use apiserver::{StandInApiserver, Startup};
pub use clients::{Requests, Served, Watches};
pub use container::IMAGE;
use objects::Objects;
use serde_json::Value;

use super::member::kubelet_conf;
use super::{
    API_PORT, Agent, AgentBuilder, BALANCER_V4, Ca, Cli, Host, Standalone, feed, program, run,
    scratch, wait_until,
};

const ENDPOINT_NAME: &str = "api.lab.test";

pub struct StandIns {
    pub members: Vec<StandIn>,
}

/// One member.
pub struct StandIn {
    pub name: String,
    pub host: Host,
    pub apiserver: StandInApiserver,
    dir: PathBuf,
    objects: Arc<Objects>,
}

impl StandIns {
    /// Ready members cp1, cp2 and so on, whose endpoint is the bridge's address.
    pub fn start(members: u8) -> Self {
        Self::behind(members, &[BALANCER_V4])
    }

    /// The same, with an endpoint that has these addresses.
    pub fn behind(members: u8, endpoint: &[Ipv4Addr]) -> Self {
        Self::on((11..11 + members).map(Host::add), endpoint)
    }

    /// As [`Self::start`], but all serve with the first member's certificate.
    pub fn with_one_certificate(members: u8) -> Self {
        Self::build((11..11 + members).map(Host::add), &[BALANCER_V4], true)
    }

    /// A cluster with an authority of its own, on these hosts.
    pub fn on(hosts: impl IntoIterator<Item = Host>, endpoint: &[Ipv4Addr]) -> Self {
        Self::build(hosts, endpoint, false)
    }

    fn build(hosts: impl IntoIterator<Item = Host>, endpoint: &[Ipv4Addr], shares: bool) -> Self {
        let (ca, endpoint) = (Ca::new("kubernetes"), name_for(endpoint));
        let mut first = None;
        let server = format!("https://{endpoint}:{API_PORT}");
        let objects = Arc::new(Objects::new(&server));
        let member = |(host, number): (Host, u8)| {
            let name = format!("cp{number}");
            let dir = scratch(&name);
            let (pem, user) = (dir.join("kubelet.pem"), format!("system:node:{name}"));
            fs::write(&pem, ca.client(&user, "system:nodes").combined()).unwrap();
            let kubeconfig = kubelet_conf(&name, &server, &ca.cert, &pem);
            fs::write(dir.join("kubelet.conf"), kubeconfig).unwrap();
            let names = ["kubernetes", &name, &endpoint, &host.v4.to_string()];
            let own = ca.server("kube-apiserver", &names);
            let identity = if shares {
                first.get_or_insert(own)
            } else {
                &own
            };
            objects.create_node(&name);
            StandIn {
                apiserver: StandInApiserver::start(&name, &host, identity, &objects),
                objects: objects.clone(),
                name,
                host,
                dir,
            }
        };
        let members = hosts.into_iter().zip(1..).map(member).collect();
        Self { members }
    }

    /// An agent on each member, with these flags and no other setting.
    pub fn agents(&self, flags: &[&str]) -> Vec<Agent> {
        let start = |member: &StandIn| member.agent().args(flags).start();
        self.members.iter().map(start).collect()
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.members.iter().map(StandIn::address).collect()
    }

    /// HAProxy's configuration for every member. `backend` has the lines before the servers.
    pub fn haproxy(&self, backend: &str) -> String {
        self.haproxy_for((0..self.members.len()).map(|index| (index, "")), backend)
    }

    /// The same for some members, each with words for the end of its line.
    pub fn haproxy_for<'a>(
        &self,
        servers: impl IntoIterator<Item = (usize, &'a str)>,
        backend: &str,
    ) -> String {
        let mut config = format!(
            "defaults
  mode tcp
  load-server-state-from-file global
  timeout connect 5s
  timeout client 1h
  timeout server 1h
frontend front
  bind :{API_PORT}
  default_backend api
backend api
{backend}
"
        );
        for (index, words) in servers {
            let member = &self.members[index];
            let (name, address) = (&member.name, member.address());
            writeln!(config, "  server {name} {address} {words}").unwrap();
        }
        config
    }

    /// Whether the members can connect to a balancer on the calling thread's host.
    pub fn set_reach(&self, can_reach: bool) {
        let members: Vec<_> = (self.members.iter())
            .map(|member| member.host.v4.to_string())
            .collect();
        let (members, verdict) = (members.join(","), if can_reach { "accept" } else { "drop" });
        let script = format!(
            "add table ip lab_reach
             add chain ip lab_reach input {{ type filter hook input priority 0; }}
             flush chain ip lab_reach input
             add rule ip lab_reach input ip saddr {{ {members} }} tcp dport {API_PORT} {verdict}\n"
        );
        feed(program("nft").args(["-f", "-"]), &script);
    }
}

/// Whether a status is that of an agent in the pool that has found a regular check.
pub fn knows_a_checker(status: &Value) -> bool {
    let checkers = status["balancer"]["checkers"].as_object();
    status["pool"] == "in" && checkers.is_some_and(|checkers| !checkers.is_empty())
}

/// With no address the endpoint is each member's own apiserver. Several need a name.
fn name_for(addresses: &[Ipv4Addr]) -> String {
    match addresses {
        [] => Ipv4Addr::LOCALHOST.to_string(),
        [only] => only.to_string(),
        _ => {
            let hosts = scratch("hosts").join("hosts");
            let line = |address| format!("{address} {ENDPOINT_NAME}\n");
            fs::write(&hosts, addresses.iter().map(line).collect::<String>()).unwrap();
            let mut mount = program("mount");
            run(mount.args(["-n", "--bind"]).arg(hosts).arg("/etc/hosts"));
            ENDPOINT_NAME.to_owned()
        }
    }
}

impl StandIn {
    /// An agent that is told nothing about the monitor.
    pub fn agent(&self) -> AgentBuilder {
        let kubeconfig = self.dir.join("kubelet.conf");
        AgentBuilder::on(&self.name, &self.host, &self.dir, kubeconfig).without_timing()
    }

    /// Gives its host a kubelet, with this member's credential at the usual paths. From then on its
    /// apiserver runs only while a container of [`IMAGE`] does.
    pub fn under_a_kubelet(&self) -> Standalone {
        const PEM: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
        self.apiserver.follow_containers();
        let node = Standalone::boot(&self.name, &self.host);
        node.runtime.import(container::image().archive());
        let own = self.dir.join("kubelet.pem");
        fs::create_dir_all("/var/lib/kubelet/pki").unwrap();
        fs::copy(&own, PEM).unwrap();
        let kubeconfig = fs::read_to_string(self.dir.join("kubelet.conf")).unwrap();
        let kubeconfig = kubeconfig.replace(own.to_str().unwrap(), PEM);
        fs::write("/etc/kubernetes/kubelet.conf", kubeconfig).unwrap();
        node
    }

    pub fn address(&self) -> SocketAddr {
        (self.host.v4, API_PORT).into()
    }

    pub fn set_cordon(&self, is_cordoned: bool) {
        self.objects.set_cordon(&self.name, is_cordoned);
    }

    /// Cordons it and evicts its guard, as Cluster API does. The stop may come when the guard exits.
    pub fn evict_guard(&self, agent: &Agent, flags: &[&str]) -> Cli {
        let guard = agent.spawn_cli(&[&["guard"], flags].concat());
        wait_until("the guard to start", || !guard.stdout().is_empty());
        self.set_cordon(true);
        guard.terminate();
        guard
    }

    /// Cuts the power: no reset tells its clients. Drop its agent afterwards.
    pub fn power_off(&self) {
        self.host.disconnect();
        self.apiserver.power_off();
    }

    /// A new host with a new Node and no state takes its place. Start an agent afterwards.
    pub fn power_on(&self) {
        self.host.nft("flush ruleset");
        let _ = fs::remove_dir_all(self.dir.join("state"));
        self.objects.create_node(&self.name);
        self.apiserver.power_on();
    }

    /// Takes a member that has no power out of the Endpoints, sooner than its lease would.
    pub fn delist(&self) {
        self.objects.set_listed(self.host.v4, false);
    }
}
