//! Who has which address, and what a connection meets on each path.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::{Cluster, Forwarding, Place, Time};

pub const MOST_MEMBERS: usize = 5;
pub const WORKERS: usize = 2;
pub const FLOATING_ADDRESS: SocketAddr =
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 250)), 6443);

/// Hosts of one kind have addresses next to each other.
#[derive(Clone, Copy)]
pub enum Host {
    Member = 1,
    Worker = 10,
    Endpoint = 20,
    Dead = 30,
    Client = 40,
    BalancerSource = 110,
}

impl Host {
    pub fn address(self, number: usize) -> IpAddr {
        let last = u8::try_from(self as usize + number).expect("a small number");
        Ipv4Addr::new(192, 0, 2, last).into()
    }
}

pub fn agent_address(member: usize) -> SocketAddr {
    (Host::Member.address(member), 6440).into()
}

pub fn member_at(address: IpAddr) -> Option<usize> {
    (0..MOST_MEMBERS).find(|member| Host::Member.address(*member) == address)
}

/// A set of members.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<usize>", into = "Vec<usize>")]
pub struct Members(u8);

impl Members {
    pub const NONE: Self = Self(0);

    pub fn first(count: usize) -> Self {
        Self((1 << count) - 1)
    }

    pub fn only(member: usize) -> Self {
        Self(1 << member)
    }

    pub fn has(self, member: usize) -> bool {
        self.0 & (1 << member) != 0
    }

    pub fn set(&mut self, member: usize, is_in: bool) {
        self.0 = (self.0 & !(1 << member)) | (u8::from(is_in) << member);
    }

    #[must_use]
    pub fn less(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// `other` if this set is empty.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        if self.is_empty() { other } else { self }
    }

    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..MOST_MEMBERS).filter(move |member| self.has(*member))
    }
}

impl FromIterator<usize> for Members {
    fn from_iter<I: IntoIterator<Item = usize>>(members: I) -> Self {
        Self(members.into_iter().fold(0, |set, one| set | (1 << one)))
    }
}

impl From<Vec<usize>> for Members {
    fn from(members: Vec<usize>) -> Self {
        members.into_iter().collect()
    }
}

impl From<Members> for Vec<usize> {
    fn from(members: Members) -> Self {
        members.iter().collect()
    }
}

impl fmt::Debug for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// A way by which clients reach the members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Path {
    Balancer(usize),
    Service,
    Floating,
}

/// What a connection to the API port meets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Knock {
    Accepted,
    Refused,
    /// The gate refused it.
    Gated,
    Silence,
}

/// One attempt to connect a client to a member.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub path: Path,
    /// It gives the client its address, and so its hash.
    pub client: usize,
    pub due: Time,
    pub retries: u32,
    pub tried: Members,
    pub last: Option<usize>,
    /// It must go to the last member again.
    pub stays: bool,
}

impl Attempt {
    pub fn first(path: Path, client: usize, due: Time) -> Self {
        Self {
            path,
            client,
            due,
            retries: 0,
            tried: Members::NONE,
            last: None,
            stays: false,
        }
    }
}

impl Cluster {
    /// The members that a path sends new connections to.
    pub fn pool_of(&self, path: Path) -> Members {
        match path {
            Path::Balancer(index) => self.balancers[index].pool,
            Path::Service => self.service.routed,
            Path::Floating => self.floating.holder.into_iter().collect(),
        }
    }

    /// The members among which the path chooses.
    pub(crate) fn candidates(&self, attempt: &Attempt) -> Members {
        match attempt.path {
            Path::Balancer(index) => self.balancers[index].candidates(attempt),
            path => self.pool_of(path),
        }
    }

    /// The address that the member sees.
    pub(crate) fn source(&self, path: Path, client: usize) -> IpAddr {
        match path {
            Path::Service => Host::Worker.address(client % WORKERS),
            Path::Balancer(index)
                if self.balancers[index].spec.forwarding != Forwarding::Passthrough =>
            {
                self.balancers[index].source
            }
            Path::Balancer(_) | Path::Floating => Host::Client.address(client % 60),
        }
    }

    /// OVN keeps its clients' addresses, and checks from one of its own. But a canary that returns
    /// to its sender gets the endpoint's address.
    pub(crate) fn canary_source(&self, path: Path, from: usize, to: usize) -> IpAddr {
        match path {
            Path::Balancer(index) if self.balancers[index].spec.is_proxy() => {
                self.balancers[index].source
            }
            Path::Balancer(index)
                if from == to && self.balancers[index].spec.place == Place::Appliance =>
            {
                Host::Endpoint.address(index)
            }
            _ => Host::Member.address(from),
        }
    }

    pub(crate) fn knock(&self, path: Path, index: usize, source: IpAddr) -> Knock {
        let member = &self.members[index];
        let is_severed =
            matches!(path, Path::Balancer(one) if self.balancers[one].severed.has(index));
        if is_severed || member.is_off() {
            Knock::Silence
        } else if member.gate.refuses(source, self.now) {
            Knock::Gated
        } else if member.apiserver.listens() {
            Knock::Accepted
        } else {
            Knock::Refused
        }
    }

    /// What follows an attempt that failed, if anything does.
    pub(crate) fn retry(&self, failed: &Attempt, member: usize, knock: Knock) -> Option<Attempt> {
        match failed.path {
            Path::Balancer(index) => self.balancers[index].retry(failed, member, knock),
            Path::Service | Path::Floating => None,
        }
    }
}
