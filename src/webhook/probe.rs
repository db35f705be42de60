//! Reads a Pod's finalizer probe, which has the shape of Kubernetes' own probes.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::base::text::one_line;

#[derive(Debug, PartialEq)]
pub struct Probe {
    /// Always at the Pod's own IP.
    pub address: SocketAddr,
    pub action: ProbeAction,
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, strum::IntoStaticStr)]
pub enum ProbeAction {
    #[strum(serialize = "httpGet")]
    Http {
        tls: bool,
        path: PathAndQuery,
        headers: HeaderMap,
    },
    #[strum(serialize = "tcpSocket")]
    Tcp,
    #[strum(serialize = "grpc")]
    Grpc { service: String },
}

/// Unlike k8s-openapi's, these refuse unknown fields: with a mistyped `path`, the probe would
/// ask for `/` and pass.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "a probe that runs once has no schedule")]
struct ProbeSpec {
    http_get: Option<HttpGet>,
    tcp_socket: Option<TcpSocket>,
    grpc: Option<Grpc>,
    exec: Option<IgnoredAny>,
    timeout_seconds: Option<u32>,
    initial_delay_seconds: Option<IgnoredAny>,
    period_seconds: Option<IgnoredAny>,
    success_threshold: Option<IgnoredAny>,
    failure_threshold: Option<IgnoredAny>,
    termination_grace_period_seconds: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct HttpGet {
    port: IntOrString,
    host: Option<String>,
    path: Option<String>,
    scheme: Option<String>,
    http_headers: Option<Vec<Header>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TcpSocket {
    port: IntOrString,
    host: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Grpc {
    port: IntOrString,
    service: Option<String>,
}

impl Probe {
    pub fn parse(text: &str, pod: &Pod) -> Result<Self, String> {
        let spec: ProbeSpec = serde_json::from_str(text).map_err(|error| {
            let problem = error.to_string();
            // The list of all fields would push the example out of a warning.
            let first = problem.split(", expected one of").next();
            let problem = one_line(first.unwrap_or_default());
            format!(r#"{problem}; write JSON such as {{"httpGet":{{"path":"/idle","port":80}}}}"#)
        })?;
        let (port, host, action) = match (spec.http_get, spec.tcp_socket, spec.grpc) {
            _ if spec.exec.is_some() => {
                return Err("exec is not supported; use httpGet, tcpSocket or grpc".into());
            }
            (Some(get), None, None) => (get.port.clone(), get.host.clone(), get.action()?),
            (None, Some(tcp), None) => (tcp.port, tcp.host, ProbeAction::Tcp),
            (None, None, Some(Grpc { port, service })) => {
                let service = service.unwrap_or_default();
                (port, None, ProbeAction::Grpc { service })
            }
            _ => return Err("give exactly one of httpGet, tcpSocket and grpc".into()),
        };
        if host.is_some_and(|host| !host.is_empty()) {
            return Err("only the Pod's own IP is probed; remove `host`".into());
        }
        Ok(Self {
            address: SocketAddr::new(own_ip(pod)?, number(&port, pod)?),
            action,
            timeout: Duration::from_secs(spec.timeout_seconds.unwrap_or(0).max(1).into()),
        })
    }
}

impl HttpGet {
    fn action(self) -> Result<ProbeAction, String> {
        let tls = match self.scheme.as_deref().unwrap_or_default() {
            "" | "HTTP" => false,
            "HTTPS" => true,
            _ => return Err("the scheme is HTTP or HTTPS".into()),
        };
        let path = self.path.unwrap_or_default();
        let path = format!("/{}", path.strip_prefix('/').unwrap_or(&path)).parse();
        let path = path.map_err(|_| "the path cannot be part of a URL; percent-encode it")?;
        let mut headers = HeaderMap::new();
        for Header { name, value } in self.http_headers.into_iter().flatten() {
            let header = (HeaderName::try_from(name).ok()).zip(HeaderValue::try_from(value).ok());
            let added = header.and_then(|(name, value)| headers.try_append(name, value).ok());
            added.ok_or("one of httpHeaders is not a valid header")?;
        }
        Ok(ProbeAction::Http { tls, path, headers })
    }
}

/// Whoever can write a Pod's status must not be able to aim a probe at the webhook's own host, or at
/// a link-local metadata service.
fn own_ip(pod: &Pod) -> Result<IpAddr, &'static str> {
    let ip = (pod.status.as_ref()).and_then(|status| status.pod_ip.as_ref()?.parse().ok());
    let is_link_local = |ip: &IpAddr| match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    (ip.map(|ip: IpAddr| ip.to_canonical()))
        .filter(|ip| {
            !(ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || is_link_local(ip))
        })
        .ok_or("status.podIP is not an address that a Pod can have")
}

fn number(port: &IntOrString, pod: &Pod) -> Result<u16, String> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let containers = (pod.spec.iter()).flat_map(|spec| {
                (spec.containers.iter()).chain(spec.init_containers.iter().flatten())
            });
            let mut ports = containers.flat_map(|container| &container.ports).flatten();
            let named = ports.find(|port| port.name.as_ref() == Some(name));
            (named.map(|port| port.container_port).or(name.parse().ok()))
                .ok_or_else(|| format!("no container has a port named {:?}", one_line(name)))?
        }
    };
    let number = u16::try_from(number).ok().filter(|number| *number != 0);
    number.ok_or_else(|| "give a port from 1 to 65535".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(text: &str, ip: &str) -> Result<Probe, String> {
        let sidecar = json!({"name": "side", "ports": [{"name": "health", "containerPort": 6440}]});
        let pod = json!({"spec": {"initContainers": [sidecar]}, "status": {"podIP": ip}});
        Probe::parse(text, &serde_json::from_value(pod).unwrap())
    }

    #[test]
    fn a_probe_that_was_copied_from_a_container_reads_as_a_kubelet_reads_it() {
        let text = r#"{"httpGet": {"port": "health", "path": "a?b=c"}, "periodSeconds": 5}"#;
        let (path, headers) = ("/a?b=c".parse().unwrap(), HeaderMap::new());
        let tls = false;
        let wanted = Probe {
            address: "[2001:db8::5]:6440".parse().unwrap(),
            action: ProbeAction::Http { tls, path, headers },
            timeout: Duration::from_secs(1),
        };
        assert_eq!(parse(text, "2001:db8::5"), Ok(wanted));
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, words) in [
            ("", "write JSON such as"),
            ("{}", "exactly one of"),
            (
                r#"{"grpc":{"port":1},"tcpSocket":{"port":1}}"#,
                "exactly one",
            ),
            (r#"{"exec":{"command":["true"]}}"#, "exec is not supported"),
            (r#"{"httpGet":{"port":1,"pth":"/"}}"#, "unknown field `pth`"),
            (r#"{"httpGet":{"port":1,"host":"a"}}"#, "remove `host`"),
            (r#"{"tcpSocket":{"port":1,"host":"a"}}"#, "remove `host`"),
            (r#"{"httpGet":{"port":1,"scheme":"FTP"}}"#, "HTTP or HTTPS"),
            (r#"{"httpGet":{"port":1,"path":"/\r\n"}}"#, "percent-encode"),
            (
                r#"{"httpGet":{"port":1,"httpHeaders":[{"name":"a","value":"\n"}]}}"#,
                "valid header",
            ),
            (r#"{"tcpSocket":{"port":"web"}}"#, "port named \"web\""),
            (r#"{"grpc":{"port":65536}}"#, "1 to 65535"),
        ] {
            let problem = parse(text, "192.0.2.5").unwrap_err();
            assert!(problem.contains(words), "{text}: {problem}");
        }
        for ip in [
            "169.254.0.1",
            "::ffff:169.254.0.1",
            "fe80::1",
            "::",
            "127.0.0.1",
            "::1",
            "name",
        ] {
            let problem = parse(r#"{"grpc":{"port":1}}"#, ip).unwrap_err();
            assert!(problem.contains("podIP"), "{ip}: {problem}");
        }
    }

    proptest! {
        #[test]
        fn any_probe_aims_at_the_pod_or_is_refused_in_one_line(
            text in test_inputs::text(&[
                r#"{"httpGet":{"port":"health","path":"/a","httpHeaders":[{"name":"a","value":"b"}]}}"#,
                r#"{"tcpSocket":{"port":1,"host":""},"timeoutSeconds":4294967295}"#,
                r#"{"grpc":{"port":65535,"service":"a"}}"#,
            ]),
        ) {
            match parse(&text, "192.0.2.5") {
                Ok(Probe { address, .. }) => {
                    prop_assert!(address.ip() == IpAddr::from([192, 0, 2, 5]) && address.port() > 0);
                }
                Err(said) => prop_assert!(said.len() < 1200 && !said.contains(char::is_control)),
            }
        }
    }
}
