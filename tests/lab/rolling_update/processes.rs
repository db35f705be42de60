//! Members whose programs are plain processes. A thread stands in for each one's kubelet.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::json;

use super::{Cluster, Machine, Measuring};
use crate::apiserver::service_ip;
use crate::{
    API_PORT, Agent, Cli, Etcd, Family, Host, KUBELET_PORT, Lab, LoadBalancer, Member, Process,
    Restarter, VIP, WAIT_LIMIT, kube_proxy, wait_for, wait_until,
};

/// Aims `drainward measure` at the `kubernetes` Service.
pub const SERVICE_SERVER: &str = "--server=https://10.96.0.1:443";
const API_SERVICE_PORT: u16 = 443;

pub struct Processes {
    members: Vec<Running>,
    /// The host of the Service's clients, and its kube-proxy.
    worker: Option<(Host, Process)>,
    agent_flags: Option<Vec<String>>,
    kubeconfig: PathBuf,
    next_number: u8,
    lab: Lab,
}

struct Running {
    _kubelet: Restarter,
    agent: Option<Agent>,
    guard: Option<Cli>,
    member: Arc<Member>,
}

impl Processes {
    /// Apiservers and etcd only.
    pub fn start(balancer: &dyn LoadBalancer) -> Self {
        Self::start_with(balancer, false)
    }

    /// Also a controller-manager on each member, and a worker with kube-proxy.
    pub fn start_in_full(balancer: &dyn LoadBalancer) -> Self {
        Self::start_with(balancer, true)
    }

    fn start_with(balancer: &dyn LoadBalancer, in_full: bool) -> Self {
        let builder = Lab::builder().members(3).stacked_etcd().endpoint(VIP);
        let mut lab = builder.patched_by_install().start();
        let members = std::mem::take(&mut lab.members);
        for member in &members {
            balancer.add(&member.name, &member.host);
        }
        let kubeconfig = lab.admin_kubeconfig(lab.balancer_address());
        let mut cluster = Self {
            members: Vec::new(),
            worker: in_full.then(|| start_worker(&lab, &kubeconfig)),
            agent_flags: None,
            kubeconfig,
            next_number: 4,
            lab,
        };
        for member in members {
            cluster.keep_running(member, None);
        }
        if in_full {
            let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";
            wait_for("a leader", WAIT_LIMIT, || cluster.lab.api.find(lease));
        }
        cluster
    }

    fn keep_running(&mut self, member: Member, agent: Option<Agent>) {
        let member = Arc::new(member);
        // As with kubeadm, a controller-manager uses its own member's apiserver.
        let local = self.lab.admin_kubeconfig(member.address(API_PORT));
        self.members.push(Running {
            _kubelet: Restarter::start(member.clone(), self.worker.is_some().then_some(local)),
            guard: agent.as_ref().map(start_guard),
            agent,
            member,
        });
    }

    fn index_of(&self, machine: &Machine) -> usize {
        let mut members = self.members.iter();
        members
            .position(|one| one.member.name == machine.name)
            .unwrap()
    }
}

pub fn start_worker(lab: &Lab, kubeconfig: &Path) -> (Host, Process) {
    let host = Host::add(101);
    // Agents know a Node by its kubelet's port.
    let kubelet = host.enter(|| TcpListener::bind((host.v4, KUBELET_PORT)).unwrap());
    std::thread::spawn(move || kubelet.incoming().for_each(drop));
    let addresses = json!([{"type": "InternalIP", "address": host.v4}]);
    let node = json!({"metadata": {"name": "worker"}, "status": {"addresses": addresses}});
    lab.api.create("/api/v1/nodes", &node);
    let proxy = kube_proxy(&host, "worker", ("nftables", "30s"), kubeconfig);
    wait_until("kube-proxy to serve the Service", || {
        host.connect((service_ip(Family::V4), API_SERVICE_PORT))
            .is_ok()
    });
    (host, proxy)
}

fn start_agent(member: &Member, flags: &[String]) -> Agent {
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    member.agent().without_timing().args(&flags).start()
}

fn start_guard(agent: &Agent) -> Cli {
    agent.spawn_cli(&["guard", "--grace-period=300s"])
}

impl Cluster for Processes {
    fn members(&self) -> Vec<Machine> {
        let machine = |Running { member, .. }: &Running| Machine {
            name: member.name.clone(),
            host: member.host.clone(),
        };
        self.members.iter().map(machine).collect()
    }

    fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    fn install(&mut self, flags: &[String]) {
        if self.worker.is_some() {
            self.lab.apply_service_policy();
        }
        for running in &mut self.members {
            self.lab.allow_leaving(&running.member);
            let agent = running.agent.insert(start_agent(&running.member, flags));
            running.guard = Some(start_guard(agent));
        }
        self.agent_flags = Some(flags.to_vec());
    }

    fn boot(&mut self) -> Machine {
        self.next_number += 1;
        Machine::add(self.next_number - 1)
    }

    fn join(&mut self, machine: &Machine) {
        let all = [self.members(), vec![machine.clone()]].concat();
        let hosts: Vec<_> = all
            .iter()
            .map(|one| (one.name.as_str(), &one.host))
            .collect();
        let etcd = Etcd::new(&machine.name, &machine.host, &hosts);
        let member = self.lab.new_member(&machine.name, &machine.host, etcd);
        let agent = (self.agent_flags.as_ref()).map(|flags| start_agent(&member, flags));
        member.etcd.join(&self.members[0].member.etcd);
        member.apiserver.start();
        self.lab.api.set_server(member.address(API_PORT));
        member.create_node();
        if agent.is_some() {
            self.lab.allow_leaving(&member);
        }
        self.keep_running(member, agent);
    }

    fn drain(&mut self, machine: &Machine, _through: &Machine) -> Option<Cli> {
        self.lab.api.cordon(&machine.name);
        let index = self.index_of(machine);
        let guard = self.members[index].guard.take()?;
        guard.terminate();
        Some(guard)
    }

    fn power_off(&mut self, machine: &Machine) {
        machine.host.disconnect();
        self.members.remove(self.index_of(machine));
    }

    fn agent_log(&self, machine: &Machine) -> String {
        let agent = self.members[self.index_of(machine)].agent.as_ref();
        agent.map(|agent| agent.log()).unwrap_or_default()
    }

    fn etcdctl(&self, machine: &Machine) -> Command {
        let mut command = machine.host.command("etcdctl");
        command.arg(format!(
            "--endpoints={}",
            self.members[self.index_of(machine)].member.etcd.url()
        ));
        command
    }

    fn measure_service(&self, _through: &Machine) -> Option<Measuring> {
        let (host, _) = self.worker.as_ref()?;
        Some(Measuring::on(host, &self.kubeconfig, &[SERVICE_SERVER]))
    }

    fn failed_heartbeats(&self) -> Vec<(String, u64)> {
        Vec::new()
    }
}
