//! The settings that the decision depends on.

use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::Monitor;

/// Fixed for the life of an agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Policy {
    /// This member's name. The lower name wins a tie.
    pub member: String,
    /// How many other members must stay in the pool.
    pub min_peers: usize,
    pub balancer: BalancerPolicy,
    pub handoff: HandoffPolicy,
    /// The member has a Node, and so can be cordoned.
    pub has_node: bool,
    /// The rest of a control plane, such as an etcd, may run on this member's host.
    pub shares_host: bool,
    /// If its kubelet is new and has no certificate yet, how long the member presumes a peer.
    pub bootstrap: Option<Duration>,
    /// The deadline of a hold that an annotation asks for.
    pub hold_timeout: Duration,
    /// With the gate, how long it stays closed after its agent died.
    pub gate_lease: Option<Duration>,
    /// Shadow mode, unless the Node or the local file says otherwise.
    pub shadow: bool,
    pub timeouts: Timeouts,
}

/// What the operator said about the balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BalancerPolicy {
    pub monitor: Monitor,
    /// The ranges of `--checker`.
    pub checkers: Vec<IpNet>,
    /// It keeps its clients' addresses.
    pub passthrough: bool,
    /// `--tcp-listen` is on. A check that is reset at once never reaches the agent there.
    pub may_miss_checks: bool,
    /// Each node has a proxy that makes no check.
    pub node_proxies: bool,
}

impl BalancerPolicy {
    /// Whether `--checker` names this source.
    pub fn names(&self, source: IpAddr) -> bool {
        self.checkers.iter().any(|range| range.contains(&source))
    }
}

/// What the agent may do to the apiserver and its clients.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct HandoffPolicy {
    pub method: Method,
    /// The agent runs in the apiserver's Pod, so the member does not outlive a stop.
    pub is_sidecar: bool,
    /// How long kube-proxy is given to hear that the member has left the Service.
    pub service_margin: Duration,
    /// A sick member may reset its clients' connections.
    pub sheds: bool,
}

/// How the remaining connections are moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Method {
    /// SIGTERM, and resets if that cannot be done.
    #[default]
    Restart,
    Reset,
    /// They are only waited for.
    None,
}

impl HandoffPolicy {
    /// Whether the handoff takes the member out of the `kubernetes` Service, as SIGTERM does.
    pub(crate) fn unlists(&self) -> bool {
        self.method == Method::Restart && !self.is_sidecar
    }
}

/// Waits that no setting changes. Only the model does, because its clock is coarse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Timeouts {
    /// How long /readyz may fail. Above a 3 s etcd stall plus its 2 s check, below 10 s.
    pub errors: Duration,
    /// How long /readyz may be forbidden before an apiserver that was not ready is let in.
    /// A starting apiserver forbids it until its authorizer has synced.
    pub forbidden: Duration,
    /// How long a round of questions waits for every peer's answer.
    pub round: Duration,
    /// How long a peer's answer is believed.
    pub answer: Duration,
    /// How long all others must be seen to fail before a withdrawn member returns.
    /// Members recover from shared trouble at slightly different moments.
    pub rescue: Duration,
    /// How long a new agent watches before it trusts that it has seen every checker.
    pub watch: Duration,
    /// The pause between canaries while nothing changes.
    pub idle_canary: Duration,
    /// How long a canary that arrived here counts as proof that the member is in the pool.
    /// It outlasts the pause between two batches plus a canary's timeout.
    pub canary_evidence: Duration,
    /// How long HAProxy goes on trying a member whose port is closed.
    pub retries: Duration,
    /// The least number of failed checks after which a balancer is taken to ignore them.
    pub ignored_checks: Option<u32>,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            errors: Duration::from_secs(7),
            forbidden: Duration::from_secs(15),
            round: Duration::from_secs(2),
            answer: Duration::from_secs(8),
            rescue: Duration::from_secs(3),
            watch: Duration::from_secs(30),
            idle_canary: Duration::from_secs(10),
            canary_evidence: Duration::from_secs(3),
            retries: Duration::from_secs(3),
            // Octavia allows a fall of 10, and a reload starts the count again.
            ignored_checks: Some(24),
        }
    }
}
