//! The guard's Deployment under the real controllers and scheduler.

use serde_json::{Value, json};

use super::scene::items;
use crate::hosted::kubectl::Kubectl;
use crate::kubelet::{self, PODS};
use crate::lab::{self, API_PORT, Lab, Process, WAIT_LIMIT, program, stays, wait_for, wait_until};
use crate::support::{SECOND, lone, open_connection, serving};

fn scheduler(kubectl: &Kubectl) -> Process {
    let mut command = program("kube-scheduler");
    command.args(["--leader-elect=false", "--secure-port=0", "--kubeconfig"]);
    Process::spawn("kube-scheduler", command.arg(&kubectl.kubeconfig))
}

#[test]
fn the_guard_rolls_out_and_a_drain_that_it_cannot_hold_is_reported() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).stopped("cp2").start();
        let (member, kubectl) = (lab.member("cp1"), Kubectl::of(&lab));
        lab.member("cp2").create_node();
        let room = json!({"cpu": "2", "memory": "2Gi", "pods": "10"});
        for member in &lab.members {
            let status = json!({"status": {"capacity": room, "allocatable": room}});
            (lab.api).patch(&format!("{}/status", member.node_path()), &status);
        }
        let controllers = kubectl.controllers("deployment,replicaset,serviceaccount");
        let _running = (controllers, scheduler(&kubectl));
        kubectl.apply_manifest(&["cluster", "--members=2"]);
        let guard_on = |node: &str| {
            wait_for("a guard to be scheduled", WAIT_LIMIT, || {
                let pods = lab
                    .api
                    .get(&format!("{PODS}?fieldSelector=spec.nodeName={node}"));
                Some(pods["items"][0]["metadata"]["name"].as_str()?.to_owned())
            })
        };
        for node in ["cp1", "cp2"] {
            kubelet::report_running(&lab, &guard_on(node));
        }
        let deployment = "deployment/drainward-guard -n kube-system";
        kubectl.run(&format!("rollout status {deployment}")).ok();
        // Helm and Argo CD count replicas, and kOps wants no Pod of this priority to be Pending.
        let shown = kubectl.run(&format!("get {deployment} -o json")).ok();
        let status = serde_json::from_str::<Value>(&shown).unwrap()["status"].take();
        for count in ["replicas", "updatedReplicas", "availableReplicas"] {
            assert_eq!(status[count], 2, "{status}");
        }
        assert!(items(&lab.api.get(PODS)["items"]).all(|pod| pod["status"]["phase"] == "Running"));

        let agent = serving(lone(member));
        let _client = open_connection(&lab, lab.client.connect(member.address(API_PORT)));
        let question = json!({"metadata": {"annotations": {"drainward.io/ask": "now"}}});
        lab.api.patch_node("cp1", &question);
        wait_until("the agent to see its guard", || {
            agent.metric("drainward_stop_held{stop=\"drain\"}") == Some(1.0)
        });
        let reported = || {
            let events = lab
                .api
                .get("/api/v1/events?fieldSelector=reason=DrainNotHeld");
            items(&events["items"]).any(|event| event["type"] == "Warning")
        };
        lab.api.cordon("cp1");
        agent.wait_status("a withdrawal", |status| status["passing"] == false);
        stays("a guarded drain is not reported", 3 * SECOND, || {
            !reported()
        });
        kubelet::remove(&lab, &guard_on("cp1"));
        lab.api.uncordon("cp1");
        agent.wait_phase("serving");
        // Its successor has not started yet.
        lab.api.cordon("cp1");
        wait_until("the Event", reported);
    });
}
