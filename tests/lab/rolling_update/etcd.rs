//! What Cluster API does to etcd before a member stops.

use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

use super::{Cluster, Machine};
use crate::{run, wait_until};

pub struct EtcdMember<'a> {
    cluster: &'a dyn Cluster,
    machine: &'a Machine,
}

impl<'a> EtcdMember<'a> {
    pub fn on(cluster: &'a dyn Cluster, machine: &'a Machine) -> Self {
        Self { cluster, machine }
    }

    pub fn is_leader(&self) -> bool {
        let status = self.status();
        status["leader"] == status["header"]["member_id"]
    }

    /// It grows by one with each election.
    pub fn term(&self) -> u64 {
        self.status()["raftTerm"].as_u64().unwrap()
    }

    pub fn pass_leadership_to(&self, other: &Self) {
        self.ctl(&["move-leader", &other.id()]);
    }

    /// etcd refuses this until all members have been in touch for 5 s.
    pub fn remove(&self, other: &Self) {
        let id = other.id();
        wait_until("etcd to remove a member", || {
            let mut command = self.cluster.etcdctl(self.machine);
            let _ = command.args(["member", "remove", &id]).output();
            let is_gone = !self.ctl(&["member", "list"]).contains(&id);
            if !is_gone {
                sleep(Duration::from_millis(500));
            }
            is_gone
        });
    }

    fn id(&self) -> String {
        format!(
            "{:x}",
            self.status()["header"]["member_id"].as_u64().unwrap()
        )
    }

    fn status(&self) -> Value {
        let statuses = self.ctl(&["endpoint", "status", "--write-out=json"]);
        serde_json::from_str::<Value>(&statuses).unwrap()[0]["Status"].take()
    }

    fn ctl(&self, args: &[&str]) -> String {
        let mut command = self.cluster.etcdctl(self.machine);
        run(command.arg("--command-timeout=30s").args(args))
    }
}
