//! The commands that ask the agent one thing, and print its answer.

use std::path::Path;
use std::process::ExitCode;

use super::output::text_or_json;
use crate::base::terminal::{Outcome, complain, print};
use crate::cli::client::{Client, Unreachable};
use crate::decision::{Cause, Drain};
use crate::protocol::control::Request;
use crate::protocol::problem::Level;
use crate::protocol::status::Status;
use crate::service::Topic;

pub fn ask(folder: &Path, request: &Request) -> Result<Status, Unreachable> {
    Ok(Client::send(folder, request)?.reply()?.status)
}

pub fn drain(folder: &Path, reason: &str, force: bool) -> Result<Status, Unreachable> {
    let reason = crate::base::text::one_line(reason);
    ask(folder, &Request::Drain(Drain { reason, force }))
}

pub fn resume(folder: &Path, force: bool) -> Outcome {
    let status = ask(folder, &Request::Resume { force })?;
    if status.marks.iter().any(|mark| mark.cause == Cause::File) {
        complain(&format!(
            "still marked: remove {}",
            folder.join("drain").display()
        ));
    } else if !status.marks.is_empty() {
        complain("still marked: each mark ends where it was made");
    }
    let printed = print(&status);
    check_stored(&status)?;
    printed
}

/// Fails if the agent could not store a `resume`.
pub fn check_stored(status: &Status) -> Result<(), String> {
    // A write that only hangs may still succeed.
    let topic = Topic::State.name();
    let only_hangs = (status.problems.get(topic)).is_some_and(|one| one.level == Level::Unknown);
    match status.notices.get(topic) {
        Some(why) if !only_hangs => Err(format!(
            "resumed, but not stored, so a restart of the agent may bring the drain back: {why}"
        )),
        _ => Ok(()),
    }
}

pub fn status(folder: &Path, json: bool) -> Outcome {
    text_or_json(&ask(folder, &Request::Status { check: false })?, json)
}

pub fn check(folder: &Path) -> Outcome {
    let status = ask(folder, &Request::Status { check: true })?;
    print(&format!("{}\n", status.phase))?;
    Ok(ExitCode::from(u8::from(!status.passing)))
}
