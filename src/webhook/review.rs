//! One review, from the request to the verdict.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::Selector;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::client::{ApiClient, ApiSession};
use super::deletion::Deletion;
use super::rules::{self, HoldPolicy};
use super::verdict::{ReviewOutcome, ReviewVerdict};
use super::{budget, prober};
use crate::api::Failure;

pub struct Reviewer {
    pub policy: HoldPolicy,
    pub client: ApiClient,
    /// Serialises the budget checks. A drain evicts its Pods all at once, and each review must
    /// count the Pods that earlier reviews have asked to drain.
    pub budget_lock: Mutex<()>,
}

impl Reviewer {
    /// `time_limit` is the apiserver's timeout. The probe gets half, which leaves time to deny.
    pub async fn review(&self, deletion: &Deletion, time_limit: Duration) -> ReviewVerdict {
        let started = Instant::now();
        let verdict = self.decide(deletion, started + time_limit / 2);
        let verdict = timeout_at(started + time_limit * 9 / 10, verdict).await;
        (verdict.unwrap_or(Err(Failure::TimedOut))).unwrap_or_else(|failure| {
            ReviewVerdict::error(&format!("asking the apiserver: {failure}"))
        })
    }

    async fn decide(
        &self,
        deletion: &Deletion,
        probe_deadline: Instant,
    ) -> Result<ReviewVerdict, Failure> {
        // Most deletions pass on what the request shows, and cost the apiserver nothing.
        let old_object = deletion.old_object.as_ref();
        if let Some(Err(verdict)) =
            old_object.map(|pod| self.policy.probe(deletion, pod, Timestamp::now()))
            && verdict.outcome != ReviewOutcome::Malformed
        {
            return Ok(verdict);
        }
        // The Pod is read from the API, so that a forged request cannot choose what is probed.
        let mut api = self.client.connect().await?;
        let (namespace, name) = (&deletion.namespace.0, &deletion.name.0);
        let pod: Option<Pod> = api.get(Some(namespace), name).await?;
        let Some(pod) = pod.filter(|pod| deletion.uid.is_none() || deletion.uid == pod.uid())
        else {
            return Ok(ReviewOutcome::NotRunning.into());
        };
        let verdict = match self.policy.probe(deletion, &pod, Timestamp::now()) {
            Err(verdict) => verdict,
            Ok(probe) => match prober::run(&probe, probe_deadline).await {
                Ok(()) => ReviewOutcome::Passed.into(),
                Err(failure) => self.hold(&mut api, deletion, &pod, &failure).await?,
            },
        };
        let reason = match verdict.outcome {
            ReviewOutcome::Held => Some("DeletionHeld"),
            ReviewOutcome::Deadline => Some("HoldExpired"),
            ReviewOutcome::Malformed => Some("MalformedFinalizerProbe"),
            _ => None,
        };
        if let (Some(reason), Some(message), false) = (reason, &verdict.message, deletion.dry_run) {
            self.client.warn(&pod, reason, message);
        }
        Ok(verdict)
    }

    /// The verdict on a Pod whose probe fails.
    async fn hold(
        &self,
        api: &mut ApiSession,
        deletion: &Deletion,
        pod: &Pod,
        failure: &str,
    ) -> Result<ReviewVerdict, Failure> {
        let denial = |state: &str| rules::denial(deletion, failure, state);
        let held = |state: &str| Ok(ReviewOutcome::Held.with_message(denial(state)));
        let left = self.policy.time_left(pod, Timestamp::now());
        if left.is_some_and(|left| left.is_zero()) {
            return Ok(ReviewOutcome::Deadline.with_message(format!(
                "the finalizer probe still fails ({failure}), but the hold has reached its deadline"
            )));
        }
        let node = rules::node_name(pod).unwrap_or_default();
        let node: Option<Node> = api.get(None, node).await?;
        if rules::is_lost(node.as_ref()) {
            return Ok(ReviewOutcome::NodeLost.into());
        }
        let namespace: Option<Namespace> = api.get(None, &deletion.namespace.0).await?;
        if namespace.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            return Ok(ReviewOutcome::NamespaceDeleted.into());
        }
        if let Some(left) = left {
            return held(&rules::draining_state(left));
        }

        let _guard = if deletion.is_eviction && budget::is_healthy(pod) {
            let guard = self.budget_lock.lock().await;
            if let Some(budget) = self.full_budget(api, &deletion.namespace.0, pod).await? {
                let state = format!(
                    "It will be asked to stop taking work when the disruption budget {budget} has room"
                );
                return Ok(ReviewOutcome::AwaitingBudget.with_message(denial(&state)));
            }
            Some(guard)
        } else {
            None
        };
        if deletion.dry_run {
            return held("This is a dry run, so it has been told nothing");
        }
        // If this fails there is no deadline, and so there must be no denial.
        let patch = rules::first_denial(deletion, pod, Timestamp::now());
        api.patch(pod, &patch).await?;
        held(&rules::draining_state(self.policy.hold_timeout))
    }

    /// The name of a budget that has no room for this Pod to drain.
    async fn full_budget(
        &self,
        api: &mut ApiSession,
        namespace: &str,
        pod: &Pod,
    ) -> Result<Option<String>, Failure> {
        let budgets: Vec<PodDisruptionBudget> = api.list(namespace, &Selector::default()).await?;
        for budget in budgets {
            if let Some(selector) = budget::covering(&budget, pod) {
                let mut others: Vec<Pod> = api.list(namespace, &selector).await?;
                others.retain(|other| other.uid() != pod.uid());
                if !budget::has_room(&budget, &others, &self.policy, Timestamp::now()) {
                    return Ok(Some(budget.name_any()));
                }
            }
        }
        Ok(None)
    }
}
