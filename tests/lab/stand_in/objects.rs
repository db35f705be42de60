//! What the stand-ins of one cluster share in place of etcd.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub struct Objects {
    cluster_info: Value,
    listed: Mutex<BTreeSet<Ipv4Addr>>,
    nodes: Mutex<BTreeMap<String, Node>>,
    node_changed: Condvar,
}

#[derive(Clone, Copy, Default)]
struct Node {
    /// The version at which it was created, which is its UID.
    created: u64,
    version: u64,
    is_cordoned: bool,
}

impl Node {
    fn json(self, name: &str) -> Value {
        let (uid, version) = (format!("{name}-{}", self.created), self.version.to_string());
        json!({
            "apiVersion": "v1", "kind": "Node",
            "metadata": {"name": name, "uid": uid, "resourceVersion": version},
            "spec": {"unschedulable": self.is_cordoned},
        })
    }
}

impl Objects {
    pub fn new(endpoint: &str) -> Self {
        let cluster = json!({"name": "", "cluster": {"server": endpoint}});
        let kubeconfig = json!({"apiVersion": "v1", "kind": "Config", "clusters": [cluster]});
        Self {
            cluster_info: json!({"metadata": {}, "data": {"kubeconfig": kubeconfig.to_string()}}),
            listed: Mutex::default(),
            nodes: Mutex::default(),
            node_changed: Condvar::new(),
        }
    }

    pub fn cluster_info(&self) -> &Value {
        &self.cluster_info
    }

    pub fn set_listed(&self, address: Ipv4Addr, is_listed: bool) {
        let mut listed = self.listed.lock().unwrap();
        listed.remove(&address);
        listed.extend(is_listed.then_some(address));
    }

    pub fn endpoints(&self) -> Value {
        let listed = self.listed.lock().unwrap();
        let addresses: Vec<_> = listed.iter().map(|ip| json!({"ip": ip})).collect();
        json!({"metadata": {"name": "kubernetes"}, "subsets": [{"addresses": addresses}]})
    }

    pub fn create_node(&self, name: &str) {
        self.change(name, |node| {
            (node.created, node.is_cordoned) = (node.version, false);
        });
    }

    pub fn set_cordon(&self, name: &str, is_cordoned: bool) {
        self.change(name, |node| node.is_cordoned = is_cordoned);
    }

    fn change(&self, name: &str, change: impl FnOnce(&mut Node)) {
        let mut nodes = self.nodes.lock().unwrap();
        let node = nodes.entry(name.to_owned()).or_default();
        node.version += 1;
        change(node);
        self.node_changed.notify_all();
    }

    /// The Node and its version, as soon as that is above `seen`. `None` if the deadline comes first.
    pub fn node_after(&self, name: &str, seen: u64, deadline: Instant) -> Option<(Value, u64)> {
        let newer = |nodes: &BTreeMap<String, Node>| {
            nodes.get(name).copied().filter(|node| node.version > seen)
        };
        let left: Duration = deadline.saturating_duration_since(Instant::now());
        let nodes = self.nodes.lock().unwrap();
        let waited =
            (self.node_changed).wait_timeout_while(nodes, left, |all| newer(all).is_none());
        newer(&waited.unwrap().0).map(|node| (node.json(name), node.version))
    }
}
