//! Where this member's own apiserver listens, as far as the agent has found out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::sync::watch;

use crate::api::Target;
use crate::config::{Config, Server};

#[derive(Clone)]
pub struct LocalApiserver {
    config: Arc<Config>,
    /// `None` until `signal::locator` has had its first try.
    address: watch::Sender<Option<SocketAddr>>,
    /// Its `--advertise-address`, once it has told it.
    advertised: watch::Sender<Option<IpAddr>>,
}

impl LocalApiserver {
    pub fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            address: watch::Sender::default(),
            advertised: watch::Sender::default(),
        }
    }

    pub fn advertised(&self) -> Option<IpAddr> {
        *self.advertised.borrow()
    }

    pub fn set_advertised(&self, address: IpAddr) {
        self.advertised.send_replace(Some(address));
    }

    /// The address in `--apiserver`. For a host name, loopback stands in until it is resolved.
    pub fn configured(&self) -> SocketAddr {
        let Server { host, port, .. } = &self.config.apiserver;
        SocketAddr::new(
            host.parse().unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST)),
            *port,
        )
    }

    /// Whether `--apiserver` has its default host, so that other addresses may be tried.
    pub fn is_default(&self) -> bool {
        self.config.apiserver.host == Config::default().apiserver.host
    }

    pub fn set(&self, address: SocketAddr) {
        self.address.send_replace(Some(address));
    }

    /// The address by which its sockets and its process are told from other programs'.
    pub async fn address(&self) -> SocketAddr {
        let mut address = self.address.subscribe();
        let found = address.wait_for(Option::is_some).await.ok();
        found.and_then(|found| *found).unwrap_or(self.configured())
    }

    pub fn target(&self) -> Target {
        match *self.address.borrow() {
            Some(address) if self.is_default() => self.target_at(address),
            _ => Target::member(self.config.apiserver.clone(), &self.config),
        }
    }

    /// `address` is one of this host's.
    pub fn target_at(&self, address: SocketAddr) -> Target {
        let server = Server {
            host: address.ip().to_string(),
            ..self.config.apiserver.clone()
        };
        Target::member(server, &self.config).on_this_host()
    }
}
