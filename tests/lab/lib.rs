//! A real control plane for tests, benchmarks and the demo: etcd, kube-apiserver and HAProxy in
//! namespaces of their own, with no root and no containers. docs/internals/lab.md has the picture.
//!
//! ```ignore
//! lab::isolated(|| {
//!     let lab = Lab::builder().members(3).start();
//!     let _agents: Vec<_> = lab.members.iter().map(|m| m.agent().start()).collect();
//!     let balancer = lab.balancer(Monitor::Http).start();
//!     balancer.wait_pool(&["cp1", "cp2", "cp3"]);
//!     lab.api.cordon("cp1");
//!     balancer.wait_pool(&["cp2", "cp3"]);
//! });
//! ```
//!
//! Every call blocks, and panics when it cannot do what it says. Dropping a handle ends what it
//! started.

#![allow(clippy::unwrap_used, reason = "a panic is how the lab fails a test")]
#![allow(
    clippy::return_self_not_must_use,
    reason = "a builder that is dropped starts nothing, which no test can overlook"
)]

mod agent;
mod api;
mod apiserver;
mod balancer;
mod bench;
mod cli;
mod cluster;
pub mod cluster_api;
mod cluster_info;
mod crds;
mod etcd;
mod etcd_leader;
mod floating;
mod folders;
mod hoard;
mod host;
pub mod http;
mod isolation;
mod keepalived;
mod kube_proxy;
mod kubeadm;
mod manual;
mod member;
mod nginx;
mod pki;
mod pool;
mod process;
mod protected;
mod provider;
mod relay;
mod restarter;
pub mod rolling_update;
mod rollout;
mod scheduling;
pub mod stand_in;
mod stats;
mod timing;
mod traffic;
mod turn;
mod vm;
mod wait;

pub use agent::{Agent, AgentBuilder, drainward, has_settled};
pub use api::Api;
pub use apiserver::{ACCESS_FLAGS, Apiserver};
pub use balancer::{Balancer, BalancerBuilder, Monitor};
pub use bench::{Targets, case_names, each_case, losses, side_by_side, wanted_cases};
pub use cli::{Cli, Outcome};
pub use cluster::{Lab, LabBuilder};
pub use etcd::Etcd;
pub use etcd_leader::{dropped_writes, moves_of_etcds_leader};
pub use floating::{CutOff, Floating};
pub use hoard::hoard;
pub use host::{BALANCER_V4, BALANCER_V6, Family, Host, VIP};
pub use isolation::{
    beside, isolated, isolated_ahead, isolated_as_root, isolated_for, isolated_main,
    isolated_main_as_root, scratch,
};
pub use keepalived::{haproxy_on, keepalived, keepalived_beside};
pub use kube_proxy::kube_proxy;
pub use kubeadm::{Kubeadm, POD_RANGE, SERVICE_RANGE, SecondMember, Standalone};
pub use manual::block;
pub use member::Member;
pub use nginx::{node_proxy, stream_proxy};
pub use pki::{Ca, Identity, Key, YEAR, key_pair};
pub use pool::{PoolChange, PoolRecord, PoolRecorder};
pub use process::{Process, feed, program, run, write_atomically};
pub use protected::Protected;
pub use provider::{LoadBalancer, Provider};
pub use relay::Relay;
pub use restarter::Restarter;
pub use rollout::{Defence, Replacement, Rollout, Waiter, measure, stop_measuring};
pub use scheduling::Scheduling;
pub use stats::Stat;
pub use timing::Timing;
pub use traffic::{Tally, Traffic};
pub use vm::isolated_main_in_a_vm;
pub use wait::{WAIT_LIMIT, stays, wait_for, wait_until};

pub const API_PORT: u16 = 6443;
pub const KUBELET_PORT: u16 = 10250;
pub const AGENT_PORT: u16 = 6440;
