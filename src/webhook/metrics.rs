//! The webhook's Prometheus metrics.

use prometheus::{DEFAULT_BUCKETS, Histogram, IntCounter, IntCounterVec};

use super::verdict::ReviewOutcome;
use crate::service::metrics::Registry;

pub struct WebhookMetrics {
    registry: Registry,
    pub reviews: IntCounterVec,
    pub review_duration: Histogram,
    pub wrong_tokens: IntCounter,
}

impl WebhookMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new("drainward")?;
        let (name, help) = ("webhook_reviews_total", "Reviews, but for dry runs.");
        let reviews = registry.by::<ReviewOutcome>("outcome", name, help)?;
        let name = "webhook_review_duration_seconds";
        let review_duration = registry.histogram(name, "How long they took.", DEFAULT_BUCKETS)?;
        let help = "Reviews that were refused for their token.";
        Ok(Self {
            wrong_tokens: registry.counter("webhook_wrong_tokens_total", help)?,
            reviews,
            review_duration,
            registry,
        })
    }

    /// `expiry` is the serving certificate's, in seconds since the epoch.
    pub fn render(&self, expiry: Option<i64>) -> prometheus::Result<String> {
        (self.registry).render(|gauges| gauges.certificate_expiries(&[("serving", expiry)]))
    }
}
