//! The webhook's Prometheus metrics.

use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder,
};

use super::verdict::Outcome;

pub struct Metrics {
    registry: Registry,
    pub reviews: IntCounterVec,
    pub review_duration: Histogram,
    pub wrong_tokens: IntCounter,
    expiry: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let reviews = Opts::new("webhook_reviews_total", "Reviews, but for dry runs.");
        let duration = HistogramOpts::new("webhook_review_duration_seconds", "How long they took.");
        let expiry = Opts::new("certificate_expiry_timestamp_seconds", "When it expires.");
        let metrics = Self {
            registry: Registry::new_custom(Some("drainward".into()), None)?,
            reviews: IntCounterVec::new(reviews, &["outcome"])?,
            review_duration: Histogram::with_opts(duration)?,
            wrong_tokens: IntCounter::new(
                "webhook_wrong_tokens_total",
                "Reviews that were refused for their token.",
            )?,
            expiry: IntGaugeVec::new(expiry, &["certificate"])?,
        };
        // A series that starts at its first event hides that event from `increase`.
        for (_, name) in Outcome::NAMES {
            metrics.reviews.with_label_values(&[name]).reset();
        }
        let registry = &metrics.registry;
        registry.register(Box::new(metrics.reviews.clone()))?;
        registry.register(Box::new(metrics.review_duration.clone()))?;
        registry.register(Box::new(metrics.wrong_tokens.clone()))?;
        registry.register(Box::new(metrics.expiry.clone()))?;
        registry.register(Box::new(ProcessCollector::for_self()))?;
        Ok(metrics)
    }

    /// `expiry` is the serving certificate's, in seconds since the epoch.
    pub fn render(&self, expiry: Option<i64>) -> prometheus::Result<String> {
        if let Some(expiry) = expiry {
            self.expiry.with_label_values(&["serving"]).set(expiry);
        }
        TextEncoder.encode_to_string(&self.registry.gather())
    }
}
