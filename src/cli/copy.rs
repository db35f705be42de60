//! Puts this program where another container can run it.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use crate::base::terminal::{Outcome, complain};
use crate::install::Content;

pub fn copy_to(folder: &Path, or_warn: bool) -> Outcome {
    let copy = folder.join("drainward");
    // That ends in a rename, which replaces even a copy that a hook is running.
    let write = |bytes| Content::File { bytes, mode: 0o755 }.replace(&copy);
    if let Err(error) = fs::read("/proc/self/exe").and_then(write) {
        let copy = copy.display();
        let problem =
            format!("cannot write {copy}: {error}; name a folder that this user can write to");
        if !or_warn {
            return Err(problem.into());
        }
        complain(&format!("warning: {}", crate::base::text::plain(&problem)));
    }
    Ok(ExitCode::SUCCESS)
}
