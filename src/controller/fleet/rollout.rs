//! The part of a visit that keeps the `DaemonSet`: makes it, and upgrades it in its turn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::agents::{Agents, wanted_revision};
use super::cluster::Cluster;
use super::condition::Reason;
use super::decision::wave::{self, Turn, UPGRADE, Upgrade};
use super::decision::{Activity, Plan};
use super::deploy::refused;
use super::survey::Survey;
use super::visit::Visit;
use super::workload::Workload;
use crate::api::Failure;
use crate::api::object::path;

/// The longest that the cache may take to show an annotation that the controller wrote.
const CACHE_LAG: Duration = Duration::from_secs(30);

impl Visit<'_> {
    /// Returns whether the `DaemonSet` is the wanted one, and is rolled out.
    pub async fn deploy(
        &mut self,
        workload: &mut Workload,
        agents: &Agents,
        wanted: &Value,
        survey: &Survey,
        plan: &Plan<'_>,
    ) -> Result<bool, String> {
        let found = survey.daemon_set.as_ref();
        let is_current =
            found.is_some_and(|one| one.revision.as_deref() == wanted_revision(wanted));
        let is_due = match found {
            None => true,
            Some(_) if is_current => false,
            Some(_) => (self.begin_upgrade(plan).await)
                .map_err(|failure| format!("cannot patch the Cluster: {failure}"))?,
        };
        if is_due {
            self.memory.deployed.forget();
        }
        let (management, is_outdated) = (&self.fleet.context.management, !is_current && !is_due);
        // Without the policy the agents still protect the balancer's clients.
        let kept = (self.memory.deployed)
            .keep(workload, management, agents, plan, is_outdated)
            .await;
        let must_pause = plan.activity == Activity::Deleting && self.cluster.upgrade.is_some();
        let written = if is_due {
            tracing::info!(parent: None, cluster = %self.cluster, image = agents.image, "deploying");
            workload.apply(wanted).await
        } else if found.is_some_and(|one| one.is_paused != must_pause) {
            let kind = if must_pause {
                "OnDelete"
            } else {
                "RollingUpdate"
            };
            let patch = json!({"spec": {"updateStrategy": {"type": kind}}});
            workload.merge(&path(wanted), &patch).await
        } else {
            Ok(())
        };
        written
            .map_err(|failure| refused(wanted, &failure))
            .and(kept)?;
        Ok(is_current && found.is_some_and(|one| one.is_rolled_out))
    }

    /// Returns whether it is this Cluster's turn.
    async fn begin_upgrade(&self, plan: &Plan<'_>) -> Result<bool, Failure> {
        let (fleet, now) = (self.fleet, Timestamp::now());
        // The plan cannot know of a failure to deploy, and that is no fault of the upgrade's.
        let said = self
            .cluster
            .condition
            .as_ref()
            .map(|one| one.reason.as_str());
        let failed = said.filter(|reason| *reason == Reason::DeployFailed.name());
        let reason = failed.unwrap_or(plan.verdict.reason.name());
        let before = match wave::turn(self.cluster.upgrade.as_ref(), reason, plan.activity, now) {
            Turn::Later => return Ok(false),
            Turn::Again(earlier) => earlier.before.clone(),
            Turn::IfThereIsRoom => {
                let (all, mut begun) = (fleet.clusters.state(), crate::base::lock(&fleet.begun));
                begun.retain(|_, at| at.elapsed() < CACHE_LAG);
                let has_begun = |one: &Cluster| begun.contains_key(one.uid());
                if !wave::has_room(all.iter().map(Arc::as_ref), has_begun, fleet.wave_size, now) {
                    return Ok(false);
                }
                begun.insert(self.cluster.uid().into(), Instant::now());
                reason.into()
            }
        };
        self.record_upgrade(Some(Upgrade { before, since: now }))
            .await?;
        Ok(true)
    }

    pub async fn record_upgrade(&self, upgrade: Option<Upgrade>) -> Result<(), Failure> {
        let (fleet, cluster) = (self.fleet, self.cluster);
        let text = upgrade.as_ref().map(ToString::to_string);
        let patch = json!({"metadata": {"annotations": {UPGRADE: text}}});
        (fleet.context.management)
            .patch(&fleet.version, cluster, &patch)
            .await?;
        if upgrade.is_none() {
            crate::base::lock(&fleet.begun).remove(cluster.uid());
            tracing::info!(parent: None, %cluster, "upgraded");
        }
        Ok(())
    }
}
