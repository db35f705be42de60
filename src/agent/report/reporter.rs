//! Puts the agent's status together.

use serde_json::Value;

use crate::agent::Parts;
use crate::base::text::plain;
use crate::protocol::status::Status;

pub fn status(parts: &Parts) -> Status {
    let mut status = Status::new(
        &parts.decision.snapshot(),
        [parts.checks.since_last(), parts.checks.since_answered()],
        parts.gate_status.borrow().clone(),
        parts.notices.problems(),
    );
    // Only a path that is not UTF-8 cannot be written.
    status.settings = serde_json::to_value(&*parts.config).unwrap_or_default();
    make_plain(&mut status.settings);
    status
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
