//! Keeps the state file up to date, from a thread of its own. etcd shares the disk, so a sync can
//! be slow, and no check waits for one.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::state_file;
use crate::decision::{Drain, Memory};
use crate::protocol::problem::{Level, Problem};
use crate::protocol::state::{Context, State};
use crate::service::{Notices, Topic};

/// Changes come in bursts, and a sync in the middle of one would delay the next change.
const SYNC_DELAY: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);
/// How long the agent's loop waits for a change to be staged.
const STAGE_TIMEOUT: Duration = Duration::from_millis(50);
/// Longer, since a command's mark is kept nowhere else. Still too short to count as a stall.
const COMMAND_STAGE_TIMEOUT: Duration = Duration::from_millis(400);
/// A write that has taken this long may never end.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// What other tasks tell the store. It takes effect at the loop's next turn, within about a second.
#[derive(Default)]
pub struct StoreInputs {
    pub context: Context,
    /// The file that is there cannot be read, so nothing may replace it.
    pub is_paused: bool,
    /// The file has been deleted, and is to be written again.
    pub is_missing: bool,
}

#[derive(Clone, Default)]
pub struct StoreHandle(Arc<Mutex<StoreInputs>>);

impl StoreHandle {
    pub fn lock(&self) -> MutexGuard<'_, StoreInputs> {
        crate::base::lock(&self.0)
    }
}

/// A state, and a sender that is dropped once it is staged.
type Change = (State, oneshot::Sender<()>);

pub struct Store {
    inputs: StoreHandle,
    writer: Arc<Writer>,
    changes: mpsc::Sender<Change>,
    thread: JoinHandle<()>,
    last: Option<State>,
}

impl Store {
    pub fn start(folder: PathBuf, inputs: StoreHandle, notices: Arc<Notices>) -> io::Result<Self> {
        let writer = Arc::new(Writer {
            folder,
            notices,
            busy_since: Mutex::default(),
        });
        let ((changes, queue), shared) = (mpsc::channel(), writer.clone());
        let thread = std::thread::Builder::new().name("store".into());
        Ok(Self {
            thread: thread.spawn(move || shared.run(&queue))?,
            inputs,
            writer,
            changes,
            last: None,
        })
    }

    /// Returns once a changed state is staged, or the disk has proved slow.
    pub async fn save(&mut self, memory: Memory) {
        let Some(context) = self.context_to_write() else {
            return;
        };
        let state = State { memory, context };
        if self.last.as_ref() != Some(&state) {
            let (done, staged) = oneshot::channel();
            let _ = self.changes.send((state.clone(), done));
            let limit = match &self.last {
                Some(last) if last.memory.command != state.memory.command => COMMAND_STAGE_TIMEOUT,
                _ => STAGE_TIMEOUT,
            };
            let _ = tokio::time::timeout(limit, staged).await;
            self.last = Some(state);
        }
    }

    /// `None` while nothing may be written, or be queued behind a write that hangs.
    fn context_to_write(&mut self) -> Option<Context> {
        let mut inputs = self.inputs.lock();
        if std::mem::take(&mut inputs.is_missing) {
            self.last = None;
        }
        (!inputs.is_paused && !self.writer.report_if_hung()).then(|| inputs.context.clone())
    }

    pub fn has_command(&self, command: Option<&Drain>) -> bool {
        (self.last.as_ref()).is_some_and(|last| last.memory.command.as_ref() == command)
    }

    /// Syncs what is staged, unless the disk hangs.
    pub fn close(self) {
        drop(self.changes);
        let started = Instant::now();
        while !self.thread.is_finished() && started.elapsed() < WRITE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

struct Writer {
    folder: PathBuf,
    notices: Arc<Notices>,
    /// When the write that is under way began.
    busy_since: Mutex<Option<Instant>>,
}

impl Writer {
    fn run(&self, queue: &mpsc::Receiver<Change>) {
        let folder = &self.folder;
        // The state that is not yet synced, and whether it is staged.
        let mut pending: Option<(State, bool)> = None;
        loop {
            let next = match &pending {
                None => queue.recv().map_err(RecvTimeoutError::from),
                Some((_, staged)) => queue.recv_timeout(if *staged { SYNC_DELAY } else { RETRY }),
            };
            let closing = matches!(next, Err(RecvTimeoutError::Disconnected));
            // `_done` outlives the report, so that a command's reply has the notice.
            let (change, _done) = next.ok().unzip();
            *crate::base::lock(&self.busy_since) = Some(Instant::now());
            let outcome = match (change, pending.take()) {
                (Some(state), _) => {
                    let outcome = state_file::stage(folder, &state);
                    pending = Some((state, outcome.is_ok()));
                    outcome
                }
                (None, Some((state, staged))) => {
                    let outcome = if staged {
                        Ok(())
                    } else {
                        state_file::stage(folder, &state)
                    };
                    let outcome = outcome.and_then(|()| state_file::sync(folder));
                    pending = outcome.is_err().then_some((state, false));
                    outcome
                }
                (None, None) => Ok(()),
            };
            *crate::base::lock(&self.busy_since) = None;
            let problem = outcome.err().map(|error| self.cannot_write(&error));
            self.notices.set_problem(Topic::State, problem);
            if closing {
                return;
            }
        }
    }

    /// Called from the agent's loop, since a writer that hangs cannot report it.
    fn report_if_hung(&self) -> bool {
        // Locked until the end, so that the writer cannot clear the notice before it is raised.
        let busy_since = crate::base::lock(&self.busy_since);
        let is_hung = busy_since.is_some_and(|since| since.elapsed() > WRITE_TIMEOUT);
        if is_hung {
            // The write may still succeed.
            let mut problem = self.cannot_write(&"the disk does not answer");
            problem.level = Level::Unknown.into();
            self.notices.set_problem(Topic::State, Some(problem));
        }
        is_hung
    }

    fn cannot_write(&self, why: &impl std::fmt::Display) -> Problem {
        let folder = self.folder.display();
        Topic::State.fault(format!(
            "cannot write to {folder}: {why}; a restart would forget the marks"
        ))
    }
}
