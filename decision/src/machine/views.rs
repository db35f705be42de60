//! What the state shows to the agent, to peers and to the next agent.

use std::time::Duration;

use super::{Address, Decision};
use crate::memory::{StoredHealth, StoredWithdrawal};
use crate::phase::{Intent, State};
use crate::quorum::Prospect;
use crate::readiness::Health;
use crate::timers::Timer;
use crate::{
    GateOrder, LetGo, Memory, Mode, Orders, PathStanding, PeerView, Phase, Polls, Pool, Snapshot,
    Stage, Standing, Stop,
};

const BUSY_POLL: Duration = Duration::from_millis(500);
/// A ready apiserver lists itself in the Service within 100 ms, and the gate must be open by then.
const JOINING_POLL: Duration = Duration::from_millis(50);
const IDLE_POLL: Duration = Duration::from_secs(1);

impl Decision {
    pub fn snapshot(&self) -> Snapshot {
        let now = path_inputs!(self);
        let (paths, blockers) = (self.paths.view(&now), self.blockers());
        let phase = self.phase();
        Snapshot {
            passing: self.is_passing(),
            standing: self.standing(),
            orders: Orders {
                gate: GateOrder {
                    closed: self.gate_closed,
                    refused: self.paths.refused(&now),
                    refuses_nodes: self.refuses_nodes() || self.refuses_all_clients(),
                },
                count: self.count_order(&paths, &blockers),
                process: self.process_order(),
                leaders: self.leaders.orders(),
                reset: self.reset_order(&paths),
                unlist: self.unlist_order(),
                polls: self.polls(),
            },
            phase,
            blockers,
            shadow: self.is_shadow(),
            ready: self.readiness.is_ready(),
            last_probe: self.readiness.last,
            marks: self.marks.iter().collect(),
            node: self.marks.node.seen.clone(),
            pod: self.marks.pod.seen.clone(),
            prestop: self.marks.prestop,
            holds: self.holds.all().clone(),
            round: self.round,
            peers: self.peers.are_known().then(|| self.peer_views()),
            min_peers: self.policy.min_peers,
            quorum: self.quorum(Prospect::GivesWay),
            roster_problem: self.peers.problem,
            paths,
            detection_left: (self.paths.time_left()).filter(|_| phase == Phase::Withdrawing),
            let_go: self.state.let_go(),
            connections: self.state.connections(),
            service: self.service,
            no_restart: self.restarts.failure.clone(),
            unmoved_leaders: self.leaders.left_alone(),
            shed_restraint: self.shedding.restraint(),
        }
    }

    /// What to store for the next agent, before the snapshot is published.
    pub fn memory(&self) -> Memory {
        let mut memory = Memory {
            node: self.marks.node.seen.clone(),
            pod: self.marks.pod.seen.clone(),
            command: self.marks.command.clone(),
            prestop: self.marks.prestop,
            logind: self.marks.logind,
            withdrawal: StoredWithdrawal {
                withdrawn: self.is_out().then(|| self.phase()),
                released: self.released,
                let_go_seen: self.state.let_go() == Some(LetGo::Seen),
            },
            health: StoredHealth {
                ready: self.readiness.is_ready(),
                unready: self.readiness.health == Health::Unready,
            },
            restarts: self.restarts.memory(),
            peers: self.peers.memory(),
            shed_lately: self.timers.is_running(Timer::Cooldown),
            service_policy: self.service.has_policy == Some(true),
            ..Memory::default()
        };
        self.paths.remember(&mut memory);
        memory
    }

    pub(super) fn standing(&self) -> Standing {
        let mut paths = self.paths.standing(&path_inputs!(self));
        if let Address::Here(address) = self.address {
            paths.push(PathStanding {
                source: address.ip(),
                is_admitted: true,
                is_endpoint: true,
                is_gated: false,
                is_falling: false,
                interval: None,
            });
        }
        let held = |left: Duration| Stop::Held(left.as_secs().try_into().unwrap_or(u32::MAX));
        Standing {
            member: self.policy.member.clone(),
            pool: match self.is_passing() && self.readiness.is_ready() {
                true if self.paths.has_admitted() && self.readiness.is_steady() => Pool::In,
                true => Pool::Unproven,
                false => Pool::Out,
            },
            stage: match self.state {
                State::Staying(Intent::Announced) => Stage::Announced,
                State::Staying(_) => Stage::Staying,
                // Its gate refuses nobody, so the peers need not wait for their turn.
                State::Withdrawing { .. } if self.paths.is_at_rest(&path_inputs!(self)) => {
                    Stage::Left
                }
                State::Withdrawing { .. } => Stage::Leaving,
                State::HandingOff { .. } | State::Drained(_) => Stage::Left,
            },
            stop: match self.holds.next_stop().filter(|_| !self.released) {
                _ if !self.must_stop() => Stop::No,
                Some(left) => held(left),
                // It was called safe to stop, and came back for a peer, which may go at its last turn.
                None if self.released && !self.marks.any_final() && !self.state.is_withdrawn() => {
                    held(self.last_turn())
                }
                None => Stop::Due,
            },
            failing: self.readiness.is_failing(),
            sheds: self.timers.is_running(Timer::ShedNews),
            etcd: self.etcd.id,
            paths: Some(paths),
            mode: Mode {
                gate: self.policy.gate_lease.is_some(),
                shadow: self.is_shadow(),
            },
        }
    }

    fn peer_views(&self) -> Vec<PeerView> {
        let peers = self.peers.all.iter().map(|(address, peer)| {
            let (pool, stage) = peer.judge(self.peer_inputs());
            PeerView {
                address: *address,
                member: peer.standing().map(|standing| standing.member.clone()),
                lacks_agent: peer.lacks_agent(),
                pool,
                stage,
                must_stop: peer.standing().is_some_and(Standing::must_stop),
                is_missing_from_a_path: self.wants_to_withdraw()
                    && !self.paths_have().all(|has| has(peer)),
                paths: (peer.standing().and_then(|standing| standing.paths.as_ref())).map(
                    |paths| {
                        paths
                            .iter()
                            .filter(|path| path.is_admitted)
                            .map(|path| path.source)
                            .collect()
                    },
                ),
            }
        });
        peers.collect()
    }

    fn polls(&self) -> Polls {
        let is_idle = !self.marks.any() && self.readiness.is_steady();
        // About two polls for each of the balancer's checks.
        let idle = (self.paths.timing.interval / 2).clamp(BUSY_POLL, IDLE_POLL);
        // It answers, and has not failed for so long that it seems broken.
        let is_nearly_ready =
            [Timer::Forbidden, Timer::Errors].map(|one| self.timers.is_running(one));
        Polls {
            interval: match is_idle {
                true => idle,
                false if is_nearly_ready.contains(&true) && self.refuses_all_clients() => {
                    JOINING_POLL
                }
                false => BUSY_POLL,
            },
            endpoints: self.endpoints_interval(),
            etcd: self.etcd_interval(),
            node: self.guard_awaits_node(),
            peers_apiservers: self.is_sick(),
            address: self.marks.any() && !self.is_shadow(),
        }
    }

    fn endpoints_interval(&self) -> Duration {
        let stop_depends_on_it = (self.state.let_go().is_some() || self.leaves_service())
            && self.is_kept_out_of_service()
            && (self.must_stop() || !self.holds.all().is_empty());
        let is_in_doubt =
            self.peers.problem.is_some() || self.timers.left(Timer::SelfUnlisted).is_some();
        if stop_depends_on_it {
            let is_leaving = self.phase() == Phase::HandingOff && self.restarts.has_signalled();
            Duration::from_millis(if is_leaving { 200 } else { 500 })
        } else if is_in_doubt || self.marks.any() || !self.is_passing() {
            Duration::from_secs(2)
        } else {
            let ten_checks = self.paths.timing.interval * 10;
            ten_checks.clamp(Duration::from_secs(10), Duration::from_secs(30))
        }
    }
}
