//! Cases in which the agent cannot tell, and must not take that for an answer. The decision's
//! side of them is in the simulation.

use std::time::Instant;

use serde_json::{Value, json};

use super::stand_in::{Reply, StandIn};
use super::{passing, without_apiserver};
use crate::lab::{self, stays, wait_until};
use crate::support::{SECOND, lone, wait_marks, wait_notice};

fn node(is_cordoned: bool) -> Value {
    json!({"metadata": {"name": "cp1", "uid": "1"}, "spec": {"unschedulable": is_cordoned}})
}

#[test]
fn a_guard_holds_while_the_agent_cannot_read_its_node() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let apiserver = StandIn::apiserver(&lab);
        apiserver.set_nodes(&[node(false)]);
        let agent = passing(lone(lab.member("cp1")));
        let guard = agent.spawn_cli(&["guard", "--grace-period=60s"]);
        wait_until("the guard to start", || guard.stdout().contains("guarding"));

        apiserver.answer("/nodes?", Reply::Whole(503, String::new()));
        wait_notice(&agent, "node", "503");
        guard.terminate();
        stays("the guard holds", 5 * SECOND, || guard.is_running());
        apiserver.set_nodes(&[node(true)]);
        guard.wait().ok();
        assert_eq!(agent.phase(), "drained");
    });
}

#[test]
fn known_peers_stand_when_the_endpoints_are_emptied() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let (member, apiserver) = (lab.member("cp1"), StandIn::apiserver(&lab));
        let list = |subsets: Value| {
            let endpoints = json!({"metadata": {"name": "kubernetes"}, "subsets": subsets});
            apiserver.answer(
                "/endpoints/kubernetes",
                Reply::Whole(200, endpoints.to_string()),
            );
        };
        list(json!([{"addresses": [{"ip": member.ip}, {"ip": lab.client.v4}]}]));
        apiserver.set_nodes(&[node(true)]);
        let agent = lone(member).args(&["--gate"]).start();
        let has_its_peer = |status: &Value| {
            status["peers"]
                .as_array()
                .is_some_and(|peers| peers.len() == 1)
        };
        agent.wait_status("its peer", has_its_peer);

        list(json!([]));
        wait_notice(&agent, "peers", "this member");
        stays("it knows its peer", 3 * SECOND, || {
            has_its_peer(&agent.status())
        });
    });
}

#[test]
fn in_a_host_shutdown_the_hook_ends_at_once_even_if_the_agent_is_gone() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let apiserver = StandIn::apiserver(&lab);
        let mut node = node(false);
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        node["status"] = json!({
            "conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"}],
            "nodeInfo": {"bootID": boot.trim()},
        });
        apiserver.set_nodes(&[node]);
        let agent = lone(lab.member("cp1"))
            .args(&["--check-interval=1h"])
            .start();
        wait_marks(&agent, &["host-shutdown"]);
        let hook = || {
            let started = Instant::now();
            agent.cli(&["prestop", "--grace-period=50s"]);
            assert!(started.elapsed() < 20 * SECOND);
        };
        hook();
        agent.terminate();
        wait_until("the agent to exit", || !agent.is_running());
        hook();
    });
}

#[test]
fn a_monitor_on_this_host_counts_once_it_is_regular() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let _apiserver = StandIn::apiserver(&lab);
        let agent = passing(lone(lab.member("cp1")));
        let is_counted = |dialect: &str| {
            let series = format!("drainward_checks_total{{dialect=\"{dialect}\"}}");
            agent.metric(&series).is_some()
        };
        // As keepalived and kube-vip check.
        let started = Instant::now();
        for second in 1..=40 {
            agent.cli(&["check"]).ok();
            agent.get("/healthz");
            if is_counted("command") && is_counted("http") {
                return assert!(second > 3, "a person's few requests were counted");
            }
            std::thread::sleep((second * SECOND).saturating_sub(started.elapsed()));
        }
        panic!("no check was counted: {}", agent.status());
    });
}
