//! Checks promises 1 to 3 and 6 on the real decision, in every order of events that a scenario
//! allows. `docs/internals/promises.md` states what the model assumes.
//!
//! This model has three members and no handoff. [`one_member`] has the handoff, and
//! [`leaders`] the move of a leader.

mod agents;
mod leaders;
mod one_member;
mod scenarios;
mod world;

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Mutex;
use std::time::Duration;

use stateright::{Checker, HasDiscoveries, Model, Property};

use agents::{Agents, Input, Marked, Seen, TICK};
use drainward_decision::{
    BalancerPolicy, HandoffPolicy, LetGo, Method, Monitor, Phase, Policy, Probe, Release, Timeouts,
};
use world::{Action, FALL, Fault, Hidden, LEASE, Member, RISE, Step, World};

const NEVER_EARLY: &str = "promise 6: a member that was let go is out of the pool";
const KEEPS_QUORUM: &str = "promise 6: two members of three are never both called safe to stop";
const NEVER_EMPTY: &str = "promise 1: enough members pass, and are in the pool";

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
struct Scenario {
    /// How many members have only just become ready.
    newcomers: usize,
    /// The members that can be marked.
    marked: &'static [usize],
    /// What happens first in every history.
    opening: &'static [Action],
    faults: &'static [Fault],
    /// How many faults one history may have.
    budget: u8,
    /// For how many ticks an answer is believed. The second tick costs ten times the states.
    belief: u32,
    min_peers: usize,
    gate: bool,
    /// Final marks and released holds come true.
    stops: bool,
    canaries: bool,
    /// Each member runs an etcd.
    etcd: bool,
    hidden: Hidden,
    /// The fall and the rise that the agents were told.
    told: (u8, u8),
}

/// Stands for a late answer from either peer.
const LATE: Fault = Fault::AskLate(0);

const PLAIN: Scenario = Scenario {
    newcomers: 0,
    marked: &[0, 1, 2],
    opening: &[],
    faults: &[],
    budget: 1,
    belief: 1,
    min_peers: 1,
    gate: false,
    stops: false,
    canaries: false,
    etcd: false,
    hidden: Hidden::Nothing,
    told: (FALL, RISE),
};

struct Cluster {
    scenario: Scenario,
    agents: Mutex<Agents>,
}

impl Cluster {
    fn new(scenario: Scenario) -> Self {
        let policy = Policy {
            member: String::new(),
            min_peers: scenario.min_peers,
            balancer: BalancerPolicy {
                // With their margins, two checks then take exactly two ticks.
                monitor: Monitor {
                    interval: Some(Duration::from_millis(875)),
                    fall: Some(scenario.told.0.into()),
                    rise: Some(scenario.told.1.into()),
                    timeout: Some(Duration::from_millis(250)),
                },
                may_miss_checks: true,
                ..BalancerPolicy::default()
            },
            handoff: HandoffPolicy {
                method: Method::None,
                ..HandoffPolicy::default()
            },
            shares_host: scenario.etcd && scenario.hidden != Hidden::Etcd,
            hold_timeout: TICK,
            gate_lease: scenario.gate.then(|| TICK * LEASE.into()),
            timeouts: Timeouts {
                errors: TICK,
                forbidden: TICK,
                round: TICK,
                answer: TICK * scenario.belief,
                rescue: TICK,
                watch: Duration::ZERO,
                idle_canary: TICK,
                canary_evidence: TICK * 2,
                retries: Duration::ZERO,
                ignored_checks: None,
            },
            ..Policy::default()
        };
        Self {
            scenario,
            agents: Mutex::new(Agents::new(policy)),
        }
    }

    fn step<'a>(&self, world: World, agents: &'a mut Agents) -> Step<'a> {
        let Scenario {
            gate,
            stops,
            hidden,
            etcd,
            ..
        } = self.scenario;
        Step {
            world,
            agents,
            gate,
            stops,
            hidden,
            etcd,
        }
    }

    fn count(&self, world: &World, holds: impl Fn(&Member, &Seen) -> bool) -> usize {
        let agents = self.agents.lock().expect("no earlier panic");
        let members = world.members.iter();
        members
            .filter(|member| holds(member, &agents.seen(member.agent)))
            .count()
    }

    fn can_suffer(&self, fault: Fault, index: usize, member: &Member) -> bool {
        match fault {
            Fault::Uncordon => member.marked == Marked::Planned && member.hold.is_none(),
            Fault::Reload => member.streak > 0,
            Fault::Delete | Fault::HeldStop => {
                member.marked == Marked::Never && self.scenario.marked.contains(&index)
            }
            Fault::Partition => !member.cut_off,
            Fault::Restart | Fault::KillAgent => true,
            Fault::Crash => member.apiserver_runs,
            Fault::AskLate(_) | Fault::PowerOff => false,
            Fault::Hold | Fault::Command => member.is_marked() && member.hold.is_none(),
        }
    }
}

impl Model for Cluster {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let mut agents = self.agents.lock().expect("no earlier panic");
        let world = World {
            members: [0, 1, 2].map(|member| Member::new(agents.first(member))),
            late: None,
            faults_left: self.scenario.budget,
            excused: false,
            flapped: false,
            rescued: false,
            broke_quorum: false,
        };
        let mut step = self.step(world, &mut agents);
        for member in 0..3 {
            step.tell(member, Input::Read(Marked::Never));
            step.tell(member, Input::Probe(Probe::Ready));
            if self.scenario.canaries {
                step.tell(member, Input::Endpoint);
            }
            if member < 3 - self.scenario.newcomers {
                (0..RISE).for_each(|_| step.tell(member, Input::Tick));
                step.world.members[member].in_pool = true;
            }
        }
        if self.scenario.etcd {
            // A peer whose agent was never heard is taken to have none.
            step.take(Action::Ask(0, 1));
            step.take(Action::Ask(1, 0));
        }
        step.take(Action::Deliver);
        for action in self.scenario.opening {
            step.take(*action);
        }
        vec![step.world]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        let agents = self.agents.lock().expect("no earlier panic");
        actions.push(Action::Tick);
        actions.extend(world.late.map(|_| Action::Deliver));
        let faults = if world.faults_left > 0 {
            self.scenario.faults
        } else {
            &[]
        };
        for (index, member) in world.members.iter().enumerate() {
            if !member.agent_runs {
                let has_power = member.apiserver_runs || !member.cut_off;
                actions.extend(has_power.then_some(Action::StartAgent(index)));
                continue;
            }
            if member.marked == Marked::Never && self.scenario.marked.contains(&index) {
                actions.push(Action::Cordon(index));
            }
            let release = agents.seen(member.agent).release;
            let may_stop =
                release.is_some() || (member.marked == Marked::Final && member.hold.is_none());
            actions.extend(
                (self.scenario.stops && may_stop && member.apiserver_runs)
                    .then_some(Action::Stop(index)),
            );
            actions.extend(member.cut_off.then_some(Action::Heal(index)));
            let possible = faults
                .iter()
                .filter(|fault| self.can_suffer(**fault, index, member));
            actions.extend(possible.map(|fault| Action::Fault(*fault, index)));
            // An announcement discards what was heard before it, so the unmarked need not ask.
            if member.is_marked() {
                actions.extend(member.watching.then_some(Action::StaleRead(index)));
                for peer in (0..3).filter(|peer| *peer != index) {
                    actions.push(Action::Ask(index, peer));
                    if faults.contains(&LATE) && world.late.is_none() {
                        actions.push(Action::Fault(Fault::AskLate(peer), index));
                    }
                }
            }
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut agents = self.agents.lock().expect("no earlier panic");
        let mut step = self.step(world.clone(), &mut agents);
        step.take(action);
        (step.world != *world).then_some(step.world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut all = vec![
            Property::always(NEVER_EMPTY, |cluster: &Self, world| {
                let Scenario {
                    gate, min_peers, ..
                } = cluster.scenario;
                let serves =
                    |member: &Member, seen: &Seen| member.in_pool && member.passes(seen, gate);
                world.excused || cluster.count(world, serves) >= min_peers
            }),
            Property::always(
                "promise 2: no marked member flaps back",
                |_, world: &World| !world.flapped,
            ),
            Property::always(
                "promise 3: a hold releases by its deadline",
                |cluster: &Self, world| {
                    let wedged = |member: &Member, seen: &Seen| {
                        member.agent_runs && member.hold == Some(0) && seen.release.is_none()
                    };
                    cluster.count(world, wedged) == 0
                },
            ),
            Property::always(NEVER_EARLY, |cluster: &Self, world| {
                let early = |member: &Member, seen: &Seen| {
                    member.agent_runs && member.in_pool && seen.let_go.is_some()
                };
                cluster.count(world, early) == 0
            }),
            Property::sometimes("as many go as may", |cluster: &Self, world: &World| {
                let Scenario {
                    marked, min_peers, ..
                } = cluster.scenario;
                let spare = match (cluster.scenario.etcd, cluster.scenario.hidden) {
                    (false, _) | (_, Hidden::Etcd) => 3 - min_peers,
                    _ => usize::from(world.members.iter().all(|one| one.apiserver_runs)),
                };
                let may = marked.len().min(spare);
                cluster.count(world, |_, seen| seen.phase == Phase::Drained) == may
                    && cluster.count(world, |_, seen| seen.deferred) == marked.len() - may
            }),
        ];
        if self.scenario.faults.contains(&Fault::Crash) {
            all.push(Property::sometimes(
                "a member returns",
                |_, world: &World| world.rescued,
            ));
        }
        if self.scenario.stops {
            all.push(Property::sometimes(
                "a stop happens, and is covered",
                |_, world: &World| {
                    !world.excused && world.members.iter().any(|member| !member.apiserver_runs)
                },
            ));
        }
        if self.scenario.etcd {
            all.push(Property::always(KEEPS_QUORUM, |_, world: &World| {
                !world.broke_quorum
            }));
        }
        if self.scenario.etcd
            && !(self.scenario.opening).contains(&Action::Fault(Fault::PowerOff, 2))
        {
            all.push(Property::sometimes(
                "a member is called safe to stop",
                |_, world: &World| world.members.iter().any(|member| member.called_safe),
            ));
        }
        if self.scenario.canaries {
            all.push(Property::sometimes(
                "it is seen",
                |cluster: &Self, world| {
                    cluster.count(world, |_, seen| seen.let_go == Some(LetGo::Seen)) > 0
                },
            ));
        }
        if self.scenario.faults.contains(&Fault::Hold) {
            all.push(Property::sometimes(
                "a hold expires",
                |cluster: &Self, world| {
                    cluster.count(world, |_, seen| seen.release == Some(Release::Deadline)) > 0
                },
            ));
        }
        all
    }
}

fn search<M>(model: M) -> impl Checker<M>
where
    M: Model + Send + Sync + 'static,
    M::State: Hash + Clone + PartialEq + Send + Sync,
    M::Action: Clone + PartialEq,
{
    let checker = model.checker().finish_when(HasDiscoveries::AnyFailures);
    checker.spawn_bfs().join()
}

/// Fails with a history that breaks a property.
fn assert_holds<M>(checker: &impl Checker<M>)
where
    M: Model,
    M::State: Debug + Clone + PartialEq,
    M::Action: Debug + Clone + PartialEq,
{
    let (states, depth) = (checker.unique_state_count(), checker.max_depth());
    println!("{states} states, depth {depth}");
    for (name, path) in checker.discoveries() {
        let expectation = checker.model().property(name).expectation;
        let failed = expectation.discovery_is_failure();
        assert!(!failed, "{name} is broken by {:?}", path.into_actions());
    }
    checker.assert_properties();
}

fn verify(scenario: Scenario) {
    assert_holds(&search(Cluster::new(scenario)));
}

fn refute(promise: &'static str, scenario: Scenario) {
    let path = search(Cluster::new(scenario))
        .discovery(promise)
        .expect("a counterexample");
    println!("{promise} is broken by {:?}", path.into_actions());
}
