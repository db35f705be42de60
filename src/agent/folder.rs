//! Claims the state folder for one agent, and repairs it while the agent runs.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::net::UnixListener;
use tokio::sync::mpsc;

use super::control;
use super::effect::state_file::{self, Loaded};
use super::effect::store::StoreHandle;
use super::handle::DecisionHandle;
use crate::base::file;
use crate::decision::{Cause, Files, Memory, Observation};
use crate::protocol::control::with_socket;
use crate::service::{Notices, Topic};

/// In an upgrade, the old agent may still be exiting.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// Each of these ends the agent, so that it is started again.
#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("another agent is using {}; stop it, or give this one its own --state-dir", .0.display())]
    InUse(PathBuf),
    #[error("the folder mounted at {} was deleted; exiting, so that a restart mounts a new one", .0.display())]
    DeletedMount(PathBuf),
    #[error("the state in {} can be read again; exiting, so that a restart takes its marks", .0.display())]
    Readable(PathBuf),
}

/// The lock lasts as long as the file is open. A folder that cannot be made or locked is no error
/// here: a full or read-only disk can hit every member at once, and must not end their checks.
fn lock(path: &Path) -> Result<Option<File>, FolderError> {
    let _ = DirBuilder::new().recursive(true).mode(0o700).create(path);
    let Some(folder) = path.is_dir().then(|| File::open(path).ok()).flatten() else {
        return Ok(None);
    };
    let started = Instant::now();
    while let Err(TryLockError::WouldBlock) = folder.try_lock() {
        if started.elapsed() > LOCK_TIMEOUT {
            return Err(FolderError::InUse(path.into()));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(Some(folder))
}

pub struct StateFolder {
    pub path: PathBuf,
    pub store: StoreHandle,
    notices: Arc<Notices>,
    claim: Mutex<Claim>,
    /// Hands each new control socket to the task that serves it.
    sockets: mpsc::UnboundedSender<UnixListener>,
}

#[derive(Default)]
struct Claim {
    lock: Option<File>,
    has_socket: bool,
    is_released: bool,
}

impl StateFolder {
    pub fn claim(
        path: &Path,
        notices: Arc<Notices>,
    ) -> Result<(Self, mpsc::UnboundedReceiver<UnixListener>), FolderError> {
        let (sockets, new_sockets) = mpsc::unbounded_channel();
        let mut claim = Claim {
            lock: lock(path)?,
            ..Claim::default()
        };
        let mut folder = Self {
            path: path.into(),
            store: StoreHandle::default(),
            claim: Mutex::default(),
            notices,
            sockets,
        };
        claim.has_socket = folder.bind_socket();
        folder.claim = Mutex::new(claim);
        Ok((folder, new_sockets))
    }

    /// What an earlier agent left. `None` if it cannot be read, and then nothing is written.
    pub fn load(&self) -> Option<Memory> {
        let loaded = state_file::load(&self.path);
        self.notices
            .set(Topic::State, loaded.as_ref().err().cloned());
        let Ok(Loaded { state, lost }) = loaded else {
            self.store.lock().is_paused = true;
            return None;
        };
        self.notices.set(Topic::LostState, lost);
        self.store.lock().context = state.context;
        Some(state.memory)
    }

    /// Lets the next agent have the folder. If a repair hangs, the exit releases it instead.
    pub fn release(&self) {
        if let Ok(mut claim) = self.claim.try_lock() {
            (claim.lock, claim.is_released) = (None, true);
        }
    }

    /// Makes again what has been deleted, `files` included. Returns whether the folder was intact,
    /// because only then does a missing `drain` or `shadow` show what the operator wants.
    pub fn repair(&self, files: &Files, decision: &DecisionHandle) -> Result<bool, FolderError> {
        let mut claim = crate::base::lock(&self.claim);
        if claim.is_released {
            return Ok(false);
        }
        let locked = claim.lock.as_ref().and_then(|lock| lock.metadata().ok());
        let is_intact = match (&locked, fs::metadata(&self.path)) {
            (Some(locked), Ok(now)) if (locked.dev(), locked.ino()) == (now.dev(), now.ino()) => {
                if now.nlink() == 0 {
                    return self.leave_deleted_mount(decision).map(|()| false);
                }
                true
            }
            (_, Err(error)) if !file::is_absent(&error) => return Ok(true),
            _ => {
                let Some(lock) = lock(&self.path)? else {
                    // It is still gone, or it never could be locked.
                    claim.has_socket = self.bind_socket_unless(claim.has_socket);
                    return Ok(locked.is_none());
                };
                if locked.is_some() {
                    tracing::warn!("the state folder was deleted or replaced; filling it again");
                    self.restore(files);
                }
                (claim.lock, claim.has_socket) = (Some(lock), false);
                false
            }
        };
        claim.has_socket = self.bind_socket_unless(claim.has_socket);
        if self.store.lock().is_paused {
            self.catch_up(decision)?;
        }
        Ok(is_intact)
    }

    /// A container cannot make its mount's source again. A restart can, but would forget the marks.
    fn leave_deleted_mount(&self, decision: &DecisionHandle) -> Result<(), FolderError> {
        if decision.snapshot().marks.is_empty() {
            return Err(FolderError::DeletedMount(self.path.clone()));
        }
        let notice = format!(
            "the folder mounted at {} was deleted, so commands cannot reach this agent; \
             restart it once its marks may be forgotten",
            self.path.display()
        );
        self.notices.set(Topic::Control, Some(notice));
        Ok(())
    }

    fn restore(&self, files: &Files) {
        let shadow = files.shadow.map(|is_on| is_on.to_string());
        for (name, text) in [("drain", &files.drain), ("shadow", &shadow)] {
            if let Some(text) = text {
                let file = File::create_new(self.path.join(name));
                let _ = file.and_then(|mut file| writeln!(file, "{text}"));
            }
        }
    }

    /// Binds the control socket, unless it `was_bound` and is still there.
    fn bind_socket_unless(&self, was_bound: bool) -> bool {
        let found = with_socket(&self.path, fs::symlink_metadata);
        if was_bound && !found.is_err_and(|error| file::is_absent(&error)) {
            return true;
        }
        let is_bound = self.bind_socket();
        // Whatever deleted the socket has probably deleted the state file too.
        self.store.lock().is_missing |= is_bound;
        is_bound
    }

    fn bind_socket(&self) -> bool {
        let bound = control::bind(&self.path).map(|socket| drop(self.sockets.send(socket)));
        let notice = bound.as_ref().err().map(|error| {
            format!(
                "cannot make a socket in {}: {error}; commands cannot reach this agent until \
                 it can write to its --state-dir",
                self.path.display()
            )
        });
        self.notices.set(Topic::Control, notice);
        bound.is_ok()
    }

    /// Reads a state that could not be read at the start, and takes what the API cannot bring back.
    fn catch_up(&self, decision: &DecisionHandle) -> Result<(), FolderError> {
        let Some(stored) = self.load() else {
            return Ok(());
        };
        let mut marks = stored.node.content.marks.iter();
        if marks.any(|mark| mark.cause == Cause::NodeGone) {
            // The decision takes such a mark only when it starts.
            return Err(FolderError::Readable(self.path.clone()));
        }
        let node = decision.snapshot().node.content.uid.clone();
        let is_replaced =
            (node.zip(stored.node.content.uid)).is_some_and(|(now, then)| now != then);
        if let Some(drain) = stored.command.filter(|_| !is_replaced) {
            decision.apply_blocking(Observation::Drain(drain));
        }
        self.store.lock().is_paused = false;
        Ok(())
    }
}
