//! The controller's metrics. Gauges are read off the Machines and Clusters at each scrape.

use std::time::Duration;

use jiff::Timestamp;
use prometheus::{Histogram, IntCounterVec};
use strum::VariantNames;

use super::context::ReplicaState;
use super::decision::MachineHold;
use super::fleet::cluster::Cluster;
use super::fleet::{Reason, stops_upgrades};
use super::release::ReleaseReason;
use crate::service::metrics::{Gauges, Registry};

/// What a failed request was for.
#[derive(Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum RequestKind {
    Lease,
    Watch,
    Cluster,
    Machine,
    Workload,
    Event,
}

pub struct ControllerMetrics {
    registry: Registry,
    releases: IntCounterVec,
    errors: IntCounterVec,
    held: Histogram,
}

impl ControllerMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new("drainward_controller")?;
        let buckets = [2.5, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 600.0];
        let help = "How long Machines waited.";
        Ok(Self {
            releases: registry.by::<ReleaseReason>("reason", "releases_total", "Hooks removed.")?,
            errors: registry.by::<RequestKind>("request", "errors_total", "Failed requests.")?,
            held: registry.histogram("hold_duration_seconds", help, &buckets)?,
            registry,
        })
    }

    pub fn count_release(&self, reason: ReleaseReason, held: Option<Duration>) {
        self.releases.with_label_values(&[reason.name()]).inc();
        if let Some(held) = held {
            self.held.observe(held.as_secs_f64());
        }
    }

    pub fn count_failure(&self, request: RequestKind) {
        let request: &str = request.into();
        self.errors.with_label_values(&[request]).inc();
    }

    pub fn render(&self, replica: &ReplicaState) -> prometheus::Result<String> {
        let (mut hooked, mut holds, mut oldest) = (0.0, 0.0, Duration::ZERO);
        let now = Timestamp::now();
        let machines = replica.machines.iter();
        let machines = machines.flat_map(kube::runtime::reflector::Store::state);
        for machine in machines.filter(|machine| machine.hook.is_some()) {
            hooked += 1.0;
            if let Some(hold) = MachineHold::of(&machine, now) {
                holds += 1.0;
                oldest = oldest.max(hold.age(now));
            }
        }
        let (watching, oldest) = (replica.machines.is_some(), oldest.as_secs_f64());
        self.registry.render(|gauges| {
            gauges.build_info()?;
            gauges.one("leader", "1 on the leader.", replica.leading)?;
            gauges.one("watching", "1 while it serves hooks.", watching)?;
            gauges.one("machines", "Machines with a hook.", hooked)?;
            gauges.one("holds", "Machines that wait on a hook.", holds)?;
            fleet(gauges, replica, now)?;
            gauges.one("oldest_hold_seconds", "The age of the oldest hold.", oldest)
        })
    }
}

fn fleet(gauges: &Gauges, replica: &ReplicaState, now: Timestamp) -> prometheus::Result<()> {
    let all = replica
        .clusters
        .as_ref()
        .map(kube::runtime::reflector::Store::state);
    gauges.one(
        "watching_clusters",
        "1 while it follows labels.",
        all.is_some(),
    )?;
    let all = all.unwrap_or_default();
    let reported = (all.iter().filter(|one| !one.is_deleting()))
        .filter_map(|one| Some((&**one, one.condition.as_ref()?.reason.as_str())));
    let reported: Vec<(&Cluster, _)> = reported.collect();
    let count = |is_counted: &dyn Fn(&Cluster, &str) -> bool| {
        let counted = reported
            .iter()
            .filter(|(one, reason)| is_counted(one, reason));
        u32::try_from(counted.count()).unwrap_or(u32::MAX)
    };
    let by_reason =
        (Reason::VARIANTS.iter()).map(|name| (*name, count(&|_, reason| reason == *name)));
    gauges.each(
        "clusters",
        "Clusters, by their condition.",
        "reason",
        by_reason,
    )?;
    let each = (reported.iter())
        .map(|(one, reason)| (one.to_string(), *reason == Reason::Protected.name()));
    let each: Vec<_> = each.collect();
    let each = each
        .iter()
        .map(|(name, is_protected)| (name.as_str(), *is_protected));
    // Not `cluster` or `namespace`, which a Prometheus often sets itself.
    gauges.each(
        "cluster_protected",
        "1 if a rollout would be safe.",
        "name",
        each,
    )?;
    let upgrading = count(&|one, _| one.upgrade.is_some());
    gauges.one(
        "upgrading_clusters",
        "Clusters whose agents are being upgraded.",
        upgrading,
    )?;
    let worse = count(&|one, _| stops_upgrades(one, now));
    gauges.one(
        "worsened_clusters",
        "Those that got worse, and so stop all upgrades.",
        worse,
    )
}
