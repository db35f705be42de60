use serde_json::{Value, json};

use super::super::survey::{DaemonSetState, PodState};
use super::wave::{Progress, Turn, Upgrade, turn};
use super::*;
use crate::controller::machine::{Hook, PRE_TERMINATE};
use crate::protocol::holder::OWNER;

/// Every agent started at 0, unless a case says otherwise.
const NOW: i64 = 1000;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn machine(node: &str, version: &str, annotations: &Value) -> Machine {
    let served = json!({
        "metadata": {"name": format!("m-{node}"), "annotations": annotations},
        "spec": {"version": version},
        "status": {"nodeRef": {"name": node}},
    });
    serde_json::from_value(served).unwrap()
}

/// The agent has answered a question that was asked at `time`.
fn answer(node: &mut SurveyedNode, time: i64, findings: &[Value]) {
    let report = json!({
        "version": "1", "phase": "serving", "pool": "in", "findings": findings, "answers": at(time),
        "held": {"restart": false},
    });
    node.question = Some(at(time).to_string());
    node.report = Some(serde_json::from_value(report).unwrap());
}

fn finding(check: &str, level: &str, cause: Option<&str>) -> Value {
    json!({"check": check, "level": level, "cause": cause, "detail": "it is so", "fix": "mend it"})
}

struct World {
    machines: Vec<Machine>,
    survey: Survey,
}

impl World {
    fn of(names: &[&str], is_hooked: bool) -> Self {
        let annotations = if is_hooked {
            json!({PRE_TERMINATE: OWNER})
        } else {
            json!({})
        };
        let node = |name: &&str| {
            let mut node = SurveyedNode {
                name: (*name).into(),
                is_selected: true,
                own_pod: Some(PodState::Running(at(0))),
                ..SurveyedNode::default()
            };
            answer(&mut node, 200, &[]);
            node
        };
        Self {
            machines: (names
                .iter()
                .map(|name| machine(name, "v1.33.0", &annotations)))
            .collect(),
            survey: Survey {
                nodes: names.iter().map(node).collect(),
                daemon_set: Some(DaemonSetState::default()),
                refusal: None,
            },
        }
    }

    fn first(&mut self) -> &mut SurveyedNode {
        &mut self.survey.nodes[0]
    }

    fn plan(&self) -> Plan<'_> {
        plan(&Inputs {
            machines: &self.machines,
            survey: &self.survey,
            image: Some("d:1"),
            firewall: &Firewall::Unknown,
            is_upgrading: false,
            now: at(NOW),
        })
    }
}

type Change = fn(&mut World);

fn finds(world: &mut World, time: i64, check: &str, level: &str, cause: Option<&str>) {
    answer(world.first(), time, &[finding(check, level, cause)]);
}

#[rustfmt::skip]
const CASES: [(&str, Change, Reason, Hooking); 23] = [
    ("all is well", |_| {}, Reason::Protected, Hooking::Add),
    ("no preStop hook", |w| finds(w, 200, "hold", "fault", None), Reason::Protected, Hooking::Add),
    ("no shutdown flags", |w| finds(w, 200, "shutdown-flags", "fault", None), Reason::Protected, Hooking::Add),
    ("too few peers", |w| finds(w, 200, "peers", "warning", None), Reason::Protected, Hooking::Add),
    ("learning the balancer", |w| finds(w, 30, "balancer", "unknown", None), Reason::Starting, Hooking::Add),
    ("it never learns", |w| finds(w, 200, "balancer", "unknown", None), Reason::AgentFault, Hooking::Add),
    ("a right is on its way", |w| finds(w, 3, "service", "fault", None), Reason::Starting, Hooking::Add),
    ("it never comes", |w| finds(w, 30, "service", "fault", None), Reason::AgentFault, Hooking::Add),
    ("peers not found yet", |w| finds(w, 3, "peers", "unknown", None), Reason::Starting, Hooking::Keep),
    ("one read of the peers failed", |w| finds(w, 200, "peers", "fault", None), Reason::AgentFault, Hooking::Keep),
    ("a port that drops", |w| finds(w, 3, "peers", "fault", Some("port")), Reason::PeersUnreachable, Hooking::Remove),
    ("a peer has just started", |w| finds(w, 3, "peers", "warning", Some("agent")), Reason::Starting, Hooking::Keep),
    ("a port that refuses", |w| finds(w, 30, "peers", "warning", Some("agent")), Reason::PeersUnreachable, Hooking::Keep),
    ("the last agent's report", |w| w.first().own_pod = Some(PodState::Running(at(990))), Reason::Starting, Hooking::Keep),
    ("no answer", |w| w.first().question = Some(at(900).to_string()), Reason::AgentDown, Hooking::Remove),
    ("being replaced", |w| w.first().own_pod = Some(PodState::Stopping), Reason::Starting, Hooking::Keep),
    ("pending", |w| w.first().own_pod = Some(PodState::Pending(at(990), None)), Reason::Starting, Hooking::Keep),
    ("pending for good", |w| w.first().own_pod = Some(PodState::Pending(at(0), None)), Reason::AgentDown, Hooking::Remove),
    ("crashing", |w| w.first().own_pod = Some(PodState::Failing("x".into())), Reason::AgentDown, Hooking::Remove),
    ("no image", |w| w.first().own_pod = Some(PodState::NoImage("x".into())), Reason::ImagePullFailed, Hooking::Remove),
    ("no Pod", |w| w.first().own_pod = None, Reason::AgentDown, Hooking::Remove),
    ("a refused Pod", |w| (w.first().own_pod, w.survey.refusal) = (None, Some("x".into())), Reason::PodRefused, Hooking::Remove),
    ("a dead Node", |w| w.first().is_dead = true, Reason::NodeDown, Hooking::Keep),
];

#[test]
fn each_state_of_an_agent_has_its_reason_and_its_effect_on_the_hook() {
    for (case, change, reason, hooking) in CASES {
        let [mut bare, mut hooked] =
            [false, true].map(|is_hooked| World::of(&["a", "b"], is_hooked));
        change(&mut bare);
        change(&mut hooked);
        let has_first = |all: &[&Machine]| all.iter().any(|one| one.name() == "m-a");
        let found = match (
            has_first(&bare.plan().hook),
            has_first(&hooked.plan().unhook),
        ) {
            (true, _) => Hooking::Add,
            (_, true) => Hooking::Remove,
            _ => Hooking::Keep,
        };
        let verdict = hooked.plan().verdict;
        assert_eq!((verdict.reason, found), (reason, hooking), "{case}");
        assert_eq!(
            verdict.message.starts_with("a: "),
            reason != Reason::Protected,
            "{case}"
        );
    }
}

#[test]
fn an_agent_is_asked_only_after_a_change_and_while_it_settles() {
    let asked = |change: Change| {
        let mut world = World::of(&["a", "b"], true);
        change(&mut world);
        let names = world
            .plan()
            .ask
            .into_iter()
            .map(|(node, _)| node.name.clone());
        names.collect::<String>()
    };
    assert_eq!(asked(|_| {}), "");
    assert_eq!(
        asked(|w| w.first().own_pod = Some(PodState::Running(at(990)))),
        "ab"
    );
    assert_eq!(asked(|w| finds(w, 30, "balancer", "fault", None)), "a");
    assert_eq!(asked(|w| finds(w, 200, "balancer", "fault", None)), "");
    assert_eq!(
        asked(|w| w.first().report = None),
        "",
        "its question is still open"
    );

    let mut ahead = World::of(&["a"], true);
    ahead.first().own_pod = Some(PodState::Running(at(NOW + 500)));
    assert_eq!(
        ahead.plan().ask[0].1,
        at(NOW + 500),
        "a Node's clock is ahead"
    );
}

#[test]
fn a_lone_member_is_hooked_and_stays_so_while_its_replacement_joins() {
    let mut world = World::of(&["a"], false);
    finds(&mut world, 200, "peers", "warning", None);
    assert_eq!(
        (world.plan().verdict.reason, world.plan().hook.len()),
        (Reason::Protected, 1)
    );

    let mut world = World::of(&["a", "b"], true);
    world.machines[1].node = None;
    world.survey.nodes[1].own_pod = None;
    finds(&mut world, 200, "peers", "warning", Some("agent"));
    let plan = world.plan();
    assert_eq!(
        plan.verdict.message,
        "m-b: the Machine has no control-plane Node yet."
    );
    assert!(
        plan.unhook.is_empty() && plan.select.is_empty() && plan.activity == Activity::Unsettled
    );
}

#[test]
fn a_deleted_machine_is_never_hooked_and_is_named_unless_it_was_held() {
    let mut world = World::of(&["a", "b"], false);
    let time = k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(at(0));
    world.machines[0].metadata.deletion_timestamp = Some(time);
    assert_eq!(world.plan().verdict.reason, Reason::UnheldDeletion);
    world.machines[0].hold = Some("released".into());
    let plan = world.plan();
    assert_eq!(
        (plan.verdict.reason, plan.hook.len(), plan.activity),
        (Reason::Protected, 1, Activity::Deleting)
    );
}

#[test]
fn a_users_hook_stays_and_a_marked_member_delays_an_upgrade() {
    let mut world = World::of(&["a", "b"], true);
    assert_eq!(world.plan().activity, Activity::Calm);
    world.survey.nodes[1].report.as_mut().unwrap().marks = vec!["cordon".into()];
    world.machines[0] = machine("a", "v1.33.0", &json!({PRE_TERMINATE: ""}));
    world.first().own_pod = None;
    assert!(world.plan().unhook.is_empty() && world.plan().activity == Activity::Unsettled);
}

#[test]
fn the_hook_follows_the_version() {
    for (version, hook) in [
        ("v1.30.9", Hook::PreDrain),
        ("v1.31.0-rc.1", Hook::PreTerminate),
        ("1.100.0", Hook::PreTerminate),
        ("v2.0.0", Hook::PreTerminate),
        ("", Hook::PreDrain),
    ] {
        assert_eq!(
            machine("a", version, &json!({})).fitting_hook,
            hook,
            "{version}"
        );
    }
}

#[test]
fn an_upgrade_is_done_when_the_cluster_is_no_worse_than_before() {
    for (before, reason, is_rolled_out, seconds, wanted) in [
        ("Protected", "Protected", true, 60, Progress::Done),
        ("Protected", "Protected", false, 60, Progress::UnderWay),
        ("Protected", "Protected", false, 601, Progress::UnderWay),
        ("Protected", "Starting", true, 600, Progress::UnderWay),
        ("Protected", "Starting", true, 601, Progress::Worse),
        ("Protected", "AgentFault", true, 1, Progress::Worse),
        ("Protected", "Unreachable", false, 1, Progress::Worse),
        ("AgentFault", "AgentFault", true, 60, Progress::Done),
        ("AgentFault", "AgentDown", true, 60, Progress::Worse),
        ("PodRefused", "PodRefused", false, 60, Progress::UnderWay),
        ("PodRefused", "PodRefused", false, 601, Progress::Done),
    ] {
        let upgrade = Upgrade::parse(&format!("{before} {}", at(0))).unwrap();
        let found = upgrade.progress(reason, is_rolled_out, at(seconds));
        assert_eq!(found, wanted, "{before} {reason} {is_rolled_out} {seconds}");
    }
}

#[test]
fn only_a_cluster_that_an_upgrade_made_worse_need_not_be_calm_for_the_next() {
    let earlier = &Upgrade::parse(&format!("Protected {}", at(0))).unwrap();
    for (upgrade, reason, activity, wanted) in [
        (None, "Protected", Activity::Calm, Turn::IfThereIsRoom),
        (None, "ImagePullFailed", Activity::Calm, Turn::IfThereIsRoom),
        (None, "AgentDown", Activity::Unsettled, Turn::Later),
        (None, "Protected", Activity::Deleting, Turn::Later),
        (
            Some(earlier),
            "Protected",
            Activity::Calm,
            Turn::Again(earlier),
        ),
        (Some(earlier), "Starting", Activity::Unsettled, Turn::Later),
        (
            Some(earlier),
            "AgentDown",
            Activity::Unsettled,
            Turn::Again(earlier),
        ),
        (Some(earlier), "AgentDown", Activity::Deleting, Turn::Later),
    ] {
        assert_eq!(
            turn(upgrade, reason, activity, at(60)),
            wanted,
            "{reason} {activity:?}"
        );
    }
}
