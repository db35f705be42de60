//! The state machine. This file takes observations and time, and its siblings have the rules.

/// A method would borrow all of `self`, and the table could not be changed beside it.
macro_rules! path_inputs {
    ($self:ident) => {
        $crate::paths::PathInputs {
            policy: &$self.policy,
            peers: &$self.peers,
            peer_inputs: $crate::peer::PeerInputs {
                policy: &$self.policy,
                timing: $self.paths.timing,
                shadow: $self.is_shadow(),
            },
            need: $self.gate_need(),
            is_hurried: $self.is_hurried(),
            concern: $self.concern(),
            is_passing: $self.is_passing(),
            is_ailing: $self.readiness.is_ailing(),
            state: $self.state,
            pods: $self.pods(),
        }
    };
}

mod clients;
mod drain;
mod etcd;
mod joining;
mod leadership;
mod service;
mod sickness;
mod views;
mod withdrawal;

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::handoff::{HandoffStep, Restarts};
use crate::holds::Holds;
use crate::leaders::Leaders;
use crate::marks::Marks;
use crate::object::Tracked;
use crate::paths::Paths;
use crate::peer::{Peer, PeerInputs};
use crate::peers::Peers;
use crate::phase::{Intent, State};
use crate::quorum::LocalEtcd;
use crate::readiness::{Health, Readiness};
use crate::shedding::Shedding;
use crate::timers::{Timer, Timers};
use crate::{
    Answer, Evidence, Files, HoldKind, Landing, LastAgent, LetGo, Memory, Object, Observation,
    Phase, Policy, Pool, Prestop, Probe, ServiceView,
};

/// One member's whole state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Decision {
    policy: Policy,
    state: State,
    timers: Timers<Timer>,
    marks: Marks,
    readiness: Readiness,
    peers: Peers,
    etcd: LocalEtcd,
    /// Counts announcements, so that an answer to an earlier one is recognised.
    round: u64,
    holds: Holds,
    paths: Paths,
    service: ServiceView,
    restarts: Restarts,
    leaders: Leaders,
    address: Address,
    streams: Streams,
    shedding: Shedding,
    /// A hold was released, so its stop may come at any moment.
    released: bool,
    /// A guard was evicted, and the Node has not been read since.
    awaits_node: bool,
    gate_closed: bool,
}

/// Where the cluster's floating address is, if it has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Address {
    Elsewhere,
    Here(SocketAddr),
    /// It has just moved away, and connections to it remain on this host.
    Left(SocketAddr),
}

/// The streams of an apiserver that has closed its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Streams {
    MayRemain,
    Ended,
}

impl Decision {
    /// Starts from what an earlier agent left: its memory, and a gate that may still be closed.
    pub fn new(policy: Policy, memory: Memory, files: Files, gate_closed: bool) -> Self {
        let mut timers = Timers::default();
        if memory.shed_lately {
            // The decision has no clock, so a restart begins the whole cooldown again.
            Shedding::start_cooldown(&mut timers);
        }
        let how = if memory.withdrawal.let_go_seen {
            LetGo::Seen
        } else {
            LetGo::Assumed
        };
        let state = match memory.withdrawal.withdrawn {
            Some(Phase::Withdrawing) => State::Withdrawing {
                connections: 0,
                is_final_count: false,
            },
            Some(Phase::HandingOff) => {
                // Some connections are taken to remain until they are counted.
                State::HandingOff {
                    how,
                    connections: 1,
                    step: HandoffStep::Waiting,
                }
            }
            Some(Phase::Drained) => State::Drained(how),
            _ => State::Staying(Intent::None),
        };
        // The last agent may have taken the member out of the Service a moment ago.
        let is_leaving = matches!(state, State::Withdrawing { .. } | State::HandingOff { .. });
        timers.run_while(
            Timer::ServiceMargin,
            is_leaving,
            policy.handoff.service_margin,
        );
        // The last agent's verdict stands, so that a restart during a stall ejects nobody.
        let health = match (memory.health.ready, memory.health.unready) {
            (true, _) => Health::Ready,
            (false, true) => Health::Unready,
            (false, false) => Health::NeverReady,
        };
        let mut decision = Self {
            paths: Paths::new(&policy, &memory, state.let_go()),
            restarts: Restarts::remembering(&memory.restarts, &mut timers),
            marks: Marks {
                node: Tracked::remembering(memory.node),
                pod: Tracked::remembering(memory.pod),
                command: memory.command,
                files,
                sigterm: false,
                prestop: memory.prestop,
                logind: memory.logind,
            },
            readiness: Readiness {
                health,
                last: None,
                is_joining: false,
            },
            peers: Peers::remembering(memory.peers),
            etcd: LocalEtcd::new(policy.shares_host),
            round: 0,
            holds: Holds::default(),
            service: ServiceView {
                has_policy: memory.service_policy.then_some(true),
                ..ServiceView::default()
            },
            leaders: Leaders::default(),
            address: Address::Elsewhere,
            streams: Streams::MayRemain,
            shedding: Shedding::default(),
            released: memory.withdrawal.released,
            awaits_node: false,
            policy,
            state,
            timers,
            gate_closed,
        };
        if decision.policy.gate_lease.is_some() && !gate_closed {
            decision.see_open_gate();
        }
        decision.settle();
        decision
    }

    pub fn observe(&mut self, observation: Observation) {
        let was_shadow = self.is_shadow();
        self.take(observation);
        if self.is_shadow() != was_shadow {
            // A withdrawal in shadow mode was never announced in earnest, so it does not carry over.
            (self.state, self.released) = (State::Staying(Intent::None), false);
        }
        self.settle();
    }

    pub fn advance(&mut self, elapsed: Duration) {
        let shows_checks = (self.readiness.last)
            .is_some_and(|probe| !matches!(probe, Probe::Refused | Probe::NoAnswer));
        self.paths.advance(elapsed, shows_checks);
        self.timers.advance(elapsed);
        self.holds.advance(elapsed);
        for peer in self.peers.all.values_mut() {
            peer.advance(elapsed);
        }
        self.settle();
    }

    /// How long until time alone may change the snapshot.
    pub fn next_deadline(&self) -> Option<Duration> {
        let peers = self
            .peers
            .all
            .values()
            .filter_map(|peer| peer.timers.next());
        let holds = self.holds.waiting();
        let last_turns = holds
            .clone()
            .filter_map(|left| left.checked_sub(self.last_turn()));
        let now = path_inputs!(self);
        let all = (self.timers.next().into_iter().chain(peers))
            .chain(self.paths.deadlines(&now))
            .chain(holds)
            .chain(last_turns);
        all.filter(|left| !left.is_zero()).min()
    }

    /// For the model: zeroes the ids of rounds and canary orders, which would otherwise make every
    /// state a new one. Says whether a round has begun since the last call.
    pub fn reset_ids(&mut self) -> bool {
        let canaries = &mut self.paths.canaries;
        canaries.last_id = 0;
        canaries.order.iter_mut().for_each(|order| order.id = 0);
        std::mem::take(&mut self.round) != 0
    }

    /// Applies every rule, after each observation and each passing of time. Each rule reads only
    /// what those before it have settled.
    fn settle(&mut self) {
        self.readiness.follow(&self.timers);
        self.follow_joining(None);
        if (self.holds).follow_annotations(&self.marks, self.policy.hold_timeout) {
            self.verify_for_a_new_hold();
        }
        self.follow_marks();
        self.gate_closed = self.wants_gate_closed();
        self.paths.follow(&path_inputs!(self));
        let before = (self.phase(), self.concern(), self.gate_need());
        self.follow_drain();
        self.follow_leaders();
        let urgency = (self.holds.waiting().count(), self.released);
        self.released |= self.holds.release(self.hold_inputs()) && self.marks.any();
        if urgency != (self.holds.waiting().count(), self.released) {
            // A stop that is no longer held is more urgent, which the rules above have yet to see.
            return self.settle();
        }
        self.follow_clients();
        self.follow_sickness();
        self.age_etcd_reading();
        if before != (self.phase(), self.concern(), self.gate_need()) {
            self.paths.follow(&path_inputs!(self));
        }
    }

    fn take(&mut self, observation: Observation) {
        match observation {
            Observation::Probe { probe, took } => {
                // The stop that the hook let go ahead is over.
                let ended = self.marks.probe(probe);
                self.released &= ended.is_none_or(|hook| hook.follows_a_release);
                self.restarts.see_probe(probe);
                self.leaders.see_probe(probe);
                self.follow_port(probe);
                (self.readiness).observe(probe, took, &self.policy.timeouts, &mut self.timers);
            }
            Observation::Read(object, reading) => {
                if object == Object::Node && reading.revision.read > self.marks.node.reads() {
                    self.awaits_node = false;
                }
                self.marks.read(object, reading);
            }
            Observation::Blind(object) => self.marks.tracked(object).go_blind(),
            Observation::Files(files) => self.marks.files = files,
            Observation::Drain(drain) => self.marks.drain(drain),
            Observation::Resume { force } => self.resume(force),
            Observation::AnotherCluster => {
                self.resume(true);
                self.peers.void();
            }
            Observation::Sigterm => self.marks.sigterm = true,
            Observation::NewApiserver => {
                if let Some(prestop) = &mut self.marks.prestop {
                    prestop.stopped = true;
                }
            }
            Observation::Logind(preparing) => self.marks.logind = preparing,
            Observation::Balancer(evidence) => self.weigh(evidence),
            Observation::Connections(count) => self.see_connections(count),
            Observation::Inspected(outcome) => self.see_inspection(outcome),
            Observation::Signalled(target, outcome) => self.see_signal(target, outcome),
            Observation::Leader(component, report) => self.see_leader(component, report),
            Observation::Resetting(reset) => self.see_reset_begin(&reset),
            Observation::ResetEnded(reset) => self.see_reset_end(&reset),
            Observation::ServicePolicy(is_there) => self.service.has_policy = Some(is_there),
            Observation::RightToLeave(leave) => self.service.leave = leave,
            Observation::LeftService => self.see_leaving(),
            Observation::HoldsAddress(address) => self.see_address(address),
            Observation::Roster(roster) => self.see_roster(&roster),
            Observation::Etcd(etcd) => self.etcd.observe(etcd),
            Observation::WellPeers(well) => self.shedding.see_well_peers(well, &mut self.timers),
            Observation::Answer {
                peer,
                round,
                answer,
            } => self.hear(peer, round, answer),
            Observation::HoldOpened { id, limit, kind } => self.open_hold(id, limit, kind),
            Observation::HoldClosed { id } => self.holds.close(&id),
            Observation::GateLapsed => self.see_open_gate(),
            // A passed check makes the balancer count its failed ones from zero.
            Observation::GateLeaked if self.state.is_withdrawn() => self.paths.see_leak(),
            Observation::GateLeaked => {}
            // Nothing was observed during a freeze, so the timers skip it. The holds count it,
            // since their clients' clocks ran on.
            Observation::Stalled(elapsed) => {
                self.holds.advance(elapsed);
                self.etcd.is_fresh &= !self.policy.shares_host;
                self.paths.forget_admission();
                (self.shedding).see_well_peers(BTreeSet::new(), &mut self.timers);
                self.peers.all.values_mut().for_each(Peer::forget_answer);
            }
        }
    }

    fn hear(&mut self, address: SocketAddr, round: u64, answer: Answer) {
        let inputs = PeerInputs {
            policy: &self.policy,
            timing: self.paths.timing,
            shadow: self.is_shadow(),
        };
        let can_unlist = self.can_unlist_peers();
        if let Some(peer) = self.peers.all.get_mut(&address) {
            peer.hear(answer, round == self.round, inputs);
            service::follow_peer(peer, can_unlist, inputs);
            if peer.judge(inputs).0 == Pool::Out {
                self.paths.misses.drop_companion(address);
            }
        }
    }

    fn open_hold(&mut self, id: String, limit: Duration, kind: HoldKind) {
        match kind {
            HoldKind::Prestop { listener } => {
                let earlier = self.marks.prestop.map(|hook| hook.follows_a_release);
                self.marks.prestop = Some(Prestop {
                    listener,
                    stopped: false,
                    follows_a_release: earlier.unwrap_or(self.released),
                });
            }
            HoldKind::Guard => self.awaits_node = self.policy.has_node,
            HoldKind::Command | HoldKind::Stop => {}
        }
        if self.holds.open(id, limit, kind) {
            self.verify_for_a_new_hold();
        }
    }

    fn weigh(&mut self, mut evidence: Evidence) {
        let order = self.paths.canaries.order.map(|order| order.id);
        if matches!(&evidence, Evidence::Canaries(results) if order != Some(results.id)) {
            return;
        }
        // While the apiserver hangs, a canary that is lost among others that are not came here.
        if let Evidence::Canaries(results) = &mut evidence
            && self.readiness.last == Some(Probe::NoAnswer)
            && results.elsewhere().next().is_some()
        {
            let lost = results
                .landings
                .iter_mut()
                .filter(|one| **one == Landing::Lost);
            lost.for_each(|landing| *landing = Landing::Here(None));
        }
        self.paths.observe(&evidence, &path_inputs!(self));
        if let Evidence::Canaries(results) = &evidence {
            self.peers.see_canaries(results);
        }
    }

    fn resume(&mut self, force: bool) {
        self.marks.command = None;
        // The operator takes back the stop that a hold let go ahead.
        self.released = false;
        if force {
            (self.marks.prestop, self.marks.logind) = (None, false);
            self.marks.node.forget();
            self.marks.pod.forget();
            let peers = self.peers.all.values_mut();
            for peer in peers.filter(|peer| peer.standing().is_none()) {
                peer.last_agent = LastAgent::Never;
                peer.forget_answer();
            }
        }
    }

    fn phase(&self) -> Phase {
        self.state.phase(self.readiness.health)
    }

    fn is_shadow(&self) -> bool {
        self.marks.shadow().unwrap_or(self.policy.shadow)
    }

    /// It has withdrawn in earnest, which in shadow mode it never does.
    fn is_out(&self) -> bool {
        self.state.is_withdrawn() && !self.is_shadow()
    }

    fn must_stop(&self) -> bool {
        let is_held = self.marks.any() && self.holds.next_stop().is_some();
        self.marks.any_final() || self.released || is_held
    }

    fn peer_inputs(&self) -> PeerInputs<'_> {
        PeerInputs {
            policy: &self.policy,
            timing: self.paths.timing,
            shadow: self.is_shadow(),
        }
    }
}
