//! One HTTP/1.1 connection to one apiserver.
//!
//! There is no pool and no proxy: the caller decides which apiserver answers, and a dead
//! connection affects no other request.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HOST};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{Credential, Failure, Target};
use crate::base::text::one_line;
use crate::config::Server;

/// The most bytes in one answer or watch event. etcd stores objects of up to 1.5 MiB.
pub const OBJECT_LIMIT: usize = 4 << 20;
/// The most bytes in an answer's head.
const HEAD_LIMIT: usize = 64 << 10;

/// A request as kube's builders return it.
pub type Built = Result<Request<Vec<u8>>, kube::core::request::Error>;

/// A request with a JSON body, or none for null. A patch is a merge patch.
pub fn json_request(method: &Method, uri: &str, body: &Value) -> Built {
    let kind = match *method {
        Method::PATCH => "application/merge-patch+json",
        _ => "application/json",
    };
    let body = (!body.is_null()).then(|| body.to_string().into_bytes());
    let request = Request::builder().method(method).uri(uri);
    let request = request.header(CONTENT_TYPE, kind);
    (request.body(body.unwrap_or_default())).map_err(kube::core::request::Error::BuildRequest)
}

pub async fn dial(
    target: &Target,
    credential: &Credential,
    protocol: &[u8],
) -> Result<TlsStream<TcpStream>, Failure> {
    let addresses = crate::base::dns::resolve(&target.server.host, target.server.port).await?;
    let tcp = TcpStream::connect(addresses.as_slice()).await?;
    tcp.set_nodelay(true)?;
    let name = ServerName::try_from(target.tls_name.clone());
    let name = name.map_err(|error| Failure::Untrusted(error.to_string()))?;
    let tls = TlsConnector::from(credential.tls(target, protocol)?);
    Ok(tls.connect(name, tcp).await?)
}

/// Turns an error response into a failure that carries the apiserver's message.
pub async fn refusal(status: StatusCode, body: Incoming) -> Failure {
    #[derive(Default, serde::Deserialize)]
    struct ErrorBody {
        message: String,
    }
    let body = read_body(body, 64 << 10).await.unwrap_or_default();
    let said: ErrorBody = serde_json::from_slice(&body).unwrap_or_default();
    Failure::Status(status, one_line(&said.message))
}

/// Starts HTTP/1.1 on `stream`. Dropping the second value closes the connection.
pub async fn http1(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(SendRequest<Full<Bytes>>, JoinSet<hyper::Result<()>>), Failure> {
    let mut builder = Builder::new();
    let started = (builder.max_buf_size(HEAD_LIMIT)).handshake(TokioIo::new(stream));
    let started = started.await;
    let (sender, connection) = started.map_err(|error| Failure::broken(&error))?;
    let mut driver = JoinSet::new();
    driver.spawn(connection);
    Ok((sender, driver))
}

pub async fn read_body(mut body: Incoming, limit: usize) -> Result<Bytes, Failure> {
    // Copy each chunk at once: keeping many tiny chunks would take many times their size.
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| Failure::broken(&error))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > limit {
            let problem = format!("the answer is larger than the limit of {} KiB", limit >> 10);
            return Err(Failure::Broken(problem));
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

/// The body of a 200 answer to a GET in plain HTTP, on a connection of its own.
pub async fn plain_get(address: SocketAddr, path: &str, limit: usize) -> Result<Bytes, Failure> {
    let (body, _driver) = plain_stream(address, path).await?;
    read_body(body, limit).await
}

/// The same body, unread. Dropping the second value closes the connection.
pub async fn plain_stream(
    address: SocketAddr,
    path: &str,
) -> Result<(Incoming, JoinSet<hyper::Result<()>>), Failure> {
    let (mut sender, driver) = http1(TcpStream::connect(address).await?).await?;
    let request = Request::get(path).header(HOST, address.to_string());
    let request = request.header(CONNECTION, "close").body(Full::default());
    let answer = sender.send_request(request.map_err(|error| Failure::broken(&error))?);
    let (head, body) = (answer.await.map_err(|error| Failure::broken(&error))?).into_parts();
    if head.status != StatusCode::OK {
        return Err(Failure::Status(head.status, String::new()));
    }
    Ok((body, driver))
}

/// Tries each apiserver in turn, for at most `limit`. The error says how each one failed.
pub async fn first_answer<T, F: Future<Output = Result<T, Failure>>>(
    targets: Vec<Target>,
    credential: &Credential,
    limit: Duration,
    ask: impl Fn(Connection) -> F,
) -> Result<T, String> {
    let mut failures = Vec::new();
    for target in targets {
        let attempt = async { ask(Connection::open(&target, credential).await?).await };
        let answer = timeout(limit, attempt).await;
        match answer.unwrap_or(Err(Failure::TimedOut)) {
            Ok(answer) => return Ok(answer),
            Err(failure) => failures.push(format!("{}: {failure}", target.server)),
        }
    }
    Err(failures.join("; "))
}

pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    server: Server,
    credential: Credential,
    _driver: JoinSet<hyper::Result<()>>,
}

impl Connection {
    pub async fn open(target: &Target, credential: &Credential) -> Result<Self, Failure> {
        let (sender, driver) = http1(dial(target, credential, b"http/1.1").await?).await?;
        Ok(Self {
            sender,
            server: target.server.clone(),
            credential: credential.clone(),
            _driver: driver,
        })
    }

    /// Sends a request, and returns the answer whatever its status.
    pub async fn send(&mut self, request: Request<Vec<u8>>) -> Result<Response<Incoming>, Failure> {
        let broken = |error: &(dyn std::error::Error + 'static)| Failure::broken(error);
        let mut request = request.map(|body| Full::new(body.into()));
        let path = format!("{}{}", self.server.prefix, request.uri());
        *request.uri_mut() = path.parse().map_err(|error| broken(&error))?;
        let host =
            HeaderValue::try_from(self.server.authority()).map_err(|error| broken(&error))?;
        let headers = request.headers_mut();
        headers.insert(HOST, host);
        self.credential.sign(headers);
        self.sender.ready().await.map_err(|error| broken(&error))?;
        (self.sender.send_request(request).await).map_err(|error| broken(&error))
    }

    /// Sends one of kube's requests, and returns the body of a successful answer.
    pub async fn stream(&mut self, request: Built) -> Result<Incoming, Failure> {
        let request = request.map_err(|error| Failure::broken(&error))?;
        let (head, body) = self.send(request).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(refusal(head.status, body).await)
    }

    pub async fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, Failure> {
        let request = json_request(&Method::GET, path, &Value::Null);
        self.json(request).await
    }

    pub async fn json<T: DeserializeOwned>(&mut self, request: Built) -> Result<T, Failure> {
        let body = read_body(self.stream(request).await?, OBJECT_LIMIT).await?;
        serde_json::from_slice(&body).map_err(|error| Failure::broken(&error))
    }
}
