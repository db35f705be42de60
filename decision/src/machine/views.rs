//! What the state shows to responders, to peers and to the next agent.

use std::time::Duration;

use super::{Decision, Intent};
use crate::{Health, LetGo, Memory, PeerView, Phase, Pool, Snapshot, Stage, Standing};

const BUSY_POLL: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_secs(1);

impl Decision {
    /// Whether polling can slow down.
    fn is_idle(&self) -> bool {
        !self.marks.any() && self.readiness.is_steady()
    }

    /// When idle, about two polls for each of the balancer's checks.
    fn poll_interval(&self) -> Duration {
        if self.is_idle() {
            (self.balancer.timing().interval / 2).clamp(BUSY_POLL, IDLE_POLL)
        } else {
            BUSY_POLL
        }
    }

    pub(super) fn is_passing(&self) -> bool {
        let is_useful = self.readiness.health() == Health::Ready || self.shares_trouble();
        is_useful && (self.shadow || !self.phase.is_withdrawn())
    }

    pub(super) fn standing(&self) -> Standing {
        let held = self
            .holds
            .next_stop()
            .filter(|_| self.must_stop() && !self.released);
        Standing {
            member: self.policy.member.clone(),
            pool: match self.is_passing() && self.readiness.health() == Health::Ready {
                true if self.balancer.has_admitted() && self.readiness.is_steady() => Pool::In,
                true => Pool::Unproven,
                false => Pool::Out,
            },
            stage: match (self.phase, self.intent) {
                (Phase::Withdrawing, _) => Stage::Leaving,
                (phase, _) if phase.is_withdrawn() => Stage::Left,
                (_, Intent::Announced(_)) => Stage::Announced,
                _ => Stage::Staying,
            },
            must_stop: self.must_stop(),
            held_seconds: held.map(|left| left.as_secs().try_into().unwrap_or(u32::MAX)),
            failing: self.readiness.is_failing(),
            sheds: self.shedding.is_announced(),
            gate: self.policy.gate_lease.is_some(),
            shadow: self.shadow,
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let peers = self.peers.all.iter().map(|(address, peer)| {
            let (pool, stage) = peer.judge(self.judge());
            let member = peer.standing().map(|standing| standing.member.clone());
            PeerView {
                address: address.clone(),
                member,
                pool,
                stage,
                must_stop: peer.standing().is_some_and(|standing| standing.must_stop),
                missed_by_canaries: peer.missed_by_canaries && self.intent != Intent::None,
            }
        });
        let withdrawing = self.phase == Phase::Withdrawing;
        Snapshot {
            phase: self.phase,
            passing: self.is_passing(),
            ready: self.readiness.health() == Health::Ready,
            last_probe: self.readiness.last(),
            marks: self.marks.iter().collect(),
            deferral: match self.intent {
                Intent::Deferred(deferral) => Some(deferral),
                _ => None,
            },
            shadow: self.shadow,
            gate_closed: self.gate_closed,
            standing: self.standing(),
            round: self.round,
            peers: self.peers.are_known().then(|| peers.collect()),
            min_peers: self.policy.min_peers,
            holds: self.holds.all().clone(),
            connections: self.phase.is_withdrawn().then_some(self.connections),
            hand_off: self.wants_handoff(),
            restart: self.restarts.next(),
            service: self.service_view(),
            refuses_nodes: self.refuses_nodes(),
            holds_address: self.holds_address,
            move_address: self.wants_address_moved(),
            shed: self.shedding.order(),
            shed_restraint: self.shedding.restraint(),
            verifies_peers: self.may_be_sick(),
            detection_left: self.balancer.time_until_let_go().filter(|_| withdrawing),
            arriving: withdrawing && self.balancer.clients_arrive(),
            let_go: self.let_go,
            stuck: self.stuck(),
            balancer: self.balancer.view(&self.policy),
            wants_node_read: self.awaits_node && !self.marks.any(),
            idle: self.is_idle(),
            poll_interval: self.poll_interval(),
            memory: self.memory(),
        }
    }

    pub fn memory(&self) -> Memory {
        let mut memory = Memory {
            node: self.marks.node.seen.clone(),
            pod: self.marks.pod.seen.clone(),
            command: self.marks.command.clone(),
            withdrawn: (self.phase.is_withdrawn() && !self.shadow).then_some(self.phase),
            released: self.released,
            signalled: self.restarts.signalled,
            restarted_lately: self.restarts.are_recent(),
            service_policy: self.service.has_policy == Some(true),
            prestop: self.marks.prestop,
            logind: self.marks.logind,
            ready: self.readiness.health() == Health::Ready,
            peers: self.peers.memory(),
            unready: self.readiness.health() == Health::Unready,
            let_go_seen: self.let_go == Some(LetGo::Seen),
            shed_lately: self.shedding.cools_down(),
            ..Memory::default()
        };
        self.balancer.remember(&mut memory);
        memory
    }
}
