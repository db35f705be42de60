//! Which apiserver to ask.

use crate::config::{Config, Server};

/// An apiserver, and the name that its certificate must cover.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub server: Server,
    pub tls_name: String,
    pub(super) is_on_this_host: bool,
    pub(super) ignores_dates: bool,
}

impl Target {
    pub fn new(server: Server, tls_name: String) -> Self {
        Self {
            is_on_this_host: server.is_loopback(),
            server,
            tls_name,
            ignores_dates: false,
        }
    }

    /// One whose certificate must cover its own host, unless there is another `tls_name`.
    pub(super) fn remote(server: Server, tls_name: Option<&str>) -> Self {
        let tls_name = tls_name.unwrap_or(&server.host).to_owned();
        Self::new(server, tls_name)
    }

    /// This member's apiserver, or a peer's.
    pub fn member(server: Server, config: &Config) -> Self {
        Self::new(server, config.apiserver_name.to_string())
    }

    /// Says that the address is one of this host's, although it is not loopback.
    #[must_use]
    pub fn on_this_host(mut self) -> Self {
        self.is_on_this_host = true;
        self
    }

    /// On this host, accepts a certificate that has expired or is not valid yet.
    #[must_use]
    pub fn ignoring_dates(mut self) -> Self {
        self.ignores_dates = self.is_on_this_host;
        self
    }
}
