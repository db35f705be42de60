//! Effects: they obey the decision's orders, and report what happened.

pub mod annotations;
pub mod events;
pub mod gate;
pub mod guard;
pub mod journal;
pub mod leaders;
pub mod leaving;
pub mod logind;
pub mod process;
pub mod resetter;
pub mod state_file;
pub mod store;
pub mod unlisting;
