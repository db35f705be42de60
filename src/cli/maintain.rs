//! Routine work on a member: drain it, run a command, and bring it back.

use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;

use crate::base::runtime::{self, Signals, Stop};
use crate::base::terminal::{Outcome, complain, print};
use crate::client;
use crate::decision::{Cause, Pool};
use crate::protocol::control::Request;
use crate::protocol::status::Status;

/// How long a member may take to come back, unless `--timeout` says otherwise.
const TIMEOUT: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(200);
/// The work may have ended a mark, and the agent can take 13 s to see that.
const STALE_MARK: Duration = Duration::from_secs(15);
const NOT_RESUMED: &str =
    "so the member stays marked. When it is well, run `drainward resume --wait`";

/// One piece of work. It begins before the drain.
pub struct Work<'a> {
    folder: &'a Path,
    /// Somebody had drained the member already, so it may not be fit to serve.
    was_drained: bool,
    /// Otherwise the first of two commands to end would resume the member under the other.
    lock: File,
}

impl Drop for Work<'_> {
    /// A daemon that the command has started may keep the file open.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl<'a> Work<'a> {
    pub fn begin(folder: &'a Path) -> Result<Self, Box<dyn std::error::Error>> {
        let status = client::ask(folder, &Request::Status { check: false })?;
        let path = folder.join("command.lock");
        let refusal = |error| format!("cannot lock {}: {error}", path.display());
        let lock = File::create(&path).map_err(refusal)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => format!(
                "another `drainward drain -- COMMAND` runs on this member, or its command does \
                 and has {} open; wait for it to end",
                path.display()
            ),
            TryLockError::Error(error) => refusal(error),
        })?;
        Ok(Self {
            folder,
            was_drained: status.marks.iter().any(|mark| mark.cause == Cause::Command),
            lock,
        })
    }

    /// Runs a command on the drained member. Only its success brings the member back.
    pub fn run(
        self,
        program: &OsStr,
        arguments: &[OsString],
        timeout: Option<Duration>,
    ) -> Outcome {
        let name = program.display();
        let patch = crate::install::Patch::find(self.folder);
        // The command inherits the lock, since it may outlive this process, as at a hangup.
        fcntl_setfd(&self.lock, FdFlags::empty())?;
        runtime::run(async {
            let mut signals = Signals::new()?;
            let code = match supervise(Command::new(program).args(arguments), &mut signals).await {
                Ok(status) if status.success() => 0,
                Ok(status) => {
                    complain(&format!("error: {name} failed ({status}), {NOT_RESUMED}"));
                    let code = status.code().or(status.signal().map(|signal| 128 + signal));
                    let code = code.and_then(|code| u8::try_from(code).ok());
                    return Ok(code.map_or(ExitCode::FAILURE, ExitCode::from));
                }
                Err(error) => {
                    // A shell's codes for the same two faults.
                    let code = if error.kind() == ErrorKind::NotFound {
                        127
                    } else {
                        126
                    };
                    complain(&format!("error: cannot run {name}: {error}"));
                    if self.was_drained {
                        complain(&format!("it was drained before, {NOT_RESUMED}"));
                        return Ok(code.into());
                    }
                    code
                }
            };
            let back = async {
                if let Some(patch) = patch {
                    let put_back = crate::base::kernel::ask(move || Ok(patch.put_back())).await?;
                    put_back.map_err(|why| format!("{why}, {NOT_RESUMED}"))?;
                }
                resume(self.folder, false, timeout).await
            };
            tokio::select! {
                back = back => back.map(|_| code.into()),
                _ = signals.next() => Err("stopped before the member was back; run `drainward resume --wait`".into()),
            }
        })?
    }
}

/// Waits for the command's own end, so that it can clean up and is never left running unseen.
async fn supervise(command: &mut Command, signals: &mut Signals) -> io::Result<ExitStatus> {
    let mut child = command.spawn()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    loop {
        tokio::select! {
            status = child.wait() => return status,
            stop = signals.next() => {
                // The terminal sends its Ctrl-C to the command too.
                if let (Stop::Terminate, Some(pid)) = (stop, pid) {
                    let _ = kill_process(pid, Signal::TERM);
                }
            }
        }
    }
}

pub fn resume_and_wait(folder: &Path, force: bool, timeout: Option<Duration>) -> Outcome {
    runtime::run(resume(folder, force, timeout))?
}

/// Ends the drain, and returns when the member is in the pool. The work may have restarted the
/// agent or the host, so an agent that does not answer is waited for too.
async fn resume(folder: &Path, force: bool, timeout: Option<Duration>) -> Outcome {
    let mut resumed = Instant::now();
    let (began, timeout) = (Instant::now(), timeout.unwrap_or(TIMEOUT));
    let (mut request, mut said) = (Request::Resume { force }, String::new());
    loop {
        let is_late = began.elapsed() >= timeout;
        let state = match client::ask(folder, &request) {
            Err(unreachable) if is_late => return Err(unreachable.into()),
            Err(_) => "the agent does not answer; trying again".into(),
            Ok(status) => {
                if matches!(request, Request::Resume { .. }) {
                    client::check_stored(&status)?;
                    (request, resumed) = (Request::Status { check: false }, Instant::now());
                }
                if is_late || resumed.elapsed() >= STALE_MARK {
                    check_marks(&status)?;
                }
                if status.marks.is_empty() && status.pool == Pool::In {
                    return print(&format!("{} is in the pool\n", status.member));
                }
                describe(&status)
            }
        };
        if is_late {
            return Err(format!(
                "resumed, but not in the pool by the deadline ({state}); see `drainward doctor`"
            )
            .into());
        }
        if state != said {
            // The wait matters more than its commentary.
            let _ = print(&format!("{state}\n"));
            said = state;
        }
        tokio::time::sleep(POLL).await;
    }
}

/// A final mark, such as the preStop hook's, can end by itself. A planned one needs the operator.
fn check_marks(status: &Status) -> Result<(), String> {
    match status.marks.iter().find(|mark| mark.kind == "planned") {
        Some(mark) => Err(format!(
            "resumed, but the mark `{}` keeps the member out of the pool. End that mark, and run `drainward resume --wait`",
            mark.cause
        )),
        None => Ok(()),
    }
}

fn describe(status: &Status) -> String {
    match &status.reasons[..] {
        [] => format!("{}: waiting for the balancer to take it back", status.phase),
        reasons => format!("{}: {}", status.phase, reasons.join("; ")),
    }
}
