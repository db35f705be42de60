//! What holds for one member's decision after any history at all.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use drainward_decision::*;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::strategy::ValueTree;
use proptest::test_runner::{TestCaseResult, TestRunner};
use strum::VariantArray;

const HOLDS: [HoldKind; 4] = [
    HoldKind::Command,
    HoldKind::Prestop { listener: None },
    HoldKind::Guard,
    HoldKind::Stop,
];
const PEERS: [SocketAddr; 2] = [host(11), host(13)];
const OWN: SocketAddr = host(12);
const FLOATING: SocketAddr = host(100);

const fn host(last: u8) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, last)), 1)
}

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
    let content = (select(vec!["old", "new"]), subsequence(causes, 0..=2));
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
            revision: Revision { read, version },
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
        select(vec!["a", "c"]),
        select(Pool::VARIANTS),
        stages,
        any::<[bool; 4]>(),
        prop_oneof![2 => Just(Stop::No), 1 => Just(Stop::Due), 1 => (0..30_u32).prop_map(Stop::Held)],
    );
    let agent = standing.prop_map(
        |(member, pool, stage, [failing, sheds, gate, shadow], stop)| {
            Answer::Agent(Standing {
                member: member.into(),
                pool,
                stage,
                stop,
                failing,
                sheds,
                etcd: Some(member.as_bytes()[0].into()),
                mode: Mode { gate, shadow },
                paths: gate.then(|| {
                    vec![PathStanding {
                        source: [192, 0, 2, 1].into(),
                        is_endpoint: sheds,
                        is_gated: true,
                        interval: Some(Duration::from_secs(2)),
                        is_admitted: !failing,
                    }]
                }),
            })
        },
    );
    let answer = prop_oneof![4 => agent, 1 => probe().prop_map(Answer::NoAgent), 1 => probe().prop_map(Answer::Silent)];
    (select(PEERS.to_vec()), 0..3_u64, answer).prop_map(|(peer, round, answer)| {
        Observation::Answer {
            peer,
            round,
            answer,
        }
    })
}

fn evidence() -> impl Strategy<Value = Evidence> {
    use ServerState::{Down, Falling, LastChance, Up};
    let source = IpAddr::from([192, 0, 2, 1]);
    let kinds = vec![
        CheckKind::Answered("http"),
        CheckKind::Handshake,
        CheckKind::Tls { bytes: 1 },
        CheckKind::BareSyn,
    ];
    let check = (
        select(kinds),
        proptest::option::of(select(vec![Up, Falling, LastChance, Down])),
    );
    let landing = select(vec![
        Landing::Here(Some(Route::Proxy(source))),
        Landing::Here(None),
        Landing::Elsewhere(Some(PEERS[0])),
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
                source: Some(source),
                count: 3,
                within: Duration::ZERO
            },
            Evidence::Refused {
                source,
                count: u32::MAX
            },
            Evidence::Refused { source, count: 1 },
            Evidence::Connected(source),
            Evidence::IsNode(source, true),
            Evidence::Trial(source, Some(Retry::Later)),
            Evidence::Trial(source, Some(Retry::Elsewhere)),
            Evidence::AnyConnection {
                quiet: Duration::from_secs(9)
            }
        ]),
    ]
}

fn roster() -> impl Strategy<Value = Roster> {
    let listed = subsequence(vec![PEERS[0], OWN, PEERS[1]], 0..=3);
    prop_oneof![
    3 => any::<Option<bool>>().prop_map(|is_listed| Roster::Named { peers: PEERS.into(), is_listed }),
    3 => listed.prop_map(|listed| Roster::Endpoints { listed: BTreeSet::from_iter(listed), own: [OWN].into() }),
    1 => Just(Roster::Unreadable),
    ]
}

/// What the agent reports of an order, whether or not it was given.
fn report() -> impl Strategy<Value = Observation> {
    let runs = select(vec![
        Runs::OnTheHost,
        Runs::BesideASandbox,
        Runs::WithNoSandbox,
    ]);
    let inspection = (any::<bool>(), any::<bool>(), runs);
    let inspection = inspection.prop_map(|(ends_watches, has_delay, runs)| Inspection {
        ends_watches,
        shutdown_delay: Duration::from_secs(5) * has_delay.into(),
        runs,
    });
    let target = select(vec![Target::Apiserver, Target::Sandbox, Target::KubeVip]);
    let now = start(&policy(0, false), Memory::default(), false).snapshot();
    let reset = select(vec![
        Reset::Counted { spares_busy: true },
        Reset::Shed(Shed::Balancer, Sources::of_balancer(&now.paths, &[])),
        Reset::Streams,
        Reset::Stranded(FLOATING),
    ]);
    let error = || Just(String::new());
    prop_oneof![
    4 => select(vec![None, Some(0), Some(3)]).prop_map(Observation::Connections),
    2 => proptest::result::maybe_ok(inspection, error()).prop_map(Observation::Inspected),
    1 => (target, proptest::result::maybe_ok(Just(()), error())).prop_map(|(target, outcome)| Observation::Signalled(target, outcome)),
    1 => (reset, any::<bool>()).prop_map(|(reset, ended)| if ended { Observation::ResetEnded(reset) } else { Observation::Resetting(reset) }),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    let plain = select(vec![
        Observation::Blind(Object::Node),
        Observation::AnotherCluster,
        Observation::ServicePolicy(true),
        Observation::ServicePolicy(false),
        Observation::RightToLeave(Some(Leave::First)),
        Observation::RightToLeave(Some(Leave::Last)),
        Observation::RightToLeave(None),
        Observation::LeftService,
        Observation::HoldsAddress(Some(FLOATING)),
        Observation::HoldsAddress(None),
        Observation::WellPeers(PEERS.into()),
        Observation::Etcd(Etcd::Absent),
        Observation::Etcd(Etcd::Voter {
            id: b'b'.into(),
            others: [(b'a'.into(), true), (b'c'.into(), true)].into(),
        }),
        Observation::Leader(Component::Scheduler, LeaderReport::NotRunning),
        Observation::Sigterm,
        Observation::NewApiserver,
        Observation::Logind(true),
        Observation::Logind(false),
        Observation::GateLapsed,
        Observation::GateLeaked,
        Observation::Stalled(Duration::from_secs(4)),
        Observation::HoldClosed { id: "hold".into() },
    ]);
    let files = (
        proptest::option::of(Just(String::new())),
        proptest::option::weighted(0.3, any::<bool>()),
    );
    let observation = prop_oneof![
        3 => plain,
        4 => report(),
        1 => roster().prop_map(Observation::Roster),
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
        balancer: BalancerPolicy {
            monitor: Monitor {
                interval: Some(Duration::from_secs(2)),
                fall: Some(3),
                rise: Some(5),
                timeout: Some(Duration::from_secs(1)),
            },
            node_proxies: gate,
            ..BalancerPolicy::default()
        },
        handoff: HandoffPolicy {
            sheds: true,
            service_margin: Duration::from_secs(5),
            ..HandoffPolicy::default()
        },
        hold_timeout: Duration::from_secs(15),
        has_node: true,
        gate_lease: gate.then_some(Duration::from_secs(20)),
        ..Policy::default()
    }
}

fn start(policy: &Policy, memory: Memory, gate_closed: bool) -> Decision {
    Decision::new(policy.clone(), memory, Files::default(), gate_closed)
}

/// A decision after a random history.
fn decision() -> impl Strategy<Value = (Decision, Policy)> {
    let history = proptest::collection::vec(event(), 0..60);
    (0..3_usize, any::<[bool; 2]>(), history).prop_map(
        |(min_peers, [gate, shares_host], history)| {
            let policy = Policy {
                shares_host,
                ..policy(min_peers, gate)
            };
            let mut decision = start(&policy, Memory::default(), false);
            for event in history {
                match event {
                    Event::Observe(observation) => decision.observe(observation),
                    Event::Wait(time) => decision.advance(time),
                    Event::Restart { gate_closed } => {
                        decision = start(&policy, decision.memory(), gate_closed);
                    }
                }
            }
            (decision, policy)
        },
    )
}

/// The snapshot without its countdowns.
fn outcome(decision: &Decision) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut snapshot = decision.snapshot();
    snapshot.detection_left = None;
    if let Stop::Held(seconds) = &mut snapshot.standing.stop {
        *seconds = 0;
    }
    let holds = std::mem::take(&mut snapshot.holds).into_values();
    (snapshot, holds.map(|hold| hold.release).collect::<Vec<_>>())
}

fn the_snapshot_agrees_with_itself(decision: &Decision, policy: &Policy) -> TestCaseResult {
    let now = decision.snapshot();
    let shares_trouble = now.passing && !now.ready;
    prop_assert_eq!(
        now.passing && now.ready,
        if now.shadow {
            now.ready
        } else {
            now.phase == Phase::Serving
        }
    );
    prop_assert!(
        !shares_trouble
            || (policy.min_peers > 0
                && now.peers.is_some()
                && (now.shadow || now.phase == Phase::Unready))
    );
    prop_assert_eq!(
        now.let_go.is_some(),
        matches!(now.phase, Phase::HandingOff | Phase::Drained)
    );
    prop_assert!(!(now.orders.gate.closed && (now.passing || now.shadow)));
    prop_assert!(!now.marks.is_empty() || !(now.phase.is_withdrawn() || now.deferral().is_some()));
    let kubelets = now
        .marks
        .iter()
        .any(|mark| mark.cause.is_signalled_by_kubelet());
    let hands_off = matches!(now.orders.reset, Some(Reset::Counted { .. }))
        || now
            .orders
            .process
            .is_some_and(|order| order != ProcessOrder::Signal(Target::KubeVip));
    prop_assert!(!hands_off || (now.phase == Phase::HandingOff && !now.shadow && !kubelets));
    let mut holder = decision.clone();
    holder.observe(Observation::HoldsAddress(Some(FLOATING)));
    prop_assert!(now.shadow || holder.snapshot().let_go.is_none());
    prop_assert!(now.peer_agents().all(|peer| peer != OWN));
    prop_assert!(!now.orders.unlist.this_member || (now.phase.is_withdrawn() && !now.shadow));
    prop_assert!(!(now.orders.gate.refuses_nodes && now.service.is_listed));
    if policy.min_peers == 0 && policy.gate_lease.is_none() && now.paths.canary_order.is_none() {
        prop_assert_eq!(now.phase.is_withdrawn(), !now.marks.is_empty());
    }
    Ok(())
}

fn nothing_changes_before_the_next_deadline(mut decision: Decision) -> TestCaseResult {
    let before = outcome(&decision);
    let deadline = decision
        .next_deadline()
        .unwrap_or(Duration::from_hours(1000));
    decision.advance(deadline.saturating_sub(Duration::from_nanos(1)));
    prop_assert_eq!(outcome(&decision), before);
    Ok(())
}

fn a_restart_neither_ejects_nor_readmits(decision: &Decision, policy: &Policy) -> TestCaseResult {
    let before = decision.snapshot();
    let stored = serde_json::to_string(&decision.memory())?;
    let mut marks = before.marks.iter();
    // A member that only waits for canaries is about to withdraw, restart or not.
    let awaits_canaries =
        before.blockers == [Blocker::Round] && before.paths.canary_order.is_some();
    // Holds do not outlive the agent, and a final mark that nothing holds waits for no turn.
    let loses_its_turn = policy.min_peers == 0
        && !before.phase.is_withdrawn()
        && matches!(before.standing.stop, Stop::Held(_));
    if before.shadow
        || loses_its_turn
        || awaits_canaries
        || marks.any(|mark| matches!(mark.cause, Cause::Sigterm | Cause::File))
    {
        return Ok(());
    }
    let after = start(
        policy,
        serde_json::from_str(&stored)?,
        before.orders.gate.closed,
    )
    .snapshot();
    prop_assert_eq!(after.marks, before.marks);
    prop_assert_eq!(after.passing && after.ready, before.passing && before.ready);
    Ok(())
}

fn time_alone_releases_every_hold_and_returns_no_member(
    mut decision: Decision,
    limit: Duration,
) -> TestCaseResult {
    decision.observe(Observation::HoldOpened {
        id: "last".into(),
        limit,
        kind: HoldKind::Stop,
    });
    decision.observe(Observation::Stalled(Duration::ZERO));
    // The only member needs no answer to know that it has to return.
    let before = decision.snapshot();
    let withdrawn = before.phase.is_withdrawn() && before.peers != Some(Vec::new());
    decision.advance(limit);
    prop_assert!(decision.snapshot().holds["last"].release.is_some());
    prop_assert!(decision.snapshot().phase.is_withdrawn() || !withdrawn);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    /// One test for all four, since making a history takes far longer than checking it.
    #[test]
    fn after_any_history((decision, policy) in decision(), limit in time()) {
        the_snapshot_agrees_with_itself(&decision, &policy)?;
        nothing_changes_before_the_next_deadline(decision.clone())?;
        a_restart_neither_ejects_nor_readmits(&decision, &policy)?;
        time_alone_releases_every_hold_and_returns_no_member(decision, limit)?;
    }

    #[test]
    fn readings_in_any_order_end_at_the_latest(
        readings in proptest::collection::vec(reading(), 1..8),
    ) {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        let mut latest = readings[0].clone();
        for reading in readings {
            let before = decision.snapshot();
            decision.observe(Observation::Read(Object::Node, reading.clone()));
            if reading.revision < latest.revision {
                prop_assert_eq!(decision.snapshot(), before);
            } else if reading.revision > latest.revision {
                latest = reading;
            }
        }
        if let Some(content) = latest.content {
            prop_assert_eq!(decision.snapshot().marks, Vec::from_iter(content.marks));
        }
    }
}

#[test]
fn the_balancer_has_let_go_after_the_detection_time_and_a_quiet_time() {
    let (second, quiet) = (Duration::from_secs(1), Duration::from_secs(3));
    let seconds_to_let_go = |arrivals: &[u32]| {
        let mut decision = start(&policy(0, false), Memory::default(), false);
        decision.observe(Observation::Sigterm);
        (0..60).find(|now| {
            decision.observe(Observation::Connections(Some(0)));
            let has_let_go = decision.snapshot().phase != Phase::Withdrawing;
            if arrivals.contains(now) {
                decision.observe(Observation::Balancer(Evidence::AnyConnection { quiet }));
            }
            decision.advance(second);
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
fn the_histories_have_every_kind_of_observation() {
    let (events, mut runner) = (event(), TestRunner::deterministic());
    let mut missing: BTreeSet<_> = ObservationKind::VARIANTS.iter().collect();
    for _ in 0..3000 {
        if let Event::Observe(observation) = events.new_tree(&mut runner).unwrap().current() {
            missing.remove(&ObservationKind::from(observation));
        }
    }
    assert!(missing.is_empty(), "never sent: {missing:?}");
}

#[test]
fn each_cause_has_the_same_name_everywhere() {
    for &cause in Cause::VARIANTS {
        assert_eq!(serde_json::json!(cause), <&str>::from(cause));
    }
}
