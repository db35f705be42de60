//! What a rolling update needs from the machines that it replaces.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::measuring::Measuring;
use crate::{AGENT_PORT, API_PORT, Cli, Host, http};

#[derive(Clone)]
pub struct Machine {
    /// Also the name of its Node and of its etcd member.
    pub name: String,
    pub host: Host,
}

impl Machine {
    /// The machine `cpNUMBER`.
    pub fn add(number: u8) -> Self {
        Self {
            name: format!("cp{number}"),
            host: Host::add(10 + number),
        }
    }

    /// Asked over loopback, so that the agent does not take it for a check.
    pub fn agent_status(&self) -> Option<Value> {
        let address = (std::net::Ipv4Addr::LOCALHOST, AGENT_PORT);
        let (_, body) = self.host.enter(|| http::get(address, "/status")).ok()?;
        serde_json::from_str(&body).ok()
    }
}

/// Three members with stacked etcd, whose endpoint is [`crate::VIP`].
pub trait Cluster {
    /// Oldest first.
    fn members(&self) -> Vec<Machine>;

    /// An administrator's, for the endpoint.
    fn kubeconfig(&self) -> &Path;

    /// Installs the agent with these flags, its guard and the Service policy, on present and future members.
    fn install(&mut self, flags: &[String]);

    /// Prepares a machine that is not yet a member.
    fn boot(&mut self) -> Machine;

    /// Returns when Cluster API would call the new member healthy.
    fn join(&mut self, machine: &Machine);

    /// Cordons a member and evicts its Pods. The drain is over when the command has ended.
    fn drain(&mut self, machine: &Machine, through: &Machine) -> Option<Cli>;

    /// Cuts the power, so that no reset tells its clients.
    fn power_off(&mut self, machine: &Machine);

    /// Empty if it has no agent.
    fn agent_log(&self, machine: &Machine) -> String;

    /// etcdctl, aimed at this member.
    fn etcdctl(&self, machine: &Machine) -> Command;

    /// Starts clients of the `kubernetes` Service, if this cluster has a kube-proxy.
    fn measure_service(&self, through: &Machine) -> Option<Measuring>;

    /// For each Node with a kubelet, how many of its heartbeats have failed so far.
    fn failed_heartbeats(&self) -> Vec<(String, u64)>;

    /// kubectl, on one member and aimed at it, so that neither the balancer nor a gate is in its way.
    fn kubectl(&self, through: &Machine) -> Command {
        let mut command = through.host.command("kubectl");
        command.arg("--kubeconfig").arg(self.kubeconfig());
        command.arg(format!("--server=https://{}:{API_PORT}", through.host.v4));
        command.arg("--cache-dir=/run/kubectl");
        command
    }
}
