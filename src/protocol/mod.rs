//! Everything that crosses a process or a version.

pub mod annotations;
pub mod control;
pub mod finding;
pub mod holder;
pub mod notice;
mod open;
pub mod report;
pub mod standing;
pub mod state;
pub mod status;

pub use open::Open;
