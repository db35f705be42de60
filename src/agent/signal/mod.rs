//! Signals: they observe the world, and tell the decision.

pub mod arrivals;
pub mod canary;
pub mod checks;
pub mod cluster;
pub mod connections;
pub mod etcd;
pub mod files;
pub mod floating;
pub mod kube_vip;
pub mod kubelets;
pub mod listener;
pub mod locator;
pub mod node;
pub mod peers;
pub mod pod;
mod prober;
pub mod readyz;
pub mod roster;
pub mod service;
pub mod tls_checks;
pub mod watch;
pub mod well_peers;

/// Held by a signal until it has reported once. Checks are answered when all are dropped.
pub type Warmup = tokio::sync::mpsc::Sender<()>;
