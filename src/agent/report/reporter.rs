//! Puts the agent's status together.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::watch;

use crate::agent::handle::DecisionHandle;
use crate::agent::signal::checks::CheckRecorder;
use crate::base::text::plain;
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
            self.notices.problems(),
        );
        // Only a path that is not UTF-8 cannot be written.
        status.settings = serde_json::to_value(&*self.config).unwrap_or_default();
        make_plain(&mut status.settings);
        status
    }
}

/// A path among the settings may have characters that a terminal would obey.
fn make_plain(value: &mut Value) {
    match value {
        Value::String(text) => *text = plain(text),
        Value::Array(items) => items.iter_mut().for_each(make_plain),
        Value::Object(fields) => fields.values_mut().for_each(make_plain),
        _ => {}
    }
}
