//! The routes of the health port.

use std::sync::LazyLock;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use tokio::net::TcpListener;

use super::grpc;
use crate::agent::Parts;
use crate::agent::report;
use crate::agent::signal::checks::server_state;
use crate::decision::{Phase, Snapshot};
use crate::protocol::standing::{self, Account};
use crate::service::http::{Caller, Transport};
use crate::service::{self, Certificate};

/// Longer than a monitor's interval, so that we never close a connection as a check is sent on it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// GET includes HEAD. `HAProxy` checks with OPTIONS unless told otherwise.
const READ: MethodFilter = MethodFilter::GET.or(MethodFilter::OPTIONS);

static HEADERS: LazyLock<HeaderMap> = LazyLock::new(|| {
    HeaderMap::from_iter([
        (
            CONTENT_TYPE,
            HeaderValue::from_static("text/plain; charset=utf-8"),
        ),
        (CACHE_CONTROL, HeaderValue::from_static("no-store")),
        // Bodies carry text from users.
        (X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")),
    ])
});

type Shared = State<&'static Parts>;

/// Every check runs through this router, so it has no layers.
pub async fn serve(parts: &'static Parts, listener: TcpListener) {
    let transport = Transport::Any(parts.certificate.clone());
    let grpc = grpc::service(parts);
    let app = Router::new()
        .route("/", on(READ, check))
        .route("/healthz", on(READ, check))
        .route("/readyz", on(READ, check))
        .route("/livez", on(READ, live))
        .route("/upstream/readyz", on(READ, upstream_ready))
        .route("/deletable", on(READ, deletable))
        .route("/status", on(READ, status))
        .route(standing::ROUTE, on(READ, account))
        .route("/metrics", on(READ, metrics))
        .route_service("/grpc.health.v1.Health/{*method}", grpc)
        .method_not_allowed_fallback(unrouted)
        .fallback(unrouted)
        .with_state(parts);
    let mut server = service::http::server(IDLE_TIMEOUT);
    server.http1().half_close(true).writev(false);
    (server.http2().max_concurrent_streams(16)).initial_connection_window_size(65_535);
    service::http::serve(listener, server, transport, app).await;
}

async fn unrouted(parts: Shared, request: Request) -> Response {
    if ![Method::GET, Method::HEAD, Method::OPTIONS].contains(request.method()) {
        let refusal = answer(StatusCode::METHOD_NOT_ALLOWED, "it only reads\n");
        with(ALLOW, "GET,HEAD,OPTIONS", refusal)
    } else if request.uri().path() == "*" {
        // `OPTIONS *` is a check, but a route must start with a slash.
        check(parts, request).await
    } else {
        answer(
            StatusCode::NOT_FOUND,
            "no such route; a balancer checks /healthz\n",
        )
    }
}

fn answer(status: StatusCode, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    *response.headers_mut() = HEADERS.clone();
    response
}

fn with(name: HeaderName, value: &'static str, mut response: Response) -> Response {
    (response.headers_mut()).insert(name, HeaderValue::from_static(value));
    response
}

fn phase(status: StatusCode, snapshot: &Snapshot) -> Response {
    let mut body = [snapshot.phase.name(), "\n"].concat();
    body.extend(snapshot.reasons().iter().flat_map(|reason| [reason, "\n"]));
    answer(status, body)
}

fn yes_or_no(yes: bool, said: &'static str, denied: &'static str) -> Response {
    if yes {
        answer(StatusCode::OK, said)
    } else {
        answer(StatusCode::SERVICE_UNAVAILABLE, denied)
    }
}

fn rendered(kind: &'static str, body: Result<String, impl ToString>) -> Response {
    match body {
        Ok(body) => with(CONTENT_TYPE, kind, answer(StatusCode::OK, body)),
        Err(error) => answer(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

fn json(value: &impl serde::Serialize) -> Response {
    let line = serde_json::to_string(value).map(|json| json + "\n");
    rendered("application/json", line)
}

async fn check(State(parts): Shared, request: Request) -> Response {
    let now = parts.decision.snapshot();
    let wants_404 =
        || parts.config.withdrawn_status == 404 || request.uri().query() == Some("withdrawn=404");
    let status = if now.passing {
        StatusCode::OK
    } else if now.phase.is_withdrawn() && now.ready && wants_404() {
        // 404 keeps a server up for HAProxy, so only a working apiserver may say it.
        StatusCode::NOT_FOUND
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let header = request.headers().get("x-haproxy-server-state");
    let is_draining = status == StatusCode::NOT_FOUND;
    let reported = header.and_then(|one| server_state(one.as_bytes(), now.passing, is_draining));
    if let Some(Caller { ip, .. }) = request.extensions().get() {
        parts.checks.answered("http", *ip, reported);
    }
    phase(status, &now)
}

async fn live(State(parts): Shared) -> Response {
    yes_or_no(
        parts.decision.is_live(),
        "live\n",
        "the agent's loop has stopped\n",
    )
}

async fn upstream_ready(State(parts): Shared) -> Response {
    yes_or_no(parts.decision.snapshot().ready, "ready\n", "not ready\n")
}

async fn status(State(parts): Shared) -> Response {
    json(&report::status(parts))
}

async fn account(State(parts): Shared) -> Response {
    let now = parts.decision.snapshot();
    let mut account = Account::new(&now.standing, &parts.identity.instance);
    account.cluster = parts.identity.cluster(&parts.credentials);
    json(&account)
}

async fn deletable(State(parts): Shared) -> Response {
    let now = &parts.decision.snapshot();
    // Shadow mode holds no stop, so it waits for no phase that it only pretends to reach.
    if now.phase == Phase::Drained || (now.shadow && !now.marks.is_empty()) {
        phase(StatusCode::OK, now)
    } else {
        phase(StatusCode::INTERNAL_SERVER_ERROR, now)
    }
}

async fn metrics(State(parts): Shared) -> Response {
    let credential = parts.credentials.own();
    let expiries = [
        ("client", credential.client_expiry),
        ("ca", credential.ca_expiry),
        (
            "serving",
            parts.certificate.as_deref().and_then(Certificate::expiry),
        ),
    ];
    let text = parts.metrics.render(&report::status(parts), &expiries);
    rendered(prometheus::TEXT_FORMAT, text)
}
