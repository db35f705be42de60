//! Which connections to the API port count as the balancer's.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::hub::Hub;
use crate::kernel::sockets::Socket;

pub struct Sources {
    balancer: Vec<IpNet>,
    any_remote: bool,
}

impl Sources {
    pub fn of(hub: &Hub) -> Self {
        let config = &hub.config;
        let mut balancer: Vec<_> = config.checker.iter().map(|range| range.0).collect();
        if balancer.is_empty() && config.gate {
            balancer.extend(crate::lock(&hub.learnt).iter().copied().map(IpNet::from));
        }
        Self {
            any_remote: config.passthrough || balancer.is_empty(),
            balancer,
        }
    }

    /// It asks the kernel for this host's addresses, so it runs off the agent's loop.
    pub fn keep(&self, mut sockets: Vec<Socket>) -> io::Result<Vec<Socket>> {
        let own = if_addrs::get_if_addrs()?;
        let is_own = |ip: IpAddr| own.iter().any(|interface| interface.ip() == ip);
        sockets.retain(|Socket { remote, .. }| {
            let named = self.balancer.iter().any(|range| range.contains(remote));
            !remote.is_loopback() && (named || (self.any_remote && !is_own(*remote)))
        });
        Ok(sockets)
    }
}
