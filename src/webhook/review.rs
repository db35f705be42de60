//! One review, from the request to the verdict.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::ResourceExt;
use kube::core::Selector;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use super::cluster::{Cluster, Session};
use super::deletion::Deletion;
use super::rules::{self, Policy};
use super::verdict::{Outcome, Verdict};
use super::{budget, prober};
use crate::api::Failure;

pub struct Reviewer {
    policy: Policy,
    pub cluster: Cluster,
    /// A drain evicts its Pods all at once, and each must see those that were told before it.
    budget_turn: Mutex<()>,
}

impl Reviewer {
    pub fn new(policy: Policy, cluster: Cluster) -> Self {
        let budget_turn = Mutex::new(());
        Self {
            policy,
            cluster,
            budget_turn,
        }
    }

    /// `patience` is the apiserver's. The probe gets half of it, which leaves time to deny.
    pub async fn review(&self, deletion: &Deletion, patience: Duration) -> Verdict {
        let started = Instant::now();
        let verdict = self.decide(deletion, started + patience / 2);
        let verdict = timeout_at(started + patience * 9 / 10, verdict).await;
        (verdict.unwrap_or(Err(Failure::TimedOut)))
            .unwrap_or_else(|failure| Verdict::error(&format!("asking the apiserver: {failure}")))
    }

    async fn decide(&self, deletion: &Deletion, probe_by: Instant) -> Result<Verdict, Failure> {
        // Most deletions pass on what the request shows, and cost the apiserver nothing.
        let shown = deletion.shown.as_ref();
        if let Some(Err(verdict)) =
            shown.map(|pod| self.policy.probe(deletion, pod, Timestamp::now()))
            && verdict.outcome != Outcome::Malformed
        {
            return Ok(verdict);
        }
        // Only the API's own Pod is probed or reported on, so a forged request can aim nothing.
        let mut api = self.cluster.connect().await?;
        let pod: Option<Pod> = api
            .get(Some(&deletion.namespace.0), &deletion.name.0)
            .await?;
        let Some(pod) = pod.filter(|pod| deletion.uid.is_none() || deletion.uid == pod.uid())
        else {
            return Ok(Outcome::NotRunning.into());
        };
        let verdict = match self.policy.probe(deletion, &pod, Timestamp::now()) {
            Err(verdict) => verdict,
            Ok(probe) => match prober::run(&probe, probe_by).await {
                Ok(()) => Outcome::Passed.into(),
                Err(failure) => self.hold(&mut api, deletion, &pod, &failure).await?,
            },
        };
        let reason = match verdict.outcome {
            Outcome::Held => Some("DeletionHeld"),
            Outcome::Deadline => Some("HoldExpired"),
            Outcome::Malformed => Some("MalformedFinalizerProbe"),
            _ => None,
        };
        if let (Some(reason), Some(message), false) = (reason, &verdict.message, deletion.dry_run) {
            self.cluster.warn(&pod, reason, message);
        }
        Ok(verdict)
    }

    /// The verdict on a Pod whose probe fails.
    async fn hold(
        &self,
        api: &mut Session,
        deletion: &Deletion,
        pod: &Pod,
        failure: &str,
    ) -> Result<Verdict, Failure> {
        let deny = |outcome: Outcome, state: &str| {
            Ok(outcome.saying(rules::denial(deletion, failure, state)))
        };
        let left = self.policy.time_left(pod, Timestamp::now());
        if left.is_some_and(|left| left.is_zero()) {
            return Ok(Outcome::Deadline.saying(format!(
                "the finalizer probe still fails ({failure}), but the hold has reached its deadline"
            )));
        }
        let node: Option<Node> = api
            .get(None, rules::node_name(pod).unwrap_or_default())
            .await?;
        if rules::is_lost(node.as_ref()) {
            return Ok(Outcome::NodeLost.into());
        }
        let namespace: Option<Namespace> = api.get(None, &deletion.namespace.0).await?;
        if namespace.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            return Ok(Outcome::NamespaceDeleted.into());
        }
        if let Some(left) = left {
            return deny(Outcome::Held, &rules::told(left));
        }

        let _turn = if deletion.is_eviction && budget::is_healthy(pod) {
            let turn = self.budget_turn.lock().await;
            if let Some(budget) = self.full_budget(api, &deletion.namespace.0, pod).await? {
                let state = format!(
                    "It will be asked to stop taking work when the disruption budget {budget} has room"
                );
                return deny(Outcome::AwaitingBudget, &state);
            }
            Some(turn)
        } else {
            None
        };
        if deletion.dry_run {
            return deny(
                Outcome::Held,
                "This is a dry run, so it has been told nothing",
            );
        }
        // If this fails there is no deadline, and so there must be no denial.
        let patch = rules::first_denial(deletion, pod, Timestamp::now());
        api.patch(pod, &patch).await?;
        deny(Outcome::Held, &rules::told(self.policy.hold_timeout))
    }

    /// The name of a budget that has no room for this Pod to drain.
    async fn full_budget(
        &self,
        api: &mut Session,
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
