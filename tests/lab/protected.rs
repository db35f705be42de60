//! Plain members with all of drainward: agents, the apiservers' flags and the Service policy. A
//! worker with a real kube-proxy stands for the Pods. The caller brings the balancer.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::rolling_update::{Hold, Measuring, SERVICE_SERVER, start_worker};
use super::{
    API_PORT, Agent, Api, BALANCER_V4, Host, Lab, LabBuilder, Member, Process, Relay, Restarter,
    WAIT_LIMIT, drainward, has_settled, run, wait_for, wait_until,
};

const RELAY_PORT: u16 = 6444;

pub struct Protected {
    kubelets: Vec<Mutex<Option<Restarter>>>,
    pub agents: Vec<Agent>,
    pub members: Vec<Arc<Member>>,
    pub worker: Host,
    /// kube-proxy hears of the Service through this, from the last member.
    pub relay: Relay,
    _kube_proxy: Process,
    pub lab: Lab,
}

impl Protected {
    /// As `install` leaves them. The agents get these flags, and no number.
    pub fn start(builder: LabBuilder, flags: &[&str]) -> Self {
        Self::as_by_the_label(builder.patched_by_install(), flags)
    }

    /// The apiservers get no flag, and the members may leave the Service.
    pub fn as_by_the_label(builder: LabBuilder, flags: &[&str]) -> Self {
        let lab = builder.start();
        lab.members.iter().for_each(|one| lab.allow_leaving(one));
        Self::on(lab, flags)
    }

    /// The members leave the Service only at SIGTERM.
    pub fn with_no_member_rights(builder: LabBuilder, flags: &[&str]) -> Self {
        let settings: Vec<_> = flags.iter().map(ToString::to_string).collect();
        Self::on(builder.patched_with(&settings).start(), flags)
    }

    fn on(mut lab: Lab, flags: &[&str]) -> Self {
        lab.apply_service_policy();
        let members: Vec<_> = lab.members.drain(..).map(Arc::new).collect();
        let relayed = SocketAddr::from((BALANCER_V4, RELAY_PORT));
        let relay = Relay::start(relayed, members.last().unwrap().address(API_PORT));
        let (worker, kube_proxy) = start_worker(&lab, &lab.admin_kubeconfig(relayed));
        let agent = |member: &Arc<Member>| member.agent().without_timing().args(flags).start();
        let kubelet = |member: &Arc<Member>| Some(Restarter::start(member.clone(), None)).into();
        Self {
            kubelets: members.iter().map(kubelet).collect(),
            agents: members.iter().map(agent).collect(),
            members,
            worker,
            relay,
            _kube_proxy: kube_proxy,
            lab,
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.members.iter().map(|one| one.name.as_str()).collect()
    }

    /// What `drainward manifest haproxy` prints for these members.
    pub fn recipe(&self) -> String {
        let peers = self.members.iter().map(|one| format!("--peer={}", one.ip));
        run(drainward().args(["manifest", "haproxy"]).args(peers))
    }

    pub fn is_listed(&self, index: usize) -> bool {
        let address = self.members[index].ip.to_string();
        self.lab.api.endpoints().contains(&address)
    }

    /// Waits until this member is listed, and its agent takes it to be in the pool.
    pub fn wait_back(&self, index: usize) {
        wait_for("a member to be back", 3 * WAIT_LIMIT, || {
            sleep(Duration::from_millis(200));
            let status = self.agents[index].status();
            let knows_policy = status["service"]["policy"] == true;
            (status["pool"] == "in" && knows_policy && self.is_listed(index)).then_some(())
        });
    }

    pub fn wait_whole(&self) {
        (0..self.members.len()).for_each(|index| self.wait_back(index));
    }

    /// Waits until each gate knows the balancer.
    pub fn wait_checkers(&self) {
        for agent in &self.agents {
            wait_for("a checker", 3 * WAIT_LIMIT, || {
                has_settled(&agent.status()).then_some(())
            });
        }
    }

    /// Clients of the `kubernetes` Service.
    pub fn pods(&self, load: &[&str]) -> Measuring {
        let kubeconfig = self.lab.admin_kubeconfig(self.lab.balancer_address());
        Measuring::on(
            &self.worker,
            &kubeconfig,
            &[&[SERVICE_SERVER], load].concat(),
        )
    }

    /// Clients of the cluster's endpoint, on this host.
    pub fn clients(&self, host: &Host, load: &[&str]) -> Measuring {
        let kubeconfig = self.lab.admin_kubeconfig(self.lab.balancer_address());
        Measuring::on(host, &kubeconfig, load)
    }

    /// Cordons a member and evicts its guard. `is_up` asks the balancer itself about the member.
    pub fn drain(&self, index: usize, is_up: impl Fn() -> bool) -> Hold {
        let agent = &self.agents[index];
        let guard = agent.spawn_cli(&["guard", "--grace-period=300s"]);
        wait_until("the guard to await its eviction", || {
            catches_sigterm(&guard)
        });
        let api = self.api_beside(index);
        let (began, mut hold) = (Instant::now(), Hold::default());
        api.cordon(&self.members[index].name);
        guard.terminate();
        wait_for("the hold to end", 6 * WAIT_LIMIT, || {
            let has_ended = !guard.is_running();
            // The agent may be restarting.
            let status = agent.try_get("/status").map(|(_, body)| body);
            let status = serde_json::from_str(&status.unwrap_or_default()).unwrap_or_default();
            hold.observe(began.elapsed(), has_ended, &status, is_up());
            has_ended.then_some(())
        });
        guard.wait().ok();
        hold
    }

    /// Takes the cordon back, once the apiserver has restarted.
    pub fn uncordon(&self, index: usize) {
        self.agents[index].wait_status("a ready apiserver", |status| {
            status["ready"] == true && self.members[index].apiserver.is_ready()
        });
        self.lab.api.uncordon(&self.members[index].name);
    }

    /// From now on nothing starts this member's apiserver again.
    pub fn stop_kubelet(&self, index: usize) {
        self.kubelets[index].lock().unwrap().take();
    }

    pub fn start_kubelet(&self, index: usize) {
        let kubelet = Restarter::start(self.members[index].clone(), None);
        *self.kubelets[index].lock().unwrap() = Some(kubelet);
    }

    /// Cuts the power, and deletes the Node at once.
    pub fn power_off(&self, index: usize) {
        self.stop_kubelet(index);
        self.members[index].power_off();
        self.agents[index].kill();
        self.api_beside(index)
            .delete(&self.members[index].node_path());
    }

    /// A client of a member that stays: the last, unless that is the one that goes.
    fn api_beside(&self, index: usize) -> Api {
        let last = self.members.len() - 1;
        self.members[if index == last { 0 } else { last }].api()
    }

    /// Brings up a new member at the address of one that was powered off.
    pub fn replace(&self, index: usize) {
        let (member, agent) = (&self.members[index], &self.agents[index]);
        member.host.nft("flush ruleset");
        std::fs::remove_dir_all(&agent.state_dir).unwrap();
        agent.restart();
        member.apiserver.start();
        member.create_node();
        self.start_kubelet(index);
        self.wait_back(index);
    }
}

fn catches_sigterm(process: &Process) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let caught = status
        .split("SigCgt:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    u64::from_str_radix(caught.unwrap(), 16).unwrap() & (1 << (libc::SIGTERM - 1)) != 0
}
