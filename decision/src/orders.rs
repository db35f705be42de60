//! What the decision tells the agent to do. An order stands for as long as it is in the snapshot.
//! The agent obeys it, and reports what happened as an [`crate::Observation`].

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use crate::{LeaderOrder, Shed, Sources};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Orders {
    pub gate: GateOrder,
    pub count: Option<Count>,
    pub process: Option<ProcessOrder>,
    /// By [`crate::Component`].
    pub leaders: [Option<LeaderOrder>; 2],
    pub reset: Option<Reset>,
    pub unlist: Unlist,
    pub polls: Polls,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GateOrder {
    /// The gate is in force. The next agent finds that out from the kernel.
    pub closed: bool,
    /// Whom it refuses at this moment. A pulse changes this within tens of milliseconds.
    pub refused: Vec<ipnet::IpNet>,
    /// The closed gate refuses every host but the members, and not only the checkers.
    pub refuses_nodes: bool,
}

/// Count the clients' connections to the API port. Drop the result if the order has changed
/// meanwhile: a count from before the balancer let go may miss a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Count {
    pub sources: Sources,
    /// Count only those that were already open at the first count after this became true.
    pub ignores_new: bool,
    pub interval: Duration,
}

/// Each is reported, if it was obeyed, before the next is begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProcessOrder {
    /// Find the apiserver's process, and report how it runs.
    Inspect,
    /// Send one SIGTERM.
    Signal(Target),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Target {
    #[strum(to_string = "the apiserver")]
    Apiserver,
    /// The process that holds the namespaces of the apiserver's Pod.
    #[strum(to_string = "the apiserver's sandbox")]
    Sandbox,
    /// In ARP mode kube-vip makes no check. It gives up the address at SIGTERM, and is restarted.
    #[strum(to_string = "kube-vip")]
    KubeVip,
}

/// Reset the connections that are open now. Later ones need another order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reset {
    /// Those of the last [`Count`], for a handoff.
    Counted { spares_busy: bool },
    /// A sick member's, from these sources.
    Shed(Shed, Sources),
    /// All that remain once a stopping apiserver has closed its port. It would wait a minute for a
    /// stream such as `kubectl logs -f`, which cannot be moved and breaks anyway.
    Streams,
    /// Those to a floating address that has left this host. They cannot follow it, and a client
    /// that only watches would not notice for 45 s.
    Stranded(SocketAddr),
}

/// Resets are spread out, so that clients do not all reconnect at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub per_tick: usize,
    /// Connections with a request in flight are left for a later tick.
    pub spares_busy: bool,
}

impl Pace {
    pub const TICK: Duration = Duration::from_millis(100);
}

impl Reset {
    /// `total` is the number of connections that the order found.
    pub fn pace(&self, total: usize) -> Pace {
        let per_tick = match self {
            Self::Counted { .. } => total.div_ceil(30),
            // Each client comes back with a TLS handshake, so the others get at most 200 a second.
            Self::Shed(..) => total.div_ceil(20).min(20),
            Self::Streams | Self::Stranded(_) => total,
        };
        Pace {
            per_tick,
            spares_busy: *self == Self::Counted { spares_busy: true },
        }
    }
}

/// Ask the Service policy to keep these members out of the `kubernetes` Service.
///
/// A member names its withdrawn peers too. Their own requests go with their Nodes, which may be
/// deleted right after the power-off. And one write can add several apiservers, while the policy
/// sees one Node at a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unlist {
    pub this_member: bool,
    pub peers: BTreeSet<IpAddr>,
    /// Also remove this member from the Service now, unless it is the last.
    pub leaves: bool,
}

/// What to look at, and how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Polls {
    /// The pause between polls of /readyz and the operator's files.
    pub interval: Duration,
    /// The pause between reads of the Endpoints. A kubelet may get them, but not watch them.
    pub endpoints: Duration,
    /// The pause between reads of the local etcd.
    pub etcd: Duration,
    /// Read the Node now, since a guard waits for that.
    pub node: bool,
    /// Probe the peers' apiservers, since this member may be falling sick.
    pub peers_apiservers: bool,
    /// Look often for the cluster's floating address on this host. Otherwise every 10 s will do.
    pub address: bool,
}
