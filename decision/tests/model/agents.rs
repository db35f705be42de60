//! The real decision, with each distinct state numbered and each step computed once.

use std::collections::HashMap;
use std::time::Duration;

use crate::{
    Answer, CanaryResults, Cause, Content, Decision, Evidence, Files, HoldKind, Landing, LetGo,
    Memory, Object, Observation, Order, Phase, Policy, Pool, Probe, Reading, Release, Stage,
    Standing,
};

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
        must_stop: bool,
        held_seconds: Option<u32>,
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
    /// No peer's answer lets it go, and at least one peer is unknown to it.
    pub in_the_dark: bool,
}

pub struct Agents {
    policy: Policy,
    states: Vec<(Decision, Seen)>,
    ids: HashMap<Decision, Id>,
    steps: HashMap<(Id, Input), (Id, bool)>,
}

impl Agents {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            states: Vec::new(),
            ids: HashMap::new(),
            steps: HashMap::new(),
        }
    }

    fn start(&self, member: usize, memory: Memory, gate_closed: bool) -> Decision {
        let member = NAMES[member].into();
        let policy = Policy {
            member,
            ..self.policy.clone()
        };
        Decision::new(policy, memory, Files::default(), gate_closed).expect("a valid start")
    }

    /// An agent that knows its peers, and has yet to probe its apiserver.
    pub fn first(&mut self, member: usize) -> Id {
        let mut decision = self.start(member, Memory::default(), false);
        let others = NAMES.iter().filter(|name| **name != NAMES[member]);
        let roster = others.map(|name| ((*name).into(), false)).collect();
        decision
            .observe(Observation::Roster(Some(roster)))
            .expect("a valid step");
        self.number(decision)
    }

    pub fn seen(&self, id: Id) -> Seen {
        self.states[id.0 as usize].1
    }

    /// The next state, and whether the agent announced on the way.
    pub fn step(&mut self, member: usize, id: Id, input: Input) -> (Id, bool) {
        if let Some(known) = self.steps.get(&(id, input)) {
            return *known;
        }
        let mut decision = self.states[id.0 as usize].0.clone();
        let outcome = match input {
            Input::Tick => decision.advance(TICK),
            Input::Restart { gate_closed } => {
                decision = self.start(member, decision.memory(), gate_closed);
                Ok(())
            }
            Input::Read(marked) => {
                decision.observe(Observation::Read(Object::Node, reading(marked)))
            }
            Input::Endpoint => decision.observe(Observation::Balancer(Evidence::Endpoint(vec![
                [192, 0, 2, 1].into(),
            ]))),
            Input::Canaries { pool } => {
                let count = decision
                    .balancer
                    .canaries
                    .order
                    .map_or(0, |order| order.count);
                decision.observe(Observation::Balancer(Evidence::Canaries(canaries(
                    member, pool, count,
                ))))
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
            } => decision.observe(Observation::Answer {
                peer: NAMES[peer].into(),
                round: if current { 0 } else { u64::MAX },
                answer: self.answer(peer, heard),
            }),
            Input::Hold(ticks) => decision.observe(Observation::HoldOpened {
                id: String::new(),
                limit: TICK * ticks.into(),
                kind: HoldKind::Stop,
            }),
        };
        outcome.expect("a valid step");
        // These counts have no bound, and only their changes matter.
        let announced = std::mem::take(&mut decision.round) != 0;
        let canaries = &mut decision.balancer.canaries;
        canaries.last_id = 0;
        canaries.order.iter_mut().for_each(|order| order.id = 0);
        let next = (self.number(decision), announced);
        self.steps.insert((id, input), next);
        next
    }

    fn answer(&self, peer: usize, heard: Heard) -> Answer {
        match heard {
            Heard::Agent {
                pool,
                stage,
                must_stop,
                held_seconds,
            } => Answer::Agent(Standing {
                member: NAMES[peer].into(),
                pool,
                stage,
                must_stop,
                held_seconds,
                failing: false,
                sheds: false,
                gate: self.policy.gate_lease.is_some(),
                shadow: false,
            }),
            Heard::NoAgent(probe) => Answer::NoAgent(probe),
            Heard::Silent(probe) => Answer::Silent(probe),
        }
    }

    fn number(&mut self, decision: Decision) -> Id {
        if let Some(id) = self.ids.get(&decision) {
            return *id;
        }
        let now = decision.snapshot();
        let Standing {
            pool,
            stage,
            must_stop,
            held_seconds,
            ..
        } = now.standing;
        let peers = decision.peers.all.values();
        let judged: Vec<_> = peers
            .filter(|peer| {
                peer.standing()
                    .is_none_or(|peer| peer.outlasts(&now.standing))
            })
            .map(|peer| peer.in_round.then(|| peer.judge(decision.judge())))
            .collect();
        let seen = Seen {
            phase: now.phase,
            passing: now.passing,
            gate_closed: now.gate_closed,
            deferred: now.deferral.is_some(),
            says: Heard::Agent {
                pool,
                stage,
                must_stop,
                held_seconds,
            },
            release: now.holds.values().find_map(|hold| hold.release),
            let_go: now.let_go,
            wants_canaries: now.balancer.canary_order.is_some(),
            in_the_dark: !judged.contains(&Some((Pool::In, Stage::Staying)))
                && judged
                    .iter()
                    .any(|peer| matches!(peer, None | Some((Pool::Unknown, _)))),
        };
        let id = Id(self
            .states
            .len()
            .try_into()
            .expect("fewer than 2^32 states"));
        self.ids.insert(decision.clone(), id);
        self.states.push((decision, seen));
        id
    }
}

fn canaries(from: usize, pool: [bool; 3], count: usize) -> CanaryResults {
    let landing = |member: usize| {
        if member == from {
            Landing::Here(None)
        } else {
            Landing::Elsewhere(Some(NAMES[member].into()))
        }
    };
    let members = (0..3).filter(|member| pool[*member]).cycle();
    let mut landings: Vec<_> = members.take(count).map(landing).collect();
    landings.resize(count, Landing::Lost);
    CanaryResults {
        listens: true,
        id: 0,
        landings,
        refused: 0,
    }
}

fn reading(marked: Marked) -> Reading {
    let cause = match marked {
        Marked::Planned => Some(Cause::Cordon),
        Marked::Final => Some(Cause::NodeDeleting),
        Marked::Never | Marked::NoLonger => None,
    };
    Reading {
        name: String::new(),
        order: Order {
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
