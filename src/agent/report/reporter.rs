//! Puts the agent's status together.

use std::sync::Arc;

use tokio::sync::watch;

use crate::agent::handle::DecisionHandle;
use crate::agent::signal::checks::CheckRecorder;
use crate::config::Config;
use crate::protocol::status::{GateStatus, Status};
use crate::service::Notices;

#[derive(Clone)]
pub struct StatusReporter {
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
    pub checks: Arc<CheckRecorder>,
    pub gate: watch::Receiver<Option<GateStatus>>,
    pub config: Arc<Config>,
}

impl StatusReporter {
    pub fn status(&self) -> Status {
        let mut status = Status::new(
            &self.decision.snapshot(),
            [self.checks.since_last(), self.checks.since_answered()],
            self.gate.borrow().clone(),
            self.notices.all(),
        );
        // Only a path that is not UTF-8 cannot be written.
        status.settings = serde_json::to_value(&*self.config).unwrap_or_default();
        status
    }
}
