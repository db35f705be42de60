//! One real decision, driven as the agent's loop drives it.

use std::time::Duration;

use super::balancer::ENDPOINT;
use super::member::HOLD;
use super::{Cluster, Time, duration};
use crate::{Decision, Evidence, Files, LetGo, Observation, Policy, Pool, Snapshot};

/// A failover this recent may have come after the last canaries.
const NEWS_DELAY: Time = 750;

pub struct Agent {
    decision: Decision,
    pub snapshot: Snapshot,
    clock: Time,
    /// When time alone may next change the snapshot.
    pub deadline: Time,
    pub signals: super::signals::Signals,
}

impl Agent {
    pub fn counts_on_everyone(&self) -> bool {
        let mut peers = self.snapshot.peers.iter().flatten();
        self.snapshot.standing.pool == Pool::In && peers.all(|peer| peer.pool == Pool::In)
    }
}

pub fn name(member: usize) -> String {
    format!("cp{member}")
}

impl Cluster {
    pub(super) fn start_agent(&mut self, index: usize) {
        let (setup, member) = (&self.setup, &mut self.members[index]);
        let policy = Policy {
            member: name(index),
            min_peers: setup.min_peers,
            monitor: setup.told,
            has_node: true,
            sheds: true,
            hold_timeout: Duration::from_mins(5),
            gate_lease: setup.has_gate().then_some(Duration::from_secs(20)),
            ..Policy::default()
        };
        let gate_closed = member.gate_closed_until > self.now;
        let decision = Decision::new(policy, member.memory.clone(), Files::default(), gate_closed);
        let decision = decision.expect("a valid start");
        member.agent = Some(Agent {
            snapshot: decision.snapshot(),
            decision,
            clock: self.now,
            deadline: self.now,
            signals: super::signals::Signals::new(setup.members),
        });
        self.tell(
            index,
            Observation::Balancer(Evidence::Endpoint(vec![ENDPOINT])),
        );
        self.read_node(index);
        self.open_hold(index);
    }

    /// What the command that holds a stop does, also after the agent has restarted.
    pub(super) fn open_hold(&mut self, index: usize) {
        if let Some(stop) = self.members[index].stop {
            let (limit, kind) = (duration(stop.deadline.saturating_sub(self.now)), stop.kind);
            self.tell(
                index,
                Observation::HoldOpened {
                    id: HOLD.into(),
                    limit,
                    kind,
                },
            );
        }
    }

    pub(super) fn tell(&mut self, index: usize, observation: Observation) {
        self.step(index, Some(observation));
    }

    pub(super) fn step(&mut self, index: usize, observation: Option<Observation>) {
        let (now, member) = (self.now, &mut self.members[index]);
        let Some(agent) = &mut member.agent else {
            return;
        };
        if agent.clock < now {
            let elapsed = duration(now - std::mem::replace(&mut agent.clock, now));
            agent.decision.advance(elapsed).expect("a valid step");
        }
        if let Some(observation) = observation {
            agent.decision.observe(observation).expect("a valid step");
        }
        let left = agent
            .decision
            .next_deadline()
            .unwrap_or(Duration::from_mins(1));
        agent.deadline = now + Time::try_from(left.as_millis()).unwrap_or(60_000);
        let before = std::mem::replace(&mut agent.snapshot, agent.decision.snapshot());
        if before.memory != agent.snapshot.memory {
            member.memory = agent.snapshot.memory.clone();
        }
        if let Some(how) = agent.snapshot.let_go.filter(|_| before.let_go.is_none()) {
            let (record, server) = (&mut self.record, &self.balancer.servers[index]);
            record.let_go.push(how);
            let could_know = now > self.balancer.last_failover + NEWS_DELAY;
            record.false_seen +=
                u32::from(how == LetGo::Seen && self.balancer.has(index) && could_know);
            if !server.is_up {
                record.longest_lag = record.longest_lag.max(now - server.went_down);
            }
        }
        let begins_to_shed = agent.snapshot.shed.is_some() && !agent.snapshot.standing.sheds;
        member.follow_gate(now);
        if begins_to_shed && self.clients.sessions_on(index) > 0 {
            self.record.shed_by.push(index);
            self.record.shed_in_pool += u32::from(self.balancer.has(index));
            self.clients.disconnect(index);
            self.tell(index, Observation::Shedding);
        }
    }
}
