//! What the agent tells people: status, notices, metrics and logs.

pub mod log;
mod metrics;
mod notices;
mod rhythm;
mod status;

pub use metrics::Metrics;
pub use notices::{Notices, Topic};
pub use rhythm::Rhythm;
pub use status::{GateStatus, Status};
