//! The set of marks from all sources. Ending one never ends another.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use crate::object::Tracked;
use crate::{Cause, Mark, Object, Probe, Reading};

/// A `drainward drain`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Drain {
    pub reason: String,
    /// Withdraw whatever the peers say.
    pub force: bool,
}

impl Drain {
    /// The reason that `drainward install` gives. It restarts the apiserver, and never etcd.
    pub const FOR_INSTALL: &str = "drainward install";
}

/// The apiserver's preStop hook has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Prestop {
    /// The inode of that apiserver's listening socket. It tells that apiserver from the next, even
    /// if the agent misses the stop between them.
    pub listener: Option<u32>,
    /// That apiserver has stopped, so the next one to answer ends the mark.
    pub stopped: bool,
    /// Another hold had been released before, and that stop is still to come after this one.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub follows_a_release: bool,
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

    /// The preStop mark ends when another apiserver answers /readyz. Returns it if it has ended now.
    pub fn probe(&mut self, probe: Probe) -> Option<Prestop> {
        self.prestop.take_if(|prestop| {
            prestop.stopped |= probe.shows_stop();
            prestop.stopped && matches!(probe, Probe::Ready | Probe::Failed)
        })
    }

    /// The id of each hold that an annotation asks for.
    pub fn asked_holds(&self) -> impl Iterator<Item = &str> {
        let both = [&self.node, &self.pod].into_iter();
        both.filter_map(|tracked| tracked.seen.content.hold.as_deref())
    }

    pub fn iter(&self) -> impl Iterator<Item = Mark> {
        let local = self.causes().skip(self.on_objects().count()).map(|cause| {
            let reason = match cause {
                Cause::Command => self.command.as_ref().map(|drain| drain.reason.as_str()),
                Cause::File => self.files.drain.as_deref(),
                _ => None,
            };
            Mark::new(cause, reason.unwrap_or_default())
        });
        self.on_objects().cloned().chain(local)
    }

    /// The causes of [`Self::iter`], without the cost of its texts.
    pub fn causes(&self) -> impl Iterator<Item = Cause> {
        let local = [
            (self.command.is_some(), Cause::Command),
            (self.files.drain.is_some(), Cause::File),
            (self.sigterm, Cause::Sigterm),
            (self.prestop.is_some(), Cause::Prestop),
            (self.logind, Cause::Logind),
        ];
        let local = local
            .into_iter()
            .filter_map(|(holds, cause)| holds.then_some(cause));
        self.on_objects().map(|mark| mark.cause).chain(local)
    }

    fn on_objects(&self) -> impl Iterator<Item = &Mark> {
        (self.node.seen.content.marks.iter()).chain(&self.pod.seen.content.marks)
    }

    pub fn any(&self) -> bool {
        self.causes().next().is_some()
    }

    pub fn any_final(&self) -> bool {
        self.causes().any(Cause::is_final)
    }

    pub fn is_installing(&self) -> bool {
        (self.command.as_ref()).is_some_and(|drain| drain.reason == Drain::FOR_INSTALL)
    }

    pub fn forced(&self) -> bool {
        self.command.as_ref().is_some_and(|drain| drain.force)
    }

    /// The local file outranks the Node, since it is the switch for when the API is down.
    pub fn shadow(&self) -> Option<bool> {
        self.files.shadow.or(self.node.seen.content.shadow)
    }
}
