//! The set of marks from all sources. Ending one never ends another.

use serde::{Deserialize, Serialize};

use super::object::Tracked;
use super::{Cause, Mark, Object, Probe, Reading};

/// A `drainward drain`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    /// Withdraw whatever the peers say.
    pub force: bool,
}

/// The apiserver's preStop hook has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prestop {
    /// Tells that apiserver from the next, even if the agent misses the stop between them.
    pub listener: Option<u32>,
    pub stopped: bool,
}

/// The operator's files in the state folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Files {
    /// The text of `drain`, if it exists.
    pub drain: Option<String>,
    /// What `shadow` says, if it exists.
    pub shadow: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks {
    pub node: Tracked,
    pub pod: Tracked,
    pub command: Option<Drain>,
    pub files: Files,
    pub sigterm: bool,
    pub prestop: Option<Prestop>,
    pub logind: bool,
}

impl Marks {
    pub fn tracked(&mut self, object: Object) -> &mut Tracked {
        match object {
            Object::Node => &mut self.node,
            Object::Pod => &mut self.pod,
        }
    }

    pub fn read(&mut self, object: Object, reading: Reading) {
        let gone = match object {
            Object::Node => Cause::NodeGone,
            Object::Pod => Cause::PodGone,
        };
        if self.tracked(object).read(reading, gone) {
            // The command was meant for the member that this one replaces.
            self.command = None;
        }
    }

    pub fn drain(&mut self, mut drain: Drain) {
        // A repeated command never weakens the first.
        if let Some(earlier) = self.command.take() {
            drain.force |= earlier.force;
            if drain.reason.is_empty() {
                drain.reason = earlier.reason;
            }
        }
        self.command = Some(drain);
    }

    /// The preStop mark ends when another apiserver is ready.
    pub fn probe(&mut self, probe: Probe) {
        self.prestop.take_if(|prestop| {
            prestop.stopped |= matches!(probe, Probe::ShuttingDown | Probe::Refused);
            prestop.stopped && probe == Probe::Ready
        });
    }

    /// The id of each hold that an annotation asks for.
    pub fn asked_holds(&self) -> impl Iterator<Item = &str> {
        let both = [&self.node, &self.pod].into_iter();
        both.filter_map(|tracked| tracked.seen.content.hold.as_deref())
    }

    pub fn iter(&self) -> impl Iterator<Item = Mark> {
        let command = self.command.as_ref().map(|drain| &drain.reason);
        let local = [
            command.map(|reason| Mark::new(Cause::Command, reason)),
            (self.files.drain.as_ref()).map(|reason| Mark::new(Cause::File, reason)),
            self.sigterm.then(|| Cause::Sigterm.into()),
            self.prestop.map(|_| Cause::Prestop.into()),
            self.logind.then(|| Cause::Logind.into()),
        ];
        let (node, pod) = (&self.node.seen.content, &self.pod.seen.content);
        (node.marks.iter().chain(&pod.marks).cloned()).chain(local.into_iter().flatten())
    }

    pub fn any(&self) -> bool {
        self.iter().next().is_some()
    }

    pub fn any_final(&self) -> bool {
        self.iter().any(|mark| mark.cause.is_final())
    }

    pub fn forced(&self) -> bool {
        self.command.as_ref().is_some_and(|drain| drain.force)
    }

    /// The local file outranks the Node, since it is the switch for when the API is down.
    pub fn shadow(&self) -> Option<bool> {
        self.files.shadow.or(self.node.seen.content.shadow)
    }
}
