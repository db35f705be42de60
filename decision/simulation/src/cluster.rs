//! Runs a world. Each part says when it is next due, and time jumps to the first of those.

use std::fmt::Write;

use drainward_decision::{Memory, Pool, Release, Snapshot};

use crate::apiserver::Process;
use crate::balancer::RunningBalancer;
use crate::clients::RunningClients;
use crate::floating::FloatingAddress;
use crate::member::Member;
use crate::risk::Risk;
use crate::service::RunningService;
use crate::{Event, Members, NEVER, Path, Record, Time, World};

#[derive(Clone)]
pub struct Cluster {
    pub world: World,
    pub now: Time,
    pub record: Record,
    /// Record what the agents say, which takes time.
    pub is_traced: bool,
    pub(crate) random: fastrand::Rng,
    pub(crate) members: Vec<Member>,
    pub(crate) balancers: Vec<RunningBalancer>,
    pub(crate) service: RunningService,
    pub(crate) floating: FloatingAddress,
    pub(crate) clients: RunningClients,
    pub(crate) risk: Risk,
}

impl Cluster {
    /// The apiservers are ready, and the agents have just started.
    pub fn new(world: World) -> Self {
        let mut random = fastrand::Rng::with_seed(world.seed);
        let balancers = world.balancers.iter().enumerate().map(|(index, spec)| {
            let mut balancer = RunningBalancer::new(index, *spec, world.members, world.absent);
            balancer.reload(0, &mut random);
            balancer
        });
        let mut cluster = Self {
            now: 0,
            record: Record::default(),
            is_traced: false,
            members: vec![Member::default(); world.members],
            balancers: balancers.collect(),
            service: RunningService::new(Members::first(world.members).less(world.absent)),
            floating: FloatingAddress {
                holder: world.floating.map(|_| 0),
                moves_at: None,
            },
            clients: RunningClients::new(&world, random.fork()),
            risk: Risk::default(),
            random,
            world,
        };
        for member in 0..cluster.members.len() {
            if cluster.world.absent.has(member) {
                cluster.enter(member, Process::Off, None);
            }
            cluster.start_agent(member);
        }
        cluster
    }

    /// Does all that is due next, unless `limit` comes first.
    pub fn step(&mut self, limit: Time) {
        let members = self.members.iter().map(|member| {
            let agent = member.agent.as_ref().map_or(NEVER, |agent| agent.due);
            member.host_due().min(agent)
        });
        let due = members.chain(self.balancers.iter().map(|balancer| balancer.due));
        let others =
            (self.service.due.min(self.clients.due)).min(self.floating.moves_at.unwrap_or(NEVER));
        let now = due.fold(limit.min(others), Time::min).max(self.now);
        if (self.balancers.first()).is_some_and(|balancer| balancer.pool.is_empty()) {
            self.record.empty_for += now - self.now;
        }
        self.now = now;
        for index in 0..self.members.len() {
            if self.members[index].host_due() <= now {
                self.run_host(index);
            }
        }
        for index in 0..self.balancers.len() {
            if self.balancers[index].due <= now {
                self.run_balancer(index);
            }
        }
        if self.service.due <= now {
            self.run_service();
        }
        if self.floating.moves_at.is_some_and(|at| at <= now) {
            self.move_address(None);
        }
        if self.clients.due <= now {
            self.run_clients();
        }
        (0..self.members.len()).for_each(|index| self.run_agent(index));
    }

    pub(crate) fn note(&mut self, event: Event) {
        self.record.events.push((self.now, event));
    }

    pub fn run(&mut self, seconds: u64) {
        self.run_ms(seconds * 1000);
    }

    pub fn run_ms(&mut self, time: Time) {
        let end = self.now + time;
        while self.now < end {
            self.step(end);
        }
    }

    /// Returns the milliseconds that it took.
    #[track_caller]
    pub fn run_until(&mut self, most_seconds: u64, done: impl Fn(&Self) -> bool) -> Time {
        let (start, end) = (self.now, self.now + most_seconds * 1000);
        while !done(self) {
            assert!(
                self.now < end,
                "not within {most_seconds} s: {}",
                self.describe()
            );
            self.step(end);
        }
        self.now - start
    }

    pub fn has_waiting_stop(&self) -> bool {
        self.members.iter().any(|member| member.stop.is_some())
    }

    /// Runs until no stop is waiting.
    #[track_caller]
    pub fn finish_stops(&mut self) {
        self.run_until(400, |cluster| !cluster.has_waiting_stop());
    }

    /// Whether every agent takes itself and all its peers to be in the pool.
    pub fn agents_count_on_everyone(&self) -> bool {
        self.snapshots().all(|now| {
            let mut peers = now.peers.iter().flatten();
            now.standing.pool == Pool::In && peers.all(|peer| peer.pool == Pool::In)
        })
    }

    pub fn lost(&self) -> u64 {
        self.record.lost_connections + self.record.lost_writes
    }

    /// The members that the first balancer sends new connections to.
    pub fn pool(&self) -> Vec<usize> {
        self.pool_of(Path::Balancer(0)).into()
    }

    /// Whether a balancer that has clients sends them to this member.
    pub fn is_in_a_pool(&self, member: usize) -> bool {
        (self.balancers.iter()).any(|one| one.spec.clients.exist() && one.pool.has(member))
    }

    /// Moves the first balancer's next check of a member.
    pub fn check_in(&mut self, member: usize, time: Time) {
        self.balancers[0].servers[member].next_check = self.now + time;
        self.balancers[0].due = self.now;
    }

    #[track_caller]
    pub fn agent(&self, member: usize) -> &Snapshot {
        self.snapshot(member).expect("a running agent")
    }

    pub(crate) fn snapshot(&self, member: usize) -> Option<&Snapshot> {
        Some(&self.members[member].agent.as_ref()?.snapshot)
    }

    fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        (0..self.members.len()).filter_map(|member| self.snapshot(member))
    }

    /// What the member's state file holds.
    pub fn memory(&self, member: usize) -> Memory {
        let member = &self.members[member];
        (member.agent.as_ref()).map_or_else(|| member.memory.clone(), |agent| agent.memory())
    }

    /// How the member's last hold ended.
    pub fn release(&self, member: usize) -> Option<Release> {
        self.members[member].release
    }

    /// One line for each event, and for each run of requests that could be expected to fail.
    pub fn timeline(&self) -> String {
        let mut text = String::new();
        let losses = self
            .risk
            .losses
            .chunk_by(|one, next| next.failed < one.failed + 1000);
        let mut losses = losses.peekable();
        let end = (NEVER, Event::Action(crate::Action::AwaitStops));
        for (time, event) in self.record.events.iter().chain([&end]) {
            while let Some(run) = losses.next_if(|run| run[0].failed < *time) {
                let (first, length) = (run[0].failed, run[run.len() - 1].failed - run[0].failed);
                let (s, ms, path) = (first / 1000, first % 1000, run[0].path);
                let sum: f64 = run.iter().map(|loss| loss.share).sum();
                let _ = writeln!(
                    text,
                    "{s:4}.{ms:03} LOST {sum:.2} in {length} ms, first by {path:?}"
                );
            }
            let _ = match (time / 1000, time % 1000, event) {
                _ if *time == NEVER => break,
                (s, ms, Event::Agent(member, says)) => {
                    writeln!(text, "{s:4}.{ms:03}     cp{member} {says}")
                }
                (s, ms, event) => writeln!(text, "{s:4}.{ms:03} {event:?}"),
            };
        }
        text
    }

    pub fn describe(&self) -> String {
        let record = Record {
            events: Vec::new(),
            ..self.record.clone()
        };
        let mut text = format!("{}at {} ms: {record:?}\n", self.timeline(), self.now);
        for now in self.snapshots() {
            let (name, pool) = (&now.standing.member, now.standing.pool);
            let _ = writeln!(
                text,
                "{name} is {}, {pool:?}: {:?}",
                now.phase,
                now.reasons()
            );
        }
        text
    }
}
