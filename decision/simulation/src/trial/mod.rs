//! Runs a world with agents and without, and judges the agents.
//!
//! The two runs share their warm-up and their clients. Without agents, each held stop comes at the
//! moment at which the agents let it go. So the runs differ only by what the agents do.

mod drains;
mod left_out;
mod losses;
mod oracle;

use std::fmt;

use drains::Drains;
use drainward_decision::Reset;
use losses::Losses;

use crate::apiserver::Process;
use crate::{Action, Cluster, Event, Record, Time, World};

/// How often the judges look at what changes slowly.
const SAMPLE: Time = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FaultKind {
    /// Clients lost more with agents than without.
    LostMore,
    /// A held stop cost clients, in a world that allows better.
    StopLost,
    /// An agent reset a request that would have been answered.
    ResetRequest,
    /// An agent shed clients that their balancer would send straight back.
    ShedInPool,
    /// `drained` was said while a path still had the member.
    DrainedInPool,
    /// `drained` was still said long after a path had taken the member back.
    DrainedTakenBack,
    /// `drained` was said with a client's connection open.
    DrainedWithClient,
    /// A drain that the world allows did not end in time.
    DrainTooSlow,
    /// A drain that the world allows was called stuck.
    BalancerBlamed,
    /// A drain that the world does not allow gave no cause in time.
    NoCause,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub at: Time,
    pub detail: String,
}

impl FaultKind {
    pub fn judgement(self) -> &'static str {
        match self {
            Self::LostMore | Self::StopLost | Self::ResetRequest | Self::ShedInPool => "losses",
            Self::DrainedInPool | Self::DrainedTakenBack | Self::DrainedWithClient => "drained",
            Self::DrainTooSlow | Self::BalancerBlamed | Self::NoCause => "ending",
        }
    }
}

/// The first fault of each kind, in the order in which they were found.
#[derive(Default)]
struct Faults(Vec<Fault>);

impl Faults {
    fn add(&mut self, kind: FaultKind, at: Time, detail: impl FnOnce() -> String) {
        if self.0.iter().all(|fault| fault.kind != kind) {
            let detail = detail();
            self.0.push(Fault { kind, at, detail });
        }
    }
}

/// Each run's `record` begins with the history. It has the pools over time, and the losses.
pub struct Trial {
    pub with: Cluster,
    pub without: Cluster,
    faults: Faults,
    losses: Losses,
    drains: Drains,
    events_seen: usize,
    losses_seen: usize,
    next_sample: Time,
}

impl Trial {
    pub fn run(world: &World) -> Self {
        Self::play(world, false)
    }

    /// The same, with what the agents say in the record.
    pub fn trace(world: &World) -> Self {
        Self::play(world, true)
    }

    pub fn faults(&self) -> &[Fault] {
        &self.faults.0
    }

    pub fn has(&self, kind: FaultKind) -> bool {
        self.faults().iter().any(|fault| fault.kind == kind)
    }

    /// How many held stops had to lose nothing, and how many holds had to end in time.
    pub fn demands(&self) -> (usize, usize) {
        (self.losses.judged_stops, self.drains.judged_holds)
    }

    fn play(world: &World, is_traced: bool) -> Self {
        let mut with = Cluster::new(world.clone());
        with.run_ms(world.warm_up());
        (with.record, with.is_traced) = (Record::default(), is_traced);
        with.risk = crate::risk::Risk::default();
        for (path, _) in world.paths() {
            with.note(Event::Pool(path, with.pool_of(path)));
        }
        let mut without = with.clone();
        without.world.agents = None;
        for member in 0..world.members {
            without.kill_agent(member);
            without.members[member].gate = crate::agent::Gate::default();
        }
        let mut trial = Self {
            faults: Faults::default(),
            losses: Losses::new(world),
            drains: Drains::new(world),
            events_seen: 0,
            losses_seen: 0,
            next_sample: 0,
            with,
            without,
        };
        for (wait, action) in &world.history {
            trial.run_for(*wait);
            trial.act(*action);
        }
        trial.act(Action::AwaitStops);
        trial.run_for(world.aftermath());
        trial.without.run_ms(trial.with.now - trial.without.now);
        (trial.losses).conclude(&trial.with, &trial.without, &mut trial.faults);
        trial
    }

    fn run_for(&mut self, time: Time) {
        let end = self.with.now + time;
        while self.with.now < end {
            self.with.step(end);
            self.watch();
        }
    }

    fn act(&mut self, action: Action) {
        if action != Action::AwaitStops {
            self.without.run_ms(self.with.now - self.without.now);
            left_out::even_out(&self.with, &mut self.without);
            self.with.act(action);
            return self.watch();
        }
        while self.with.has_waiting_stop() {
            self.with.step(crate::NEVER);
            self.watch();
        }
    }

    fn watch(&mut self) {
        while let Some((_, event)) = self.with.record.events.get(self.events_seen).cloned() {
            self.events_seen += 1;
            // `drain --wait` fails at once if the member is stuck as its hold opens.
            if matches!(event, Event::Action(_)) {
                self.next_sample = 0;
            }
            self.repeat_without_agents(&event);
            self.losses.see(&event, &self.with, &mut self.faults);
            self.drains.see(&event, &self.with);
        }
        self.drains.check_drained(&self.with, &mut self.faults);
        // What is left out may last for less than a sample, as a pulse does.
        let losses = self.with.risk.losses.len();
        if std::mem::replace(&mut self.losses_seen, losses) != losses {
            self.losses.sample(&self.with);
        }
        if self.next_sample <= self.with.now {
            self.next_sample = self.with.now + SAMPLE;
            self.losses.sample(&self.with);
            self.drains.check_holds(&self.with, &mut self.faults);
        }
    }

    fn repeat_without_agents(&mut self, event: &Event) {
        let (with, without) = (&self.with, &mut self.without);
        match *event {
            Event::Action(action) => {
                if !action.opens_hold() {
                    without.act(action);
                }
            }
            // A stop comes before the checks and the clients of its millisecond.
            Event::HoldEnded(member, kind, _) => {
                without.run_ms((with.now - without.now).saturating_sub(1));
                without.copy_last_requests(with);
                without.now = with.now;
                without.go_ahead(member, kind);
                without.step(with.now);
            }
            Event::Apiserver(_, Process::Closing) => {
                without.run_ms((with.now - without.now).saturating_sub(1));
                return without.copy_last_requests(with);
            }
            // The earlier restart would otherwise meet other clients, and other actions.
            Event::Resetting(member, Reset::Streams, _) => {
                without.run_ms(with.now - without.now);
                if without.members[member].apiserver.process == Process::Closing {
                    without.exit(member);
                }
            }
            _ => return,
        }
        left_out::even_out(with, without);
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.with.world, self.with.timeline())?;
        for (name, run) in [("with", &self.with), ("without", &self.without)] {
            let (expected, drawn) = (run.expected_loss(), &run.record.lost_by_path);
            writeln!(
                f,
                "lost {name} agents: {drawn:?}; {expected:.2} requests expected"
            )?;
        }
        for Fault { kind, at, detail } in self.faults() {
            writeln!(f, "{kind:?} at {}.{:03}: {detail}", at / 1000, at % 1000)?;
        }
        Ok(())
    }
}
