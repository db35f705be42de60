//! Takes a kube-apiserver out of its load balancer's pool before it stops.
//!
//! This library is the inside of the `drainward` binary, and not an interface of its own.
//! `docs/internals/architecture.md` says how its parts fit together.

mod agent;
mod api;
mod base;
pub mod cli;
mod config;
mod controller;
mod decision;
#[cfg(test)]
mod layers;
mod protocol;
mod service;
#[cfg(test)]
mod simulation;
mod tools;
mod webhook;
