//! Runs a probe once. Its failure is shown to whoever deletes the Pod, who may have no right to
//! reach it, so only the status code of the Pod's answer is passed on.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{ACCEPT, CONNECTION, HOST, USER_AGENT};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderValue, Request, Uri};
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsConnector;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::probe::{Probe, ProbeAction};
use crate::api::{Verifier, http1};

/// Ends by `deadline`, whatever the probe's own timeout.
pub async fn run(probe: &Probe, deadline: Instant) -> Result<(), String> {
    let attempt = async {
        let stream = TcpStream::connect(probe.address).await;
        let stream = stream.map_err(|error| error.kind().to_string())?;
        match &probe.action {
            ProbeAction::Tcp => Ok(()),
            ProbeAction::Http { tls, path, headers } => {
                get(probe.address, stream, *tls, path, headers).await
            }
            ProbeAction::Grpc { service } => check(probe, stream, service).await,
        }
    };
    let outcome = timeout_at(deadline.min(Instant::now() + probe.timeout), attempt).await;
    let kind: &str = (&probe.action).into();
    (outcome.unwrap_or_else(|_| Err("no answer in time".into())))
        .map_err(|failure| format!("{kind} on port {}: {failure}", probe.address.port()))
}

async fn get(
    address: SocketAddr,
    stream: TcpStream,
    tls: bool,
    path: &PathAndQuery,
    given: &HeaderMap,
) -> Result<(), String> {
    const NOT_HTTP: &str = "no HTTP answer";
    const NOT_TLS: &str = "the TLS handshake failed";
    let started = if tls {
        // A kubelet does not verify a Pod's certificate either.
        let config = Verifier::Nothing.builder().map_err(|_| NOT_TLS)?;
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        let stream = connector.connect(address.ip().into(), stream).await;
        http1(stream.map_err(|_| NOT_TLS)?).await
    } else {
        http1(stream).await
    };
    let (mut sender, _driver) = started.map_err(|_| NOT_HTTP)?;
    let mut request = Request::new(Full::default());
    *request.uri_mut() = Uri::from(path.clone());
    let headers = request.headers_mut();
    headers.clone_from(given);
    let host = address.to_string();
    for (name, value) in [
        (HOST, host.as_str()),
        (USER_AGENT, crate::api::USER_AGENT),
        (ACCEPT, "*/*"),
        (CONNECTION, "close"),
    ] {
        let value = HeaderValue::try_from(value).map_err(|_| NOT_HTTP)?;
        let entry = headers.try_entry(name).map_err(|_| "too many headers")?;
        entry.or_insert(value);
    }
    let status = (sender.send_request(request).await.map_err(|_| NOT_HTTP)?).status();
    match status.as_u16() {
        200..300 => Ok(()),
        // A kubelet would follow it. Taking it for a pass would let a busy Pod go.
        code @ 300..400 => Err(format!("status {code}, and redirects are not followed")),
        code => Err(format!("status {code}")),
    }
}

async fn check(probe: &Probe, stream: TcpStream, service: &str) -> Result<(), String> {
    const NOT_GRPC: &str = "no gRPC answer";
    let started = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await;
    let (mut sender, connection) = started.map_err(|_| NOT_GRPC)?;
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    let origin = format!("http://{}", probe.address).parse();
    let transport = tower::service_fn(move |request| sender.send_request(request));
    let mut client = HealthClient::with_origin(transport, origin.map_err(|_| NOT_GRPC)?)
        .max_decoding_message_size(1024);
    let service = service.to_owned();
    match client.check(HealthCheckRequest { service }).await {
        Ok(answer) => match answer.get_ref().status() {
            ServingStatus::Serving => Ok(()),
            status => Err(status.as_str_name().into()),
        },
        Err(error) => Err(format!("the call ended with {:?}", error.code())),
    }
}
