//! What the agent tells people: status, metrics and the report on its Node.

mod metrics;
mod publisher;
mod reporter;

pub use metrics::Metrics;
pub use publisher::ReportPublisher;
pub use reporter::StatusReporter;
