//! A short way to write a world with one balancer: 20 new connections a second, and 12 watches.

use drainward_simulation::{
    Action, Agents, Algorithm, Apiservers, Balancer, Check, Clients, Cluster, Forwarding, Monitor,
    Place, Record, Time, World,
};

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
    pub told: drainward_decision::Monitor,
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

pub const GATE: Setup = Setup {
    checks: Checks::Gate,
    ..Setup::USUAL
};
pub const OVN: Setup = Setup {
    passthrough: true,
    algorithm: Algorithm::Random,
    ..GATE
};
/// For the rules that must hold on timers alone.
pub const NO_CANARIES: Setup = Setup {
    canaries: false,
    ..Setup::USUAL
};

impl Setup {
    pub const USUAL: Self = Self {
        members: 3,
        monitor: (2000, 3, 2),
        told: drainward_decision::Monitor {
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

    pub fn world(self) -> World {
        let (check, gate) = match self.checks {
            Checks::SidePort => (Check::SidePort, false),
            Checks::SidePortWithState => (Check::SidePortWithState, false),
            Checks::Gate => (Check::Tcp, true),
            Checks::GateOverTls => (Check::Tls, true),
            Checks::Nothing => (Check::None, true),
            Checks::NotTheAgent | Checks::WithoutAgents => (Check::Tcp, false),
        };
        let (interval, fall, rise) = self.monitor;
        let balancer = Balancer {
            place: Place::Appliance,
            algorithm: self.algorithm,
            forwarding: if self.passthrough {
                Forwarding::Passthrough
            } else {
                Forwarding::Haproxy {
                    retries: 3,
                    redispatch: self.redispatch,
                }
            },
            check,
            monitor: Monitor {
                interval,
                fall,
                rise,
                timeout: 0,
                ..Monitor::default()
            },
            is_reachable: self.canaries,
            clients: Clients {
                gap: Some(50),
                watches: 12,
                ..Clients::default()
            },
            ..Balancer::default()
        };
        World {
            seed: self.seed,
            members: self.members,
            agents: (self.checks != Checks::WithoutAgents).then(|| Agents {
                gate,
                min_peers: self.min_peers,
                told: self.told,
                hook_limit: self.hook_limit * 1000,
                ..Agents::default()
            }),
            apiservers: Apiservers {
                start: 6000,
                shutdown_delay: 0,
                ..Apiservers::default()
            },
            balancers: vec![balancer],
            ..World::default()
        }
    }

    #[track_caller]
    pub fn start(self) -> Cluster {
        start(self.world())
    }
}

/// Returns when the agents have run for long enough to know the balancer and each other.
#[track_caller]
pub fn start(world: World) -> Cluster {
    let interval = world.balancers.first().map(|one| one.monitor.interval);
    let mut cluster = Cluster::new(world);
    cluster.run(32.max(interval.unwrap_or(0) * 9 / 2000));
    cluster.run_until(300, Cluster::agents_count_on_everyone);
    cluster.record = Record::default();
    cluster.is_traced = std::env::var_os("TRACE").is_some();
    cluster
}

pub trait Scenario {
    /// Replaces a member, and waits until its successor is in the pool.
    fn replace(&mut self, member: usize);
    fn assert_unharmed(&self);
}

impl Scenario for Cluster {
    #[track_caller]
    fn replace(&mut self, member: usize) {
        self.act(Action::Replace(member));
        self.finish_stops();
        self.run(10);
        self.act(Action::PowerOn(member));
        self.run_until(200, |cluster| cluster.pool().contains(&member));
    }

    #[track_caller]
    fn assert_unharmed(&self) {
        let record = &self.record;
        let found = (
            self.lost(),
            record.empty_for,
            record.released_in_pool,
            record.false_seen,
        );
        assert_eq!(
            found,
            (0, 0, 0, 0),
            "lost, empty, released early, false `seen`: {:?}\n{}",
            self.world,
            self.describe()
        );
    }
}
