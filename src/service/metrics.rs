//! A program's Prometheus metrics. Counters and histograms live in a [`Registry`]. Gauges are
//! computed from the program's state at each scrape, so that they cannot go stale.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Result, TextEncoder,
};
use strum::VariantNames;

pub struct Registry {
    prefix: &'static str,
    metrics: prometheus::Registry,
    process: ProcessCollector,
}

impl Registry {
    /// Each name gets `prefix` and an underscore in front.
    pub fn new(prefix: &'static str) -> Result<Self> {
        Ok(Self {
            prefix,
            metrics: prometheus::Registry::new_custom(Some(prefix.into()), None)?,
            process: ProcessCollector::for_self(),
        })
    }

    fn register<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.metrics.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.register(IntCounter::new(name, help)?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.register(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    /// A counter for each variant of `E`. Each starts at 0, since `increase` would miss the first
    /// step of a series that starts at 1.
    pub fn by<E: VariantNames>(
        &self,
        label: &str,
        name: &str,
        help: &str,
    ) -> Result<IntCounterVec> {
        let counters = self.counters(name, help, &[label])?;
        for value in E::VARIANTS {
            counters.with_label_values(&[value]);
        }
        Ok(counters)
    }

    pub fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> Result<Histogram> {
        let options = HistogramOpts::new(name, help).buckets(buckets.into());
        self.register(Histogram::with_opts(options)?)
    }

    /// The text of one scrape, with the gauges that `set_gauges` adds.
    pub fn render(&self, set_gauges: impl FnOnce(&Gauges) -> Result<()>) -> Result<String> {
        let prefix = Some(self.prefix.into());
        let gauges = Gauges(prometheus::Registry::new_custom(prefix, None)?);
        set_gauges(&gauges)?;
        let mut families = gauges.0.gather();
        families.extend(self.metrics.gather());
        // Stock dashboards expect `process_…`. The prefixed names are released too.
        for standard in self.process.collect() {
            let mut prefixed = standard.clone();
            prefixed.set_name(format!("{}_{}", self.prefix, standard.name()));
            families.extend([standard, prefixed]);
        }
        TextEncoder.encode_to_string(&families)
    }
}

/// The gauges of one scrape.
pub struct Gauges(prometheus::Registry);

impl Gauges {
    pub fn one(&self, name: &str, help: &str, value: impl Into<f64>) -> Result<()> {
        let gauge = Gauge::new(name, help)?;
        gauge.set(value.into());
        self.0.register(Box::new(gauge))
    }

    /// One series for each value of `label`.
    pub fn each<'a, V: Into<f64>>(
        &self,
        name: &str,
        help: &str,
        label: &str,
        values: impl IntoIterator<Item = (&'a str, V)>,
    ) -> Result<()> {
        let gauges = GaugeVec::new(Opts::new(name, help), &[label])?;
        for (label, value) in values {
            gauges.with_label_values(&[label]).set(value.into());
        }
        self.0.register(Box::new(gauges))
    }

    pub fn build_info(&self) -> Result<()> {
        let version = [(env!("CARGO_PKG_VERSION"), 1)];
        self.each("build_info", "Always 1.", "version", version)
    }

    /// `expiries` has each certificate's name, and its end in seconds since the epoch.
    pub fn certificate_expiries(&self, expiries: &[(&str, Option<i64>)]) -> Result<()> {
        #[expect(clippy::cast_precision_loss, reason = "dates are far below 2^52")]
        let ends = (expiries.iter()).filter_map(|(name, end)| Some((*name, (*end)? as f64)));
        let name = "certificate_expiry_timestamp_seconds";
        self.each(name, "When it expires.", "certificate", ends)
    }
}

/// The answer to `/metrics`.
pub fn response(scrape: Result<String>) -> Response {
    match scrape {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
