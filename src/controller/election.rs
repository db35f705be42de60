//! Elects one leader by a Lease. Two leaders at once would do no harm, since each write to a
//! Machine names the version that it was decided on.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::PostParams;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::ControllerArgs;
use super::context::Context;
use super::management::with_timeout;
use super::metrics::RequestKind;
use crate::api::{Candidate, Failure};

/// The longest time between attempts, so that even a long Lease is taken soon after its release.
const MAX_RETRY_PERIOD: Duration = Duration::from_secs(2);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election {
    context: Arc<Context>,
    leases: Api<Lease>,
    candidate: Candidate,
    /// When the last successful renewal was sent.
    renewed: Instant,
}

impl Election {
    pub fn new(context: Arc<Context>, options: &ControllerArgs) -> Self {
        let client = context.management.client.clone();
        let name = options.lease_name.to_string();
        let host = rustix::system::uname();
        let (host, run) = (host.nodename(), RandomState::new().hash_one(()));
        let identity = format!("{}_{run:016x}", host.to_string_lossy());
        Self {
            leases: match &options.lease_namespace {
                Some(namespace) => Api::namespaced(client, &namespace.0),
                None => Api::default_namespaced(client),
            },
            context,
            candidate: Candidate::new(name, identity, options.lease_seconds),
            renewed: Instant::now(),
        }
    }

    pub fn identity(&self) -> &str {
        &self.candidate.identity
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.candidate.seconds.into())
    }

    fn retry_period(&self) -> Duration {
        MAX_RETRY_PERIOD.min(self.duration() / 8)
    }

    /// Returns when this replica leads.
    pub async fn acquire(&mut self) {
        while self.attempt().await != Some(true) {
            sleep(self.retry_period()).await;
        }
        crate::base::lock(&self.context.replica).leading = true;
        tracing::info!("leading");
    }

    /// Returns when it must stop leading: a third of the Lease before another may take it.
    pub async fn renew_until_lost(&mut self) {
        loop {
            let limit = self.renewed + self.duration() * 2 / 3;
            let attempt = async {
                sleep(self.retry_period()).await;
                self.attempt().await
            };
            if matches!(timeout_at(limit, attempt).await, Err(_) | Ok(Some(false))) {
                tracing::warn!("no longer leading, since the Lease could not be renewed");
                return;
            }
        }
    }

    /// Lets a standby take over at once. If it fails, the Lease runs out.
    pub async fn resign(&self) {
        let (name, params) = (&self.candidate.lease_name, PostParams::default());
        let resign = async {
            let mut lease = self.leases.get(name).await.ok()?;
            let holder = &mut lease.spec.as_mut()?.holder_identity;
            holder.take_if(|holder| *holder == self.candidate.identity)?;
            self.leases.replace(name, &params, &lease).await.ok()
        };
        let _ = timeout(RESIGN_TIMEOUT, resign).await;
    }

    /// Tries once to acquire or renew the Lease. Returns whether it is ours, or `None` on an error.
    async fn attempt(&mut self) -> Option<bool> {
        let began = Instant::now();
        // Short enough that one request which hangs does not cost the Lease.
        let outcome = timeout(self.duration() / 3, self.claim()).await;
        let outcome = outcome.unwrap_or(Err(Failure::TimedOut));
        if outcome == Ok(true) {
            self.renewed = began;
        }
        // A conflict is a race that another replica won, which the next attempt will show.
        let (failure, name) = (outcome.as_ref().err(), &self.candidate.lease_name);
        let problem = (failure.filter(|failure| !failure.has_status(409)))
            .map(|failure| format!("cannot use the Lease {name}: {failure}"));
        let mut replica = crate::base::lock(&self.context.replica);
        if let Some(problem) = &problem {
            self.context.metrics.count_failure(RequestKind::Lease);
            if replica.lease_problem.as_ref() != Some(problem) {
                tracing::warn!(problem, "a request failed");
            }
        }
        (replica.has_read_lease, replica.lease_problem) = (true, problem);
        outcome.ok()
    }

    async fn claim(&mut self) -> Result<bool, Failure> {
        let name = &self.candidate.lease_name.clone();
        let found = with_timeout(self.leases.get_opt(name)).await?;
        let (exists, params) = (found.is_some(), PostParams::default());
        match self.candidate.claim(found, Instant::now().into_std()) {
            Ok(lease) if exists => with_timeout(self.leases.replace(name, &params, &lease)).await?,
            Ok(lease) => with_timeout(self.leases.create(&params, &lease)).await?,
            Err(_) => return Ok(false),
        };
        Ok(true)
    }
}
