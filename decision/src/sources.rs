//! Picks connections to the API port by where they come from.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{Means, PathsView, Role};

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
    pub fn of_balancer(paths: &PathsView, configured: &[IpNet]) -> Self {
        // Any checker that is no Node may be a balancer.
        let others = paths.rows.iter().filter(|path| !path.is_node);
        let monitors = others.clone().filter(|path| path.monitor.is_some());
        let each_brings_clients = monitors.map(|path| path.role).min() > Some(Role::Checker);
        let is_proxy = !paths.passthrough
            && (paths.proxies().next().is_some() || each_brings_clients || !configured.is_empty());
        Self {
            ranges: is_proxy.then(|| others.map(|path| path.source.into()).collect()),
            configured: configured.into(),
            excluded: Vec::new(),
        }
    }

    /// Leaves out each proxy that would send its clients straight back.
    pub(crate) fn that_have_let_go(mut self, paths: &PathsView) -> Self {
        let keeping = paths.rows.iter().filter(|path| {
            (path.let_go.is_none() || path.is_in_doubt)
                && (path.monitor.is_some() || path.means == Means::GateAfterService)
        });
        self.excluded = keeping.map(|path| path.source).collect();
        self
    }

    /// `own` has this host's addresses.
    pub fn picks(&self, remote: IpAddr, own: &[IpAddr]) -> bool {
        let is_in = |ranges: &Vec<IpNet>| ranges.iter().any(|range| range.contains(&remote));
        let is_picked = is_in(&self.configured)
            || (self.ranges.as_ref().is_none_or(is_in) && !own.contains(&remote));
        is_picked && !remote.is_loopback() && !self.excluded.contains(&remote)
    }
}
