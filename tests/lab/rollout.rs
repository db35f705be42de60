//! Replaces and restarts members as Cluster API and a kubelet do, under `drainward measure`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{
    Agent, AgentBuilder, Balancer, Cli, Lab, LabBuilder, Member, Monitor, Timing, has_settled,
    wait_for,
};

const GRACE: &str = "--shutdown-watch-termination-grace-period=5s";
/// From the removal of the etcd member to the end of the machine.
const MACHINE_DELETION: Duration = Duration::from_secs(2);
const KUBELET_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defence {
    Readyz,
    SidePort,
    Gate,
}

/// What one member's stop cost.
pub struct Replacement {
    pub report: Value,
    pub exit_code: Option<i32>,
    pub held: Duration,
    /// The detection time, the apiserver's exit and one second.
    pub allowed: Duration,
}

impl Replacement {
    pub const KINDS: [&str; 3] = ["new_connections", "writes", "watches"];

    pub fn failed(&self) -> [u64; 3] {
        Self::KINDS.map(|kind| self.report[kind]["failed"].as_u64().unwrap())
    }
}

/// Starts `drainward measure` on the client's host, and waits until it has run for a while.
pub fn measure(lab: &Lab, args: &[&str]) -> Cli {
    let mut command = lab.client.command(super::drainward().get_program());
    command.args(["measure", "--json", "--kubeconfig"]);
    let running = Cli::spawn(
        command
            .arg(lab.admin_kubeconfig(lab.balancer_address()))
            .args(args),
    );
    running.wait_log(" s  failed: ");
    running
}

/// Its report and its exit code.
pub fn stop_measuring(running: Cli) -> (Value, Option<i32>) {
    running.terminate();
    let outcome = running.wait();
    let leftovers = outcome
        .stderr
        .lines()
        .find(|line| line.contains("cannot clean up"));
    leftovers.inspect(|line| eprintln!("{line}"));
    let report = serde_json::from_str(&outcome.stdout);
    (
        report.unwrap_or_else(|_| panic!("{outcome:?}")),
        outcome.code,
    )
}

/// Waits until the condition that it is given holds.
pub type Waiter<'a> = &'a mut dyn FnMut(&dyn Fn() -> bool);

pub struct Rollout {
    agents: Vec<Agent>,
    pub balancer: Balancer,
    pub lab: Lab,
    timing: Timing,
    /// More arguments for `drainward measure`.
    pub load: Vec<String>,
}

impl Rollout {
    /// The agents are told the monitor's numbers and its address.
    pub fn start(defence: Defence, timing: Timing, load: &[&str]) -> Self {
        let tell = |agent: AgentBuilder| agent.timing(timing).args(&["--checker", "192.0.2.1"]);
        Self::start_with(Lab::builder(), defence, timing, load, tell)
    }

    /// The agents are told nothing about the balancer.
    pub fn untold(builder: LabBuilder, defence: Defence, timing: Timing, load: &[&str]) -> Self {
        Self::start_with(builder, defence, timing, load, AgentBuilder::without_timing)
    }

    fn start_with(
        builder: LabBuilder,
        defence: Defence,
        timing: Timing,
        load: &[&str],
        tell: impl Fn(AgentBuilder) -> AgentBuilder,
    ) -> Self {
        let builder = builder.members(3).stacked_etcd();
        let (builder, monitor) = match defence {
            Defence::Readyz => (builder, Monitor::Readyz),
            Defence::SidePort => (builder.apiserver_flag(GRACE), Monitor::Http),
            Defence::Gate => (builder.apiserver_flag(GRACE), Monitor::Tcp),
        };
        let lab = builder.start();
        let start = |member: &Member| {
            let agent = tell(member.agent());
            match defence {
                Defence::SidePort => Some(agent.start()),
                Defence::Gate => Some(agent.args(&["--gate"]).start()),
                Defence::Readyz => None,
            }
        };
        let agents = lab.members.iter().filter_map(start).collect();
        let balancer = lab.balancer(monitor).timing(timing).start();
        let load = load.iter().map(ToString::to_string).collect();
        Self {
            agents,
            balancer,
            lab,
            timing,
            load,
        }
    }

    fn wait_limit(&self) -> Duration {
        super::WAIT_LIMIT + self.timing.detection() + self.timing.admission()
    }

    /// Waits for a whole pool, moves etcd's leader off the member, and starts measuring.
    fn begin(&self, index: usize) -> Cli {
        wait_for("all members to be in the pool", self.wait_limit(), || {
            let counted = self.agents.iter().all(|agent| has_settled(&agent.status()));
            (counted && self.balancer.pool().len() == 3).then_some(())
        });
        let (member, next) = (&self.lab.members[index], &self.lab.members[(index + 1) % 3]);
        if member.etcd.is_leader() {
            member.etcd.ctl(&["move-leader", &next.etcd.id()]);
        }
        measure(
            &self.lab,
            &self.load.iter().map(String::as_str).collect::<Vec<_>>(),
        )
    }

    fn end(&self, measuring: Cli, held: Duration, exit: Duration) -> Replacement {
        // Time for the clients to show what they do afterwards.
        sleep(Duration::from_secs(2));
        let (report, exit_code) = stop_measuring(measuring);
        let allowed = self.timing.detection() + exit + Duration::from_secs(1);
        Replacement {
            report,
            exit_code,
            held,
            allowed,
        }
    }

    /// Cordon, drain, remove the etcd member, power off.
    pub fn retire(&self, index: usize) -> Replacement {
        let agent = self.agents.get(index);
        let guard = agent.map(|agent| agent.spawn_cli(&["guard"]));
        let drain = |wait: Waiter<'_>| {
            self.lab.api.cordon(&self.lab.members[index].name);
            if let Some(guard) = guard {
                guard.terminate();
                wait(&|| !guard.is_running());
                guard.wait().ok();
            }
        };
        self.retire_after(index, drain, || {})
    }

    /// `prelude` does all that comes before the removal of the etcd member. It is given the
    /// means to wait for a hold to end. `interlude` comes between that removal and the power-off.
    pub fn retire_after(
        &self,
        index: usize,
        prelude: impl FnOnce(Waiter<'_>),
        interlude: impl FnOnce(),
    ) -> Replacement {
        let (member, next) = (&self.lab.members[index], &self.lab.members[(index + 1) % 3]);
        let (measuring, id) = (self.begin(index), member.etcd.id());
        let signals = || {
            let log = self.agents.get(index).map(|agent| agent.log());
            let log = log.unwrap_or_default();
            log.matches("sending the apiserver SIGTERM").count()
        };
        let (before, mut signalled, began) = (signals(), None, Instant::now());
        let (mut held, mut exit) = (Duration::ZERO, Duration::ZERO);
        prelude(&mut |has_ended| {
            wait_for("the hold to end", self.wait_limit(), || {
                signalled = signalled.or_else(|| (signals() > before).then(Instant::now));
                // Only the part of the exit that has passed by the end of the hold is allowed.
                if member.apiserver.is_running() {
                    exit = signalled.map_or(Duration::ZERO, |at| at.elapsed());
                }
                has_ended().then_some(())
            });
            held = began.elapsed();
        });
        next.etcd.reconfigure(&["member", "remove", &id]);
        interlude();
        sleep(MACHINE_DELETION);
        member.power_off();
        self.agents.get(index).inspect(|agent| agent.kill());
        wait_for("the balancer to drop it", self.wait_limit(), || {
            (!self.balancer.pool().contains(&member.name)).then_some(())
        });
        self.end(measuring, held, exit)
    }

    /// Deletes a retired member's Node, if that is left, and brings up a new member at its address.
    pub fn succeed(&self, index: usize) {
        let (member, next) = (&self.lab.members[index], &self.lab.members[(index + 1) % 3]);
        next.api()
            .request("DELETE", &member.node_path(), &Value::Null);
        member.host.nft("flush ruleset");
        if let Some(agent) = self.agents.get(index) {
            std::fs::remove_dir_all(&agent.state_dir).unwrap();
            agent.restart();
        }
        member.etcd.join(&next.etcd);
        member.apiserver.start();
        member.create_node();
    }

    /// What a kubelet does when the manifest changes: preStop, SIGTERM, SIGKILL, start.
    pub fn restart(&self, index: usize) -> Replacement {
        let (measuring, apiserver) = (self.begin(index), &self.lab.members[index].apiserver);
        let started = Instant::now();
        let grace = KUBELET_GRACE.max(2 * self.timing.detection());
        if let Some(agent) = self.agents.get(index) {
            let hook = agent.spawn_cli(&[
                "prestop",
                "--grace-period",
                &format!("{}s", grace.as_secs()),
            ]);
            assert!(hook.wait_exit(grace).success());
        }
        let held = started.elapsed();
        apiserver.terminate();
        wait_for("its exit", 2 * grace, || {
            (!apiserver.is_running() || started.elapsed() > grace).then_some(())
        });
        apiserver.restart(&[]);
        self.end(measuring, held, Duration::ZERO)
    }
}
