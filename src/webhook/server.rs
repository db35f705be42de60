//! The webhook's port and routes. A request's path holds the token, so it is never logged.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::body::to_bytes;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use kube::core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview};
use kube::core::{DynamicObject, Status};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::deletion::Deletion;
use super::metrics::WebhookMetrics;
use super::review::Reviewer;
use super::token::Tokens;
use super::verdict::{ReviewOutcome, ReviewVerdict};
use crate::api::OBJECT_LIMIT;
use crate::service::http::{Caller, Transport};
use crate::service::{self, Certificate};

/// Longer than the apiserver's own 90 s, so that we never close a connection as it sends a review.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// The default and the highest `timeoutSeconds` of a webhook.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(30);

/// What the routes share.
pub struct Webhook {
    pub certificate: Arc<Certificate>,
    pub tokens: Tokens,
    pub reviewer: Reviewer,
    pub metrics: WebhookMetrics,
    pub stopping: AtomicBool,
}

type Shared = State<Arc<Webhook>>;

pub async fn serve(webhook: Arc<Webhook>, listener: TcpListener) {
    let router = Router::new()
        .route("/admit/{token}", post(admit))
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(webhook.clone());
    let transport = Transport::Tls(webhook.certificate.clone());
    let server = service::http::server(IDLE_TIMEOUT);
    service::http::serve(listener, server, transport, router).await;
}

async fn ready(State(webhook): Shared) -> (StatusCode, &'static str) {
    if webhook.stopping.load(Relaxed) {
        (StatusCode::SERVICE_UNAVAILABLE, "stopping\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

async fn metrics(State(webhook): Shared) -> Response {
    service::metrics::response(webhook.metrics.render(webhook.certificate.expiry()))
}

async fn admit(
    State(webhook): Shared,
    Path(token): Path<String>,
    Extension(caller): Extension<Caller>,
    request: Request,
) -> Response {
    if !webhook.tokens.accept(&token) {
        webhook.metrics.wrong_tokens.inc();
        // Log only the first, since anybody can send them.
        if webhook.metrics.wrong_tokens.get() == 1 {
            tracing::warn!("a review had a wrong token; the webhook's URL must match --token-file");
        }
        return StatusCode::NOT_FOUND.into_response();
    }
    // The token shows that this is an apiserver's connection. If a flood of other connections
    // could close it during a review, the deletion would go through.
    caller.exemption.grant();
    let (started, time_limit) = (Instant::now(), requested_timeout(request.uri().query()));
    let Some(request) = read(request, time_limit).await else {
        let fix = "send an AdmissionReview of at most 4 MiB\n";
        return (StatusCode::BAD_REQUEST, fix).into_response();
    };
    let (verdict, deletion) = match Deletion::read(&request) {
        Ok(Some(deletion)) => {
            let time_limit = time_limit.saturating_sub(started.elapsed());
            let verdict = webhook.reviewer.review(&deletion, time_limit).await;
            (verdict, Some(deletion))
        }
        Ok(None) => (ReviewOutcome::NotHeld.into(), None),
        Err(problem) => (ReviewVerdict::error(&problem), None),
    };
    record(&webhook, &verdict, deletion.as_ref(), started.elapsed());
    let is_eviction = deletion.is_some_and(|deletion| deletion.is_eviction);
    match serde_json::to_string(&response(&request, verdict, is_eviction).into_review()) {
        Ok(json) => ([(CONTENT_TYPE, "application/json")], json).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// The apiserver's timeout for this review, which it sends as `?timeout=10s`.
fn requested_timeout(query: Option<&str>) -> Duration {
    let mut pairs = query.unwrap_or_default().split('&');
    let requested =
        pairs.find_map(|pair| crate::base::text::duration(pair.strip_prefix("timeout=")?));
    requested.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT)
}

async fn read(request: Request, time_limit: Duration) -> Option<AdmissionRequest<DynamicObject>> {
    let body = timeout(time_limit, to_bytes(request.into_body(), OBJECT_LIMIT)).await;
    let review: AdmissionReview<_> = serde_json::from_slice(&body.ok()?.ok()?).ok()?;
    review.try_into().ok()
}

fn response(
    request: &AdmissionRequest<DynamicObject>,
    verdict: ReviewVerdict,
    is_eviction: bool,
) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    let outcome = verdict.outcome.name().into();
    response.audit_annotations.insert("outcome".into(), outcome);
    if verdict.outcome.denies() {
        // A drain tries again after 429, and gives up after anything else.
        let (code, reason) = if is_eviction {
            (429, "TooManyRequests")
        } else {
            (403, "Forbidden")
        };
        response.allowed = false;
        response.result =
            Status::failure(&verdict.message.unwrap_or_default(), reason).with_code(code);
    } else {
        response.warnings = verdict.message.map(|warning| vec![warning]);
    }
    response
}

fn record(webhook: &Webhook, verdict: &ReviewVerdict, deletion: Option<&Deletion>, took: Duration) {
    if deletion.is_some_and(|deletion| deletion.dry_run) {
        return;
    }
    let (outcome, message) = (verdict.outcome.name(), verdict.message.as_deref());
    webhook.metrics.reviews.with_label_values(&[outcome]).inc();
    webhook.metrics.review_duration.observe(took.as_secs_f64());
    let pod = deletion.map(|deletion| format!("{}/{}", deletion.namespace, deletion.name));
    let user = deletion.map(|deletion| deletion.user.as_str());
    match verdict.outcome {
        // Not logged, since every eviction in the cluster ends as one of these.
        ReviewOutcome::NotHeld | ReviewOutcome::NotRunning | ReviewOutcome::Kubelet => {}
        ReviewOutcome::Deadline
        | ReviewOutcome::Malformed
        | ReviewOutcome::Error
        | ReviewOutcome::Overridden => {
            tracing::warn!(pod, user, outcome, detail = message, "reviewed");
        }
        _ => tracing::info!(pod, user, outcome, detail = message, "reviewed"),
    }
}
