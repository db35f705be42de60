//! One member's controller-manager, a standby on another member, and their Lease.
//!
//! A process that has won the Lease leads until it exits, whatever the Lease says by then. That is
//! the worst case of client-go's 10 s.

use std::net::SocketAddr;
use std::time::Duration;

use drainward_decision::{
    Answer, Component, Decision, Drain, Etcd, Files, HoldKind, LastAgent, LeaderOrder,
    LeaderReport, Memory, Mode, Observation, Policy, Pool, Stage, Standing, Stop,
};
use stateright::{Checker, Model, Property};
use strum::{EnumIter, IntoEnumIterator};

use crate::{assert_holds, search};

const NEVER_TWO: &str = "there are never two leaders";
const TICK: Duration = Duration::from_secs(5);
/// How many processes this member's kubelet starts in one history.
const STARTS: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Holder {
    Nobody,
    /// This member's process of that number.
    Local(u8),
    Standby,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Process {
    leads: bool,
    is_killed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Job {
    /// The agent waits for this process to exit.
    Killing(u8),
    Reporting(LeaderReport),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    decision: Decision,
    job: Option<Job>,
    lease: Holder,
    /// The number of the latest process.
    started: u8,
    local: Option<Process>,
    standby_leads: bool,
    /// A write that the agent has given up on, and the holder that it names.
    late_write: Option<String>,
    ticks_left: u8,
    faults_left: u8,
    has_expired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter)]
enum Action {
    Obey,
    Report,
    Exit,
    Start,
    LocalTries,
    StandbyTries,
    Expire,
    LateWriteLands,
    Tick,
    #[strum(disabled)]
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter)]
enum Fault {
    /// The order fails, or its process does not exit in time.
    Fail,
    LateWrite,
    AgentDies,
    Crash,
    AnotherHold,
}

/// A part of the protocol that is left out, to show that the model finds out why it is needed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    None,
    DoesNotWaitForTheExit,
    WritesWithNoCondition,
}

fn name(holder: Holder) -> String {
    match holder {
        Holder::Nobody => String::new(),
        Holder::Local(number) => format!("a_{number}"),
        Holder::Standby => "b_0".into(),
    }
}

fn peer() -> SocketAddr {
    ([192, 0, 2, 2], 6440).into()
}

/// A new agent, with a forced drain that waits.
fn agent(memory: Memory) -> Decision {
    let policy = Policy {
        member: "a".into(),
        shares_host: true,
        ..Policy::default()
    };
    let mut decision = Decision::new(policy, memory, Files::default(), false);
    decision.observe(Observation::Etcd(Etcd::Absent));
    decision.observe(Observation::Drain(Drain {
        reason: String::new(),
        force: true,
    }));
    hear_peer(&mut decision);
    hold(&mut decision, "first");
    decision
}

fn hold(decision: &mut Decision, id: &str) {
    let (id, limit, kind) = (id.into(), TICK * 10, HoldKind::Command);
    decision.observe(Observation::HoldOpened { id, limit, kind });
}

fn hear_peer(decision: &mut Decision) {
    let (gate, shadow) = (false, false);
    let answer = Answer::Agent(Standing {
        member: "b".into(),
        pool: Pool::In,
        stage: Stage::Staying,
        stop: Stop::No,
        failing: false,
        sheds: false,
        mode: Mode { gate, shadow },
        etcd: None,
        paths: None,
    });
    let (peer, round) = (peer(), 0);
    decision.observe(Observation::Answer {
        peer,
        round,
        answer,
    });
}

impl World {
    /// The order that the agent may begin.
    fn order(&self) -> Option<LeaderOrder> {
        let [order, _] = self.decision.snapshot().orders.leaders;
        order.filter(|_| self.job.is_none())
    }

    fn write(&mut self, holder: &str, flaw: Flaw) {
        if name(self.lease) == holder || flaw == Flaw::WritesWithNoCondition {
            self.lease = Holder::Nobody;
        }
    }

    fn obey(&mut self, flaw: Flaw) -> Option<Job> {
        Some(Job::Reporting(match (self.order()?, &mut self.local) {
            (LeaderOrder::Find, Some(_)) => LeaderReport::Running("a".into()),
            (LeaderOrder::Find, None) => LeaderReport::NotRunning,
            (LeaderOrder::Read, _) => LeaderReport::Holder(name(self.lease)),
            (LeaderOrder::Kill, None) => LeaderReport::Failed(String::new()),
            (LeaderOrder::Kill, Some(process)) => {
                process.is_killed = true;
                if flaw != Flaw::DoesNotWaitForTheExit {
                    return Some(Job::Killing(self.started));
                }
                LeaderReport::Exited
            }
            (LeaderOrder::Free(holder), _) => {
                self.write(&holder, flaw);
                LeaderReport::Freed
            }
        }))
    }

    fn is_alive(&self, number: u8) -> bool {
        self.local.is_some() && self.started == number
    }

    /// `None` if the action cannot happen now.
    fn take(&mut self, action: Action, flaw: Flaw) -> Option<()> {
        let only_if = |holds: bool| holds.then_some(());
        match action {
            Action::Obey => self.job = Some(self.obey(flaw)?),
            Action::Report => {
                let report = match self.job.take()? {
                    Job::Killing(number) if self.is_alive(number) => return None,
                    Job::Killing(_) => LeaderReport::Exited,
                    Job::Reporting(report) => report,
                };
                (self.decision).observe(Observation::Leader(Component::ControllerManager, report));
            }
            Action::Exit => drop(self.local.take_if(|process| process.is_killed)?),
            Action::Start => {
                only_if(self.local.is_none() && self.started < STARTS)?;
                let (leads, is_killed) = (false, false);
                (self.local, self.started) = (Some(Process { leads, is_killed }), self.started + 1);
            }
            Action::LocalTries => {
                only_if(self.lease == Holder::Nobody)?;
                self.local.as_mut()?.leads = true;
                self.lease = Holder::Local(self.started);
            }
            Action::StandbyTries => {
                only_if(self.lease == Holder::Nobody)?;
                (self.lease, self.standby_leads) = (Holder::Standby, true);
            }
            Action::Expire => {
                only_if(matches!(self.lease, Holder::Local(number) if !self.is_alive(number)))?;
                (self.lease, self.has_expired) = (Holder::Nobody, true);
            }
            Action::LateWriteLands => {
                let holder = self.late_write.take()?;
                self.write(&holder, flaw);
            }
            Action::Tick => {
                self.ticks_left = self.ticks_left.checked_sub(1)?;
                self.decision.advance(TICK);
                hear_peer(&mut self.decision);
            }
            Action::Fault(fault) => {
                self.faults_left = self.faults_left.checked_sub(1)?;
                self.suffer(fault)?;
            }
        }
        Some(())
    }

    fn suffer(&mut self, fault: Fault) -> Option<()> {
        let failed = Some(Job::Reporting(LeaderReport::Failed(String::new())));
        match fault {
            Fault::Fail if self.job.is_some() || self.order().is_some() => self.job = failed,
            Fault::Fail => return None,
            Fault::LateWrite => match self.order()? {
                LeaderOrder::Free(holder) => (self.late_write, self.job) = (Some(holder), failed),
                _ => return None,
            },
            Fault::AgentDies => (self.decision, self.job) = (agent(self.decision.memory()), None),
            Fault::Crash => drop(self.local.take()?),
            Fault::AnotherHold => hold(&mut self.decision, "second"),
        }
        Some(())
    }
}

impl Model for Flaw {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let memory = Memory {
            peers: Some([(peer(), LastAgent::Never)].into()),
            ..Memory::default()
        };
        let (leads, is_killed) = (true, false);
        vec![World {
            decision: agent(memory),
            job: None,
            lease: Holder::Local(1),
            started: 1,
            local: Some(Process { leads, is_killed }),
            standby_leads: false,
            late_write: None,
            ticks_left: 2,
            faults_left: 2,
            has_expired: false,
        }]
    }

    fn actions(&self, _: &World, actions: &mut Vec<Action>) {
        actions.extend(Action::iter().chain(Fault::iter().map(Action::Fault)));
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        next.take(action, *self).map(|()| next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(NEVER_TWO, |_, world: &World| {
                !(world.standby_leads && world.local.is_some_and(|process| process.leads))
            }),
            Property::sometimes("the standby leads with no expiry", |_, world: &World| {
                world.standby_leads && !world.has_expired
            }),
            Property::sometimes(
                "it does so after this member won again",
                |_, world: &World| {
                    let is_unharmed = !world.has_expired && world.faults_left == 2;
                    world.standby_leads && is_unharmed && world.started == STARTS
                },
            ),
        ]
    }
}

#[test]
fn never_two_leaders_with_kills_that_fail_late_writes_and_agents_that_die() {
    assert_holds(&search(Flaw::None));
}

#[test]
fn without_the_wait_for_the_exit_or_the_writes_condition_there_are_two() {
    for flaw in [Flaw::DoesNotWaitForTheExit, Flaw::WritesWithNoCondition] {
        assert!(search(flaw).discovery(NEVER_TWO).is_some());
    }
}
