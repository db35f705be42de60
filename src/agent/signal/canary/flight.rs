//! One canary, and how to recognise it on the apiserver's side.

use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_util::io::{InspectReader, InspectWriter};

use crate::api::{Credential, Target};
use crate::base::kernel::sockets::Socket;
use crate::base::lock;
use crate::config::{Name, Server};
use crate::decision::Route;
use crate::protocol::LARGEST_CHECK;

/// Short enough to notice a refused client before HAProxy has used up its three retries.
const TIMEOUT: Duration = Duration::from_millis(1500);
/// After the handshake, a server sends a canary only session tickets, which are far smaller than this.
const TICKETS: u64 = 1 << 10;

/// A finished handshake. Dropping it closes the connection.
pub struct Canary {
    pub certificate: CertificateDer<'static>,
    port: u16,
    /// The bytes that had been sent after each write. The last may still be under way.
    sent: Vec<u64>,
    received: u64,
    _connection: TcpStream,
}

/// Keeps the sockets that are young enough to be a canary's. A server may ask for its hello twice.
pub fn fresh(mut sockets: Vec<Socket>) -> Vec<Socket> {
    sockets.retain(|socket| socket.idle() < 3 * TIMEOUT && socket.bytes_received < 16 << 10);
    sockets.shrink_to_fit();
    sockets
}

impl Canary {
    /// `credential` must be anonymous. `None` unless a member of this cluster answered in time.
    pub async fn send(address: SocketAddr, name: &Name, credential: &Credential) -> Option<Self> {
        timeout(TIMEOUT, Self::dial(address, name, credential))
            .await
            .ok()?
    }

    /// The same with no time limit.
    pub async fn dial(address: SocketAddr, name: &Name, credential: &Credential) -> Option<Self> {
        let target = Target::new(Server::at(address), name.to_string());
        let mut tls = Arc::unwrap_or_clone(credential.tls(&target, b"http/1.1").ok()?);
        // A proxy hides the canary's address but not its size, so each gets a size of its own.
        // The apiserver skips the protocols that it does not know.
        let random = RandomState::new().hash_one(()).to_le_bytes();
        let padding = random[..2]
            .iter()
            .map(|length| vec![b'x'; usize::from(*length).max(1)]);
        tls.alpn_protocols.extend(padding);
        // It is larger than a TLS check, so that no member takes it for one.
        tls.alpn_protocols
            .extend((0..LARGEST_CHECK / 256).map(|_| vec![b'x'; 255]));

        let (writes, received) = (Mutex::new(Vec::new()), Mutex::new(0));
        let handshake = async {
            let tcp = TcpStream::connect(address).await.ok()?;
            let port = tcp
                .set_nodelay(true)
                .and_then(|()| tcp.local_addr())
                .ok()?
                .port();
            let counted = InspectWriter::new(tcp, |bytes: &[u8]| {
                let mut writes = lock(&writes);
                let total = writes.last().unwrap_or(&0) + bytes.len() as u64;
                writes.push(total);
            });
            let counted = InspectReader::new(counted, |bytes: &[u8]| {
                *lock(&received) += bytes.len() as u64;
            });
            let name = ServerName::try_from(target.tls_name).ok()?;
            let connector = TlsConnector::from(Arc::new(tls));
            let (counted, session) = connector.connect(name, counted).await.ok()?.into_inner();
            Some(Self {
                certificate: session.peer_certificates()?.first()?.clone().into_owned(),
                port,
                _connection: counted.into_inner().into_inner(),
                received: *lock(&received),
                sent: lock(&writes).clone(),
            })
        };
        handshake.await
    }

    /// A client's socket passes through a canary's size too, but it has had answers by then.
    fn matches<'a>(&self, sockets: &'a [Socket]) -> impl Iterator<Item = &'a Socket> {
        sockets
            .iter()
            .filter(|socket| self.sent.contains(&socket.bytes_received.into()))
            .filter(|socket| u64::from(socket.bytes_acked) < self.received + TICKETS)
    }

    pub fn is_among(&self, sockets: &[Socket]) -> bool {
        self.matches(sockets).next().is_some()
    }

    /// How it came to this host. The port tells, not the address: OVN rewrites the address of a
    /// connection that returns to its sender.
    pub fn route(&self, sockets: &[Socket]) -> Option<Route> {
        let matches: Vec<_> = self.matches(sockets).collect();
        if matches
            .iter()
            .any(|socket| socket.remote_port() == self.port)
        {
            return Some(Route::Passthrough);
        }
        match matches[..] {
            [only] if !only.remote().is_loopback() => Some(Route::Proxy(only.remote())),
            _ => None,
        }
    }
}
