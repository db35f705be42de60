//! The routes of the health port.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use http_body_util::Full;

use crate::agent::handle::DecisionHandle;
use crate::agent::report::Metrics;
use crate::agent::report::StatusReporter;
use crate::agent::signal::checks::{CheckRecorder, server_state};
use crate::agent::signal::peers::Identity;
use crate::api::Credentials;
use crate::config::Config;
use crate::decision::{Phase, Snapshot};
use crate::protocol::standing::{self, Account};
use crate::service::Certificate;

type Response = http::Response<Full<Bytes>>;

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

pub struct Routes {
    pub config: Arc<Config>,
    pub credentials: Arc<Credentials>,
    pub decision: DecisionHandle,
    pub checks: Arc<CheckRecorder>,
    pub reporter: StatusReporter,
    pub metrics: Arc<Metrics>,
    pub identity: Arc<Identity>,
    pub certificate: Option<Arc<Certificate>>,
}

pub fn respond<B>(routes: &Routes, from: IpAddr, request: &Request<B>) -> Response {
    // HAProxy checks with OPTIONS unless told otherwise.
    if ![Method::GET, Method::HEAD, Method::OPTIONS].contains(request.method()) {
        let refusal = answer(StatusCode::METHOD_NOT_ALLOWED, "it only reads\n");
        return with(ALLOW, "GET,HEAD,OPTIONS", refusal);
    }
    match request.uri().path() {
        "/" | "/healthz" | "/readyz" | "*" => check(routes, from, request),
        "/livez" => yes_or_no(
            routes.decision.is_live(),
            "live\n",
            "the agent's loop has stopped\n",
        ),
        "/upstream/readyz" => yes_or_no(routes.decision.snapshot().ready, "ready\n", "not ready\n"),
        "/deletable" => deletable(&routes.decision.snapshot()),
        "/status" => json(&routes.reporter.status()),
        standing::ROUTE => json(&Account::new(
            &routes.decision.snapshot().standing,
            &routes.identity.instance,
        )),
        "/metrics" => metrics(routes),
        _ => {
            let body = "no such route; a balancer checks /healthz\n";
            answer(StatusCode::NOT_FOUND, body)
        }
    }
}

fn answer(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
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

fn check<B>(routes: &Routes, from: IpAddr, request: &Request<B>) -> Response {
    let now = routes.decision.snapshot();
    let wants_404 =
        || routes.config.withdrawn_status == 404 || request.uri().query() == Some("withdrawn=404");
    let status = if now.passing {
        StatusCode::OK
    } else if now.phase.is_withdrawn() && now.ready && wants_404() {
        // 404 keeps a server up for HAProxy, so only a working apiserver may say it.
        StatusCode::NOT_FOUND
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let header = request.headers().get("x-haproxy-server-state");
    let reported = header.and_then(|header| {
        server_state(
            header.as_bytes(),
            now.passing,
            status == StatusCode::NOT_FOUND,
        )
    });
    routes.checks.answered("http", from, reported);
    phase(status, &now)
}

fn deletable(now: &Snapshot) -> Response {
    // Shadow mode holds no stop, so it waits for no phase that it only pretends to reach.
    if now.phase == Phase::Drained || (now.shadow && !now.marks.is_empty()) {
        phase(StatusCode::OK, now)
    } else {
        phase(StatusCode::INTERNAL_SERVER_ERROR, now)
    }
}

fn metrics(routes: &Routes) -> Response {
    let credential = routes.credentials.own();
    let expiries = [
        ("client", credential.client_expiry),
        ("ca", credential.ca_expiry),
        (
            "serving",
            routes.certificate.as_deref().and_then(Certificate::expiry),
        ),
    ];
    let text = routes.metrics.render(&routes.reporter.status(), &expiries);
    rendered(prometheus::TEXT_FORMAT, text)
}
