//! The commands that ask the agent one thing, and print its answer.

use std::path::Path;
use std::process::ExitCode;

use crate::agent::doctor::without_agent;
use crate::base::terminal::{Outcome, complain, print, text_or_json};
use crate::client::{ask, check_stored, examine};
use crate::decision::Cause;
use crate::protocol::control::Request;
use crate::protocol::problem::{Level, Report};

pub fn resume(folder: &Path, force: bool) -> Outcome {
    let status = ask(folder, &Request::Resume { force })?;
    if status.marks.iter().any(|mark| mark.cause == Cause::File) {
        let file = folder.join("drain");
        complain(&format!("still marked: remove {}", file.display()));
    } else if !status.marks.is_empty() {
        complain("still marked: each mark ends where it was made");
    }
    let printed = print(&status);
    check_stored(&status)?;
    printed
}

pub fn check(folder: &Path) -> Outcome {
    let status = ask(folder, &Request::Status { check: true })?;
    print(&format!("{}\n", status.phase))?;
    Ok(ExitCode::from(u8::from(!status.passing)))
}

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
