//! A short-lived command whose exit code and output are under test.

use std::fmt;
use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use super::{Process, WAIT_LIMIT, scratch, wait_for};

/// A running command. The log of its [`Process`] is its standard error.
pub struct Cli {
    process: Process,
    stdout: PathBuf,
}

#[derive(Debug)]
pub struct Outcome {
    /// Nothing, if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cli {
    pub fn spawn(command: &mut Command) -> Self {
        let (process, stdout) = (Process::new("cli"), scratch("stdout").join("stdout"));
        process.start_with_stdout(command, File::create(&stdout).unwrap());
        Self { process, stdout }
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stdout).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait(self) -> Outcome {
        self.wait_within(WAIT_LIMIT)
    }

    /// If it takes longer, the failure shows what it has printed.
    #[track_caller]
    pub fn wait_within(self, limit: Duration) -> Outcome {
        let what = fmt::from_fn(|f| write!(f, "the end of:\n{}{}", self.stdout(), self.log()));
        wait_for(what, limit, || (!self.is_running()).then_some(()));
        Outcome {
            code: self.wait_exit(limit).code(),
            stdout: self.stdout(),
            stderr: self.log(),
        }
    }
}

impl Deref for Cli {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Outcome {
    pub fn success(&self) -> bool {
        self.code == Some(0)
    }

    /// Its standard output, if it succeeded; otherwise the test fails.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.success(), "the command failed: {self:#?}");
        self.stdout
    }
}
