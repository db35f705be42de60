//! Picks connections to the API port by where they come from.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{BalancerView, Snapshot};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sources {
    /// `None` stands for every other host.
    ranges: Option<Vec<IpNet>>,
    /// The ranges of `--checker`. They are picked even if they are this host's own.
    configured: Vec<IpNet>,
    excluded: Vec<IpAddr>,
}

impl Sources {
    pub(crate) fn other_hosts(configured: &[IpNet]) -> Self {
        Self {
            ranges: None,
            configured: configured.into(),
            excluded: Vec::new(),
        }
    }

    /// The balancer's if it is known to be a proxy, and otherwise every other host's.
    pub fn may_be_balancer(balancer: &BalancerView, configured: &[IpNet]) -> Self {
        Self {
            ranges: balancer.handoff_sources.clone(),
            ..Self::other_hosts(configured)
        }
    }

    /// The balancer's, as far as they can be told from those of the `kubernetes` Service.
    pub(crate) fn of_balancer(balancer: &BalancerView, configured: &[IpNet]) -> Self {
        let mut sources = Self::may_be_balancer(balancer, configured);
        if sources.ranges.is_none() && !balancer.passthrough && !balancer.proxies.is_empty() {
            sources.ranges = Some(balancer.proxies.iter().copied().map(IpNet::from).collect());
        }
        sources
    }

    /// Those whose new connections show that the member is in the pool. Members are left out,
    /// since they dial each other for reasons of their own.
    pub fn of_arrivals(now: &Snapshot) -> Self {
        Self {
            ranges: Some(now.balancer.client_sources.clone()),
            configured: Vec::new(),
            excluded: now.peer_agents().map(|agent| agent.ip()).collect(),
        }
    }

    /// `own` has this host's addresses.
    pub fn picks(&self, remote: IpAddr, own: &[IpAddr]) -> bool {
        let is_in = |ranges: &Vec<IpNet>| ranges.iter().any(|range| range.contains(&remote));
        let is_picked = is_in(&self.configured)
            || (self.ranges.as_ref().is_none_or(is_in) && !own.contains(&remote));
        is_picked && !remote.is_loopback() && !self.excluded.contains(&remote)
    }
}
