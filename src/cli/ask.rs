//! The commands that ask the agent one thing, and print its answer.

use std::path::Path;
use std::process::ExitCode;

use super::output::text_or_json;
use crate::base::terminal::{Outcome, complain, print};
use crate::client::{ask, check_stored};
use crate::decision::Cause;
use crate::protocol::control::Request;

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

pub fn status(folder: &Path, json: bool) -> Outcome {
    text_or_json(&ask(folder, &Request::Status { check: false })?, json)
}

pub fn check(folder: &Path) -> Outcome {
    let status = ask(folder, &Request::Status { check: true })?;
    print(&format!("{}\n", status.phase))?;
    Ok(ExitCode::from(u8::from(!status.passing)))
}
