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

/// An agent takes no connection that sent more bytes than this for a TLS check, which is a handshake
/// and one small request.
pub const LARGEST_CHECK: usize = 4 << 10;
