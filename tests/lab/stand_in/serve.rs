//! What a stand-in answers. Agents and monitors speak HTTPS to it. The lab's own clients send a
//! plain line and get the member's name, since TLS for each would cost more than all the rest.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::apiserver::{Server, Stage};
use crate::{API_PORT, Identity};

const TLS_HANDSHAKE: u8 = 22;
const WATCH: Duration = Duration::from_secs(10);

#[expect(deprecated, reason = "the same provider as the agent has")]
pub fn tls(identity: &Identity) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let mut provider = rustls::crypto::ring::default_provider();
    // It is the one that the agent offers, and is cheaper than the default.
    provider.kx_groups = vec![rustls::crypto::ring::kx_group::X25519];
    let builder = ServerConfig::builder_with_provider(Arc::new(provider));
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    Arc::new(config.unwrap())
}

pub fn connection(server: &Server, mut tcp: &TcpStream) -> io::Result<()> {
    let mut first = [0];
    tcp.set_nodelay(true)?;
    tcp.peek(&mut first)?;
    if first == [TLS_HANDSHAKE] {
        let session = ServerConnection::new(server.tls.clone()).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(session, tcp));
        loop {
            request(server, &mut stream)?;
        }
    }
    let mut lines = BufReader::new(tcp);
    while lines.skip_until(b'\n')? > 0 {
        let forbids = server.life().stage == Stage::Forbidding;
        let answer = if forbids { "403" } else { &server.name };
        tcp.write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(())
}

fn request(server: &Server, stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
    let lines = stream.lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let first = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
    let length = head.iter().find_map(|line| {
        let line = line.to_ascii_lowercase();
        line.strip_prefix("content-length: ")?.parse().ok()
    });
    let mut body = vec![0; length.unwrap_or(0)];
    stream.read_exact(&mut body)?;

    let (stream, mut words) = (stream.get_mut(), first.split(' '));
    let (method, target) = (words.next().unwrap(), words.next().unwrap_or_default());
    let stage = server.life().stage;
    let (code, body) = match stage {
        Stage::Forbidding => (403, String::new()),
        _ if target.contains("watch=true") => return watch(server, target, stream),
        _ if target.starts_with("/readyz") => readyz(server, stage),
        _ => object(server, method, target, &body)
            .map_or((404, String::new()), |object| (200, object.to_string())),
    };
    let head = format!("HTTP/1.1 {code} \r\nContent-Length: {}", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}

fn readyz(server: &Server, stage: Stage) -> (u16, String) {
    match stage {
        Stage::Running if server.life().readyz_fails => (500, "[-]etcd failed\n".into()),
        Stage::Running => (200, "ok".into()),
        _ => (500, "[-]shutdown failed\n".into()),
    }
}

fn object(server: &Server, method: &str, target: &str, body: &[u8]) -> Option<Value> {
    let (path, objects) = (target.split('?').next()?, &server.objects);
    let node = |name| objects.node_after(name, 0, Instant::now());
    Some(match path {
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews" => {
            let is_for_everything = body.contains(&b'*');
            json!({"status": {"allowed": !is_for_everything}})
        }
        // Patches and Events are accepted and forgotten.
        _ if method != "GET" => json!({"metadata": {}, "involvedObject": {}}),
        "/api" => {
            let address = format!("{}:{API_PORT}", server.host.v4);
            let cidr = json!({"clientCIDR": "0.0.0.0/0", "serverAddress": address});
            json!({"versions": ["v1"], "serverAddressByClientCIDRs": [cidr]})
        }
        "/api/v1/namespaces/default/endpoints/kubernetes" => objects.endpoints(),
        "/api/v1/namespaces/kube-public/configmaps/cluster-info" => objects.cluster_info().clone(),
        "/api/v1/nodes" => {
            let (node, version) = node(parameter(target, "metadata.name%3D")?)?;
            json!({"metadata": {"resourceVersion": version.to_string()}, "items": [node]})
        }
        _ => node(path.strip_prefix("/api/v1/nodes/")?)?.0,
    })
}

fn parameter<'a>(target: &'a str, prefix: &str) -> Option<&'a str> {
    target.split_once(prefix)?.1.split('&').next()
}

fn watch(server: &Server, target: &str, stream: &mut impl Write) -> io::Result<()> {
    let name = parameter(target, "metadata.name%3D").unwrap();
    let mut seen = parameter(target, "resourceVersion=").map_or(0, |text| text.parse().unwrap());
    let deadline = Instant::now() + WATCH;
    let mut send = |text: &str| {
        stream
            .write_all(text.as_bytes())
            .and_then(|()| stream.flush())
    };
    send("HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n")?;
    while let Some((node, version)) = server.objects.node_after(name, seen, deadline) {
        let event = format!("{}\n", json!({"type": "MODIFIED", "object": node}));
        send(&format!("{:x}\r\n{event}\r\n", event.len()))?;
        seen = version;
    }
    send("0\r\n\r\n")
}
