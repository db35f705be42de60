use proptest::prelude::*;
use serde_json::{Value, json};

use super::super::machine::{PRE_DRAIN, PRE_TERMINATE};
use super::*;

const LIMITS: HoldLimits = HoldLimits {
    hold: Duration::from_mins(5),
    answer: Duration::from_mins(1),
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn deleted(hook: &str, mut status: Value) -> Machine {
    status["nodeRef"] = json!({"name": "cp1"});
    let metadata = json!({
        "uid": "u1",
        "deletionTimestamp": at(0),
        "labels": {"cluster.x-k8s.io/control-plane": ""},
        "annotations": {hook: ""},
    });
    serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
}

fn conditions(kind: &str, status: &str, reason: &str) -> Value {
    json!({"conditions": [{"type": kind, "status": status, "reason": reason}]})
}

fn plan_at(machine: &Machine, seconds: i64) -> Plan {
    plan(machine, ClusterState::Active, false, at(seconds), LIMITS)
}

fn mark() -> Plan {
    Plan::Mark(Name("cp1".into()))
}

#[test]
fn the_hold_begins_when_any_version_of_cluster_api_says_that_it_waits() {
    let waiting = conditions("Deleting", "True", "WaitingForPreTerminateHook");
    let old = conditions("PreTerminateDeleteHookSucceeded", "False", "");
    for status in [json!({"v1beta2": waiting}), waiting, old] {
        assert_eq!(plan_at(&deleted(PRE_TERMINATE, status), 0), Plan::Begin);
    }
    assert_eq!(plan_at(&deleted(PRE_DRAIN, json!({})), 0), Plan::Begin);
}

#[test]
fn a_long_node_drain_uses_none_of_the_hold_but_an_unknown_status_cannot_wedge() {
    let draining = conditions("Deleting", "True", "DrainingNode");
    let old = conditions("PreDrainDeleteHookSucceeded", "True", "");
    for status in [json!({"v1beta2": draining}), draining, old] {
        assert_eq!(plan_at(&deleted(PRE_TERMINATE, status), 3600), mark());
    }
    for (status, reason) in [("False", ""), ("True", "ANewNameForWaiting")] {
        let unknown = deleted(PRE_TERMINATE, conditions("Deleting", status, reason));
        assert_eq!(plan_at(&unknown, 59), mark());
        assert_eq!(plan_at(&unknown, 60), Plan::Begin);
    }
}

#[test]
fn only_this_machines_own_record_from_the_past_is_its_hold() {
    let mut machine = deleted(PRE_DRAIN, json!({}));
    let hold = MachineHold::begin(&machine, at(10));
    machine.hold = Some(hold.id.clone());
    assert_eq!(plan_at(&machine, 20), Plan::Hold(Name("cp1".into()), hold));
    let (copied, future) = (format!("u0/{}", at(10)), format!("u1/{}", at(81)));
    for record in [&copied, &future, "u1/soon", ""] {
        machine.hold = Some(record.into());
        assert_eq!(plan_at(&machine, 20), Plan::Begin, "{record}");
    }
}

#[test]
fn a_pause_outranks_every_reason_to_release() {
    let mut machine = deleted(PRE_DRAIN, json!({}));
    machine.node = None;
    let plan = |machine: &Machine, cluster| plan(machine, cluster, true, at(3600), LIMITS);
    assert_eq!(plan(&machine, ClusterState::Paused), Plan::Leave);
    machine.paused = true;
    assert_eq!(plan(&machine, ClusterState::Deleting), Plan::Leave);
}

fn hold() -> MachineHold {
    MachineHold::begin(&deleted(PRE_DRAIN, json!({})), at(0))
}

#[test]
fn a_phase_from_a_later_agent_neither_releases_nor_blocks_a_hold() {
    let mut node = NodeState {
        marked: true,
        hold: Some(hold().id),
        phase: Some("a-new-phase".into()),
        ..NodeState::default()
    };
    let reason = |node: &NodeState| {
        release_reason(
            &hold(),
            &NodeView::Node(node.clone()),
            LIMITS.answer,
            at(99),
            LIMITS,
        )
    };
    assert_eq!(reason(&node), None);
    node.released = Some(hold().id);
    assert_eq!(reason(&node), Some(ReleaseReason::AgentDeadline));
}

#[test]
fn a_long_dead_node_is_released_at_once_unless_its_agent_shows_life() {
    let dead = Some(ReleaseReason::NodeDead);
    for (dead_for, phase, silent_for, wanted) in [
        (60, "serving", 2, dead),
        (60, "serving", 1, None),
        (59, "serving", 59, None),
        (600, "withdrawing", 59, None),
        (600, "withdrawing", 60, dead),
    ] {
        let view = NodeView::Node(NodeState {
            dead_since: Some(at(99 - dead_for)),
            phase: Some(phase.into()),
            ..NodeState::default()
        });
        let reason = release_reason(
            &hold(),
            &view,
            Duration::from_secs(silent_for),
            at(99),
            LIMITS,
        );
        assert_eq!(reason, wanted, "{dead_for} {phase} {silent_for}");
    }
}

#[test]
fn an_agent_that_cannot_reach_its_peers_is_waited_for_only_while_it_withdraws() {
    for (phase, wanted) in [
        ("serving", Some(ReleaseReason::PeersUnreachable)),
        ("withdrawing", None),
    ] {
        let view = NodeView::Node(NodeState {
            cut_off: true,
            phase: Some(phase.into()),
            ..NodeState::default()
        });
        assert_eq!(
            release_reason(&hold(), &view, LIMITS.answer, at(99), LIMITS),
            wanted
        );
    }
}

fn views() -> impl Strategy<Value = NodeView> {
    let one_of = |texts: [String; 2]| prop::option::of(prop::sample::select(texts.to_vec()));
    let id = || one_of([hold().id, "earlier".into()]);
    let phase = one_of(["drained".into(), "serving".into()]);
    let node = (any::<[bool; 2]>(), id(), phase, id());
    let node = node.prop_map(|([dead, marked], hold, phase, released)| NodeState {
        dead_since: dead.then(|| at(290)),
        cut_off: false,
        marked,
        hold,
        phase,
        released,
    });
    prop_oneof![9 => node.prop_map(NodeView::Node), 1 => Just(NodeView::Unreachable(String::new()))]
}

proptest! {
    #[test]
    fn every_hold_ends_at_its_deadline(view in views()) {
        prop_assert!(release_reason(&hold(), &view, Duration::ZERO, at(300), LIMITS).is_some());
    }

    #[test]
    fn before_either_limit_only_an_answer_to_this_hold_ends_it(view in views()) {
        let ours = Some(hold().id);
        let answered = matches!(&view, NodeView::Node(node)
            if node.marked && node.hold == ours && node.released == ours);
        let reason = release_reason(&hold(), &view, Duration::from_secs(59), at(299), LIMITS);
        prop_assert_eq!(reason.is_some(), answered);
    }
}
