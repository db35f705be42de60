//! What happened in a run. Times are in milliseconds.

use std::collections::BTreeMap;

use drainward_decision::{EvidenceKind, HoldKind, LetGo, ObservationKind, Release, Reset};

use crate::apiserver::Process;
use crate::{Action, Members, Path, Time};

/// Each number is a member.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Action(Action),
    /// The members that a path sends new connections to from now on.
    Pool(Path, Members),
    Apiserver(usize, Process),
    Sigterm(usize),
    HoldEnded(usize, HoldKind, Option<Release>),
    /// A client that had a connection lost it, with a write or a request.
    Cut(usize, Path),
    /// The agent began to obey this order, and found so many connections.
    Resetting(usize, Reset, usize),
    /// The agent reset a connection with a request in flight that would have been answered.
    ResetRequest(usize),
    /// The agent shed a connection whose path still had the member in its pool.
    ShedInPool(usize, Path),
    /// What the agent says and orders has changed. Only a traced run has these.
    Agent(usize, String),
}

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub lost_connections: u64,
    pub lost_writes: u64,
    /// The sum of those two, by path.
    pub lost_by_path: BTreeMap<Path, u64>,
    /// How long the first balancer's pool had no member.
    pub empty_for: Time,
    /// Holds that let a stop go ahead while a balancer had the member in its pool.
    pub released_in_pool: u32,
    /// How often `seen` was said of a member in a pool, other than in the instant of a failover.
    pub false_seen: u32,
    pub longest_hold: Time,
    /// The longest time from the first balancer's letting go until the agent said so.
    pub longest_lag: Time,
    pub let_go: Vec<LetGo>,
    pub canaries: u64,
    /// Each member that began to shed its clients, and how many did so while in the pool.
    pub shed_by: Vec<usize>,
    pub shed_in_pool: u32,
    pub events: Vec<(Time, Event)>,
    /// One bit for each kind of observation that an agent was sent. Those of evidence begin at 32.
    pub(crate) observed: u64,
}

impl Record {
    pub fn has_observed(&self, kind: ObservationKind) -> bool {
        self.observed & (1 << kind as u32) != 0
    }

    pub fn has_weighed(&self, kind: EvidenceKind) -> bool {
        self.observed & (1 << (32 + kind as u32)) != 0
    }

    pub fn count(&self, wanted: impl Fn(&Event) -> bool) -> usize {
        let events = self.events.iter();
        events.filter(|(_, event)| wanted(event)).count()
    }
}
