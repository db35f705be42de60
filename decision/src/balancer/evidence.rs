//! What can be observed of the balancer.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    Check(Check),
    /// New connections from the balancer's addresses that the apiserver accepted. They came at any
    /// time `within` the period since the last poll.
    Accepted {
        count: u32,
        within: Duration,
    },
    /// New connections that the gate refused. The balancer's checks are among them.
    Refused(u32),
    /// A new connection from anywhere. Only `--quiet-time` asks for these.
    AnyConnection {
        quiet: Duration,
    },
    /// The addresses of the cluster's endpoint. Empty while canaries cannot be used.
    Endpoint(Vec<IpAddr>),
    Canaries(CanaryResults),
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
    /// A TCP check of the API port, which passed.
    Handshake,
    /// A short TLS connection to the API port. A monitor sends the same number of bytes each time.
    Tls { bytes: u64 },
    /// The gate refused a connection. Behind a proxy, that may have been a client's.
    Refused,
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
