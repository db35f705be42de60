//! The real decision, with each distinct state numbered and each step computed once.

use std::net::SocketAddr;
use std::time::Duration;

use drainward_decision::{
    Answer, CanaryResults, Cause, Content, Decision, Etcd, Evidence, Files, HoldKind, Landing,
    LastAgent, LetGo, Memory, Mode, Object, Observation, Phase, Policy, Pool, Probe, Reading,
    Release, Revision, Snapshot, Stage, Standing, Stop,
};
use stateright::util::HashableHashMap;

/// One check interval. The model's clock has no finer steps.
pub const TICK: Duration = Duration::from_secs(1);
const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Id(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marked {
    Never,
    Planned,
    Final,
    NoLonger,
}

/// An [`Answer`] that is cheap to copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Heard {
    Agent {
        pool: Pool,
        stage: Stage,
        stop: Stop,
    },
    NoAgent(Probe),
    Silent(Probe),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Tick,
    /// Each state of the Node has a later version than the one before it.
    Read(Marked),
    Blind,
    Probe(Probe),
    /// `current` says that the question followed the latest announcement.
    Hear {
        peer: usize,
        heard: Heard,
        current: bool,
    },
    Hold(u8),
    /// The hold of `drain --wait`.
    Command(u8),
    /// Which members' etcds run, as its own etcd sees it.
    Etcd([bool; 3]),
    /// Canaries can be used.
    Endpoint,
    /// The ordered canaries go round the members that are in the pool.
    Canaries {
        pool: [bool; 3],
    },
    Restart {
        gate_closed: bool,
    },
}

/// What the world can see of an agent.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Seen {
    pub phase: Phase,
    pub passing: bool,
    pub gate_closed: bool,
    pub deferred: bool,
    pub says: Heard,
    pub release: Option<Release>,
    pub let_go: Option<LetGo>,
    pub wants_canaries: bool,
    pub wants_etcd: bool,
    /// No peer's answer lets it go, and at least one peer is unknown to it.
    pub in_the_dark: bool,
}

/// What the snapshot leaves out of a peer's last answer.
#[derive(Clone, Copy, Default)]
struct LastAnswer {
    stop: Option<Stop>,
    in_round: bool,
}

pub struct Agents {
    policy: Policy,
    states: Vec<(Decision, [LastAnswer; 3])>,
    seen: Vec<Seen>,
    // These maps hash faster than std's.
    ids: HashableHashMap<Decision, Id>,
    steps: HashableHashMap<(Id, Input), (Id, bool)>,
}

impl Agents {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            states: Vec::new(),
            seen: Vec::new(),
            // These maps hash faster than std's.
            ids: HashableHashMap::new(),
            steps: HashableHashMap::new(),
        }
    }

    fn start(&self, member: usize, memory: Memory, gate_closed: bool) -> Decision {
        let member = NAMES[member].into();
        let policy = Policy {
            member,
            ..self.policy.clone()
        };
        Decision::new(policy, memory, Files::default(), gate_closed)
    }

    /// An agent that knows its peers, and has yet to probe its apiserver.
    pub fn first(&mut self, member: usize) -> Id {
        let others = (0..3).filter(|other| *other != member);
        let memory = Memory {
            peers: Some(
                others
                    .map(|peer| (address(peer), LastAgent::Never))
                    .collect(),
            ),
            ..Memory::default()
        };
        self.number(self.start(member, memory, false), Default::default())
    }

    pub fn seen(&self, id: Id) -> Seen {
        self.seen[id.0 as usize]
    }

    /// The next state, and whether the agent announced on the way.
    pub fn step(&mut self, member: usize, id: Id, input: Input) -> (Id, bool) {
        if let Some(known) = self.steps.get(&(id, input)) {
            return *known;
        }
        let (mut decision, mut answers) = self.states[id.0 as usize].clone();
        match input {
            Input::Tick => decision.advance(TICK),
            Input::Restart { gate_closed } => {
                decision = self.start(member, decision.memory(), gate_closed);
            }
            Input::Read(marked) => {
                decision.observe(Observation::Read(Object::Node, reading(marked)));
            }
            Input::Endpoint => decision.observe(endpoint()),
            Input::Canaries { pool } => {
                decision.observe(canaries(member, pool, &decision.snapshot()));
            }
            Input::Blind => decision.observe(Observation::Blind(Object::Node)),
            Input::Probe(probe) => decision.observe(Observation::Probe {
                probe,
                took: Duration::ZERO,
            }),
            Input::Hear {
                peer,
                heard,
                current,
            } => {
                let stop = match heard {
                    Heard::Agent { stop, .. } => Some(stop),
                    Heard::NoAgent(_) | Heard::Silent(_) => None,
                };
                answers[peer] = LastAnswer {
                    stop,
                    in_round: current,
                };
                decision.observe(Observation::Answer {
                    peer: address(peer),
                    round: if current { 0 } else { u64::MAX },
                    answer: self.answer(peer, heard),
                });
            }
            Input::Hold(ticks) => decision.observe(hold(HoldKind::Stop, ticks)),
            Input::Command(ticks) => decision.observe(hold(HoldKind::Command, ticks)),
            Input::Etcd(running) => decision.observe(etcd(member, running)),
        }
        // A count takes far less than a tick.
        if decision.snapshot().orders.count.is_some() {
            decision.observe(Observation::Connections(Some(0)));
        }
        let announced = decision.reset_ids();
        for answer in &mut answers {
            answer.in_round &= !announced;
        }
        let next = (self.number(decision, answers), announced);
        self.steps.insert((id, input), next);
        next
    }

    fn answer(&self, peer: usize, heard: Heard) -> Answer {
        match heard {
            Heard::Agent { pool, stage, stop } => Answer::Agent(Standing {
                member: NAMES[peer].into(),
                pool,
                stage,
                stop,
                failing: false,
                sheds: false,
                etcd: self.policy.shares_host.then_some(peer as u64),
                paths: None,
                mode: Mode {
                    gate: self.policy.gate_lease.is_some(),
                    shadow: false,
                },
            }),
            Heard::NoAgent(probe) => Answer::NoAgent(probe),
            Heard::Silent(probe) => Answer::Silent(probe),
        }
    }

    /// The decision holds all that `answers` does, so it alone tells states apart.
    fn number(&mut self, decision: Decision, answers: [LastAnswer; 3]) -> Id {
        if let Some(id) = self.ids.get(&decision) {
            return *id;
        }
        let now = decision.snapshot();
        let Standing {
            pool, stage, stop, ..
        } = now.standing;
        let id = Id(self.seen.len().try_into().expect("fewer than 2^32 states"));
        self.seen.push(Seen {
            phase: now.phase,
            passing: now.passing,
            gate_closed: now.orders.gate.closed,
            deferred: now.deferral().is_some(),
            says: Heard::Agent { pool, stage, stop },
            release: now.holds.values().find_map(|hold| hold.release),
            let_go: now.let_go,
            wants_canaries: now.paths.canary_order.is_some(),
            wants_etcd: now.orders.polls.etcd.is_zero(),
            in_the_dark: is_in_the_dark(&now, answers),
        });
        self.ids.insert(decision.clone(), id);
        self.states.push((decision, answers));
        id
    }
}

/// Its port is the member's index.
fn address(member: usize) -> SocketAddr {
    ([192, 0, 2, 2], member.try_into().expect("three members")).into()
}

fn is_in_the_dark(now: &Snapshot, answers: [LastAnswer; 3]) -> bool {
    let mut is_any_unknown = false;
    for peer in now.peers.iter().flatten() {
        let LastAnswer { stop, in_round } = answers[usize::from(peer.address.port())];
        let outlasts = |stop| {
            Standing {
                stop,
                ..now.standing.clone()
            }
            .outlasts(&now.standing)
        };
        if peer.member.is_none() || stop.is_none_or(outlasts) {
            if in_round && (peer.pool, peer.stage) == (Pool::In, Stage::Staying) {
                return false;
            }
            is_any_unknown |= !in_round || peer.pool == Pool::Unknown;
        }
    }
    is_any_unknown
}

fn hold(kind: HoldKind, ticks: u8) -> Observation {
    let (id, limit) = (String::new(), TICK * ticks.into());
    Observation::HoldOpened { id, limit, kind }
}

fn etcd(member: usize, running: [bool; 3]) -> Observation {
    let id = member as u64;
    let others = (0..)
        .zip(running)
        .filter(|(other, _)| *other != id)
        .collect();
    Observation::Etcd(if running[member] {
        Etcd::Voter { id, others }
    } else {
        Etcd::Absent
    })
}

fn endpoint() -> Observation {
    Observation::Balancer(Evidence::Endpoint(vec![[192, 0, 2, 1].into()]))
}

/// Some evidence that delays the let-go.
pub fn new_connection() -> Observation {
    Observation::Balancer(Evidence::AnyConnection { quiet: TICK * 5 })
}

fn canaries(from: usize, pool: [bool; 3], now: &Snapshot) -> Observation {
    let count = now.paths.canary_order.map_or(0, |order| order.count);
    let landing = |member: usize| {
        if member == from {
            Landing::Here(None)
        } else {
            Landing::Elsewhere(Some(address(member)))
        }
    };
    let members = (0..3).filter(|member| pool[*member]).cycle();
    let mut landings: Vec<_> = members.take(count).map(landing).collect();
    landings.resize(count, Landing::Lost);
    Observation::Balancer(Evidence::Canaries(CanaryResults {
        listens: true,
        id: 0,
        landings,
        refused: 0,
    }))
}

fn reading(marked: Marked) -> Reading {
    let cause = match marked {
        Marked::Planned => Some(Cause::Cordon),
        Marked::Final => Some(Cause::NodeDeleting),
        Marked::Never | Marked::NoLonger => None,
    };
    Reading {
        name: String::new(),
        revision: Revision {
            read: 1,
            version: marked as u64,
        },
        content: Some(Content {
            uid: Some(String::new()),
            marks: cause.into_iter().map(Into::into).collect(),
            ..Content::default()
        }),
    }
}
