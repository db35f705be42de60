//! Where an apiserver is.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use super::form::text_value;

/// An apiserver's URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    /// Proxies such as Rancher's serve the API under a path. Empty, or `/a/b`.
    pub prefix: String,
}
text_value!(Server, "string", "https://127.0.0.1:6443");

impl Server {
    pub fn at(address: SocketAddr) -> Self {
        Self {
            host: address.ip().to_string(),
            port: address.port(),
            prefix: String::new(),
        }
    }

    pub fn authority(&self) -> String {
        if self.host.contains(':') {
            format!("[{}]:{}", self.host, self.port)
        } else {
            format!("{}:{}", self.host, self.port)
        }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl FromStr for Server {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let refuse = || "write https://HOST:PORT, such as https://127.0.0.1:6443".to_owned();
        let uri: http::Uri = text.trim().parse().map_err(|_| refuse())?;
        let authority = uri.authority().ok_or_else(refuse)?;
        let port = match authority.as_str().strip_prefix(authority.host()) {
            Some("") => Some(443),
            Some(rest) => rest.strip_prefix(':').and_then(|port| port.parse().ok()),
            None => None,
        };
        let is_ipv6 = |host: &&str| {
            let ip = host.split_once('%').map_or(*host, |(ip, _zone)| ip);
            ip.parse::<Ipv6Addr>().is_ok()
        };
        let host = match authority.host().strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').filter(is_ipv6),
            None => Some(authority.host()),
        };
        let host = host.filter(|host| !host.contains(['[', ']']));
        let host = host.ok_or_else(refuse)?;
        let secure = uri.scheme_str().is_none_or(|scheme| scheme == "https");
        match port {
            Some(port @ 1..) if secure && !host.is_empty() && uri.query().is_none() => Ok(Self {
                host: host.to_owned(),
                port,
                prefix: uri.path().trim_end_matches('/').to_owned(),
            }),
            _ => Err(refuse()),
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}{}", self.authority(), self.prefix)
    }
}
