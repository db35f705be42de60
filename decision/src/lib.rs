//! The rules of the drainward agent. Observations and elapsed time go in. A snapshot with orders,
//! and the next deadline, come out.
//!
//! There is no clock and no I/O in here, so the tests can simulate whole clusters and check every
//! order of events. Start at [`Decision`]. This crate is the inside of the `drainward` binary, and
//! not an interface of its own.

mod blocker;
mod handoff;
mod holds;
mod leaders;
mod machine;
mod mark;
mod marks;
mod memory;
mod monitor;
mod object;
mod observation;
mod orders;
mod paths;
mod peer;
mod peers;
mod phase;
mod policy;
mod quorum;
mod readiness;
mod roster;
mod shedding;
mod snapshot;
mod sources;
mod standing;
pub mod text;
mod timers;

pub use blocker::Blocker;
pub use handoff::{Inspection, NoRestart, Runs};
pub use holds::{COMMAND_HOLD, Hold, HoldKind, Release, annotation_hold};
pub use leaders::{Component, LeaderOrder, LeaderReport};
pub use machine::Decision;
pub use mark::{Cause, Mark};
pub use marks::{Drain, Files, Prestop};
pub use memory::Memory;
pub use monitor::{Monitor, Timing};
pub use object::{Content, Object, Reading, Revision, Seen};
pub use observation::{Observation, ObservationKind};
pub use orders::{Count, GateOrder, Orders, Pace, Polls, ProcessOrder, Reset, Target, Unlist};
pub use paths::{
    CanaryOrder, CanaryResults, Check, CheckKind, Checked, Evidence, EvidenceKind, Known, Landing,
    LetGo, Means, PathView, PathsView, Retry, Role, Route, ServerState, Stuck,
};
pub use peer::{Answer, LastAgent};
pub use peers::Deferral;
pub use phase::Phase;
pub use policy::{BalancerPolicy, HandoffPolicy, Method, Policy, Timeouts};
pub use quorum::{Etcd, Quorum};
pub use readiness::Probe;
pub use roster::{Roster, RosterProblem};
pub use shedding::{Restraint, Shed};
pub use snapshot::{Leave, PeerView, ServiceView, Snapshot};
pub use sources::Sources;
pub use standing::{Mode, PathStanding, Pool, Stage, Standing, Stop};
