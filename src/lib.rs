//! Takes a kube-apiserver out of its load balancer's pool before it stops.
//!
//! This library is the inside of the `drainward` binary, and not an interface of its own.
//! `docs/architecture.md` says how its parts fit together.

mod agent;
mod api;
pub mod cli;
mod config;
mod control;
mod controller;
mod decision;
mod doctor;
mod effect;
mod file;
mod hub;
mod kernel;
#[cfg(test)]
mod mangled;
mod manifest;
mod measure;
mod pem;
mod report;
mod respond;
mod rollout;
mod runtime;
mod signal;
mod terminal;
mod text;
mod webhook;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Every value behind a mutex here is valid at all times, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernel's name for this boot, which is also what a kubelet reports.
fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}
