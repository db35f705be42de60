//! The marks of one API object, the Node or the Pod, kept safe from stale and reordered data.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Cause, Mark};

/// Which of the member's objects was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Object {
    Node,
    Pod,
}

/// A reading's place in time. A later consistent read outranks any resource version,
/// because versions go backwards when etcd is restored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision {
    /// Counts consistent reads from 1. A watch event carries that of the read before it.
    pub read: u64,
    pub version: u64,
}

/// What a read or a watch event showed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reading {
    pub name: String,
    pub revision: Revision,
    /// `None` when there is no such object.
    pub content: Option<Content>,
}

/// What matters of an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Content {
    /// `None` for a mirror Pod, since deleting that does not stop the real one.
    pub uid: Option<String>,
    pub marks: BTreeSet<Mark>,
    /// The shadow annotation.
    pub shadow: Option<bool>,
    /// The hold annotation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<String>,
    /// It is the Node of a Cluster API Machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_machine: bool,
}

/// An object as last seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seen {
    pub name: String,
    #[serde(flatten)]
    pub content: Content,
}

/// Follows one object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tracked {
    pub seen: Seen,
    revision: Revision,
    /// The object exists and its watch works, so `seen` is not just a memory.
    live: bool,
}

impl Tracked {
    pub fn remembering(seen: Seen) -> Self {
        Self {
            seen,
            ..Self::default()
        }
    }

    /// Takes a reading unless a later one was taken. Says whether the object was replaced.
    pub fn read(&mut self, reading: Reading, gone: Cause) -> bool {
        if reading.revision <= self.revision {
            return false;
        }
        self.revision = reading.revision;
        self.live = reading.content.is_some();
        let known = &mut self.seen.content;
        let mut replaced = false;
        match reading.content {
            Some(content) => {
                replaced = known.uid.is_some() && known.uid != content.uid;
                *known = content;
            }
            None if self.seen.name != reading.name => *known = Content::default(),
            None if known.uid.is_some() => {
                known.marks.insert(gone.into());
            }
            None => {}
        }
        self.seen.name = reading.name;
        replaced
    }

    /// How many consistent reads have been taken.
    pub fn reads(&self) -> u64 {
        self.revision.read
    }

    pub fn go_blind(&mut self) {
        self.live = false;
    }

    /// Drops the object unless it is being watched, in which case it would come straight back.
    pub fn forget(&mut self) {
        if !self.live {
            self.seen = Seen::default();
        }
    }
}
