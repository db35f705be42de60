//! One real decision, driven as the agent's loop drives it.
//!
//! `polls` and `senses` make its observations, and must show it no more than a real agent can see.
//! `effects` obeys its orders.

mod effects;
mod polls;
mod senses;

use std::time::Duration;

use drainward_decision::{
    BalancerPolicy, Decision, Files, HandoffPolicy, LetGo, Memory, Observation, ObservationKind,
    Policy, Snapshot,
};

pub use effects::Gate;
pub use senses::Packet;

use crate::{Cluster, Event, NEVER, Time, duration, millis};

pub const HOLD: &str = "stop";
/// A failover this recent may have come after the last canaries.
pub const NEWS_DELAY: Time = 750;
/// From a hold's release until its stop.
const RELEASE_DELAY: Time = 10;

#[derive(Clone)]
pub struct Agent {
    member: usize,
    decision: Decision,
    pub snapshot: Snapshot,
    /// The decision has changed since `snapshot` was taken.
    is_stale: bool,
    clock: Time,
    /// When time alone may next change the snapshot.
    deadline: Time,
    frozen_until: Option<Time>,
    pub due: Time,
    observed: u64,
    polls: polls::Polls,
    senses: senses::Senses,
    effects: effects::Effects,
    /// Its last line in the trace.
    said: String,
}

impl Agent {
    pub fn memory(&self) -> Memory {
        self.decision.memory()
    }

    fn advance(&mut self, now: Time) {
        let elapsed = duration(now - std::mem::replace(&mut self.clock, now));
        if self.frozen_until.take().is_some() {
            self.tell(now, Observation::Stalled(elapsed));
        } else if !elapsed.is_zero() {
            self.decision.advance(elapsed);
        }
        (self.is_stale, self.due) = (true, now);
    }

    fn is_frozen(&self, now: Time) -> bool {
        self.frozen_until > Some(now)
    }

    fn tell(&mut self, now: Time, observation: Observation) {
        if !self.is_frozen(now) {
            self.advance(now);
        }
        self.observed |= 1 << ObservationKind::from(&observation) as u32;
        self.decision.observe(observation);
    }

    /// Runs every task that is due, until none has more to tell.
    fn run(&mut self, cluster: &mut Cluster) {
        let now = cluster.now;
        if self.frozen_until.is_some() {
            self.advance(now);
            self.see_lapse(cluster);
        }
        if self.deadline <= now {
            self.advance(now);
        }
        loop {
            if self.is_stale {
                self.publish(cluster);
            }
            let due = [self.poll(cluster), self.sense(cluster), self.obey(cluster)];
            if !self.is_stale {
                self.due = due.into_iter().fold(self.deadline, Time::min);
                return;
            }
        }
    }

    fn publish(&mut self, cluster: &mut Cluster) {
        let (now, index) = (cluster.now, self.member);
        let had_let_go = self.snapshot.let_go.is_some();
        (self.snapshot, self.is_stale) = (self.decision.snapshot(), false);
        self.deadline = (self.decision.next_deadline()).map_or(NEVER, |left| now + millis(left));
        cluster.record.observed |= std::mem::take(&mut self.observed);
        if let Some(how) = self.snapshot.let_go.filter(|_| !had_let_go) {
            cluster.record_let_go(index, how);
        }
        if let Some(stop) = &mut cluster.members[index].stop
            && stop.release.is_none()
            && let Some(release) = self.snapshot.holds.get(HOLD).and_then(|hold| hold.release)
        {
            (stop.release, stop.due) = (Some(release), now + RELEASE_DELAY);
        }
        if cluster.is_traced {
            let says = self.summary();
            if std::mem::replace(&mut self.said, says.clone()) != says {
                cluster.note(Event::Agent(index, says));
            }
        }
    }

    fn summary(&self) -> String {
        let now = &self.snapshot;
        let gate = (now.orders.gate.closed).then(|| self.refused_sources());
        let rows = now.paths.rows.iter().map(|row| {
            let (source, role, means) = (row.source, row.role, row.means);
            let facts = [
                row.monitor
                    .map(|(what, every)| format!(" {what:?}/{every:?}")),
                row.retry.map(|retry| format!(" {retry:?}")),
                row.let_go.map(|how| format!(" {how:?}")),
            ];
            let facts: String = facts.into_iter().flatten().collect();
            format!("<{source} {role:?} {means:?}{facts}>")
        });
        let parts = [
            Some(format!("{} {:?}", now.phase, now.standing.pool)),
            (!now.passing).then(|| "fails its check".into()),
            now.let_go.map(|how| format!("{how:?}")),
            gate.map(|sources| format!("gate closed to {sources:?}")),
            (now.orders.gate.refuses_nodes).then(|| "and to nodes".into()),
            (!now.blockers.is_empty()).then(|| format!("{:?}", now.blockers)),
            now.orders.process.map(|order| format!("{order:?}")),
            Some(rows.collect()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Cluster {
    pub(crate) fn start_agent(&mut self, index: usize) {
        self.kill_agent(index);
        let (Some(settings), member) = (self.world.agents, &self.members[index]) else {
            return;
        };
        if member.is_off() {
            return;
        }
        let policy = Policy {
            member: format!("cp{index}"),
            min_peers: settings.min_peers,
            balancer: BalancerPolicy {
                monitor: settings.told,
                node_proxies: settings.node_proxies,
                ..BalancerPolicy::default()
            },
            handoff: HandoffPolicy {
                service_margin: Duration::from_secs(5),
                sheds: true,
                ..HandoffPolicy::default()
            },
            has_node: true,
            shares_host: self.world.is_stacked,
            hold_timeout: Duration::from_mins(5),
            gate_lease: settings.gate.then_some(duration(effects::LEASE)),
            ..Policy::default()
        };
        let (memory, gate_closed) = (member.memory.clone(), member.gate.is_closed(self.now));
        let decision = Decision::new(policy, memory, self.files(index), gate_closed);
        let mut agent = Box::new(Agent {
            member: index,
            snapshot: decision.snapshot(),
            decision,
            is_stale: true,
            clock: self.now,
            deadline: self.now,
            frozen_until: None,
            due: self.now,
            observed: 0,
            polls: polls::Polls::default(),
            senses: senses::Senses::default(),
            effects: effects::Effects::default(),
            said: String::new(),
        });
        // The lookup of the endpoint races with the first probe.
        if self.world.seed % 2 == 1 {
            agent.find_endpoint(self);
        }
        self.members[index].agent = Some(agent);
        let service = self.world.service;
        self.tell(index, Observation::ServicePolicy(service.has_policy));
        self.tell(index, Observation::RightToLeave(service.leave()));
        self.show_node(index);
        self.open_hold(index);
    }

    pub(crate) fn kill_agent(&mut self, index: usize) {
        if let Some(mut agent) = self.members[index].agent.take() {
            agent.close_canaries(self);
            let member = &mut self.members[index];
            // The real agent stores it before each snapshot.
            member.memory = agent.memory();
            member.gate.stop_renewing(self.now);
            member.node.unlists_until = self.now + 60_000;
        }
    }

    pub(crate) fn freeze_agent(&mut self, index: usize, length: Time) {
        let (now, member) = (self.now, &mut self.members[index]);
        if let Some(agent) = &mut member.agent {
            agent.advance(now);
            agent.frozen_until = Some(now + length);
            member.gate.stop_renewing(now);
        }
    }

    pub(crate) fn files(&self, index: usize) -> Files {
        Files {
            drain: self.members[index].has_drain_file.then(String::new),
            shadow: None,
        }
    }

    /// What the command that holds a stop does, also after the agent has restarted.
    pub(crate) fn open_hold(&mut self, index: usize) {
        if let Some(stop) = self.members[index].stop {
            let (id, kind) = (HOLD.into(), stop.kind);
            let limit = duration(stop.due.saturating_sub(self.now + 50));
            self.tell(index, Observation::HoldOpened { id, limit, kind });
        }
    }

    pub fn tell(&mut self, index: usize, observation: Observation) {
        if let Some(agent) = &mut self.members[index].agent {
            agent.tell(self.now, observation);
        }
    }

    pub(crate) fn run_agent(&mut self, index: usize) {
        let now = self.now;
        let agent = (self.members[index].agent).take_if(|agent| agent.due <= now);
        if let Some(mut agent) = agent {
            match agent.frozen_until {
                Some(thaw) if thaw > now => agent.due = thaw,
                _ => agent.run(self),
            }
            self.members[index].agent = Some(agent);
        }
    }

    fn record_let_go(&mut self, index: usize, how: LetGo) {
        let now = self.now;
        let could_know = (self.balancers.iter()).all(|one| now > one.last_failover + NEWS_DELAY);
        let is_false = how == LetGo::Seen && self.is_in_a_pool(index) && could_know;
        self.record.false_seen += u32::from(is_false);
        self.record.let_go.push(how);
        let server = self.balancers.first().map(|one| one.servers[index]);
        if let Some(server) = server.filter(|server| !server.is_up) {
            self.record.longest_lag = self.record.longest_lag.max(now - server.went_down);
        }
    }
}
