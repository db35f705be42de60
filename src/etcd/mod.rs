//! The etcd on this host, where kubeadm puts it.

pub mod leader;
pub mod metrics;
