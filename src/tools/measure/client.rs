//! An HTTP/2 client that succeeds and fails where client-go does.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::api::{Endpoint, Failure, OBJECT_LIMIT, json_request, read_body, refusal};
use crate::protocol::LARGEST_CHECK;

/// What a kubelet allows a renewal of its Lease.
pub const TIMEOUT: Duration = Duration::from_secs(10);
const PING_AFTER: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
const RETRIES: u32 = 10;
/// Makes each request larger than any check. An agent would otherwise take short connections at a
/// steady rate for a monitor's. HTTP/2 does not compress this letter.
const PADDING: [u8; LARGEST_CHECK] = [b'X'; LARGEST_CHECK];

/// A method, a path and a JSON body.
pub struct Call(pub Method, pub String, pub Value);

/// Keeps one connection, and opens another once that takes no more requests.
pub struct Client {
    endpoint: Arc<Endpoint>,
    sender: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

impl Client {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        Self {
            endpoint,
            sender: Mutex::default(),
        }
    }

    /// The body of a successful answer. Each Retry-After is obeyed, and counted in `retried`.
    pub async fn call(&self, call: &Call, retried: &mut u32) -> Result<Incoming, Failure> {
        loop {
            let (head, body) = timeout(TIMEOUT, self.send(call)).await??.into_parts();
            if head.status.is_success() {
                return Ok(body);
            }
            let after = head.headers.get(RETRY_AFTER);
            let after = after.and_then(|value| value.to_str().ok()?.parse().ok());
            let busy =
                head.status == StatusCode::TOO_MANY_REQUESTS || head.status.is_server_error();
            match after.filter(|_| busy && *retried < RETRIES) {
                Some(seconds) => sleep(Duration::from_secs(seconds).min(TIMEOUT)).await,
                None => return Err(timeout(TIMEOUT, refusal(head.status, body)).await?),
            }
            *retried += 1;
        }
    }

    /// The whole of that body. As in client-go, the time limit covers the retries too.
    pub async fn fetch(&self, call: &Call, retried: &mut u32) -> Result<Bytes, Failure> {
        let answer = async { read_body(self.call(call, retried).await?, OBJECT_LIMIT).await };
        timeout(TIMEOUT, answer).await?
    }

    /// Sends again only what the server is known not to have taken, as Go's transport does.
    async fn send(&self, call: &Call) -> Result<http::Response<Incoming>, Failure> {
        let mut attempts = 0;
        loop {
            let mut sender = self.sender().await?;
            let mut failed = match sender.try_send_request(self.request(call).await?).await {
                Ok(response) => return Ok(response),
                Err(failed) => failed,
            };
            let (unsent, error) = (failed.take_message().is_some(), failed.into_error());
            attempts += 1;
            if attempts > RETRIES || !(unsent || was_not_taken(&error)) {
                return Err(Failure::broken(&error));
            }
            // The connection needs a moment to show that it takes no more.
            sleep(Duration::from_millis(attempts.into())).await;
        }
    }

    async fn request(
        &self,
        Call(method, path, body): &Call,
    ) -> Result<Request<Full<Bytes>>, Failure> {
        let request = json_request(method, &format!("{}{path}", self.endpoint.server), body);
        let mut request = request.map_err(|error| Failure::broken(&error))?;
        let padding = HeaderValue::from_bytes(&PADDING);
        let padding = padding.map_err(|error| Failure::broken(&error))?;
        request.headers_mut().insert("drainward-padding", padding);
        self.endpoint.sign(request.map(Full::from)).await
    }

    async fn sender(&self) -> Result<SendRequest<Full<Bytes>>, Failure> {
        let mut kept = self.sender.lock().await;
        if let Some(sender) = kept.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let stream = TokioIo::new(self.endpoint.dial().await?);
        let mut builder = Builder::new(TokioExecutor::new());
        (builder.timer(TokioTimer::new()))
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_TIMEOUT);
        let started = builder.handshake(stream).await;
        let (sender, connection) = started.map_err(|error| Failure::broken(&error))?;
        tokio::spawn(connection);
        Ok(kept.insert(sender).clone())
    }
}

/// A graceful GOAWAY fails only the streams that the server never began.
fn was_not_taken(error: &hyper::Error) -> bool {
    let cause: Option<&h2::Error> = error.source().and_then(|cause| cause.downcast_ref());
    cause.is_some_and(|cause| match cause.reason() {
        Some(h2::Reason::NO_ERROR) => cause.is_go_away(),
        reason => reason == Some(h2::Reason::REFUSED_STREAM),
    })
}
