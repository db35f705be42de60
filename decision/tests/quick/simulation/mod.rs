//! A simulated cluster: real decisions against simulated time, balancers, peers and clients.
//!
//! ```ignore
//! let mut cluster = Setup::USUAL.start();
//! cluster.act(Action::Replace(0));
//! cluster.run(30);
//! assert_eq!(cluster.lost(), 0);
//! ```
//!
//! Every verdict comes from the simulated balancer and clients, never from what an agent says.

mod actions;
mod agent;
mod balancer;
mod clients;
mod member;
mod scenarios;
mod signals;

use std::time::Duration;

pub use actions::Action;
pub use balancer::Algorithm;
use balancer::Balancer;
use clients::Clients;
use member::Member;

use crate::{LetGo, Monitor, Snapshot};

/// Milliseconds since the start.
type Time = u64;
const TICK: Time = 50;

fn duration(time: Time) -> Duration {
    Duration::from_millis(time)
}

/// What the balancer's monitor checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    SidePort,
    /// The side port, with HAProxy's `http-check send-state`.
    SidePortWithState,
    /// The API port, and the agents have the gate.
    Gate,
    /// The same, over TLS.
    GateOverTls,
    /// Nothing. The agents have the gate, and the balancer moves on when it is refused.
    Nothing,
    /// The API port, and the agents have no gate: nobody has pointed it at them.
    NotTheAgent,
    /// The API port, and there are no agents. This is what drainward must never be worse than.
    WithoutAgents,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub members: usize,
    /// The balancer's real monitor: interval in milliseconds, fall and rise.
    pub monitor: (Time, u32, u32),
    /// What the agents were told about it.
    pub told: Monitor,
    pub checks: Checks,
    pub algorithm: Algorithm,
    /// It forwards packets, as OVN does, and so can retry nothing.
    pub passthrough: bool,
    /// A proxy sends a refused client to another member.
    pub redispatch: bool,
    /// The members can reach their own balancer.
    pub canaries: bool,
    pub min_peers: usize,
    /// The deadline of the preStop hook, in seconds.
    pub hook_limit: u64,
    pub seed: u64,
}

/// The monitor that Cluster API's OpenStack provider makes.
pub const PROVIDER: (Time, u32, u32) = (10_000, 3, 5);

impl Setup {
    pub const USUAL: Self = Self {
        members: 3,
        monitor: (2000, 3, 2),
        told: Monitor {
            interval: None,
            fall: None,
            rise: None,
            timeout: None,
        },
        checks: Checks::SidePort,
        algorithm: Algorithm::RoundRobin,
        passthrough: false,
        redispatch: true,
        canaries: true,
        min_peers: 1,
        hook_limit: 140,
        seed: 1,
    };

    fn has_gate(&self) -> bool {
        matches!(
            self.checks,
            Checks::Gate | Checks::GateOverTls | Checks::Nothing
        )
    }

    /// Returns when the agents have run for long enough to know the balancer and each other.
    pub fn start(self) -> Cluster {
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut cluster = Cluster {
            now: 0,
            balancer: Balancer::new(&self, &mut random),
            members: (0..self.members).map(|_| Member::default()).collect(),
            clients: Clients::default(),
            record: Record::default(),
            setup: self,
            random,
        };
        for member in 0..self.members {
            cluster.act(Action::StartAgent(member));
        }
        let settled = |cluster: &Cluster| {
            let mut agents = cluster
                .members
                .iter()
                .filter_map(|member| member.agent.as_ref());
            agents.all(agent::Agent::counts_on_everyone)
        };
        cluster.run(32.max(self.monitor.0 * 9 / 2000));
        cluster.run_until(300, settled);
        cluster.record = Record::default();
        cluster
    }
}

/// What has happened since the start. Times are in milliseconds.
#[derive(Debug, Default)]
pub struct Record {
    pub lost_connections: u64,
    pub lost_writes: u64,
    /// How long the pool had no member.
    pub empty_for: Time,
    /// Holds that let a stop go ahead while the balancer had the member in its pool.
    pub released_in_pool: u32,
    /// How often `seen` was said of a member in the pool, other than in the instant of a failover.
    pub false_seen: u32,
    pub longest_hold: Time,
    /// The longest time from the balancer's letting go until the agent said so.
    pub longest_lag: Time,
    pub let_go: Vec<LetGo>,
    pub canaries: u64,
    /// Each member that began to shed its clients, and how many did so while in the pool.
    pub shed_by: Vec<usize>,
    pub shed_in_pool: u32,
}

pub struct Cluster {
    setup: Setup,
    now: Time,
    random: fastrand::Rng,
    balancer: Balancer,
    members: Vec<Member>,
    clients: Clients,
    pub record: Record,
}

impl Cluster {
    pub fn run(&mut self, seconds: u64) {
        self.run_ms(seconds * 1000);
    }

    pub fn run_ms(&mut self, time: Time) {
        (0..time / TICK).for_each(|_| self.tick());
    }

    /// Returns the milliseconds that it took.
    #[track_caller]
    pub fn run_until(&mut self, most_seconds: u64, done: impl Fn(&Self) -> bool) -> Time {
        let start = self.now;
        while !done(self) {
            assert!(
                self.now - start < most_seconds * 1000,
                "not within {most_seconds} s: {:?}\n{}",
                self.setup,
                self.describe()
            );
            self.tick();
        }
        self.now - start
    }

    /// Runs until no stop is waiting.
    #[track_caller]
    pub fn finish_stops(&mut self) {
        self.run_until(400, |cluster| {
            cluster.members.iter().all(|member| member.stop.is_none())
        });
    }

    fn tick(&mut self) {
        self.now += TICK;
        for member in 0..self.members.len() {
            self.check(member);
            self.send_signals(member);
            self.follow_stop(member);
        }
        self.run_clients();
        self.record.empty_for += if self.pool().is_empty() { TICK } else { 0 };
    }

    pub fn lost(&self) -> u64 {
        self.record.lost_connections + self.record.lost_writes
    }

    /// The members that the balancer sends new connections to.
    pub fn pool(&self) -> Vec<usize> {
        self.balancer.pool().collect()
    }

    pub fn sessions_on(&self, member: usize) -> usize {
        self.clients.sessions_on(member)
    }

    #[track_caller]
    pub fn agent(&self, member: usize) -> &Snapshot {
        &self.members[member]
            .agent
            .as_ref()
            .expect("a running agent")
            .snapshot
    }

    pub fn describe(&self) -> String {
        let agents = self
            .members
            .iter()
            .filter_map(|member| member.agent.as_ref());
        let agents = agents.map(|agent| {
            let now = &agent.snapshot;
            format!(
                "{} is {}, {:?}: {:?}\n",
                now.standing.member,
                now.phase,
                now.standing.pool,
                now.reasons()
            )
        });
        format!(
            "at {} ms the pool is {:?}; {:?}\n{}",
            self.now,
            self.pool(),
            self.record,
            agents.collect::<String>()
        )
    }
}
