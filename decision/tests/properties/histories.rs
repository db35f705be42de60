//! Draws policies, observations and whole histories, however unlikely.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use drainward_decision::*;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use strum::VariantArray;

const HOLDS: [HoldKind; 4] = [
    HoldKind::Command,
    HoldKind::Prestop { listener: None },
    HoldKind::Guard,
    HoldKind::Stop,
];
const PEERS: [SocketAddr; 2] = [host(11), host(13)];
pub const OWN: SocketAddr = host(12);
pub const FLOATING: SocketAddr = host(100);

const fn host(last: u8) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, last)), 1)
}

#[derive(Clone, Debug)]
pub enum Event {
    Observe(Observation),
    Wait(Duration),
    Restart { gate_closed: bool },
}

pub fn time() -> impl Strategy<Value = Duration> {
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

pub fn reading() -> impl Strategy<Value = Reading> {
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
                        is_falling: false,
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

pub fn event() -> impl Strategy<Value = Event> {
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

pub fn policy(min_peers: usize, gate: bool) -> Policy {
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

pub fn start(policy: &Policy, memory: Memory, gate_closed: bool) -> Decision {
    Decision::new(policy.clone(), memory, Files::default(), gate_closed)
}

/// A decision after a random history.
pub fn decision() -> impl Strategy<Value = (Decision, Policy)> {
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
