//! Which apiserver to ask.

use crate::config::{Config, Server};

/// An apiserver, and the name that its certificate must cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub server: Server,
    pub tls_name: String,
    pub(super) is_undated: bool,
}

impl Target {
    pub fn new(server: Server, tls_name: String) -> Self {
        Self {
            server,
            tls_name,
            is_undated: false,
        }
    }

    /// This member's apiserver, or a peer's.
    pub fn member(server: Server, config: &Config) -> Self {
        Self::new(server, config.apiserver_name.to_string())
    }

    /// On loopback, takes a certificate whatever its dates.
    #[must_use]
    pub fn undated(mut self) -> Self {
        self.is_undated = self.server.is_loopback();
        self
    }
}
