//! HAProxy's agent-check.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::agent::Parts;
use crate::service::serve_each;

pub async fn serve(parts: &Parts, listener: TcpListener) {
    serve_each(listener, |mut stream, from| {
        parts.checks.answered("agent-check", from, None);
        // Never `down`: with `on-marked-down shutdown-sessions` that cuts live connections.
        let answer = if parts.decision.snapshot().passing {
            "ready\n"
        } else {
            "drain\n"
        };
        timeout(Duration::from_secs(2), async move {
            stream.write_all(answer.as_bytes()).await?;
            stream.shutdown().await?;
            // Closing on an unread `agent-send` would reset the connection, answer and all.
            copy(&mut stream.take(4096), &mut sink()).await
        })
    })
    .await;
}
