//! An apiserver's process, and the kubelet that restarts it.

use crate::clients::Ending;
use crate::{Cluster, Event, Members, NEVER, Time};

/// How long a stopping apiserver waits for its last requests.
pub const REQUEST_TIMEOUT: Time = 60_000;
const KUBELETS_MEMORY: Time = 600_000;
const FIRST_BACK_OFF: Time = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Process {
    /// It does not listen yet.
    Starting,
    Forbidding,
    #[default]
    Running,
    /// It has had SIGTERM, and serves until its shutdown delay is over.
    Delaying,
    /// It has closed its port, and waits for its last requests.
    Closing,
    /// The host has no power.
    Off,
}

/// Who ended the process, which decides how long its kubelet backs off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    /// It exited by itself, as far as the kubelet knows.
    Container,
    /// The back-off counts from the exit before.
    Sandbox,
    NewPod,
}

#[derive(Clone, Copy, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Apiserver {
    pub process: Process,
    /// When the present stage ends.
    until: Option<Time>,
    /// /readyz fails on a dependency, though requests are still served.
    pub readyz_fails: bool,
    /// /readyz passes, but takes seconds.
    pub is_slow: bool,
    /// Its kernel accepts connections, and it answers nothing, not even a first SIGTERM.
    pub hangs: bool,
    /// It has crashed, and its successor is not running yet.
    pub has_crashed: bool,
    signalled: Option<Restart>,
    /// Counts the processes, and so stands for the inode of the listening socket.
    pub generation: u32,
    /// The exits that the kubelet remembers, and the time of the last.
    pub exits: u32,
    pub last_exit: Time,
}

impl Apiserver {
    pub fn listens(&self) -> bool {
        use Process::{Delaying, Forbidding, Running};
        matches!(self.process, Forbidding | Running | Delaying)
    }

    pub fn serves(&self) -> bool {
        matches!(self.process, Process::Running | Process::Delaying) && !self.hangs
    }

    pub fn is_ready(&self) -> bool {
        self.process == Process::Running && !self.readyz_fails && !self.hangs
    }

    pub fn is_replaced(&self) -> bool {
        self.process == Process::Starting || self.signalled == Some(Restart::NewPod)
    }

    pub fn due(&self) -> Time {
        self.until.unwrap_or(NEVER)
    }
}

impl Cluster {
    pub(crate) fn enter(&mut self, index: usize, process: Process, length: Option<Time>) {
        let apiserver = &mut self.members[index].apiserver;
        (apiserver.process, apiserver.until) = (process, length.map(|length| self.now + length));
        apiserver.has_crashed &= process != Process::Running;
        self.service.due = self.now;
        self.note(Event::Apiserver(index, process));
    }

    pub(crate) fn run_apiserver(&mut self, index: usize) {
        let spec = self.world.apiservers;
        while self.members[index].apiserver.due() <= self.now {
            match self.members[index].apiserver.process {
                Process::Starting if spec.forbids > 0 => {
                    self.enter(index, Process::Forbidding, Some(spec.forbids));
                }
                Process::Delaying => {
                    self.enter(index, Process::Closing, Some(REQUEST_TIMEOUT));
                    if spec.ends_watches {
                        self.end_sessions(index, Ending::GoAway);
                    }
                    self.exit_if_done(index);
                }
                Process::Closing => self.exit(index),
                _ => self.enter(index, Process::Running, None),
            }
        }
    }

    pub(crate) fn sigterm(&mut self, index: usize, restart: Restart) {
        let apiserver = &mut self.members[index].apiserver;
        if matches!(apiserver.process, Process::Starting | Process::Off) {
            return;
        }
        let is_second = apiserver.signalled.replace(restart).is_some();
        let hangs = apiserver.hangs;
        self.note(Event::Sigterm(index));
        if is_second || (hangs && restart == Restart::NewPod) {
            self.exit(index);
        } else if !hangs {
            self.write_endpoints(self.service.listed.less(Members::only(index)));
            let delay = self.world.apiservers.shutdown_delay;
            self.enter(index, Process::Delaying, Some(delay));
            self.run_apiserver(index);
        }
    }

    pub(crate) fn set_hanging(&mut self, index: usize, hangs: bool) {
        let apiserver = &mut self.members[index].apiserver;
        let woke = std::mem::replace(&mut apiserver.hangs, hangs) && !hangs;
        self.service.due = self.now;
        if let Some(restart) = (apiserver.signalled)
            .take_if(|_| woke && !matches!(apiserver.process, Process::Delaying | Process::Closing))
        {
            self.sigterm(index, restart);
        }
    }

    pub(crate) fn exit_if_done(&mut self, index: usize) {
        if self.members[index].apiserver.process == Process::Closing && self.sessions_on(index) == 0
        {
            self.exit(index);
        }
    }

    /// The process ends, with whatever connections it has, and the kubelet starts the next.
    pub(crate) fn exit(&mut self, index: usize) {
        let (now, apiserver) = (self.now, &mut self.members[index].apiserver);
        if matches!(apiserver.process, Process::Starting | Process::Off) {
            return;
        }
        let restart = apiserver.signalled.take().unwrap_or(Restart::Container);
        let since_last = now - std::mem::replace(&mut apiserver.last_exit, now);
        if restart == Restart::NewPod || since_last > KUBELETS_MEMORY {
            apiserver.exits = 0;
        }
        let back_off = match apiserver.exits.checked_sub(1) {
            Some(doublings) => FIRST_BACK_OFF << doublings.min(5),
            None => 0,
        };
        let waited = since_last * Time::from(restart == Restart::Sandbox);
        apiserver.exits += u32::from(restart != Restart::NewPod);
        (apiserver.generation, apiserver.hangs) = (apiserver.generation + 1, false);
        let start = back_off.saturating_sub(waited) + self.world.apiservers.start;
        self.enter(index, Process::Starting, Some(start));
        self.end_sessions(index, Ending::Cut);
    }
}
