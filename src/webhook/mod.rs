//! `drainward webhook`: denies a Pod's deletion while its finalizer probe fails.
//!
//! ```text
//! server -> deletion -> review: rules -> prober -> budget -> client (annotates the Pod) -> verdict
//! ```
//!
//! It keeps no state. A hold's deadline is on the Pod, so any replica can answer.

mod budget;
mod client;
mod deletion;
mod metrics;
mod probe;
mod prober;
mod review;
mod rules;
mod server;
mod token;
mod verdict;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::timeout;

use crate::base::runtime::{Signals, Stop};
use crate::base::terminal::Outcome;
use crate::config::{Listen, LogFormat, LogLevel, Span};
use crate::service::{Certificate, Notices, Port, log};
use client::ApiClient;
use metrics::WebhookMetrics;
use review::Reviewer;
use rules::{HoldPolicy, HoldScope};
use server::Webhook;
use token::Tokens;

const FILE_INTERVAL: Duration = Duration::from_millis(250);
/// How long it goes on answering after SIGTERM, for the Service to drop this Pod. A review that
/// gets no answer lets its deletion through.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct WebhookArgs {
    /// Where to answer HTTPS
    #[arg(long, value_name = "ADDR", default_value = ":8443")]
    listen: Listen,
    /// The serving certificate. Reloaded when it changes
    #[arg(long, value_name = "FILE")]
    tls_cert: PathBuf,
    /// Its key, unless the certificate's file holds it
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The TOKEN of /admit/TOKEN, or several on a line each. Reloaded when it changes
    #[arg(long, value_name = "FILE")]
    token_file: PathBuf,
    /// If not given, the Pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Which deletions wait for the probe, unless the Pod says otherwise
    #[arg(long, value_name = "WHICH", default_value = "forced")]
    hold: HoldScope,
    /// The longest that a Pod's deletion is held, from its first denial
    #[arg(long, value_name = "TIME", default_value = "5m")]
    hold_timeout: Span,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe lines to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,
}

pub fn run(options: &WebhookArgs) -> Outcome {
    let _log = log::start(options.log_format, options.log_level);
    crate::config::variables::warn_that_none_is_read("webhook");
    crate::base::runtime::run(serve(options))?
}

async fn serve(options: &WebhookArgs) -> Outcome {
    let mut signals = Signals::of_a_server()?;
    let webhook = Arc::new(Webhook {
        certificate: Certificate::new(options.tls_cert.clone(), options.tls_key.clone())
            .map(Arc::new)
            .map_err(|problem| format!("--tls-cert: {problem}"))?,
        tokens: Tokens::new(options.token_file.clone())
            .map_err(|problem| format!("--token-file: {problem}"))?,
        reviewer: Reviewer {
            policy: HoldPolicy {
                scope: options.hold,
                hold_timeout: options.hold_timeout.0,
            },
            client: ApiClient::new(options.kubeconfig.clone())?,
            budget_lock: tokio::sync::Mutex::default(),
        },
        metrics: WebhookMetrics::new()?,
        stopping: AtomicBool::new(false),
    });
    let listener = Port::bind("listen", options.listen)?.listen()?;
    reload_files(webhook.clone())?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), listen = %options.listen, "started");

    let stop = async {
        if signals.next().await == Stop::Interrupt {
            return;
        }
        webhook.stopping.store(true, Relaxed);
        tracing::info!("answering for {SHUTDOWN_DELAY:?} more, or until a second signal");
        let _ = timeout(SHUTDOWN_DELAY, signals.next()).await;
    };
    tokio::select! {
        () = server::serve(webhook.clone(), listener) => {}
        () = stop => {}
    }
    tracing::info!("stopping");
    Ok(ExitCode::SUCCESS)
}

/// Files are read on their own thread, since a disk can hang and a review must not.
fn reload_files(webhook: Arc<Webhook>) -> std::io::Result<()> {
    let notices = Notices::default();
    let reload = move || {
        loop {
            std::thread::sleep(FILE_INTERVAL);
            webhook.certificate.refresh(&notices);
            webhook.tokens.refresh();
            webhook.reviewer.client.refresh(&notices);
        }
    };
    let thread = std::thread::Builder::new().name("files".into());
    thread.spawn(reload).map(drop)
}
