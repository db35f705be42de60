//! A simulated cluster: real decisions against simulated time, balancers, apiservers and clients.
//!
//! A [`World`] describes a cluster, a [`Cluster`] runs it, and an [`Action`] disturbs it. Every
//! verdict comes from the simulated balancers and clients, never from what an agent believes.
//! Only `agent` turns events into observations.
//!
//! [`World::draw`] makes a world that nobody wrote, a [`Trial`] judges the agents in it, and
//! [`World::shrink`] makes a failure small. The benchmark `worlds` does all three.

mod action;
mod agent;
mod apiserver;
mod balancer;
mod clients;
mod cluster;
mod draw;
mod floating;
mod member;
mod network;
mod record;
mod risk;
mod service;
mod shrink;
mod text;
mod trial;
mod world;

use std::time::Duration;

pub use action::Action;
pub use cluster::Cluster;
pub use network::{Members, Path, agent_address};
pub use record::{Event, Record};
pub use trial::{Fault, FaultKind, Trial};
pub use world::{
    Agents, Algorithm, Apiservers, Balancer, Check, Clients, Floating, Forwarding, Monitor, Place,
    Service, World,
};

/// Milliseconds.
pub type Time = u64;
const NEVER: Time = Time::MAX;

fn duration(time: Time) -> Duration {
    Duration::from_millis(time)
}

/// Rounds up, so that a deadline has passed when it is woken for.
fn millis(duration: Duration) -> Time {
    duration.as_secs() * 1000 + Time::from(duration.subsec_nanos().div_ceil(1_000_000))
}
