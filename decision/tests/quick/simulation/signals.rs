//! What the agent's tasks would observe, at the pace at which they would.

use std::time::Duration;

use super::agent::name;
use super::balancer::SOURCE;
use super::member::Apiserver;
use super::{Checks, Cluster, Time};
use crate::{
    Answer, Check, CheckKind, Content, Evidence, Object, Observation, Order, Phase, Probe, Reading,
    Roster, Stage,
};

/// A peer that is silent costs the timeouts of both its agent and its apiserver.
const SILENCE: Time = 4500;
/// An apiserver's entry in the Endpoints outlives it by this much at most.
const DELISTED_AFTER: Time = 25_000;

#[derive(Clone, Default)]
struct Question {
    round: u64,
    /// When the answer arrives, or else when to ask again.
    due: Time,
    /// The pause is the idle one, which ends when the member has something to do.
    is_idle: bool,
    answer: Option<Answer>,
}

#[derive(Default)]
pub struct Signals {
    next_probe: Time,
    next_count: Time,
    reads: u64,
    roster: Roster,
    questions: Vec<Question>,
    /// Connections from the balancer's address that have yet to be reported.
    pub accepted: u32,
    pub refused: u32,
}

impl Signals {
    pub fn new(members: usize) -> Self {
        Self {
            questions: vec![Question::default(); members],
            ..Self::default()
        }
    }
}

impl Cluster {
    fn signals(&mut self, index: usize) -> &mut Signals {
        &mut self.members[index]
            .agent
            .as_mut()
            .expect("a running agent")
            .signals
    }

    pub(super) fn send_signals(&mut self, index: usize) {
        let Some(agent) = &self.members[index].agent else {
            return;
        };
        let (now, next_probe, next_count) =
            (self.now, agent.signals.next_probe, agent.signals.next_count);
        if agent.deadline <= now {
            self.step(index, None);
        }
        if next_probe <= now {
            let (probe, took) = (self.members[index].probe(), Duration::ZERO);
            self.tell(index, Observation::Probe { probe, took });
            let pause = Time::try_from(self.agent(index).poll_interval.as_millis()).unwrap_or(0);
            self.signals(index).next_probe = now + pause;
            self.read_roster(index);
            self.verify_peers(index);
        }
        if self.agent(index).wants_node_read {
            self.read_node(index);
        }
        if next_count <= now || self.agent(index).phase == Phase::Withdrawing {
            self.signals(index).next_count = now + 250;
            self.count_connections(index);
        }
        for peer in (0..self.members.len()).filter(|peer| *peer != index) {
            self.ask(index, peer);
        }
        self.send_canaries(index);
    }

    pub(super) fn read_node(&mut self, index: usize) {
        let member = &mut self.members[index];
        let Some(agent) = member.agent.as_mut().filter(|_| !member.is_blind) else {
            return;
        };
        agent.signals.reads += 1;
        let marks = member.node_marks.iter().map(|cause| (*cause).into());
        let reading = Reading {
            name: name(index),
            order: Order {
                read: agent.signals.reads,
                version: 0,
            },
            content: Some(Content {
                uid: Some(name(index)),
                marks: marks.collect(),
                ..Content::default()
            }),
        };
        self.tell(index, Observation::Read(Object::Node, reading));
    }

    fn read_roster(&mut self, index: usize) {
        let others = self
            .members
            .iter()
            .enumerate()
            .filter(|(peer, _)| *peer != index);
        let is_delisted =
            |state| matches!(state, Apiserver::Off(since) if since + DELISTED_AFTER <= self.now);
        let roster: Roster = others
            .map(|(peer, member)| (name(peer), is_delisted(member.apiserver)))
            .collect();
        if roster != self.signals(index).roster || self.agent(index).peers.is_none() {
            self.signals(index).roster = roster.clone();
            self.tell(index, Observation::Roster(Some(roster)));
        }
    }

    fn verify_peers(&mut self, index: usize) {
        if self.agent(index).verifies_peers {
            let is_well = |peer: &usize| {
                let (me, peer) = (&self.members[index], &self.members[*peer]);
                peer.probe() == Probe::Ready && !(peer.is_slow || peer.is_cut_off || me.is_cut_off)
            };
            let well = (0..self.members.len()).filter(is_well).map(name).collect();
            self.tell(index, Observation::WellPeers(well));
        }
    }

    fn count_connections(&mut self, index: usize) {
        let signals = self.signals(index);
        let (accepted, refused) = (
            std::mem::take(&mut signals.accepted),
            std::mem::take(&mut signals.refused),
        );
        let now = self.agent(index);
        if !now.phase.is_withdrawn() {
            return;
        }
        let knows_the_source = now.balancer.client_sources.contains(&SOURCE.into());
        let count = self.clients.sessions_on(index);
        if now.phase != Phase::Drained && now.connections != Some(count) {
            self.tell(index, Observation::Connections(count));
        }
        if accepted > 0 && knows_the_source {
            let (count, within) = (accepted, super::duration(super::TICK));
            self.tell(
                index,
                Observation::Balancer(Evidence::Accepted { count, within }),
            );
        }
        if refused > 0 {
            self.tell(index, Observation::Balancer(Evidence::Refused(refused)));
        }
    }

    fn ask(&mut self, index: usize, peer: usize) {
        let (now, round) = (self.now, self.agent(index).round);
        let is_busy = !self.agent(index).idle;
        let question = &mut self.signals(index).questions[peer];
        if question.round == round && question.due > now && !(question.is_idle && is_busy) {
            return;
        }
        let Some(answer) = question.answer.take().filter(|_| question.round == round) else {
            let (me, other) = (&self.members[index], &self.members[peer]);
            let (answer, delay) = match &other.agent {
                _ if me.is_cut_off
                    || other.is_cut_off
                    || matches!(other.apiserver, Apiserver::Off(_)) =>
                {
                    (Answer::Silent(Probe::NoAnswer), SILENCE)
                }
                Some(agent) => (Answer::Agent(agent.snapshot.standing.clone()), 0),
                None if other.agent_hangs => (Answer::Silent(other.probe()), SILENCE),
                None => (Answer::NoAgent(other.probe()), 0),
            };
            let (due, answer) = (now + delay, Some(answer));
            self.signals(index).questions[peer] = Question {
                round,
                due,
                is_idle: false,
                answer,
            };
            return;
        };
        self.tell(
            index,
            Observation::Answer {
                peer: name(peer),
                round,
                answer,
            },
        );
        let snapshot = self.agent(index);
        let is_in = snapshot
            .peers
            .iter()
            .flatten()
            .any(|one| one.address == name(peer) && one.pool == crate::Pool::In);
        let is_idle = snapshot.idle && is_in;
        let pause = match snapshot.standing.stage {
            Stage::Announced => 50,
            _ if is_idle => 3000,
            _ => 1000,
        };
        let question = &mut self.signals(index).questions[peer];
        (question.due, question.is_idle) = (now + pause, is_idle);
    }

    /// The balancer's check of one member, if it is due.
    pub(super) fn check(&mut self, index: usize) {
        let checks = self.setup.checks;
        if self.balancer.servers[index].next_check > self.now || checks == Checks::Nothing {
            return;
        }
        let member = &self.members[index];
        let agent_passes = member
            .agent
            .as_ref()
            .is_some_and(|agent| agent.snapshot.passing);
        let (is_running, is_gated) = (
            member.apiserver == Apiserver::Running,
            member.gate_closed_until > self.now,
        );
        let (passed, kind) = match checks {
            Checks::SidePort | Checks::SidePortWithState => {
                (agent_passes, Some(CheckKind::Answered("http")))
            }
            _ if is_gated => (false, Some(CheckKind::Refused)),
            Checks::Gate => (is_running, is_running.then_some(CheckKind::Handshake)),
            Checks::GateOverTls => {
                let watches = |agent: &super::agent::Agent| {
                    agent
                        .snapshot
                        .balancer
                        .tls_check_sources
                        .contains(&SOURCE.into())
                };
                let is_seen = is_running && member.agent.as_ref().is_some_and(watches);
                (is_running, is_seen.then_some(CheckKind::Tls { bytes: 500 }))
            }
            _ => (is_running, None),
        };
        let reported =
            (checks == Checks::SidePortWithState).then(|| self.balancer.state(index, passed));
        self.balancer.record_check(index, passed, self.now);
        if is_gated {
            self.note_refusal(index);
        } else if let Some(agent) = &mut self.members[index].agent {
            agent.signals.accepted += u32::from(passed && checks == Checks::GateOverTls);
        }
        if let Some(kind) = kind {
            let check = Check {
                source: SOURCE,
                kind,
                age: Duration::ZERO,
                reported,
            };
            self.tell(index, Observation::Balancer(Evidence::Check(check)));
        }
    }
}
