//! Takes a kube-apiserver out of its load balancer's pool before it stops.
//!
//! This library is the inside of the `drainward` binary, and not an interface of its own.
//! `docs/internals/architecture.md` says how its parts fit together.

mod agent;
mod api;
mod base;
pub mod cli;
mod client;
mod config;
mod controller;
mod etcd;
mod install;
mod protocol;
mod service;
mod tools;
mod webhook;

use drainward_decision as decision;

// For the tests that run the agent's loop on a paused clock.
pub use agent::{DecisionHandle, Driver, poll_peer};
pub use protocol::standing::Account;
