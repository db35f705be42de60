//! What holds for one member's decision after any history at all.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const HOLDS: [HoldKind; 4] = [
    HoldKind::Command,
    HoldKind::Prestop { listener: None },
    HoldKind::Guard,
    HoldKind::Stop,
];
const PEERS: [&str; 2] = ["a", "c"];

#[derive(Clone, Debug)]
enum Event {
    Observe(Observation),
    Wait(Duration),
    Restart { gate_closed: bool },
}

fn time() -> impl Strategy<Value = Duration> {
    prop_oneof![0..50_u64, 0..20_000_u64].prop_map(Duration::from_millis)
}

fn probe() -> impl Strategy<Value = Probe> {
    use Probe::{Failed, Forbidden, NoAnswer, Ready, Refused, ShuttingDown, Untrusted};
    prop_oneof![
        Just(Ready),
        select(vec![
            Failed,
            NoAnswer,
            ShuttingDown,
            Refused,
            Forbidden,
            Untrusted
        ])
    ]
}

fn reading() -> impl Strategy<Value = Reading> {
    let causes = vec![Cause::Cordon, Cause::Taint, Cause::NodeDeleting];
    let content = (
        select(vec!["old", "new"]),
        proptest::sample::subsequence(causes, 0..=2),
    );
    let content = content.prop_map(|(uid, causes)| Content {
        uid: Some(uid.into()),
        marks: causes.into_iter().map(Mark::from).collect(),
        ..Content::default()
    });
    (
        1..4_u64,
        0..50_u64,
        proptest::option::weighted(0.9, content),
    )
        .prop_map(|(read, version, content)| Reading {
            name: "b".into(),
            order: Order { read, version },
            content,
        })
}

fn answer() -> impl Strategy<Value = Observation> {
    let stages = select(vec![
        Stage::Staying,
        Stage::Announced,
        Stage::Leaving,
        Stage::Left,
    ]);
    let standing = (
        select(PEERS.to_vec()),
        select(<Pool as strum::VariantArray>::VARIANTS),
        stages,
        any::<[bool; 5]>(),
        proptest::option::of(0..30_u32),
    );
    let agent = standing.prop_map(
        |(member, pool, stage, [must_stop, failing, sheds, gate, shadow], held_seconds)| {
            let member = member.into();
            Answer::Agent(Standing {
                member,
                pool,
                stage,
                must_stop,
                held_seconds,
                failing,
                sheds,
                gate,
                shadow,
            })
        },
    );
    let answer = prop_oneof![4 => agent, 1 => probe().prop_map(Answer::NoAgent), 1 => probe().prop_map(Answer::Silent)];
    (select(PEERS.to_vec()), 0..3_u64, answer).prop_map(|(peer, round, answer)| {
        Observation::Answer {
            peer: peer.into(),
            round,
            answer,
        }
    })
}

fn evidence() -> impl Strategy<Value = Evidence> {
    use ServerState::{Down, Falling, LastChance, Up};
    let source = std::net::IpAddr::from([192, 0, 2, 1]);
    let kinds = vec![
        CheckKind::Answered("http"),
        CheckKind::Handshake,
        CheckKind::Tls { bytes: 1 },
        CheckKind::Refused,
    ];
    let check = (
        select(kinds),
        proptest::option::of(select(vec![Up, Falling, LastChance, Down])),
    );
    let landing = select(vec![
        Landing::Here(Some(Route::Proxy(source))),
        Landing::Here(None),
        Landing::Elsewhere(Some("a".into())),
        Landing::Elsewhere(None),
        Landing::Lost,
    ]);
    let results = (
        1..5_u64,
        proptest::collection::vec(landing, 0..14),
        0..5_u32,
    );
    prop_oneof![
        check.prop_map(move |(kind, reported)| Evidence::Check(Check {
            source,
            kind,
            age: Duration::ZERO,
            reported
        })),
        results.prop_map(|(id, landings, refused)| Evidence::Canaries(CanaryResults {
            listens: true,
            id,
            landings,
            refused
        })),
        select(vec![
            Evidence::Endpoint(vec![source]),
            Evidence::Endpoint(vec![source]),
            Evidence::Endpoint(Vec::new()),
            Evidence::Accepted {
                count: 3,
                within: Duration::ZERO
            },
            Evidence::Refused(u32::MAX),
            Evidence::AnyConnection {
                quiet: Duration::from_secs(9)
            }
        ]),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    let roster = PEERS.map(|peer| (peer.to_owned(), false)).into();
    let plain = select(vec![
        Observation::Blind(Object::Node),
        Observation::Roster(Some(roster)),
        Observation::Roster(None),
        Observation::RosterVoid,
        Observation::Listed(false),
        Observation::Listed(true),
        Observation::CannotRestart,
        Observation::ServicePolicy(true),
        Observation::ServicePolicy(false),
        Observation::HoldsAddress(true),
        Observation::HoldsAddress(false),
        Observation::WellPeers(PEERS.map(String::from).into()),
        Observation::Sigterm,
        Observation::NewApiserver,
        Observation::Logind(true),
        Observation::Logind(false),
        Observation::Connections(0),
        Observation::Connections(3),
        Observation::Signalling,
        Observation::GateLapsed,
        Observation::GateLeaked,
        Observation::Stalled,
        Observation::HoldClosed { id: "hold".into() },
    ]);
    let files = (
        proptest::option::of(Just(String::new())),
        proptest::option::weighted(0.3, any::<bool>()),
    );
    let observation = prop_oneof![
        3 => plain,
        4 => evidence().prop_map(Observation::Balancer),
        4 => answer(),
        3 => (probe(), time()).prop_map(|(probe, took)| Observation::Probe { probe, took }),
        3 => reading().prop_map(|reading| Observation::Read(Object::Node, reading)),
        1 => files.prop_map(|(drain, shadow)| Observation::Files(Files { drain, shadow })),
        1 => any::<bool>().prop_map(|force| Observation::Drain(Drain { reason: String::new(), force })),
        1 => any::<bool>().prop_map(|force| Observation::Resume { force }),
        1 => (time(), select(&HOLDS[..])).prop_map(|(limit, kind)| Observation::HoldOpened { id: "hold".into(), limit, kind }),
    ];
    prop_oneof![
        14 => observation.prop_map(Event::Observe),
        5 => time().prop_map(Event::Wait),
        1 => any::<bool>().prop_map(|gate_closed| Event::Restart { gate_closed }),
    ]
}

fn policy(min_peers: usize, gate: bool) -> Policy {
    Policy {
        member: "b".into(),
        min_peers,
        monitor: Monitor {
            interval: Some(Duration::from_secs(2)),
            fall: Some(3),
            rise: Some(5),
            timeout: Some(Duration::from_secs(1)),
        },
        hold_timeout: Duration::from_secs(15),
        has_node: true,
        sheds: true,
        service_margin: Some(Duration::from_secs(5)),
        node_proxies: gate,
        gate_lease: gate.then_some(Duration::from_secs(20)),
        ..Policy::default()
    }
}

fn start(policy: &Policy, memory: Memory, gate_closed: bool) -> Decision {
    Decision::new(policy.clone(), memory, Files::default(), gate_closed).expect("a valid start")
}

/// A decision after a random history, none of whose steps may be an invalid transition.
fn decision() -> impl Strategy<Value = (Decision, Policy)> {
    let history = proptest::collection::vec(event(), 0..60);
    (0..3_usize, any::<bool>(), history).prop_map(|(min_peers, gate, history)| {
        let policy = policy(min_peers, gate);
        let mut decision = start(&policy, Memory::default(), false);
        for event in history {
            match event {
                Event::Observe(observation) => decision.observe(observation).expect("a valid step"),
                Event::Wait(time) => decision.advance(time).expect("a valid step"),
                Event::Restart { gate_closed } => {
                    decision = start(&policy, decision.memory(), gate_closed);
                }
            }
        }
        (decision, policy)
    })
}

/// The snapshot without its countdowns.
fn outcome(decision: &Decision) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut snapshot = decision.snapshot();
    (snapshot.detection_left, snapshot.standing.held_seconds) = (None, None);
    let holds = std::mem::take(&mut snapshot.holds).into_values();
    (snapshot, holds.map(|hold| hold.release).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_snapshot_agrees_with_itself((decision, policy) in decision()) {
        let now = decision.snapshot();
        let shares_trouble = now.passing && !now.ready;
        prop_assert_eq!(now.passing && now.ready, if now.shadow { now.ready } else { now.phase == Phase::Serving });
        prop_assert!(!shares_trouble || (policy.min_peers > 0 && now.peers.is_some() && (now.shadow || now.phase == Phase::Unready)));
        prop_assert_eq!(now.let_go.is_some(), matches!(now.phase, Phase::HandingOff | Phase::Drained));
        prop_assert!(!(now.gate_closed && (now.passing || now.shadow)));
        prop_assert!(!now.marks.is_empty() || !(now.phase.is_withdrawn() || now.deferral.is_some()));
        let kubelets = now.marks.iter().any(|mark| mark.cause.is_signalled_by_kubelet());
        prop_assert!(!now.hand_off || (now.phase == Phase::HandingOff && !now.shadow && !kubelets));
        prop_assert!(!now.holds_address || now.let_go.is_none());
        prop_assert!(!now.service.keeps_out || (now.phase.is_withdrawn() && !now.shadow));
        prop_assert!(!(now.refuses_nodes && now.service.is_listed));
        if policy.min_peers == 0 && policy.gate_lease.is_none() && now.balancer.canary_order.is_none() {
            prop_assert_eq!(now.phase.is_withdrawn(), !now.marks.is_empty());
        }
    }

    #[test]
    fn nothing_changes_before_the_next_deadline((mut decision, _) in decision()) {
        let before = outcome(&decision);
        let deadline = decision.next_deadline().unwrap_or(Duration::from_hours(1000));
        decision.advance(deadline.saturating_sub(Duration::from_nanos(1)))?;
        prop_assert_eq!(outcome(&decision), before);
    }

    #[test]
    fn a_restart_neither_ejects_nor_readmits((decision, policy) in decision()) {
        let before = decision.snapshot();
        let stored = serde_json::to_string(&decision.memory())?;
        let mut marks = before.marks.iter();
        // A member that only waits for canaries is about to withdraw, restart or not.
        let awaits_canaries = decision.balancer.canaries.is_awaited();
        if before.shadow || awaits_canaries || marks.any(|mark| matches!(mark.cause, Cause::Sigterm | Cause::File)) {
            return Ok(());
        }
        let after = start(&policy, serde_json::from_str(&stored)?, before.gate_closed).snapshot();
        prop_assert_eq!(after.marks, before.marks);
        prop_assert_eq!(after.passing && after.ready, before.passing && before.ready);
    }

    #[test]
    fn readings_in_any_order_end_at_the_latest(
        readings in proptest::collection::vec(reading(), 1..8),
    ) {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        let mut latest = readings[0].clone();
        for reading in readings {
            let before = decision.snapshot();
            decision.observe(Observation::Read(Object::Node, reading.clone()))?;
            if reading.order < latest.order {
                prop_assert_eq!(decision.snapshot(), before);
            } else if reading.order > latest.order {
                latest = reading;
            }
        }
        if let Some(content) = latest.content {
            prop_assert_eq!(decision.snapshot().marks, Vec::from_iter(content.marks));
        }
    }

    #[test]
    fn time_alone_releases_every_hold_and_returns_no_member((mut decision, _) in decision(), limit in time()) {
        decision.observe(Observation::HoldOpened { id: "last".into(), limit, kind: HoldKind::Stop })?;
        decision.observe(Observation::Stalled)?;
        let withdrawn = decision.snapshot().phase.is_withdrawn();
        decision.advance(limit)?;
        prop_assert!(decision.snapshot().holds["last"].release.is_some());
        prop_assert!(decision.snapshot().phase.is_withdrawn() || !withdrawn);
    }
}

#[test]
fn the_balancer_has_let_go_after_the_detection_time_and_a_quiet_time() {
    let (second, quiet) = (Duration::from_secs(1), Duration::from_secs(3));
    let seconds_to_let_go = |arrivals: &[u32]| {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        decision.observe(Observation::Sigterm).unwrap();
        (0..60).find(|now| {
            let has_let_go = decision.snapshot().phase != Phase::Withdrawing;
            if arrivals.contains(now) {
                decision
                    .observe(Observation::Balancer(Evidence::AnyConnection { quiet }))
                    .unwrap();
            }
            decision.advance(second).unwrap();
            has_let_go
        })
    };
    assert_eq!(seconds_to_let_go(&[]), Some(7));
    assert_eq!(
        seconds_to_let_go(&[1]),
        Some(7),
        "quiet is no reason to hurry"
    );
    assert_eq!(seconds_to_let_go(&[6, 8, 10]), Some(13));
}

#[test]
fn the_table_refuses_what_is_not_a_transition() {
    for (phase, trigger) in [
        (Phase::Serving, Trigger::LetGo),
        (Phase::Drained, Trigger::Ready),
        (Phase::Withdrawing, Trigger::Unready),
        (Phase::Drained, Trigger::Withdraw),
        (Phase::Starting, Trigger::Return(Health::Ready)),
    ] {
        assert!(phase.after(trigger).is_err(), "{phase} {trigger:?}");
    }
}

#[test]
fn each_cause_has_the_same_name_everywhere() {
    for &cause in <Cause as strum::VariantArray>::VARIANTS {
        assert_eq!(serde_json::json!(cause), <&str>::from(cause));
    }
}
