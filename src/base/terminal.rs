//! What a command prints, and how it ends.

use std::error::Error;
use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use serde::Serialize;

pub type Outcome = Result<ExitCode, Box<dyn Error>>;

/// Writes to standard output. A reader that closes the pipe early, as `head` does, is no error.
pub fn print(text: &impl Display) -> Outcome {
    match write!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// What `--json` means to the commands that have it.
pub fn text_or_json(report: &(impl Display + Serialize), json: bool) -> Outcome {
    if json {
        print(&(serde_json::to_string(report)? + "\n"))
    } else {
        print(report)
    }
}

/// Writes a line to standard output. The work matters more than its commentary, so it cannot fail.
pub fn say(line: &str) {
    let _ = print(&format!("{line}\n"));
}

/// Writes a line to standard error. Unlike `eprintln!`, it cannot panic.
pub fn complain(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}
