//! Prometheus metrics. Counters are kept here; gauges are read off the status at each scrape.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use prometheus::{Histogram, IntCounter, IntCounterVec};
use strum::{VariantArray, VariantNames};
use tokio::sync::watch;

use crate::agent::doctor::Examination;
use crate::decision::{Cause, Deferral, LetGo, Phase, Pool};
use crate::protocol::Open;
use crate::protocol::problem::Level;
use crate::protocol::status::Status;
use crate::service::Topic;
use crate::service::metrics::{Gauges, Registry};

pub struct Metrics {
    registry: Registry,
    pub transitions: IntCounterVec,
    pub probes: IntCounterVec,
    pub probe_duration: Histogram,
    pub checks: IntCounterVec,
    pub holds_expired: IntCounter,
    pub gate_repairs: IntCounter,
    pub shed_connections: IntCounter,
    /// The doctor's latest.
    pub examination: watch::Sender<Option<Examination>>,
    /// When each watched object was last known to be current.
    fresh: Mutex<BTreeMap<&'static str, Instant>>,
    started: Instant,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new("drainward")?;
        let counters = |name, help, labels| registry.counters(name, help, labels);
        let counter = |name, help| registry.counter(name, help);
        let buckets = [0.002, 0.01, 0.05, 0.25, 1.0, 2.5, 5.0];
        let probe_duration =
            registry.histogram("probe_duration_seconds", "How long /readyz took.", &buckets)?;
        Ok(Self {
            transitions: counters("transitions_total", "Changes of phase.", &["from", "to"])?,
            probes: counters("probes_total", "Probes of the local /readyz.", &["result"])?,
            checks: counters("checks_total", "Checks from a balancer.", &["dialect"])?,
            holds_expired: counter("holds_expired_total", "Holds released by their deadline.")?,
            gate_repairs: counter("gate_repairs_total", "Times the gate's table was restored.")?,
            shed_connections: counter(
                "shed_connections_total",
                "Connections reset because the member was sick.",
            )?,
            probe_duration,
            examination: watch::Sender::default(),
            fresh: Mutex::default(),
            started: Instant::now(),
            registry,
        })
    }

    /// Gives a watch that never works an age too.
    pub fn expect_fresh(&self, object: &'static str) {
        crate::base::lock(&self.fresh)
            .entry(object)
            .or_insert(self.started);
    }

    /// Records that `object` is current as of now.
    pub fn mark_fresh(&self, object: &'static str) {
        crate::base::lock(&self.fresh).insert(object, Instant::now());
    }

    /// `expiries` has each certificate's end, in seconds since the epoch.
    pub fn render(
        &self,
        status: &Status,
        expiries: &[(&str, Option<i64>)],
    ) -> prometheus::Result<String> {
        self.registry.render(|gauges| {
            gauges.build_info()?;
            gauges.certificate_expiries(expiries)?;
            status_gauges(gauges, status)?;
            balancer_gauges(gauges, status)?;
            if let Some(examination) = &*self.examination.borrow() {
                doctor_gauges(gauges, examination)?;
            }
            self.age_gauges(gauges, status)
        })
    }

    fn age_gauges(&self, gauges: &Gauges, status: &Status) -> prometheus::Result<()> {
        let since_check =
            (status.seconds_since_check).unwrap_or(self.started.elapsed().as_secs_f64());
        let help = "Time since a balancer last checked, or since the agent started.";
        gauges.one("last_check_age_seconds", help, since_check)?;

        let fresh = crate::base::lock(&self.fresh).clone();
        let ages = fresh
            .into_iter()
            .map(|(object, at)| (object, at.elapsed().as_secs_f64()));
        let help = "Time since the object was last known to be current.";
        gauges.each("watch_age_seconds", help, "object", ages)
    }
}

/// Not `sum`, which gives -0 for nothing.
fn count<T>(items: impl Iterator<Item = T>) -> f64 {
    items.fold(0.0, |count, _| count + 1.0)
}

/// A labelled value for each variant of an enum.
fn each<T: VariantArray + Copy + Into<&'static str>, V>(
    value: impl Fn(T) -> V,
) -> impl Iterator<Item = (&'static str, V)> {
    (T::VARIANTS.iter()).map(move |one| ((*one).into(), value(*one)))
}

fn doctor_gauges(gauges: &Gauges, examination: &Examination) -> prometheus::Result<()> {
    let mut worst = BTreeMap::<&str, u8>::new();
    for finding in &examination.findings {
        if let Open::Known(check) = finding.check {
            let level = worst.entry(check.into()).or_default();
            *level = (*level).max(finding.level.or(Level::Unknown) as u8);
        }
    }
    let help = "The doctor's last finding: 0 ok, 1 unknown, 2 warning, 3 fault.";
    gauges.each("doctor_level", help, "check", worst)?;
    let help = "1 if the Node should have a working guard, and has none.";
    gauges.one("guard_missing", help, examination.lacks_guard)?;
    let help = "1 if this kind of stop would wait for the member to be drained.";
    gauges.each("stop_held", help, "stop", examination.held.known())
}

fn balancer_gauges(gauges: &Gauges, status: &Status) -> prometheus::Result<()> {
    let how = each(|how: LetGo| status.let_go == Some(how.into()));
    gauges.each("let_go", "1 once the balancer has let go.", "how", how)?;
    let help = "1 while the balancer is not expected to let go.";
    gauges.one("stuck", help, status.stuck.is_some())?;
    let help = "1 while canaries reach an apiserver.";
    gauges.one("canaries_work", help, status.balancer.canaries)?;
    let intervals = status.balancer.checkers.values();
    let slowest = intervals.copied().fold(0.0, f64::max);
    let help = "The slowest checker's interval.";
    gauges.one("check_interval_seconds", help, slowest)
}

fn status_gauges(gauges: &Gauges, status: &Status) -> prometheus::Result<()> {
    let phases = each(|phase: Phase| status.phase == phase);
    gauges.each("phase", "1 for the member's phase.", "phase", phases)?;
    gauges.one("passing", "1 while the check passes.", status.passing)?;
    let help = "1 while the apiserver is ready.";
    gauges.one("apiserver_ready", help, status.ready)?;
    gauges.one("shadow", "1 in shadow mode.", status.shadow)?;

    let marks = |cause: Cause| count(status.marks.iter().filter(|mark| mark.cause == cause));
    gauges.each("marks", "The member's marks.", "cause", each(marks))?;
    let reasons = each(|why: Deferral| status.deferral == Some(why.into()));
    let help = "1 while a marked member stays.";
    gauges.each("deferred", help, "reason", reasons)?;
    let peers = status.peers.as_deref().unwrap_or_default();
    let agentless = peers.iter().filter(|peer| peer.lacks_agent);
    let help = "The other members whose apiserver is ready, and whose agent does not answer.";
    gauges.one("peers_without_agent", help, count(agentless))?;
    let peers = |pool: Pool| count(peers.iter().filter(|peer| peer.pool == pool));
    gauges.each("peers", "The other members.", "pool", each(peers))?;
    let holds = count(status.holds.values().filter(|hold| hold.release.is_none()));
    gauges.one("holds", "The stops that wait.", holds)?;
    let notices = (Topic::VARIANTS.iter()).map(|&name| (name, status.notices.contains_key(name)));
    let help = "1 while the agent cannot see or do this.";
    gauges.each("notice", help, "topic", notices)?;
    let left = status.seconds_until_let_go.unwrap_or_default();
    let help = "The longest until the balancer has let go.";
    gauges.one("let_go_seconds", help, left)?;
    let remaining = count(0..status.connections.unwrap_or_default());
    let help = "The balancer's connections, while withdrawn.";
    gauges.one("connections", help, remaining)?;
    if let Some(gate) = &status.gate {
        let help = "1 while the gate refuses checks.";
        gauges.one("gate_closed", help, gate.closed)?;
        let checkers = count(gate.checkers.iter());
        let help = "The checkers that the gate knows.";
        gauges.one("gate_checkers", help, checkers)?;
    }
    Ok(())
}
