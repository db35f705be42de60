//! The controller's metrics. Gauges are read off the Machines at each scrape.

use std::time::Duration;

use jiff::Timestamp;
use prometheus::{Histogram, IntCounterVec};

use super::context::ReplicaState;
use super::decision::MachineHold;
use super::release::ReleaseReason;
use crate::service::metrics::Registry;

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
            gauges.one("oldest_hold_seconds", "The age of the oldest hold.", oldest)
        })
    }
}
