//! The kinds of value that settings take. Each reads the same from a flag, a variable or YAML.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::{self, Visitor};

/// Gives a type that parses from text its serde and schema forms.
macro_rules! text_value {
    ($name:ident, $json_types:expr, $example:literal) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_str(Text(std::marker::PhantomData, $example))
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": $json_types, "examples": [$example] })
            }
        }
    };
}

struct Text<T>(std::marker::PhantomData<T>, &'static str);

impl<T: FromStr<Err = String>> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "one value, such as {}", self.1)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let refuse = |why| E::custom(format!("invalid value {text:?}: {why}"));
        text.parse().map_err(refuse)
    }
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);
text_value!(Span, "string", "10s");

impl Span {
    pub const LONGEST: Duration = Duration::from_hours(24);
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let Some(span) = crate::text::duration(text.trim()) else {
            return Err("write a number with a unit, such as 500ms, 10s or 1m30s".into());
        };
        if !(Duration::from_millis(1)..=Self::LONGEST).contains(&span) {
            return Err("give a time from 1ms to 24h".into());
        }
        Ok(Self(span))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = humantime::format_duration(self.0).to_string();
        f.write_str(&text.replace(' ', ""))
    }
}

/// Where to listen. With no address, on all of them in both IP families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listen {
    pub ip: Option<IpAddr>,
    pub port: u16,
}
text_value!(Listen, ["string", "integer"], ":6440");

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let port_alone = text.strip_prefix(':').unwrap_or(text).parse();
        let (ip, port) = match (port_alone, text.parse::<SocketAddr>()) {
            (Ok(port), _) => (None, port),
            (_, Ok(address)) => (Some(address.ip()), address.port()),
            _ => (None, 0),
        };
        if port == 0 {
            return Err(
                "write a port from 1 to 65535, or IP:PORT, such as 6440, 192.0.2.1:6440 or [::1]:6440"
                    .into(),
            );
        }
        Ok(Self { ip, port })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, ":{}", self.port),
        }
    }
}

/// A range of addresses, or one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr(pub IpNet);
text_value!(Cidr, "string", "192.0.2.0/28");

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let one = || text.parse().map(|ip: IpAddr| ip.to_canonical().into());
        match text.parse::<IpNet>().or_else(|_| one()) {
            Ok(net) if net.prefix_len() == 0 => {
                Err("that is every client; name the balancer's own addresses".into())
            }
            Ok(net) => Ok(Self(net.trunc())),
            Err(_) => Err("write an IP address or a CIDR, such as 192.0.2.0/28".into()),
        }
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A member's address, with its agent's port if that differs from ours.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerAddress {
    pub ip: IpAddr,
    pub port: Option<u16>,
}
text_value!(PeerAddress, "string", "192.0.2.12");

impl FromStr for PeerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (ip, port) = match (text.parse(), text.parse::<SocketAddr>()) {
            (Ok(ip), _) => (ip, None),
            (_, Ok(address)) if address.port() != 0 => (address.ip(), Some(address.port())),
            _ => {
                return Err(
                    "write IP or IP:PORT, such as 192.0.2.12; a name would need DNS".into(),
                );
            }
        };
        let ip = IpAddr::to_canonical(&ip);
        Ok(Self { ip, port })
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            Some(port) => SocketAddr::new(self.ip, port).fmt(f),
            None => self.ip.fmt(f),
        }
    }
}

/// Picks a taint, label, annotation or condition by its key, and perhaps its value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub key: String,
    pub value: Option<String>,
}
text_value!(Selector, "string", "example.com/retire=true");

impl Selector {
    pub fn matches(&self, key: &str, value: &str) -> bool {
        self.key == key && self.value.as_ref().is_none_or(|wanted| wanted == value)
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = match text.trim().split_once('=') {
            Some((key, value)) => (key, Some(value.to_owned())),
            None => (text.trim(), None),
        };
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if key.is_empty() || !key.chars().all(allowed) {
            return Err("write KEY or KEY=VALUE, such as example.com/retire=true".into());
        }
        let key = key.to_owned();
        Ok(Self { key, value })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Some(value) => write!(f, "{}={value}", self.key),
            None => f.write_str(&self.key),
        }
    }
}

/// The name of an API object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(pub String);
text_value!(Name, "string", "cp1");

impl FromStr for Name {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The kubelet lowercases the name it is given, too.
        let name = text.trim().to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
        if !starts_well || name.len() > 253 || !name.chars().all(allowed) {
            return Err("a name is up to 253 letters, digits, hyphens and dots".into());
        }
        Ok(Self(name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName {
    pub namespace: Name,
    pub name: Name,
}
text_value!(PodName, "string", "tenant-a/apiserver-0");

impl FromStr for PodName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('/');
        let (namespace, name) = parts.ok_or("write NAMESPACE/NAME")?;
        Ok(Self {
            namespace: namespace.parse()?,
            name: name.parse()?,
        })
    }
}

impl fmt::Display for PodName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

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
            host.split('%')
                .next()
                .is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok())
        };
        let host = match authority.host().strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').filter(is_ipv6),
            None => Some(authority.host()),
        };
        let host = host
            .filter(|host| !host.contains(['[', ']']))
            .ok_or_else(refuse)?;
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mangled;

    #[track_caller]
    fn check<T: FromStr + fmt::Display>(good: &[(&str, &str)], bad: &[&str]) {
        for (text, printed) in good {
            for text in [text, printed] {
                let value = text.parse::<T>().ok().map(|value| value.to_string());
                assert_eq!(value.as_deref(), Some(*printed), "{text}");
            }
        }
        for text in bad {
            assert!(text.parse::<T>().is_err(), "{text}");
        }
    }

    #[test]
    fn values_read_as_users_write_them_and_print_as_they_read() {
        check::<Span>(
            &[("90s", "1m30s"), ("1.5s", "1s500ms"), (" 5 min", "5m")],
            &["10", "0s", "-1s", "25h", "18446744073709551615s 1000ms", ""],
        );
        check::<Listen>(
            &[("6440", ":6440"), ("[::1]:80", "[::1]:80")],
            &["0", "65536", "localhost:80", "::1", "192.0.2.1"],
        );
        check::<Cidr>(
            &[("192.0.2.9/28", "192.0.2.0/28"), ("::1", "::1/128")],
            &["0.0.0.0/0", "192.0.2.0/33", "balancer"],
        );
        check::<PeerAddress>(
            &[("2001:db8::2", "2001:db8::2"), ("[::1]:1", "[::1]:1")],
            &["cp2", "192.0.2.1:0"],
        );
        check::<Selector>(&[("a/b=c=d", "a/b=c=d")], &["=a", "a:NoSchedule"]);
        check::<PodName>(&[("NS/Pod", "ns/pod")], &["pod", "a/b/c", "a/..", "a/b?c"]);
        check::<Server>(
            &[
                ("https://[::1]:6443/", "https://[::1]:6443"),
                ("https://api/k8s/c-1", "https://api:443/k8s/c-1"),
                ("192.0.2.1:6443", "https://192.0.2.1:6443"),
            ],
            &[
                "http://a",
                "https://a:99999",
                "https://u:p@a",
                "/readyz",
                "https://[%1]:1",
                "https://[::1]x:1",
            ],
        );
    }

    #[track_caller]
    fn reads_back<T: FromStr<Err = String> + fmt::Display + fmt::Debug + PartialEq>(text: &str) {
        if let Ok(value) = text.parse::<T>() {
            assert_eq!(value.to_string().parse(), Ok(value), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn a_value_that_is_taken_prints_as_text_that_means_the_same(
            span in mangled::text(&["1m30s", "1.5s", "24h", "18446744073709551615s 1000ms"]),
            address in mangled::text(&[":6440", "192.0.2.1:1", "[::1]:80", "::ffff:192.0.2.1/120"]),
            name in mangled::text(&["cp1", "ns/pod-0", "a.b/c=d"]),
            url in mangled::text(&["https://[::1]:6443/", "https://api/k8s/c-1", "api:1"]),
        ) {
            reads_back::<Span>(&span);
            reads_back::<Listen>(&address);
            reads_back::<Cidr>(&address);
            reads_back::<PeerAddress>(&address);
            reads_back::<Name>(&name);
            reads_back::<PodName>(&name);
            reads_back::<Selector>(&name);
            reads_back::<Server>(&url);
        }
    }
}
