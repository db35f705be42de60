//! The HTTP server that the agent, the controller and the webhook share.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tower::Service;

use super::sniff::sniff;
use super::{Certificate, ConnectionLimit, Exemption};

/// For each step before a connection's first request, such as the TLS handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The most bytes in a request's line and headers.
const HEAD_LIMIT: u16 = 16 << 10;

type HttpServer = auto::Builder<TokioExecutor>;

/// A connection with or without TLS. It is boxed, so that the server is not compiled for each.
trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

/// A server for HTTP/1 and HTTP/2. After `idle_timeout` it closes an idle HTTP/1 connection,
/// and pings an idle HTTP/2 one.
pub fn server(idle_timeout: Duration) -> HttpServer {
    let mut server = HttpServer::new(TokioExecutor::new());
    (server.http1().timer(TokioTimer::new()))
        .header_read_timeout(idle_timeout)
        .max_buf_size(HEAD_LIMIT.into());
    (server.http2().timer(TokioTimer::new()))
        .keep_alive_interval(idle_timeout)
        .max_header_list_size(HEAD_LIMIT.into());
    server
}

/// What a port expects below HTTP.
pub enum Transport {
    Plain,
    Tls(Arc<Certificate>),
    /// An optional PROXY header, and then plain text or, if there is a certificate, TLS.
    Any(Option<Arc<Certificate>>),
}

impl Transport {
    async fn open(&self, stream: TcpStream) -> Option<Box<dyn Stream>> {
        let (stream, certificate): (Box<dyn Stream>, _) = match self {
            Self::Plain => return Some(Box::new(stream)),
            Self::Tls(certificate) => (Box::new(stream), certificate),
            Self::Any(certificate) => {
                let (stream, is_tls) =
                    timeout(HANDSHAKE_TIMEOUT, sniff(stream)).await.ok()?.ok()?;
                if !is_tls {
                    return Some(Box::new(stream));
                }
                (Box::new(stream), certificate.as_ref()?)
            }
        };
        // Boxed, so that plain connections do not carry its large state.
        let handshake = Box::pin(certificate.acceptor().accept(stream));
        let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.ok()?.ok()?;
        Some(Box::new(stream))
    }
}

/// The other end of a connection. Every request has it as an extension.
#[derive(Clone)]
pub struct Caller {
    /// From the socket, and never from a PROXY header.
    pub ip: IpAddr,
    pub exemption: Exemption,
}

/// Answers `listener` with `router`. A connection's errors are not logged: anybody can cause them,
/// and checkers routinely reset or abandon their connections.
pub async fn serve(
    listener: TcpListener,
    server: HttpServer,
    transport: Transport,
    router: Router,
) {
    let (shared, mut connections) = (Arc::new((server, transport)), ConnectionLimit::default());
    loop {
        let (stream, from) = connections.next(|| listener.accept()).await;
        let (shared, router, exemption) = (shared.clone(), router.clone(), Exemption::default());
        let caller = Caller {
            ip: from.ip(),
            exemption: exemption.clone(),
        };
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(caller.clone());
            router.clone().call(request)
        });
        let connection = async move {
            let (server, transport) = &*shared;
            let stream = TokioIo::new(transport.open(stream).await?);
            server.serve_connection(stream, service).await.ok()
        };
        connections.admit_with(exemption, connection).await;
    }
}
