//! Replaces members in Cluster API's order of deletion, which the benchmark `cluster_api` shows.
//! The cluster manages itself, so the controller's own watch and Lease go through the balancer too.

use serde_json::json;

use super::{
    Controller, KCP_HOOK, Machine, Management, PRE_DRAIN, PRE_TERMINATE, VERSIONS, kubeconfig,
};
use crate::lab::{API_PORT, Defence, Replacement, Rollout, Timing, Waiter};

pub struct Replacer {
    _controller: Controller,
    machines: Vec<Machine>,
    management: Management,
    rollout: Rollout,
    /// The balancer's, with every member.
    config: String,
}

impl Replacer {
    /// `hooks` has those of each member.
    pub fn start(defence: Defence, timing: Timing, hooks: [&[&str]; 3]) -> Self {
        let rollout = Rollout::start(defence, timing, &[]);
        let (lab, balancer) = (&rollout.lab, rollout.lab.balancer_address());
        // As kubeadm writes it from Kubernetes 1.31. The agent can then answer only once its
        // own apiserver is back from the handoff, or through a peer.
        for member in &lab.members {
            let server = format!("https://{}", member.address(API_PORT));
            member.write_kubeconfig(&server, &lab.ca.cert);
        }
        let management = Management::of(lab);
        management.serve(&VERSIONS);
        let admin = lab.ca.client("admin", "system:masters");
        management.cluster("lab", &kubeconfig(balancer, &lab.ca, &admin));
        let machines = (lab.members.iter().zip(hooks))
            .map(|(member, hooks)| {
                Machine::new(&management, "lab", &member.name, hooks).on(&member.name)
            })
            .collect();
        Self {
            _controller: Controller::start(lab, balancer, &[]),
            machines,
            management,
            config: rollout.balancer.config(),
            rollout,
        }
    }

    /// Deletes a member's Machine, its server and its Node.
    pub fn retire(&self, index: usize) -> Replacement {
        let (lab, old) = (&self.rollout.lab, &self.machines[index]);
        // The driver's own requests go to a member that stays.
        let staying = &lab.members[(index + 1) % 3];
        let machine = &old.through(staying.api().keeping_its_connection());
        let was_hooked = machine.is_hooked();
        let apiserver = &lab.members[index].apiserver;
        let is_gone = |hook: &str| {
            // In the kubelet's place.
            if !apiserver.is_running() {
                apiserver.spawn(&[]);
            }
            machine.annotations().get(hook).is_none()
        };
        let prelude = |wait: Waiter<'_>| {
            machine.delete();
            if machine.annotations().get(PRE_DRAIN).is_some() {
                machine.report("WaitingForPreDrainHook");
                wait(&|| is_gone(PRE_DRAIN));
            }
            machine.report("DrainingNode");
            machine.cordon();
            machine.report("WaitingForPreTerminateHook");
            wait(&|| is_gone(PRE_TERMINATE));
            if was_hooked {
                machine.wait_release("Normal", "Drained");
            }
        };
        let step = self.rollout.retire_after(index, prelude, || {
            machine.patch_metadata(&json!({"annotations": {KCP_HOOK: null}}));
            machine.report("WaitingForInfrastructureDeletion");
            let server = format!("server {} ", machine.node);
            let others = self.config.lines().filter(|line| !line.contains(&server));
            (self.rollout.balancer).reload_with(&others.collect::<Vec<_>>().join("\n"));
        });
        staying.api().delete(&lab.members[index].node_path());
        machine.patch_metadata(&json!({"finalizers": null}));
        step
    }

    /// Brings up a new member, with its Machine, in the place of a retired one.
    pub fn succeed(&self, index: usize) {
        // The provider adds it before its apiserver runs.
        self.rollout.balancer.reload_with(&self.config);
        self.rollout.succeed(index);
        let node = &self.machines[index].node;
        Machine::new(&self.management, "lab", &format!("new-{node}"), &[]).on(node);
    }
}
