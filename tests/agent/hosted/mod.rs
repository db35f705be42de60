//! Hosted control planes: the sidecar, the finalizer probe and `wait-rollout`.

mod evictions;
mod finalizer_probe;
mod kamaji;
pub mod kubectl;
mod never_wedge;
mod on_a_kubelet;
mod sidecar;
mod wait_rollout;
mod webhook;
mod workload;
