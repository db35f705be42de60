//! What the agent tells people: status, metrics and the report on its Node.

mod metrics;
pub mod publisher;
mod reporter;

pub use metrics::Metrics;
pub use reporter::status;
