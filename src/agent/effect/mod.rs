//! Effects: they make the world agree with the snapshot.

pub mod annotations;
pub mod events;
pub mod floating;
pub mod gate;
pub mod handoff;
pub mod journal;
pub mod logind;
pub mod restart;
pub mod shedding;
pub mod state_file;
pub mod store;
pub mod unlisting;
