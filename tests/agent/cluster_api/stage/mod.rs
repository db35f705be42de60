//! A management cluster for the tests and the benchmark `fleet`. Cluster API's own controllers are not
//! run: what they would write is written here.

#![allow(dead_code, reason = "the tests and the benchmark each use a part")]

mod controller;
mod machine;
mod management;
mod rollout;
pub mod tenants;

pub use controller::Controller;
pub use machine::Machine;
pub use management::{Management, documents, kubeconfig};
pub use rollout::Replacer;

pub const VERSIONS: [&str; 2] = ["v1beta1", "v1beta2"];
pub const PRE_DRAIN: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/drainward";
pub const PRE_TERMINATE: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/drainward";
pub const KCP_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
pub const PROTECT: &str = "drainward.io/protect";
pub const DRAIN: &str = "drainward.io/drain";
pub const HOLD: &str = "drainward.io/hold";
pub const PHASE: &str = "drainward.io/phase";
pub const RELEASED: &str = "drainward.io/released";
