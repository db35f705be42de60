//! The controller's port. No request to it changes anything.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::X_CONTENT_TYPE_OPTIONS;
use tokio::net::TcpListener;

use super::context::Context;
use crate::service::{self, http::Transport};

const IDLE_TIMEOUT: Duration = Duration::from_secs(75);

/// Connections are accepted by the task that also runs the election and the watch, so an answer
/// to /livez shows that those can run.
pub async fn serve(context: Arc<Context>, listener: TcpListener) {
    let router = Router::new()
        .route("/livez", get(async || "live\n"))
        .route("/healthz", get(async || "live\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .with_state(context);
    let server = service::http::server(IDLE_TIMEOUT).http1_only();
    service::http::serve(listener, server, Transport::Plain, router).await;
}

async fn ready(State(context): State<Arc<Context>>) -> Response {
    let (status, body) = match crate::base::lock(&context.replica).readiness() {
        Ok(role) => (StatusCode::OK, role.into()),
        Err(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem),
    };
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], body + "\n").into_response()
}

async fn metrics(State(context): State<Arc<Context>>) -> Response {
    let replica = crate::base::lock(&context.replica);
    service::metrics::response(context.metrics.render(&replica))
}
