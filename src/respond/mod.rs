//! Responders: they answer checks from the latest snapshot, and change nothing.

pub mod agent_check;
mod certificate;
mod crowd;
mod grpc;
pub mod health;
mod routes;
mod sniff;
mod socket;
pub mod tcp;

pub use certificate::Certificate;
pub use crowd::{Crowd, serve_each};
pub use socket::{ListenError, Port};
