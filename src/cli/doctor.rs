//! Asks the agent to examine its member, and prints what it found.

use std::path::Path;
use std::process::ExitCode;

use super::output::text_or_json;
use crate::agent::doctor::without_agent;
use crate::base::terminal::Outcome;
use crate::client::examine;
use crate::protocol::problem::{Level, Report};

pub fn doctor(folder: &Path, json: bool, strict: bool) -> Outcome {
    let answer = examine(folder);
    let answered = answer.is_ok();
    let report =
        Report::from(answer.unwrap_or_else(|error| without_agent(&error, error.is_absent())));
    text_or_json(&report, json)?;
    Ok(ExitCode::from(match report.level {
        _ if !answered => 3,
        Level::Ok => 0,
        Level::Unknown | Level::Warning => u8::from(strict),
        Level::Fault => 1,
    }))
}
