//! Replaces members in Cluster API's order of deletion. The cluster manages itself, so the
//! controller's own watch and Lease go through the balancer too.

use serde_json::json;

use super::{
    Controller, KCP_HOOK, Machine, Management, PRE_DRAIN, PRE_TERMINATE, VERSIONS, kubeconfig,
};
use crate::lab::{API_PORT, Defence, Replacement, Rollout, Timing};

pub struct Replacer {
    _controller: Controller,
    machines: Vec<Machine>,
    management: Management,
    rollout: Rollout,
    local_kubelets: bool,
}

impl Replacer {
    /// `hooks` has those of each member.
    pub fn start(defence: Defence, timing: Timing, hooks: [&[&str]; 3]) -> Self {
        let rollout = Rollout::start(defence, timing, &[]);
        let (lab, balancer) = (&rollout.lab, rollout.lab.balancer_address());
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
            rollout,
            local_kubelets: false,
        }
    }

    /// As from Kubernetes 1.31: `kubelet.conf` names the member's own apiserver, so the agent
    /// can answer only once the kubelet has started that again after the handoff.
    pub fn with_local_kubelets(mut self) -> Self {
        let lab = &self.rollout.lab;
        for member in &lab.members {
            let server = format!("https://{}", member.address(API_PORT));
            member.write_kubeconfig(&server, &lab.ca.cert);
        }
        self.local_kubelets = true;
        self
    }

    /// Deletes a member's Machine, up to the end of its server.
    pub fn retire(&self, index: usize) -> Replacement {
        let (lab, old) = (&self.rollout.lab, &self.machines[index]);
        // The driver's own requests go to a member that stays.
        let api = lab.members[(index + 1) % 3].api().keeping_its_connection();
        let machine = &old.through(api);
        let was_hooked = machine.is_hooked();
        let apiserver = &lab.members[index].apiserver;
        let is_gone = |hook: &str| {
            if self.local_kubelets && !apiserver.is_running() {
                apiserver.spawn(&[]);
            }
            machine.annotations().get(hook).is_none()
        };
        let step = self.rollout.retire_after(index, |wait| {
            machine.delete();
            if machine.annotations().get(PRE_DRAIN).is_some() {
                machine.report("WaitingForPreDrainHook");
                wait(&|| is_gone(PRE_DRAIN));
            }
            machine.report("DrainingNode");
            machine.cordon();
            machine.report("WaitingForPreTerminateHook");
            wait(&|| is_gone(PRE_TERMINATE));
        });
        if was_hooked {
            machine.wait_release("Normal", "Drained");
        }
        machine.patch_metadata(&json!({"annotations": {KCP_HOOK: null}, "finalizers": null}));
        step
    }

    /// Brings up a new member, with its Machine, in the place of a retired one.
    pub fn succeed(&self, index: usize) {
        self.rollout.succeed(index);
        let node = &self.machines[index].node;
        Machine::new(&self.management, "lab", &format!("new-{node}"), &[]).on(node);
    }
}
