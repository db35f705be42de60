//! Picks connections to the API port by where they come from.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::base::kernel::sockets::Socket;
use crate::config::{Config, Handoff};
use crate::decision::Snapshot;

pub struct Sources {
    /// `None` stands for every other host.
    ranges: Option<Vec<IpNet>>,
    /// Picked even if they are this host's own.
    configured: Vec<IpNet>,
    excluded: Vec<IpAddr>,
}

impl Sources {
    /// Those whose connections a handoff has to move: the balancer's, Pods' and any other host's.
    /// With `--handoff=none` only the balancer's are waited for, since a Pod's may never end.
    pub fn to_hand_off(now: &Snapshot, config: &Config) -> Self {
        match config.handoff {
            Handoff::None => Self::may_be_balancer(now, config.checker_ranges()),
            _ => Self::other_hosts(config.checker_ranges()),
        }
    }

    /// The balancer's if it is known to be a proxy, and otherwise every other host's.
    pub fn may_be_balancer(now: &Snapshot, configured: Vec<IpNet>) -> Self {
        Self {
            ranges: now.balancer.handoff_sources.clone(),
            configured,
            excluded: Vec::new(),
        }
    }

    /// The balancer's, as far as they can be told from those of the `kubernetes` Service.
    pub fn of_balancer(now: &Snapshot, configured: Vec<IpNet>) -> Self {
        let mut sources = Self::may_be_balancer(now, configured);
        let (proxies, is_proxy) = (&now.balancer.proxies, !now.balancer.passthrough);
        if sources.ranges.is_none() && is_proxy && !proxies.is_empty() {
            sources.ranges = Some(proxies.iter().copied().map(IpNet::from).collect());
        }
        sources
    }

    pub fn other_hosts(configured: Vec<IpNet>) -> Self {
        Self {
            ranges: None,
            configured,
            excluded: Vec::new(),
        }
    }

    /// Those in `ranges`, but for the members, which dial each other for reasons of their own.
    pub fn strangers_in(ranges: &[IpNet], now: &Snapshot) -> Self {
        Self {
            ranges: Some(ranges.into()),
            configured: Vec::new(),
            excluded: now.peer_agents().map(|agent| agent.ip()).collect(),
        }
    }

    /// It asks the kernel for this host's addresses, so it must run off the agent's loop.
    pub fn filter(&self) -> io::Result<impl Fn(&Socket) -> bool> {
        let own: Vec<_> = if_addrs::get_if_addrs()?
            .iter()
            .map(if_addrs::Interface::ip)
            .collect();
        Ok(move |socket: &Socket| {
            let remote = socket.remote();
            let is_in = |ranges: &Vec<IpNet>| ranges.iter().any(|range| range.contains(&remote));
            let is_picked = is_in(&self.configured)
                || (self.ranges.as_ref().is_none_or(is_in) && !own.contains(&remote));
            is_picked && !remote.is_loopback() && !self.excluded.contains(&remote)
        })
    }
}
