//! The leader's watch of the Machines.
//!
//! After any error it finds the served version again and restarts. That also covers an upgrade or
//! a late installation of Cluster API.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use kube::runtime::reflector::Store;
use kube::runtime::{Controller, controller, watcher};
use tokio::time::sleep;

use super::context::Context;
use super::machine::{Machine, VERSIONS, Version};
use super::management::explain;
use super::metrics::RequestKind;
use super::reconcile::{Reconciler, reconcile, retry};
use crate::base::text::one_line;

/// The server's timeout for a watch. If the server does not end it, kube reconnects 5 s later.
const WATCH_SECONDS: u32 = 20;
/// Objects in one page of a list, all of which are in memory at once.
const PAGE_SIZE: u32 = 250;
const MIN_BACKOFF: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(8);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(10);

pub async fn follow(context: &Arc<Context>) {
    let mut backoff = MIN_BACKOFF;
    loop {
        let started = Instant::now();
        let problem = match context.management.version().await {
            Ok(Some(version)) => watch(context, version).await,
            Ok(None) => format!(
                "they are not served as {}; is this the management cluster?",
                VERSIONS.join(" or ")
            ),
            Err(failure) => failure.to_string(),
        };
        context.metrics.count_failure(RequestKind::Watch);
        {
            let mut replica = crate::base::lock(&context.replica);
            if replica.watch_problem.as_ref() != Some(&problem) {
                tracing::warn!(problem, "cannot watch Machines");
            }
            (replica.machines, replica.watch_problem) = (None, Some(problem));
        }
        if started.elapsed() > 2 * MAX_BACKOFF {
            backoff = MIN_BACKOFF;
        }
        sleep(backoff).await;
        backoff = MAX_BACKOFF.min(2 * backoff);
    }
}

/// Returns the error that ended the watch. Workers' Machines are watched too, since a stray hook
/// would block their deletion.
async fn watch(context: &Arc<Context>, version: Version) -> String {
    let machines = context.management.all(&version);
    let controller = Controller::new_with(machines, config(), version);
    let machines = controller.store();
    let reconciler = Arc::new(Reconciler {
        context: context.clone(),
        version,
        machines: machines.clone(),
    });
    let mut outcomes = Box::pin(controller.run(reconcile, retry, reconciler));
    let work = async {
        while let Some(outcome) = outcomes.next().await {
            if let Err(controller::Error::QueueError(error)) = outcome {
                return describe(error);
            }
        }
        "the watch ended".into()
    };
    tokio::select! {
        problem = work => problem,
        never = publish(context, version, machines) => match never {},
    }
}

/// Shares the cache of Machines with the health routes, and drops the state of finished deletions.
async fn publish(
    context: &Context,
    version: Version,
    machines: Store<Machine>,
) -> std::convert::Infallible {
    if machines.wait_until_ready().await.is_ok() {
        tracing::info!(version, machines = machines.len(), "watching Machines");
        let mut replica = crate::base::lock(&context.replica);
        (replica.machines, replica.watch_problem) = (Some(machines.clone()), None);
    }
    loop {
        sleep(CLEANUP_INTERVAL).await;
        let all = machines.state();
        let hooked = all.iter().filter(|machine| machine.hook.is_some());
        let hooked: HashSet<_> = hooked.map(|machine| machine.uid()).collect();
        crate::base::lock(&context.deletions).retain(|uid, _| hooked.contains(uid.as_str()));
    }
}

pub fn config() -> watcher::Config {
    let config = watcher::Config::default().timeout(WATCH_SECONDS);
    config.page_size(PAGE_SIZE)
}

pub fn describe(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => explain(&error).to_string(),
        watcher::Error::WatchError(status) => explain(&kube::Error::Api(status)).to_string(),
        other @ watcher::Error::NoResourceVersion => one_line(&other.to_string()),
    }
}
