//! Each hold waits, releases, and releases at its deadline with the agent dead.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::kubelet::{self, PODS};
use crate::lab::{self, API_PORT, Agent, Api, Cli, Lab, Timing, stays, wait_until};
use crate::support::{
    SECOND, assert_has, causes, keeps_failing, lone, open_connection, passes, serving, transitions,
    wait_marks,
};

fn evicted_guard(agent: &Agent, args: &[&str]) -> Cli {
    let guard = agent.spawn_cli(&[&["guard"], args].concat());
    wait_until("the guard to start", || guard.stdout().contains("guarding"));
    guard.terminate();
    guard
}

#[track_caller]
fn ends_after(command: Cli, started: Instant, time: Duration, code: i32) {
    let outcome = command.wait();
    assert_eq!(outcome.code, Some(code), "{outcome:?}");
    assert!(
        (time..time + 8 * SECOND).contains(&started.elapsed()),
        "{:?}",
        started.elapsed()
    );
}

#[test]
fn prestop_returns_when_the_balancer_has_let_go_and_marks_until_a_new_apiserver_is_ready() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        let _open = open_connection(&lab, lab.client.connect(member.address(API_PORT)));
        let started = Instant::now();
        ends_after(
            agent.spawn_cli(&["prestop"]),
            started,
            Timing::SHORT.detection(),
            0,
        );
        assert_eq!(wait_marks(&agent, &["prestop"])["phase"], "handing-off");
        agent.restart();
        keeps_failing(&agent, SECOND);
        member.apiserver.restart(&[]);
        wait_marks(&agent, &[]);

        let short = agent.cli(&["prestop", "--grace-period", "1s"]);
        assert_has(&short.stderr, &["longer grace period"]);
        // The agent misses the stop.
        agent.kill();
        let started = Instant::now();
        ends_after(
            agent.spawn_cli(&["prestop", "--grace-period", "3s"]),
            started,
            2 * SECOND,
            3,
        );
        member.apiserver.restart(&[]);
        agent.restart();
        wait_marks(&agent, &[]);
    });
}

#[test]
fn a_guard_holds_a_marked_members_drain_and_never_marks() {
    lab::isolated(|| {
        let lab = Lab::start();
        let agent = serving(lone(lab.member("cp1")).args(&["--check-timeout", "3s"]));
        evicted_guard(&agent, &[]).wait().ok();
        assert_eq!(transitions(&agent), ["serving"]);

        // No kubelet runs, so only the agent can delete the evicted Pod.
        let pod = format!("{PODS}/drainward-guard-cp1");
        kubelet::show(&lab, lab.member("cp1"), "drainward-guard");
        lab.api.delete(&pod);
        let (started, guard) = (Instant::now(), evicted_guard(&agent, &[]));
        lab.api.cordon("cp1");
        agent.wait_phase("withdrawing");
        assert!(lab.api.find(&pod).is_some());
        ends_after(guard, started, 4 * SECOND, 0);
        wait_until("the guard's Pod to go", || lab.api.find(&pod).is_none());
        assert_eq!(causes(&agent.status()), ["cordon"]);
        assert_eq!(agent.phase(), "drained");
        lab.api.uncordon("cp1");
        wait_marks(&agent, &[]);

        let started = Instant::now();
        let guard = evicted_guard(&agent, &["--grace-period", "3400ms"]);
        let drain = agent.spawn_cli(&["drain", "--wait", "--timeout", "3s"]);
        agent.wait_status("two holds", |status| {
            status["phase"] == "withdrawing" && status["holds"].as_object().unwrap().len() == 2
        });
        agent.kill();
        ends_after(drain, started, 3 * SECOND, 3);
        ends_after(guard, started, 3 * SECOND, 3);
    });
}

#[test]
fn the_hold_annotation_is_answered_when_drained_and_at_its_deadline() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        // From the endpoint's address, these requests would be clients of a balancer that stays.
        let api = Api::new(
            &member.host,
            &[member.address(API_PORT)],
            member.apiserver.admin(),
        );
        let set = |annotations: Value| {
            api.patch_node("cp1", &json!({"metadata": {"annotations": annotations}}))
        };
        let answer = || {
            let all = api.get(&member.node_path())["metadata"]["annotations"].take();
            json!([all["drainward.io/phase"], all["drainward.io/released"]])
        };
        let wait_answer = |wanted: Value| wait_until(&wanted.to_string(), || answer() == wanted);
        let agent = serving(lone(member).args(&["--handoff", "reset", "--check-timeout", "4s"]));
        wait_answer(json!(["serving", null]));

        set(json!({"drainward.io/hold": "first"}));
        stays("a hold is no mark", SECOND, || {
            passes(&agent) && answer()[1].is_null()
        });
        let _open = open_connection(&lab, lab.client.connect(member.address(API_PORT)));
        set(json!({"drainward.io/drain": ""}));
        wait_answer(json!(["withdrawing", null]));
        wait_answer(json!(["drained", "first"]));
        set(json!({"drainward.io/drain": null, "drainward.io/hold": null}));
        wait_answer(json!(["serving", null]));
        drop(agent);

        // A sole member is deferred, so only the deadline ends this one.
        let agent = serving(member.agent().args(&["--hold-timeout", "2s"]));
        set(json!({"drainward.io/drain": "", "drainward.io/hold": "second"}));
        wait_answer(json!(["serving", "second"]));
        agent.wait_log("annotation:second reached its deadline");
    });
}
