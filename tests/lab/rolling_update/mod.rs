//! Replaces members as Cluster API and its OpenStack provider do, and measures every step.
//!
//! ```ignore
//! let balancer = Provider::Amphora.start(Timing::FAST);
//! let cluster = Box::new(Processes::start(&*balancer));
//! let mut update = RollingUpdate::new(balancer, cluster, Timing::FAST);
//! update.install(&["--gate".into()]);
//! let outcome = update.replace_oldest();
//! ```

mod cluster;
mod etcd;
mod hold;
mod kubeadm_config;
mod leases;
mod measuring;
mod nodes;
mod outcome;
mod processes;

use std::fs;
use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{
    Host, LoadBalancer, Scheduling, Timing, WAIT_LIMIT, has_settled, run, wait_for, wait_until,
};
pub use cluster::{Cluster, Machine};
pub use etcd::EtcdMember;
pub use hold::Hold;
pub(crate) use kubeadm_config::{ETCD_PATCH, PATCHES};
use leases::Renewals;
pub use measuring::Measuring;
use measuring::WRITE_INTERVAL;
pub use nodes::KubeadmNodes;
pub use outcome::{Count, Outcome, Requests, Step};
pub use processes::{Processes, SERVICE_SERVER, start_worker};

/// From the member's removal from the balancer to the end of its server.
const SERVER_DELETION: Duration = Duration::from_secs(2);
/// The timeline counts by the second, so this keeps each step's losses apart from the next one's.
const PAUSE: Duration = Duration::from_secs(2);
/// Longer than the guard's grace period.
const LONGEST_DRAIN: Duration = Duration::from_mins(6);

/// When the balancer is reloaded, apart from its changes of members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reload {
    /// When the old member has failed some of its checks.
    InDrain,
    /// When the new member has passed some of its checks. The two that stay are cordoned
    /// beforehand, so that the old one has only the new one to count on.
    InRise,
}

impl Reload {
    /// Begins with the drain. A reload that misses its moment would test nothing, so that fails.
    fn carry_out(self, balancer: &dyn LoadBalancer, timing: Timing, old: &Machine, new: &Machine) {
        let (checks, member, is_up) = match self {
            Self::InDrain => (timing.fall, old, true),
            Self::InRise => (timing.rise, new, false),
        };
        sleep(timing.interval * (checks / 2));
        balancer.reload();
        let is_in_time = balancer.has_in_pool(&member.name) == is_up;
        assert!(is_in_time, "too late for a reload {self:?}");
    }
}

pub struct RollingUpdate {
    pub cluster: Box<dyn Cluster>,
    pub balancer: Box<dyn LoadBalancer>,
    pub reload: Option<Reload>,
    /// A measurement ends when no request has failed for this long. One that hangs is only
    /// counted after 10 s.
    pub quiet_time: Duration,
    /// A folder that gets the agents' logs.
    pub logs: Option<PathBuf>,
    timing: Timing,
    client: Host,
    has_agents: bool,
}

impl RollingUpdate {
    /// `timing` is that of the balancer's monitor.
    pub fn new(balancer: Box<dyn LoadBalancer>, cluster: Box<dyn Cluster>, timing: Timing) -> Self {
        let update = Self {
            cluster,
            balancer,
            reload: None,
            quiet_time: Duration::from_secs(13),
            logs: None,
            timing,
            client: Host::add(102),
            has_agents: false,
        };
        update.wait_for_whole_pool();
        update
    }

    /// Installs the agent with these flags, and waits until each has found the balancer.
    pub fn install(&mut self, flags: &[String]) {
        self.cluster.install(flags);
        self.has_agents = true;
        for member in self.cluster.members() {
            wait_for("an agent to find the balancer", 4 * WAIT_LIMIT, || {
                member.agent_status().filter(has_settled)
            });
        }
        self.wait_for_whole_pool();
    }

    pub fn replace_oldest(&mut self) -> Outcome {
        let members = self.cluster.members();
        let [old, staying, _] = &members[..] else {
            panic!("a rolling update needs three members");
        };
        let is_left_alone = self.reload == Some(Reload::InRise) && self.has_agents;
        let cordoned = if is_left_alone { &members[1..] } else { &[] };
        for member in cordoned {
            run(self.cluster.kubectl(old).args(["cordon", &member.name]));
            self.wait_until_drained(member);
        }
        let new = self.cluster.boot();
        let kubelets = Renewals::watch(self.cluster.kubectl(staying), "kube-node-lease");
        let heartbeats_before = self.cluster.failed_heartbeats();
        let term = self.etcd(staying).term();
        let service = self.cluster.measure_service(staying);
        let balancer = Measuring::on(&self.client, self.cluster.kubeconfig(), &[]);
        let scheduling = (!heartbeats_before.is_empty())
            .then(|| Scheduling::start(&self.client, self.cluster.kubeconfig()));

        let steps = &mut Vec::new();
        self.bring_up(&new);
        sleep(PAUSE);
        let moved_leader = self.forward_leadership(old, &new, steps);
        steps.push((Timestamp::now(), Step::Stop));
        // A broken watch is counted when it last had an event, which must not be in the step before.
        sleep(WRITE_INTERVAL);
        let hold = self.drain(old, &new, staying);
        self.save_logs();
        for member in cordoned {
            run(self.cluster.kubectl(&new).args(["uncordon", &member.name]));
        }
        self.take_down(old, staying);
        self.wait_for_whole_pool();
        self.wait_until_quiet(|| balancer.failed() + service.as_ref().map_or(0, Measuring::failed));

        let requests = |measuring: Measuring| Requests {
            report: measuring.finish(),
            steps: steps.clone(),
        };
        Outcome {
            heartbeats: self.heartbeats_since(&heartbeats_before, &kubelets),
            wait_for_a_pod: scheduling.map(Scheduling::finish),
            unplanned_elections: self.etcd(staying).term() - term - u64::from(moved_leader),
            through_balancer: requests(balancer),
            through_service: service.map(requests),
            hold,
        }
    }

    /// The provider adds a server to the balancer as soon as it exists. Cluster API then waits for
    /// a healthy member, but not for the balancer to list it as up.
    fn bring_up(&mut self, new: &Machine) {
        self.balancer.add(&new.name, &new.host);
        if self.reload == Some(Reload::InRise) {
            // A member that listens before its first check is never down, and has no rise.
            wait_until("the new member to be down", || {
                !self.balancer.has_in_pool(&new.name)
            });
        }
        self.cluster.join(new);
    }

    /// Returns whether the old member was etcd's leader.
    fn forward_leadership(
        &self,
        old: &Machine,
        new: &Machine,
        steps: &mut Vec<(Timestamp, Step)>,
    ) -> bool {
        let is_leader = self.etcd(old).is_leader();
        if is_leader {
            steps.push((Timestamp::now(), Step::LeaderChange));
            self.etcd(old).pass_leadership_to(&self.etcd(new));
            sleep(PAUSE);
        }
        is_leader
    }

    fn drain(&mut self, old: &Machine, new: &Machine, through: &Machine) -> Option<Hold> {
        let (began, mut hold) = (Instant::now(), Hold::default());
        let drain = self.cluster.drain(old, through);
        let (balancer, timing) = (&*self.balancer, self.timing);
        thread::scope(|scope| {
            // Octavia takes seconds to reload, and the drain must be watched meanwhile.
            if let Some(reload) = self.reload {
                scope.spawn(move || reload.carry_out(balancer, timing, old, new));
            }
            let Some(drain) = &drain else { return };
            wait_for("the drain to end", LONGEST_DRAIN, || {
                sleep(Duration::from_millis(50));
                let has_ended = !drain.is_running();
                let status = old.agent_status().unwrap_or_default();
                let is_up = balancer.has_in_pool(&old.name);
                hold.observe(began.elapsed(), has_ended, &status, is_up);
                has_ended.then_some(())
            });
        });
        drain?.wait().ok();
        self.has_agents.then_some(hold)
    }

    /// Also waits for its apiserver to be back from the handoff.
    fn wait_until_drained(&self, member: &Machine) {
        wait_for("a cordoned member to be drained", LONGEST_DRAIN, || {
            sleep(Duration::from_millis(500));
            let status = member.agent_status()?;
            (status["phase"] == "drained").then_some(())?;
            let mut kubectl = self.cluster.kubectl(member);
            let answer = kubectl.args(["get", "--raw=/readyz"]).output().unwrap();
            answer.status.success().then_some(())
        });
    }

    fn save_logs(&self) {
        let Some(folder) = &self.logs else { return };
        fs::create_dir_all(folder).unwrap();
        for member in self.cluster.members() {
            let log = self.cluster.agent_log(&member);
            fs::write(folder.join(format!("{}.log", member.name)), log).unwrap();
        }
    }

    fn take_down(&mut self, old: &Machine, through: &Machine) {
        self.etcd(through).remove(&self.etcd(old));
        self.balancer.remove(&old.name);
        sleep(SERVER_DELETION);
        self.cluster.power_off(old);
        run(self
            .cluster
            .kubectl(through)
            .args(["delete", "node", &old.name]));
    }

    fn wait_for_whole_pool(&self) {
        let members = self.cluster.members();
        let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
        self.balancer.wait_pool(&names);
    }

    /// Clients that never recover are measured for three minutes.
    fn wait_until_quiet(&self, failed: impl Fn() -> u64) {
        let began = Instant::now();
        let (mut count, mut since) = (failed(), began);
        while since.elapsed() < self.quiet_time && began.elapsed() < 3 * WAIT_LIMIT {
            sleep(Duration::from_millis(500));
            if failed() != count {
                (count, since) = (failed(), Instant::now());
            }
        }
    }

    fn heartbeats_since(&self, before: &[(String, u64)], renewals: &Renewals) -> Option<Count> {
        let since = |(node, now): (String, u64)| {
            let failed = now - before.iter().find(|(name, _)| *name == node)?.1;
            let total = failed + renewals.count(&node);
            Some(Count { failed, total })
        };
        let counts = self.cluster.failed_heartbeats().into_iter();
        (!before.is_empty()).then(|| counts.filter_map(since).sum())
    }

    fn etcd<'a>(&'a self, machine: &'a Machine) -> EtcdMember<'a> {
        EtcdMember::on(&*self.cluster, machine)
    }
}

impl Drop for RollingUpdate {
    fn drop(&mut self) {
        self.save_logs();
    }
}
