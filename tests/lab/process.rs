//! Finding programs, running them, and keeping their logs.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, fmt};

use rustix::process::{Pid, Signal, kill_process};

use super::isolation::scratch_folders;
use super::{scratch, wait_for, wait_until};

const LOG: &str = "output.log";

/// PATH, and the sbin folders that an ordinary user's PATH often lacks.
pub(super) fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/local/sbin:/usr/sbin:/sbin");
    path
}

/// A command for a program on PATH, or at a path. A missing program fails the test.
#[track_caller]
pub fn program(name: impl AsRef<Path>) -> Command {
    let name = name.as_ref();
    let found = env::split_paths(&search_path())
        .map(|folder| folder.join(name))
        .find(|path| path.is_file());
    let Some(path) = found else {
        panic!(
            "{} is missing; run the tests with scripts/test, which installs it",
            name.display()
        );
    };
    let mut command = Command::new(path);
    command.stdin(Stdio::null());
    command
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    feed(command, "")
}

/// [`run`], with a short text as the command's input.
#[track_caller]
pub fn feed(command: &mut Command, input: &str) -> String {
    command.stdin(Stdio::piped());
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // A command that stops reading has failed, and its own message says more than a broken pipe.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let status = output.status;
    assert!(
        status.success(),
        "{command:?} failed ({status})\n{input}\n{stdout}{stderr}"
    );
    stdout
}

/// Replaces a file so that a program which reloads it never reads half of it.
pub fn write_atomically(path: &Path, content: impl AsRef<[u8]>) {
    let temporary = path.with_added_extension("new");
    fs::write(&temporary, content).unwrap();
    fs::rename(temporary, path).unwrap();
}

/// A background program that can be started again. Its output goes to one log, whose tail is
/// printed if the test fails. Dropping it kills the program.
pub struct Process {
    name: String,
    log: PathBuf,
    child: Mutex<Option<Child>>,
}

impl Process {
    /// A process that has not been started yet.
    pub fn new(name: &str) -> Self {
        Self::logging_to(name, &scratch(name).join(LOG))
    }

    /// [`Self::new`], with a log that can outlast the lab.
    pub fn logging_to(name: &str, log: &Path) -> Self {
        Self {
            name: name.to_owned(),
            log: log.to_owned(),
            child: Mutex::new(None),
        }
    }

    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let process = Self::new(name);
        process.start(command);
        process
    }

    #[track_caller]
    pub fn start(&self, command: &mut Command) {
        self.start_with_stdout(command, self.open_log());
    }

    #[track_caller]
    pub(super) fn start_with_stdout(&self, command: &mut Command, stdout: File) {
        assert!(!self.is_running(), "{self} is already running");
        command.stdout(stdout).stderr(self.open_log());
        *self.child.lock().unwrap() = Some(command.spawn().unwrap());
    }

    /// Moves the running program to a handle of its own, so that this one can start another.
    pub(super) fn detach(&self) -> Self {
        Self {
            name: self.name.clone(),
            log: self.log.clone(),
            child: Mutex::new(self.child.lock().unwrap().take()),
        }
    }

    fn open_log(&self) -> File {
        let mut options = File::options();
        options.create(true).append(true).open(&self.log).unwrap()
    }

    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.assert_running();
        self.child.lock().unwrap().as_ref().unwrap().id()
    }

    /// One of the kernel's figures for its memory, such as `VmRSS`.
    pub fn mebibytes(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let value = status.split(&format!("{field}:")).nth(1).unwrap();
        let kibibytes = value.split_whitespace().next().unwrap();
        kibibytes.parse::<f64>().unwrap() / 1024.0
    }

    pub fn is_running(&self) -> bool {
        let mut child = self.child.lock().unwrap();
        child
            .as_mut()
            .is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    #[track_caller]
    pub fn assert_running(&self) {
        assert!(self.is_running(), "{self} is not running");
    }

    /// Everything that it has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_log(&self, text: &str) {
        let what = format!("{self} to log {text:?}");
        wait_until(&what, || self.log().contains(text));
    }

    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.pid().cast_signed()).unwrap();
        kill_process(pid, signal).unwrap();
    }

    /// Sends SIGTERM and returns at once.
    #[track_caller]
    pub fn terminate(&self) {
        self.signal(Signal::TERM);
    }

    /// Sends SIGSTOP and returns when it has taken effect.
    #[track_caller]
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let status = format!("/proc/{}/status", self.pid());
        wait_until(&format!("{self} to freeze"), || {
            fs::read_to_string(&status).unwrap().contains("State:\tT")
        });
    }

    /// Sends SIGCONT.
    #[track_caller]
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// Sends SIGKILL, if it runs, and returns when it is gone.
    pub fn kill(&self) {
        if let Ok(Some(child)) = self.child.lock().as_deref_mut() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    #[track_caller]
    pub fn wait_exit(&self, timeout: Duration) -> ExitStatus {
        wait_for(format!("{self} to exit"), timeout, || {
            self.child.lock().unwrap().as_mut()?.try_wait().unwrap()
        })
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(super) fn print_log_tails() {
    const LOGS: usize = 20;
    let logs: Vec<_> = scratch_folders()
        .into_iter()
        .filter_map(|folder| Some((fs::read(folder.join(LOG)).ok()?, folder)))
        .collect();
    for (log, folder) in &logs[logs.len().saturating_sub(LOGS)..] {
        let name = folder.file_name().unwrap().to_string_lossy();
        // The control plane says a lot and is rarely at fault.
        let wordy = ["-etcd", "-apiserver", "-containerd", "-kubelet"]
            .iter()
            .any(|end| name.ends_with(end));
        let (count, width) = if wordy { (8, 240) } else { (40, 600) };
        let log = String::from_utf8_lossy(log);
        let lines: Vec<_> = log.lines().collect();
        eprintln!("---- the end of {name}'s log");
        for line in &lines[lines.len().saturating_sub(count)..] {
            eprintln!("{line:.width$}");
        }
    }
}
