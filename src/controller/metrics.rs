//! The controller's metrics. Gauges are read off the Machines at each scrape.

use std::time::Duration;

use jiff::Timestamp;
use prometheus::process_collector::ProcessCollector;
use prometheus::{Gauge, Histogram, HistogramOpts, IntCounterVec, Opts, Registry, TextEncoder};

use super::decision::Hold;
use super::release::Reason;
use super::standing::Standing;

/// What a failed request was for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trouble {
    Lease,
    Watch,
    Cluster,
    Machine,
    Workload,
    Event,
}

/// In the order of [`Trouble`].
const TROUBLES: [&str; 6] = ["lease", "watch", "cluster", "machine", "workload", "event"];

pub struct Metrics {
    registry: Registry,
    releases: IntCounterVec,
    errors: IntCounterVec,
    held: Histogram,
}

fn registry() -> prometheus::Result<Registry> {
    Registry::new_custom(Some("drainward_controller".into()), None)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = registry()?;
        // Each series starts at 0, or `increase` would miss its first step.
        let counters = |name, help, label, values: &[&str]| {
            let counters = IntCounterVec::new(Opts::new(name, help), &[label])?;
            for value in values {
                counters.with_label_values(&[value]);
            }
            (registry.register(Box::new(counters.clone()))).map(|()| counters)
        };
        let held = HistogramOpts::new("hold_duration_seconds", "How long Machines waited.");
        let held = held.buckets(vec![2.5, 5.0, 10.0, 20.0, 40.0, 60.0, 120.0, 300.0, 600.0]);
        let held = Histogram::with_opts(held)?;
        registry.register(Box::new(held.clone()))?;
        registry.register(Box::new(ProcessCollector::for_self()))?;
        let reasons = Reason::ALL.map(Reason::name);
        Ok(Self {
            releases: counters("releases_total", "Hooks removed.", "reason", &reasons)?,
            errors: counters("errors_total", "Failed requests.", "request", &TROUBLES)?,
            held,
            registry,
        })
    }

    pub fn count_release(&self, reason: Reason, held: Option<Duration>) {
        self.releases.with_label_values(&[reason.name()]).inc();
        if let Some(held) = held {
            self.held.observe(held.as_secs_f64());
        }
    }

    pub fn count_trouble(&self, trouble: Trouble) {
        (self.errors.with_label_values(&[TROUBLES[trouble as usize]])).inc();
    }

    pub fn render(&self, standing: &Standing) -> prometheus::Result<String> {
        let (mut hooked, mut holds, mut oldest) = (0.0, 0.0, Duration::ZERO);
        let now = Timestamp::now();
        let machines = standing.machines.iter();
        let machines = machines.flat_map(kube::runtime::reflector::Store::state);
        for machine in machines.filter(|machine| machine.hook.is_some()) {
            hooked += 1.0;
            if let Some(hold) = Hold::of(&machine, now) {
                holds += 1.0;
                oldest = oldest.max(hold.age(now));
            }
        }
        let (leading, watching) = (standing.leading, standing.machines.is_some());
        let version = Opts::new("build_info", "Always 1.");
        let version = version.const_label("version", env!("CARGO_PKG_VERSION"));
        let age = Opts::new("oldest_hold_seconds", "The age of the oldest hold.");
        let gauges = registry()?;
        for (options, value) in [
            (version, 1.0),
            (Opts::new("leader", "1 on the leader."), leading.into()),
            (
                Opts::new("watching", "1 while it serves hooks."),
                watching.into(),
            ),
            (Opts::new("machines", "Machines with a hook."), hooked),
            (Opts::new("holds", "Machines that wait on a hook."), holds),
            (age, oldest.as_secs_f64()),
        ] {
            let gauge = Gauge::with_opts(options)?;
            gauge.set(value);
            gauges.register(Box::new(gauge))?;
        }
        let mut families = gauges.gather();
        families.extend(self.registry.gather());
        TextEncoder.encode_to_string(&families)
    }
}
