//! A cluster and what happens to it, as plain data. Times are in milliseconds.

use serde::{Deserialize, Serialize};

use crate::{Action, Members, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct World {
    /// Decides when checks and clients come.
    pub seed: u64,
    pub members: usize,
    /// These have no power at first, and may join later.
    pub absent: Members,
    pub agents: Option<Agents>,
    pub apiservers: Apiservers,
    pub service: Service,
    /// Also the nodes' proxies, and probers, which are balancers with no clients.
    pub balancers: Vec<Balancer>,
    /// The endpoint's name has one more address, at which nothing answers.
    pub has_dead_address: bool,
    pub floating: Option<Floating>,
    /// Each member runs an etcd, for as long as it has power.
    pub is_stacked: bool,
    /// Each action, after the time to wait before it.
    pub history: Vec<(Time, Action)>,
}

/// The agents' settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agents {
    pub gate: bool,
    pub node_proxies: bool,
    pub quiet_time: Option<Time>,
    pub min_peers: usize,
    /// `--peer` names every member.
    pub names_peers: bool,
    #[serde(skip)]
    pub told: drainward_decision::Monitor,
    /// The deadlines of the preStop hook, and of the guard.
    pub hook_limit: Time,
    pub guard_limit: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Apiservers {
    /// From its start until it listens.
    pub start: Time,
    /// For this long after that, it answers 403.
    pub forbids: Time,
    /// From SIGTERM until it closes its port and sends GOAWAY.
    pub shutdown_delay: Time,
    /// It has a grace period for watches.
    pub ends_watches: bool,
    /// They have one certificate, so a canary cannot tell which of the others it reached.
    pub look_alike: bool,
}

/// The `kubernetes` Service.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Service {
    pub has_policy: bool,
    /// With the policy, each member may remove itself.
    pub may_leave: bool,
    /// An unlisted member cannot reach webhooks, so it leaves as late as it can.
    pub has_cilium: bool,
    /// How long kube-proxy takes to follow the Endpoints.
    pub lag: Time,
    /// The Endpoints list the balancer, as those of a hosted control plane do.
    pub lists_balancer: bool,
    /// They run on two workers, and come from their addresses.
    pub pods: Clients,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Balancer {
    pub place: Place,
    /// The members that it does not list.
    pub omits: Members,
    /// It uses the first of these that is up, and only while no other member is.
    pub backups: Members,
    /// It uses all of those at once.
    pub uses_all_backups: bool,
    pub algorithm: Algorithm,
    pub forwarding: Forwarding,
    pub check: Check,
    pub monitor: Monitor,
    /// The cluster's endpoint leads to it, so canaries are sent there.
    pub is_endpoint: bool,
    /// The members can connect to it.
    pub is_reachable: bool,
    /// It ends TLS, with a copy of this member's certificate.
    pub certificate_of: Option<usize>,
    pub clients: Clients,
}

/// Where a balancer runs, which decides the address that its checks and connections come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// On a host of its own, with one address.
    Host,
    /// It listens on one address and connects from another, as an amphora does.
    Appliance,
    /// On this worker, whose Pods have the same address.
    Worker(usize),
    /// On every member, as in kubeadm's guide. Each copy checks, and one has the clients.
    Members,
    /// On a host that also has clients of a balancer which keeps their addresses. It is not drawn.
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    RoundRobin,
    LeastConnections,
    SourceHash,
    /// A hash that includes the source port, as OVN's does.
    Random,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Forwarding {
    Haproxy {
        retries: u32,
        redispatch: bool,
    },
    /// A proxy that tries each member in turn, and rests one that failed for 10 s.
    Nginx,
    /// It forwards packets, as OVN does, and so can retry nothing.
    Passthrough,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Check {
    /// The agent's port. In a run with no agents, `Tcp` takes its place.
    SidePort,
    /// The same, with HAProxy's `http-check send-state`.
    SidePortWithState,
    /// The same, but any answer passes.
    SidePortAnyStatus,
    /// The API port, with a handshake that is never ended, as HAProxy's and OVN's.
    Tcp,
    /// The API port, with a whole handshake, as any client's.
    TcpEnded,
    Tls,
    /// Its size is one of two, as HAProxy's HTTPS check can be.
    TlsVarying,
    /// /readyz on the API port.
    Readyz,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Monitor {
    pub interval: Time,
    /// The intervals while a member rises or falls, and while it is down, if they differ.
    pub changing: Option<Time>,
    pub down: Option<Time>,
    pub fall: u32,
    pub rise: u32,
    /// How long a check that gets no answer takes.
    pub timeout: Time,
}

/// The clients of one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clients {
    /// The mean time between clients that make one short request.
    pub gap: Option<Time>,
    /// Those requests are as small as a check.
    pub are_small: bool,
    /// Clients that keep a connection, write twice a second, and follow a GOAWAY.
    pub watches: usize,
    /// Each of those reconnects after about this long.
    pub lifetime: Option<Time>,
    /// One client makes request after request, and each takes this long.
    pub slow: Option<Time>,
    /// Connections that cannot be moved, such as `kubectl logs -f`.
    pub streams: usize,
}

/// An endpoint that is an address on one of the members, at first on member 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Floating {
    /// kube-vip holds it, and gives it up at SIGTERM.
    pub has_kube_vip: bool,
    pub clients: Clients,
}

/// The plainest world, toward which the others are shrunk.
impl Default for World {
    fn default() -> Self {
        Self {
            seed: 0,
            members: 3,
            absent: Members::NONE,
            agents: Some(Agents::default()),
            apiservers: Apiservers::default(),
            service: Service::default(),
            balancers: vec![Balancer::default()],
            has_dead_address: false,
            floating: None,
            is_stacked: false,
            history: Vec::new(),
        }
    }
}

impl Default for Agents {
    fn default() -> Self {
        Self {
            gate: false,
            node_proxies: false,
            quiet_time: None,
            min_peers: 1,
            names_peers: false,
            told: drainward_decision::Monitor::default(),
            hook_limit: 140_000,
            guard_limit: 298_000,
        }
    }
}

/// With the flags that `install` gives them.
impl Default for Apiservers {
    fn default() -> Self {
        Self {
            start: 3000,
            forbids: 0,
            shutdown_delay: 5000,
            ends_watches: true,
            look_alike: false,
        }
    }
}

impl Default for Service {
    fn default() -> Self {
        Self {
            has_policy: false,
            may_leave: false,
            has_cilium: false,
            lag: 1000,
            lists_balancer: false,
            pods: Clients::default(),
        }
    }
}

impl Default for Balancer {
    fn default() -> Self {
        Self {
            place: Place::Host,
            omits: Members::NONE,
            backups: Members::NONE,
            uses_all_backups: false,
            algorithm: Algorithm::RoundRobin,
            forwarding: Forwarding::Haproxy {
                retries: 3,
                redispatch: true,
            },
            check: Check::SidePort,
            monitor: Monitor::default(),
            is_endpoint: true,
            is_reachable: true,
            certificate_of: None,
            clients: Clients {
                gap: Some(100),
                ..Clients::default()
            },
        }
    }
}

/// HAProxy's.
impl Default for Monitor {
    fn default() -> Self {
        Self {
            interval: 2000,
            changing: None,
            down: None,
            fall: 3,
            rise: 2,
            timeout: 1000,
        }
    }
}

impl Clients {
    pub fn exist(&self) -> bool {
        self.gap.is_some() || self.watches + self.streams > 0 || self.slow.is_some()
    }
}

impl Check {
    pub fn is_tls(self) -> bool {
        matches!(self, Self::Tls | Self::TlsVarying | Self::Readyz)
    }

    pub fn asks_the_agent(self) -> bool {
        matches!(
            self,
            Self::SidePort | Self::SidePortWithState | Self::SidePortAnyStatus
        )
    }
}
