//! Responders: they answer checks from the latest snapshot, and change nothing.

pub mod agent_check;
mod grpc;
pub mod routes;
pub mod tcp;
