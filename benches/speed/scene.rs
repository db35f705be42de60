//! Three members with their agents behind HAProxy, and the agent's peers in speed on the first.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::lab::{
    self, API_PORT, Agent, AgentBuilder, Balancer, Lab, Member, Monitor, Process, Targets, Timing,
    http, wait_until,
};

pub const NGINX_PORT: u16 = 8080;
pub const KUBE_PROXY_PORT: u16 = 10256;
/// kube-proxy's own Node.
const WORKER: &str = "worker";

pub struct Scene {
    pub agent: Agent,
    pub nginx: Process,
    pub kube_proxy: Process,
    pub targets: Targets,
    _others: (Vec<Agent>, Balancer),
    /// The lab's own folders are in memory, and a real state folder is not.
    disk: TempDir,
    pub lab: Lab,
}

impl Scene {
    pub fn start() -> Self {
        let lab = Lab::builder().members(3).start();
        let (member, disk) = (lab.member("cp1"), disk());
        let others = lab.members[1..].iter();
        let others = others.map(|member| member.agent().timing(Timing::USUAL).start());
        let scene = Self {
            agent: agent(member, &disk).start(),
            nginx: nginx(member),
            kube_proxy: kube_proxy(&lab, member),
            targets: Targets::default(),
            _others: (
                others.collect(),
                lab.balancer(Monitor::Http).timing(Timing::USUAL).start(),
            ),
            disk,
            lab,
        };
        for port in [NGINX_PORT, KUBE_PROXY_PORT] {
            wait_until("a peer to answer", || {
                http::get(scene.member().address(port), "/healthz").is_ok_and(|got| got.0 == 200)
            });
        }
        settle(&scene.agent);
        scene
    }

    pub fn member(&self) -> &Member {
        self.lab.member("cp1")
    }

    /// Runs `body` with an agent that has more arguments, and then starts the usual one again.
    pub fn with_agent(&self, args: &[&str], body: impl FnOnce(&Agent)) {
        self.agent.kill();
        let agent = agent(self.member(), &self.disk).args(args).start();
        settle(&agent);
        body(&agent);
        drop(agent);
        self.agent.restart();
        settle(&self.agent);
    }
}

fn disk() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn agent(member: &Member, disk: &TempDir) -> AgentBuilder {
    let agent = member.agent().timing(Timing::USUAL);
    agent.flag("--state-dir", disk.path())
}

fn settle(agent: &Agent) {
    agent.wait_status("every member in the pool", |status| {
        let is_in = |member: &serde_json::Value| member["pool"] == "in";
        is_in(status) && is_in(&status["peers"][0]) && is_in(&status["peers"][1])
    });
}

/// One process with no log and no limit on requests, which is nginx at its fastest and smallest.
fn nginx(member: &Member) -> Process {
    let dir = lab::scratch("nginx");
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let folders = folders
        .map(|name| format!("{name}_temp_path {name};"))
        .concat();
    let config = format!(
        "daemon off; master_process off; user root; pid pid; events {{}}
         http {{ {folders} access_log off; keepalive_requests 1000000000;
                 server {{ listen {NGINX_PORT}; return 200 'serving\\n'; }} }}"
    );
    fs::write(dir.join("nginx.conf"), config).unwrap();
    let mut command = member.host.command("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
    Process::spawn("nginx", command.arg(dir))
}

fn kube_proxy(lab: &Lab, member: &Member) -> Process {
    let addresses = json!([{"type": "InternalIP", "address": member.ip}]);
    let node = json!({"metadata": {"name": WORKER}, "status": {"addresses": addresses}});
    lab.api.create("/api/v1/nodes", &node);
    let kubeconfig = lab.admin_kubeconfig(member.address(API_PORT));
    lab::kube_proxy(&member.host, WORKER, ("nftables", "30s"), &kubeconfig)
}

/// The seconds for which its threads have run.
pub fn cpu_time(process: &Process) -> f64 {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
    let stats =
        threads.filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok());
    let nanoseconds = stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap());
    nanoseconds.sum::<f64>() / 1e9
}

/// The value below which that many percent are.
pub fn quantile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}
