//! The state machine that joins marks, readiness, peers and holds.

mod paths;
mod rules;
mod views;

use std::collections::BTreeSet;
use std::time::Duration;

use super::balancer::{Balancer, Situation};
use super::holds::Holds;
use super::marks::Marks;
use super::object::Tracked;
use super::peer::{Judge, Peer};
use super::peers::Peers;
use super::readiness::Readiness;
use super::restarts::Restarts;
use super::service::Service;
use super::shedding::Shedding;
use super::timer::Timer;
use super::{
    Deferral, Evidence, Files, Health, HoldKind, InvalidTransition, LastAgent, LetGo, Memory,
    Object, Observation, Phase, Policy, Pool, Prestop, Trigger,
};

type Step = Result<(), InvalidTransition>;

/// Where a member that has not withdrawn stands with its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Intent {
    None,
    /// It is asking its peers. The timer ends that round.
    Announced(Timer),
    Deferred(Deferral),
}

/// One member's whole state.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Decision {
    policy: Policy,
    phase: Phase,
    marks: Marks,
    readiness: Readiness,
    pub(super) peers: Peers,
    intent: Intent,
    pub(super) round: u64,
    holds: Holds,
    /// A hold has let its stop go ahead.
    released: bool,
    restarts: Restarts,
    service: Service,
    /// This host has the cluster's floating address.
    holds_address: bool,
    /// Runs while a stop waits for that address to move.
    address_wait: Timer,
    connections: usize,
    pub(super) balancer: Balancer,
    let_go: Option<LetGo>,
    /// A guard was evicted, and the Node has not been read since.
    awaits_node: bool,
    shadow: bool,
    gate_closed: bool,
    /// Runs while a withdrawn member is the only one that could serve.
    rescue: Timer,
    shedding: Shedding,
}

impl Decision {
    /// Starts from what an earlier agent left: its memory, and a gate that may still be closed.
    pub fn new(
        policy: Policy,
        memory: Memory,
        files: Files,
        gate_closed: bool,
    ) -> Result<Self, InvalidTransition> {
        let readiness = Readiness::new(match (memory.ready, memory.unready) {
            (true, _) => Health::Ready,
            (false, true) => Health::Unready,
            (false, false) => Health::NeverReady,
        });
        let mut balancer = Balancer::new(&policy, &memory);
        let marks = Marks {
            node: Tracked::remembering(memory.node),
            pod: Tracked::remembering(memory.pod),
            command: memory.command,
            files,
            sigterm: false,
            prestop: memory.prestop,
            logind: memory.logind,
        };
        let withdrawn = memory.withdrawn.filter(|phase| phase.is_withdrawn());
        if withdrawn.is_some() {
            balancer.begin_departure(&policy);
        }
        let let_go = if memory.let_go_seen {
            LetGo::Seen
        } else {
            LetGo::Assumed
        };
        let mut decision = Self {
            phase: withdrawn.unwrap_or(readiness.health().into()),
            shadow: marks.shadow().unwrap_or(policy.shadow),
            peers: Peers::remembering(memory.peers),
            released: memory.released,
            intent: Intent::None,
            round: 0,
            balancer,
            let_go: matches!(withdrawn, Some(Phase::HandingOff | Phase::Drained)).then_some(let_go),
            awaits_node: false,
            holds: Holds::default(),
            restarts: Restarts::remembering(memory.signalled, memory.restarted_lately),
            service: Service::remembering(
                memory.service_policy,
                (policy.service_margin).filter(|_| withdrawn == Some(Phase::HandingOff)),
            ),
            holds_address: false,
            address_wait: Timer::STOPPED,
            // Some remain until they are counted.
            connections: (withdrawn == Some(Phase::HandingOff)).into(),
            rescue: Timer::STOPPED,
            shedding: Shedding::remembering(memory.shed_lately),
            policy,
            marks,
            readiness,
            gate_closed,
        };
        if decision.policy.gate_lease.is_some() && !gate_closed {
            decision.readmit()?;
        }
        decision.settle()?;
        Ok(decision)
    }

    pub fn observe(&mut self, observation: Observation) -> Step {
        match observation {
            Observation::Probe { probe, took } => {
                self.marks.probe(probe);
                self.restarts.see_probe(probe);
                self.readiness.observe(probe, took, &self.policy.timeouts);
            }
            Observation::Read(object, reading) => {
                self.awaits_node &=
                    !(object == Object::Node && reading.order.read > self.marks.node.reads());
                self.marks.read(object, reading);
            }
            Observation::Blind(object) => self.marks.tracked(object).go_blind(),
            Observation::Files(files) => self.marks.files = files,
            Observation::Drain(drain) => self.marks.drain(drain),
            Observation::Resume { force } => self.resume(force),
            Observation::Sigterm => self.marks.sigterm = true,
            Observation::NewApiserver => {
                self.marks.prestop = self.marks.prestop.map(|old| Prestop {
                    stopped: true,
                    ..old
                });
            }
            Observation::Logind(preparing) => self.marks.logind = preparing,
            Observation::Balancer(evidence) => self.weigh(&evidence)?,
            Observation::Connections(count) => self.connections = count,
            Observation::Signalling => {
                self.restarts.signal();
                // The apiserver unlists itself at SIGTERM. A later read corrects this if it did not.
                self.service.see_listing(false, self.policy.service_margin);
            }
            Observation::CannotRestart => self.service.cannot_leave = true,
            Observation::ServicePolicy(is_there) => self.service.has_policy = Some(is_there),
            Observation::HoldsAddress(holds) => self.holds_address = holds,
            Observation::Roster(roster) => self.peers.discover(roster),
            Observation::RosterVoid => self.peers.void(),
            Observation::Listed(is_listed) => {
                self.shedding.see_listing(is_listed);
                (self.service).see_listing(is_listed, self.policy.service_margin);
            }
            Observation::Shedding => self.shedding.see_resets(),
            Observation::WellPeers(well) => self.shedding.see_well_peers(well),
            Observation::Answer {
                peer: address,
                round,
                answer,
            } => {
                let (timing, shadow) = (self.balancer.timing(), self.shadow);
                let judge = Judge {
                    policy: &self.policy,
                    timing,
                    shadow,
                };
                if let Some(peer) = self.peers.all.get_mut(&address) {
                    peer.hear(answer, round == self.round, judge);
                    if peer.judge(judge).0 == Pool::Out {
                        self.balancer.see_peer_out(&address);
                    }
                }
            }
            Observation::HoldOpened { id, limit, kind } => self.open_hold(id, limit, kind),
            Observation::HoldClosed { id } => self.holds.close(&id),
            Observation::GateLapsed => self.readmit()?,
            // A passed check makes the balancer count its failed ones from zero.
            Observation::GateLeaked if self.phase.is_withdrawn() => {
                self.take(Trigger::Readmitted)?;
            }
            Observation::GateLeaked => {}
            Observation::Stalled => {
                self.balancer.forget_admission();
                self.shedding.see_well_peers(BTreeSet::new());
                self.peers.all.values_mut().for_each(Peer::forget_answer);
            }
        }
        self.settle()
    }

    pub fn advance(&mut self, elapsed: Duration) -> Step {
        self.readiness.advance(elapsed);
        let checks_can_pass = self.is_passing() && self.readiness.is_steady();
        self.balancer.advance(elapsed, checks_can_pass);
        self.rescue.advance(elapsed);
        self.restarts.advance(elapsed);
        self.service.margin.advance(elapsed);
        self.address_wait.advance(elapsed);
        self.shedding.advance(elapsed);
        if let Intent::Announced(round) = &mut self.intent {
            round.advance(elapsed);
        }
        for peer in self.peers.all.values_mut() {
            peer.advance(elapsed);
        }
        self.holds.advance(elapsed);
        self.settle()
    }

    /// How long until time alone may change the snapshot.
    pub fn next_deadline(&self) -> Option<Duration> {
        let round = match self.intent {
            Intent::Announced(round) => round,
            _ => Timer::STOPPED,
        };
        let timers = [self.rescue, round, self.service.margin, self.address_wait]
            .into_iter()
            .chain(self.restarts.timers())
            .chain(self.readiness.timers())
            .chain(self.shedding.timers());
        let timers = timers.chain(self.peers.all.values().flat_map(Peer::timers));
        let holds = self.holds.waiting();
        let last_turns = holds
            .clone()
            .filter_map(|left| left.checked_sub(self.last_turn()));
        let deadlines = timers
            .filter_map(Timer::left)
            .chain(self.balancer.deadlines(&self.policy))
            .chain(holds)
            .chain(last_turns);
        deadlines.filter(|left| !left.is_zero()).min()
    }

    fn open_hold(&mut self, id: String, limit: Duration, kind: HoldKind) {
        match kind {
            HoldKind::Prestop { listener } => {
                self.marks.prestop = Some(Prestop {
                    listener,
                    stopped: false,
                });
            }
            HoldKind::Guard => self.awaits_node = self.policy.has_node,
            HoldKind::Command | HoldKind::Stop => {}
        }
        if self.holds.open(id, limit, kind) {
            self.verify_for_a_new_hold();
        }
    }

    fn weigh(&mut self, evidence: &Evidence) -> Step {
        if let Evidence::Canaries(results) = evidence
            && self
                .balancer
                .canaries
                .order
                .is_none_or(|order| order.id != results.id)
        {
            return Ok(());
        }
        let is_in_pool = self
            .balancer
            .observe(evidence, self.situation(), &self.policy);
        if let Evidence::Check(check) = evidence {
            (self.shedding).see_check(check.reported, self.balancer.timing());
        }
        if let Evidence::Canaries(results) = evidence {
            self.shedding.see_canaries(results);
            let is_batch = results.landings.len() > 1 && results.lost() < results.landings.len();
            let is_telling = is_batch && self.balancer.canaries.rotates;
            self.peers
                .see_canaries(results, is_telling && self.intent != Intent::None);
        }
        if is_in_pool && matches!(self.phase, Phase::HandingOff | Phase::Drained) {
            self.take(Trigger::Readmitted)?;
        }
        Ok(())
    }

    pub(super) fn judge(&self) -> Judge<'_> {
        Judge {
            policy: &self.policy,
            timing: self.balancer.timing(),
            shadow: self.shadow,
        }
    }

    fn situation(&self) -> Situation {
        let pools = || self.peers.pools(self.judge());
        let doubts_a_peer = || {
            let mut peers = self.peers.all.values();
            peers.any(|peer| peer.missed_by_canaries && peer.judge(self.judge()).0 == Pool::In)
        };
        let stop_waits = self.holds.waiting().next().is_some();
        Situation {
            phase: self.phase,
            passing: self.is_passing(),
            shadow: self.shadow,
            marked: self.marks.any(),
            stop_waits: stop_waits && (self.phase.is_withdrawn() || doubts_a_peer()),
            is_sick: self.shedding.wants_canaries(),
            members: 1 + pools().filter(|pool| *pool != Pool::Out).count(),
            has_company: self.is_passing() && pools().any(|pool| pool == Pool::In),
        }
    }

    fn must_stop(&self) -> bool {
        let is_held = self.marks.any() && self.holds.next_stop().is_some();
        self.marks.any_final() || self.released || is_held
    }

    fn resume(&mut self, force: bool) {
        self.marks.command = None;
        // The operator takes back the stop that a hold let go ahead.
        self.released = false;
        if force {
            (self.marks.prestop, self.marks.logind) = (None, false);
            self.marks.node.forget();
            self.marks.pod.forget();
            for peer in self
                .peers
                .all
                .values_mut()
                .filter(|peer| peer.standing().is_none())
            {
                peer.last_agent = LastAgent::Never;
                peer.forget_answer();
            }
        }
    }

    fn take(&mut self, trigger: Trigger) -> Step {
        self.phase = self.phase.after(trigger)?;
        self.intent = Intent::None;
        if self.phase == Phase::Withdrawing {
            self.balancer.begin_departure(&self.policy);
        }
        self.let_go =
            (self.let_go).filter(|_| matches!(self.phase, Phase::HandingOff | Phase::Drained));
        Ok(())
    }

    fn take_return(&mut self) -> Step {
        self.take(Trigger::Return(self.readiness.health()))
    }

    /// The gate was open, so the balancer may have taken this withdrawn member back. Peers may
    /// count on it by now, so it asks them again, unless it has to go regardless.
    fn readmit(&mut self) -> Step {
        match self.phase.is_withdrawn() {
            true if self.may_return() => self.take_return(),
            true => self.take(Trigger::Readmitted),
            false => Ok(()),
        }
    }

    fn may_return(&self) -> bool {
        self.policy.min_peers > 0
            && !self.marks.any_final()
            && !self.marks.forced()
            && !self.released
    }
}
