//! What clients lose when a member falls sick or dies, behind the shipped HAProxy recipe.
//! Arguments pick cases by a word of their names.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use jiff::Timestamp;
use lab::rolling_update::{Measuring, SERVICE_SERVER, start_worker};
use lab::{
    Agent, Balancer, Host, Lab, Member, Monitor, Process, Timing, drainward, run, wait_until,
};
use serde_json::Value;

const SECOND: Duration = Duration::from_secs(1);
/// The load through the balancer.
const HEAVY: &[&str] = &["--clients=48", "--write-interval=500ms"];
/// Two cores take many seconds over the heavy load's backlog after a stall.
const LIGHT: &[&str] = &["--rate=2"];

/// Something that is done to the first member, with the help of the second.
type Act = fn(&Member, &Member);

struct Scene {
    agents: Vec<Agent>,
    balancer: Balancer,
    worker: (Host, Process),
    lab: Lab,
}

impl Scene {
    fn start() -> Self {
        let builder = Lab::builder().members(3).stacked_etcd();
        let lab = builder
            .apiserver_flag("--shutdown-watch-termination-grace-period=5s")
            .start();
        let balancer = recipe();
        let worker = start_worker(&lab, &lab.admin_kubeconfig(lab.balancer_address()));
        Self {
            agents: Vec::new(),
            balancer,
            worker,
            lab,
        }
    }

    /// A reload would keep the servers' state, and with it the port of their checks.
    fn behind(self, start: impl FnOnce(&Lab) -> Balancer) -> Self {
        drop(self.balancer);
        Self {
            balancer: start(&self.lab),
            ..self
        }
    }

    /// With new state folders, so that no cooldown carries over from the last case.
    fn start_agents(&mut self, args: &[&str]) {
        self.stop_agents();
        let start = |member: &Member| member.agent().without_timing().args(args).start();
        self.agents = self.lab.members.iter().map(start).collect();
        for agent in &self.agents {
            agent.wait_status("the balancer to be found", lab::has_settled);
        }
        wait_until("a whole pool", || {
            self.lab
                .members
                .iter()
                .all(|member| self.balancer.pool().contains(&member.name))
        });
        self.lab.wait_endpoints();
    }

    fn stop_agents(&mut self) {
        for agent in self.agents.drain(..) {
            agent.kill();
            std::fs::remove_dir_all(&agent.state_dir).unwrap();
        }
    }

    /// A member whose etcd is, or is not, the leader, and another member.
    fn pick(&self, is_leader: bool) -> (usize, usize) {
        let mut members = self.lab.members.iter();
        let index = members
            .position(|member| member.etcd.is_leader() == is_leader)
            .unwrap();
        (index, (index + 1) % 3)
    }

    fn measure(&self, what: &str, load: &[&str], act: impl FnOnce()) {
        let kubeconfig = self.lab.admin_kubeconfig(self.lab.balancer_address());
        let paths = [
            (
                "the balancer",
                Measuring::on(&self.lab.client, &kubeconfig, load),
            ),
            (
                "the Service",
                Measuring::on(&self.worker.0, &kubeconfig, &[SERVICE_SERVER]),
            ),
        ];
        let began = Timestamp::now();
        act();
        let resets = (self.agents.iter().filter(|agent| agent.is_running()))
            .map(|agent| agent.metric("drainward_shed_connections_total").unwrap());
        println!(
            "{what}; connections reset: {}",
            resets.fold(0.0, |sum, one| sum + one)
        );
        for (path, measuring) in paths {
            println!("  through {path}: {}", summary(&measuring.finish(), began));
        }
    }

    fn sicken(&mut self, what: &str, args: &[&str], fall: Act, recover: Act) {
        self.start_agents(args);
        let (sick, other) = self.pick(false);
        let agent = &self.agents[sick];
        let (sick, other) = (&self.lab.members[sick], &self.lab.members[other]);
        self.measure(what, HEAVY, || {
            fall(sick, other);
            follow_reasons(agent, 50 * SECOND);
        });
        recover(sick, other);
        sick.apiserver.restart(&[]);
    }

    fn stalls(&self, with: &str) {
        for seconds in [3, 30] {
            self.measure(
                &format!("all of etcd stalls for {seconds} s, {with}"),
                LIGHT,
                || {
                    self.lab
                        .members
                        .iter()
                        .for_each(|member| member.etcd.freeze());
                    sleep(seconds * SECOND);
                    self.lab
                        .members
                        .iter()
                        .for_each(|member| member.etcd.thaw());
                    sleep(20 * SECOND);
                },
            );
        }
    }

    /// What `kubeadm reset` does to etcd, on a member that is drained.
    fn remove_from_etcd(&mut self, what: &str, is_leader: bool, moves_it: bool) {
        self.start_agents(&["--handoff=reset"]);
        let (index, other) = self.pick(is_leader);
        let (member, other) = (&self.lab.members[index], &self.lab.members[other]);
        self.agents[index].cli(&["drain", "--wait"]).ok();
        member.apiserver.terminate();
        member.apiserver.wait_exit(lab::WAIT_LIMIT);
        self.measure(what, HEAVY, || {
            if moves_it {
                member.etcd.ctl(&["move-leader", &other.etcd.id()]);
            }
            remove_etcd(member, other);
            sleep(12 * SECOND);
        });
        rejoin_etcd(member, other);
        member.apiserver.start();
    }
}

fn recipe() -> Balancer {
    let mut command = drainward();
    command.args(["manifest", "haproxy"]);
    Balancer::from_config(&run(command.args(Timing::USUAL.flags())))
}

/// For the reader only: no figure comes from what the agent says.
fn follow_reasons(agent: &Agent, time: Duration) {
    let (began, mut last) = (Instant::now(), Value::Null);
    while began.elapsed() < time {
        let reasons = agent.status()["reasons"].take();
        if reasons != last {
            eprintln!("{:.1?} {reasons}", began.elapsed());
            last = reasons;
        }
        sleep(SECOND / 2);
    }
}

fn remove_etcd(member: &Member, other: &Member) {
    other
        .etcd
        .reconfigure(&["member", "remove", &member.etcd.id()]);
}

fn rejoin_etcd(member: &Member, other: &Member) {
    member.etcd.kill();
    member.etcd.join(&other.etcd);
}

/// A request counts for the second in which it was sent.
fn summary(report: &Value, began: Timestamp) -> String {
    let started: Timestamp = report["started"].as_str().unwrap().parse().unwrap();
    let seconds = report["timeline"].as_array().unwrap().iter().zip(1..);
    let failing = seconds.filter(|(second, _)| second["writes"]["failed"] != 0);
    let end = failing
        .map(|(_, end): (_, u32)| f64::from(end) - began.duration_since(started).as_secs_f64())
        .last();
    let end = end.map_or(String::new(), |end| {
        format!("; no write failed from {end:.1} s on")
    });
    format!("{}{end}; {}", lab::losses(report), report["errors"])
}

fn main() {
    let wants = lab::wanted_cases(&["sick", "leader", "stall", "power"]);
    lab::isolated_main(Duration::from_mins(40), || {
        let mut scene = Scene::start();
        let stop: Act = |sick, _| sick.etcd.kill();
        let start: Act = |sick, _| sick.etcd.start();
        if wants("sick") {
            scene.sicken("its etcd stops", &[], stop, start);
            scene.sicken("its etcd is removed", &[], remove_etcd, rejoin_etcd);
            scene.sicken(
                "its apiserver hangs",
                &[],
                |sick, _| sick.apiserver.freeze(),
                |_, _| {},
            );
            scene.sicken(
                "its etcd stops, with no shedding",
                &["--shed-when-sick=false"],
                stop,
                start,
            );
        }
        if wants("leader") {
            scene.remove_from_etcd("a follower leaves etcd", false, false);
            scene.remove_from_etcd("the leader leaves etcd", true, false);
            scene.remove_from_etcd("the leader is moved, and leaves etcd", true, true);
        }
        if wants("stall") {
            scene.start_agents(&[]);
            scene.stalls("with agents");
            scene.stop_agents();
            scene = scene.behind(|lab| lab.balancer(Monitor::Tcp).timing(Timing::USUAL).start());
            scene.stalls("behind a TCP monitor with no agent");
            scene = scene.behind(|_| recipe());
        }
        if wants("power") {
            scene.start_agents(&[]);
            let (index, _) = scene.pick(false);
            scene.measure("a power cut", HEAVY, || {
                scene.lab.members[index].power_off();
                scene.agents[index].kill();
                sleep(60 * SECOND);
            });
        }
    });
}
