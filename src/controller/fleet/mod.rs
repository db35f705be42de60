//! Protects each Cluster that has the label: deploys its agents, hooks its Machines, and reports.
//!
//! ```text
//! label --> Service policy --> `DaemonSet` --> each agent reports --> hook --> DrainwardProtected
//! ```
//!
//! `schedule` says when a Cluster is due for a `visit`. A visit takes a `survey` of the workload
//! cluster, asks `decision` what follows, and writes only what differs. `removal` undoes it all.

mod agents;
pub mod cluster;
mod condition;
mod decision;
mod deploy;
pub mod list;
mod openstack;
pub mod removal;
mod rollout;
pub mod schedule;
mod survey;
mod visit;
mod workload;

pub use agents::AgentArgs;
pub use condition::Reason;
pub use decision::wave::stops_upgrades;
