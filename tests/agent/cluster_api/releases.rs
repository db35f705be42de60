//! Each way in which a hook is removed, and those in which it is not.

use std::time::Instant;

use serde_json::json;

use super::scene::Scene;
use super::stage::{DRAIN, HOLD, Machine, PHASE, PRE_DRAIN, PRE_TERMINATE, RELEASED};
use crate::lab::{stays, wait_until};
use crate::support::{SECOND, assert_has, serving};

/// Longer than the time between the controller's looks.
#[track_caller]
fn stays_hooked(machine: &Machine) {
    stays("the hook stays", 3 * SECOND, || machine.is_hooked());
}

pub fn the_mark_comes_first_and_only_an_answer_to_this_hold_releases(scene: &Scene) {
    let controller = scene.start(&[]);
    let [machine, live, bare] = ["held", "live", "bare"].map(|name| scene.machine(name));
    let stale = json!({PHASE: "drained", HOLD: "earlier", RELEASED: "earlier"});
    machine.annotate_node(&stale);
    bare.patch_metadata(&json!({"annotations": {PRE_TERMINATE: null}}));
    bare.delete_up_to_the_hook();

    machine.delete();
    machine.report("DrainingNode");
    assert_has(&machine.wait_on_node(DRAIN), &["/held is being deleted"]);
    assert_eq!(machine.wait_event("Marked Node")["reason"], "MemberMarked");
    stays_hooked(&machine);
    assert_eq!(machine.on_node(HOLD).unwrap(), "earlier");

    machine.report("WaitingForPreTerminateHook");
    wait_until("a new hold", || machine.on_node(HOLD).unwrap() != "earlier");
    // An agent that is behind answers the old hold again.
    machine.annotate_node(&json!({RELEASED: "earlier", DRAIN: null}));
    machine.wait_on_node(DRAIN);
    stays_hooked(&machine);
    assert_eq!(
        ["machines", "holds"].map(|name| controller.metric(name)),
        ["2", "1"]
    );
    assert!(
        controller
            .metric("oldest_hold_seconds")
            .parse::<f64>()
            .unwrap()
            >= 3.0
    );

    machine.answer_drained();
    machine.wait_release("Normal", "Drained");
    assert!(
        machine.on_node(DRAIN).is_some(),
        "it must stay out of the pool"
    );
    assert_eq!(controller.metric("releases_total{reason=\"Drained\"}"), "1");
    assert_eq!(
        controller.metric("releases_total{reason=\"Deadline\"}"),
        "0"
    );
    assert_eq!(controller.metric("hold_duration_seconds_count"), "1");
    assert!(live.is_hooked());
    assert_eq!([live.on_node(DRAIN), bare.on_node(DRAIN)], [None, None]);
}

pub fn with_nothing_to_drain_the_hook_goes_at_once(scene: &Scene) {
    let _controller = scene.start(&["--answer-timeout=5m"]);
    let (management, api) = (&scene.management, &scene.management.api);
    let released = |machine: &Machine, severity, reason| {
        machine.patch_metadata(&json!({"annotations": {PRE_DRAIN: ""}}));
        machine.delete();
        machine.wait_release(severity, reason);
    };
    let names = ["deleting", "gone", "last", "unborn", "reused", "worker"];
    let machines = names.map(|name| scene.machine(name));
    let [deleting, gone, last, unborn, reused, worker] = &machines;
    let not_a_member = json!({"labels": {"cluster.x-k8s.io/control-plane": null}});

    api.delete(&scene.management.cluster_path("deleting"));
    released(deleting, "Normal", "ClusterDeleting");
    api.patch(
        &scene.management.cluster_path("gone"),
        &json!({"metadata": {"finalizers": null}}),
    );
    api.delete(&scene.management.cluster_path("gone"));
    released(gone, "Normal", "ClusterDeleting");

    // Neither a worker nor a member that is leaving can take over.
    Machine::new(management, "last", "last-worker", &[]).patch_metadata(&not_a_member);
    api.delete(&format!("{}-stays", last.path));
    released(last, "Normal", "LastMachine");

    unborn.set_status(&json!({"nodeRef": null}));
    released(unborn, "Normal", "NoNode");
    reused.annotate_node(&json!({"cluster.x-k8s.io/machine": "a-newer-one"}));
    released(reused, "Normal", "NoNode");
    worker.patch_metadata(&not_a_member);
    released(worker, "Warning", "NotControlPlane");
    for machine in &machines {
        assert_eq!(machine.on_node(DRAIN), None, "{}", machine.name);
    }

    let [nodeless, late] = ["nodeless", "late"].map(|name| scene.machine(name));
    api.delete(&format!("/api/v1/nodes/{}", nodeless.node));
    nodeless.delete();
    nodeless.wait_release("Normal", "NoNode");
    late.delete_up_to_the_hook();
    late.wait_on_node(HOLD);
    api.delete(&scene.management.cluster_path("late"));
    late.wait_release("Normal", "ClusterDeleting");
}

pub fn with_nobody_to_answer_the_hook_goes_after_a_bounded_wait(scene: &Scene) {
    let controller = scene.start(&["--answer-timeout=8s"]);
    let api = &scene.management.api;
    let (_port, silent) = scene.silent_cluster();
    let silent = scene.machine_behind("silent", &silent);
    let names = ["dead", "agentless", "secretless", "unready"];
    let [dead, agentless, secretless, unready] = names.map(|name| scene.machine(name));
    for (machine, ready) in [(&dead, "Unknown"), (&unready, "False")] {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        api.patch(&format!("/api/v1/nodes/{}/status", machine.node), &status);
    }
    let long_dead = scene.machine("long-dead");
    let ready =
        json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    api.patch(
        &format!("/api/v1/nodes/{}/status", long_dead.node),
        &json!({"status": {"conditions": [ready]}}),
    );
    agentless.annotate_node(&json!({PHASE: null}));
    api.delete(&scene.management.secret_path("secretless"));

    let (began, all) = (
        Instant::now(),
        [&unready, &silent, &dead, &agentless, &secretless],
    );
    all.into_iter().for_each(Machine::delete_up_to_the_hook);
    wait_until("a release", || !all.iter().all(|one| one.is_hooked()));
    assert!(began.elapsed() >= 8 * SECOND, "{:?}", began.elapsed());
    dead.wait_release("Warning", "NodeDead");
    agentless.wait_release("Warning", "NoAgent");
    let why = silent.wait_release("Warning", "Unreachable");
    assert_has(&why, &["https://127.0.0.1:", "no answer in time"]);
    let why = secretless.wait_release("Warning", "Unreachable");
    assert_has(&why, &["secretless-kubeconfig", "not found"]);
    assert_ne!(controller.metric("errors_total{request=\"workload\"}"), "0");
    // Its kubelet and its agent are alive, so an answer may still come.
    stays_hooked(&unready);

    // A Node that has long been dead does not wait for an answer.
    drop(controller);
    let _patient = scene.start(&["--answer-timeout=5m"]);
    long_dead.delete_up_to_the_hook();
    long_dead.wait_release("Warning", "NodeDead");
}

pub fn a_real_agent_can_end_the_hold_without_being_drained(scene: &Scene) {
    let _controller = scene.start(&[]);
    // A sole member defers for ever.
    let _agent = serving(
        scene
            .lab
            .member("cp1")
            .agent()
            .args(&["--hold-timeout", "2s"]),
    );
    let deferred = scene.machine("deferred").on("cp1");
    deferred.delete_up_to_the_hook();
    let why = deferred.wait_release("Warning", "AgentDeadline");
    assert_has(&why, &["its last phase was serving"]);

    let shadow = scene.machine("shadow").on("cp1");
    shadow.annotate_node(&json!({"drainward.io/shadow": "true"}));
    shadow.delete_up_to_the_hook();
    shadow.wait_release("Normal", "Shadow");
}

pub fn the_deadline_ends_any_hold_and_survives_a_kill(scene: &Scene) {
    let first = scene.start(&["--lease-seconds=6"]);
    let [old, new] = ["old", "new"].map(|name| scene.machine(name));
    old.delete_up_to_the_hook();
    let hold = old.wait_on_node(HOLD);
    first.kill();
    stays("a dead controller releases nothing", 8 * SECOND, || {
        old.is_hooked()
    });

    let _second = scene.start(&["--hold-timeout=8s"]);
    let began = Instant::now();
    new.delete_up_to_the_hook();
    old.wait_release("Warning", "Deadline");
    assert!(began.elapsed() < 6 * SECOND, "its deadline began again");
    assert_eq!(old.on_node(HOLD), Some(hold));
    new.wait_release("Warning", "Deadline");
    let waited = began.elapsed();
    assert!((8 * SECOND..16 * SECOND).contains(&waited), "{waited:?}");
}

pub fn paused_and_moved_machines_are_left_alone(scene: &Scene) {
    let _controller = scene.start(&[]);
    let machines = ["cluster", "machine", "moved"].map(|name| scene.machine(name));
    let [cluster, machine, moved] = &machines;
    let pause = |paused: bool| {
        let spec = json!({"spec": {"paused": paused}});
        scene
            .management
            .api
            .patch(&scene.management.cluster_path("cluster"), &spec);
        let annotations = json!({"cluster.x-k8s.io/paused": paused.then_some("")});
        machine.patch_metadata(&json!({"annotations": annotations}));
    };
    pause(true);
    moved.patch_metadata(
        &json!({"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}}),
    );
    machines.iter().for_each(Machine::delete_up_to_the_hook);
    let untouched = |one: &Machine| one.is_hooked() && one.on_node(DRAIN).is_none();
    stays("all are untouched", 3 * SECOND, || {
        machines.iter().all(untouched)
    });

    pause(false);
    for resumed in [machine, cluster] {
        resumed.answer_drained();
        resumed.wait_release("Normal", "Drained");
    }
    assert!(untouched(moved) && moved.events().is_empty());
}
