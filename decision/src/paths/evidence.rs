//! What can be observed of the paths.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::EnumDiscriminants)]
#[strum_discriminants(name(EvidenceKind), derive(strum::VariantArray))]
pub enum Evidence {
    Check(Check),
    /// This source has an open connection to the API port.
    Connected(IpAddr),
    /// New connections that the apiserver accepted, at any time `within` the period since the last
    /// poll. `None` stands for every other host that is not a member.
    Accepted {
        source: Option<IpAddr>,
        count: u32,
        within: Duration,
    },
    /// New connections that the gate refused. The source's checks are among them.
    Refused {
        source: IpAddr,
        count: u32,
    },
    /// A new connection from anywhere. Only `--quiet-time` asks for these.
    AnyConnection {
        quiet: Duration,
    },
    /// Whether a kubelet listens on this source, so that Pods may share its address.
    IsNode(IpAddr, bool),
    /// The addresses of the cluster's endpoint. Empty while canaries cannot be used.
    Endpoint(Vec<IpAddr>),
    Canaries(CanaryResults),
    /// The result of a trial, or `None` if no canary could be told from the clients.
    Trial(IpAddr, Option<Retry>),
}

/// One health check, or something that looks like one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub source: IpAddr,
    pub kind: CheckKind,
    /// How long ago it came. The gate's sightings are polled, and so are reported late.
    pub age: Duration,
    pub reported: Option<ServerState>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CheckKind {
    /// The agent answered it, in the named dialect.
    Answered(&'static str),
    /// A handshake with the API port that was reset in place of its last step.
    Handshake,
    /// A SYN to the API port with no TCP options. OVN sends these, and no proxy does.
    BareSyn,
    /// A short TLS connection to the API port. A monitor sends about as many bytes each time,
    /// which are none if it only connects.
    Tls { bytes: u64 },
}

/// What HAProxy says of the member with `http-check send-state`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ServerState {
    Up,
    /// Up, and counting failed checks.
    Falling,
    /// Up, but failing this very check takes it out.
    LastChance,
    Down,
}

/// What a proxy did in a *trial*, in which the gate refused one canary and no client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Retry {
    /// It went to another member at once.
    Elsewhere,
    /// It tried again a second later.
    Later,
    Never,
}

/// Asks for a batch of canaries, all at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CanaryOrder {
    /// Changes with each order, so that a late result is recognised.
    pub id: u64,
    pub count: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CanaryResults {
    pub id: u64,
    pub landings: Vec<Landing>,
    /// How many connections the gate refused while the batch was under way.
    pub refused: u32,
    /// This member's apiserver was listening. If not, a proxy passes its canaries on to others.
    pub listens: bool,
}

/// Which apiserver answered a canary.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Landing {
    /// This member's. The route is known if the canary's socket was found on this host.
    Here(Option<Route>),
    /// Another member's: the peer at this address, if it is known which.
    Elsewhere(Option<SocketAddr>),
    /// None in time.
    Lost,
}

/// How a canary reached this member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// The balancer opened a connection of its own, from this address.
    Proxy(IpAddr),
    /// The balancer forwarded the canary's own packets.
    Passthrough,
}

impl CanaryResults {
    pub fn here(&self) -> usize {
        self.count(|landing| matches!(landing, Landing::Here(_)))
    }

    pub fn lost(&self) -> usize {
        self.count(|landing| *landing == Landing::Lost)
    }

    pub fn elsewhere(&self) -> impl Iterator<Item = &Option<SocketAddr>> {
        self.landings.iter().filter_map(|landing| match landing {
            Landing::Elsewhere(peer) => Some(peer),
            _ => None,
        })
    }

    fn count(&self, wanted: impl Fn(&Landing) -> bool) -> usize {
        self.landings.iter().filter(|one| wanted(one)).count()
    }
}
