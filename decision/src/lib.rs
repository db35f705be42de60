//! The decision: observations and elapsed time in, a snapshot and the next deadline out.
//!
//! There is no clock, I/O, tokio or kube in here, so that it can be simulated and
//! model-checked. `docs/internals/decision.md` gives the rules as tables.
//! `src/simulation` runs several decisions as a cluster, and `model/` builds the model check.

mod balancer;
mod holds;
mod machine;
mod mark;
mod marks;
mod memory;
#[cfg(test)]
mod model;
mod monitor;
mod object;
mod observation;
mod peer;
mod peers;
mod phase;
mod policy;
#[cfg(test)]
mod properties;
mod readiness;
mod restarts;
mod service;
mod shedding;
#[cfg(test)]
mod simulation;
mod snapshot;
mod standing;
pub mod text;
mod timer;

pub use balancer::{
    BalancerView, CanaryOrder, CanaryResults, Check, CheckKind, Evidence, Landing, LetGo, Route,
    ServerState, Stuck,
};
pub use holds::{Hold, HoldKind, Release, annotation_hold};
pub use machine::Decision;
pub use mark::{Cause, Mark};
pub use marks::{Drain, Files, Prestop};
pub use memory::Memory;
pub use monitor::{Monitor, Timing};
pub use object::{Content, Object, Order, Reading, Seen};
pub use observation::Observation;
pub use peer::{Answer, LastAgent};
pub use peers::{Deferral, Roster};
use phase::{Health, Trigger};
pub use phase::{InvalidTransition, Phase};
pub use policy::{Policy, Timeouts};
pub use readiness::Probe;
pub use restarts::Restart;
pub use service::ServiceView;
pub use shedding::{Restraint, Shed};
pub use snapshot::{PeerView, Snapshot};
pub use standing::{Pool, Stage, Standing};
