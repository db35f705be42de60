//! Everything that crosses a process or a version.

pub mod annotations;
pub mod control;
pub mod holder;
pub mod installer;
mod open;
pub mod paths;
pub mod problem;
pub mod report;
pub mod standing;
pub mod state;
pub mod status;

pub use open::Open;
