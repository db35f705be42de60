//! `drainward wait-rollout`: waits until a rollout is really over.
//!
//! A workload's status stops counting a Pod when its deletion begins, so `kubectl rollout status`
//! returns while old Pods still serve. This looks at the Pods and the `EndpointSlice`s themselves.

mod progress;
mod query;
mod workload;

use std::error::Error;
use std::time::Duration;

use kube::Client;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::api::kubectl::KubeconfigArgs;
use crate::base::terminal::{Outcome, print, say};
use crate::base::text::plain;
use crate::config::{Name, Span};
use query::QueryError::{Fatal, Refused, Transient};
use workload::Workload;

/// Each query is a set of consistent reads, so no stale cache can end the wait early.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The apiserver that is asked may be one of those that are being replaced.
const QUERY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long every query must be refused before the wait fails.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct WaitRolloutArgs {
    /// deployment/NAME or statefulset/NAME
    #[arg(value_name = "KIND/NAME")]
    workload: Workload,
    /// If not given, that of the context or the service account
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// How long to wait
    #[arg(long, value_name = "TIME", default_value = "10m")]
    timeout: Span,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

pub fn run(options: &WaitRolloutArgs) -> Outcome {
    crate::base::runtime::run(wait(options))?
}

async fn wait(options: &WaitRolloutArgs) -> Outcome {
    let deadline = Instant::now() + options.timeout.0;
    let (mut config, workload) = (options.kubeconfig.configure().await?, &options.workload);
    if let Some(namespace) = &options.namespace {
        config.default_namespace.clone_from(&namespace.0);
    }
    let connect = || Client::try_from(config.clone());
    let mut reported = "an answer from the apiserver".to_owned();
    let follow = async {
        let mut client = connect()?;
        let mut refused_since = None;
        loop {
            let result = timeout(QUERY_TIMEOUT, query::query(&client, workload)).await;
            let result = result.unwrap_or(Err(Transient("none came in time".into())));
            refused_since = matches!(result, Err(Refused(_)))
                .then(|| refused_since.unwrap_or_else(Instant::now));
            let is_lasting = refused_since.is_some_and(|since| since.elapsed() >= REFUSAL_TIMEOUT);
            let awaited = match result {
                Ok(awaited) if awaited.is_empty() => return Ok(()),
                Ok(awaited) => awaited.join("; "),
                Err(Transient(problem) | Refused(problem)) if !is_lasting => {
                    // A new client may reach another apiserver, and runs an exec plugin again.
                    client = connect()?;
                    format!("an answer from the apiserver: {problem}")
                }
                Err(Transient(problem) | Refused(problem) | Fatal(problem)) => {
                    return Err::<_, Box<dyn Error>>(format!("{workload}: {problem}").into());
                }
            };
            if awaited != reported {
                say(&format!("waiting for {}", plain(&awaited)));
                reported = awaited;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let (ended, limit) = (timeout_at(deadline, follow).await, options.timeout);
    ended.map_err(|_| {
        format!("{workload} has not rolled out in {limit}; still waiting for {reported}")
    })??;
    print(&format!(
        "{workload} has rolled out, and no old Pod is left\n"
    ))
}
