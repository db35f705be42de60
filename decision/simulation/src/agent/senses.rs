//! All that the agent can see of the balancers. Every piece of `Evidence` is made here.
//!
//! | sense | sees | does not see |
//! |---|---|---|
//! | The side port | Each check, with its source and `send-state` | Whether the checker has clients |
//! | The gate | The last half handshake and the last refusal of each source; a count of refusals | Members; whole handshakes; whether a refusal was a client's |
//! | `sock_diag` | Connections that sent something, by source, with the size of those that ended | Whose they are |
//! | Canaries | Whose certificate answered; the source of one that came here | Balancers that the endpoint does not lead to |

use std::net::IpAddr;

use drainward_decision::{
    CanaryOrder, CanaryResults, Check, CheckKind, Evidence, Landing, Observation, Phase, Route,
    ServerState, Sources,
};
use ipnet::IpNet;

use super::Agent;
use crate::balancer::Server;
use crate::clients::Purpose;
use crate::member::Vacancy;
use crate::network::{Attempt, FLOATING_ADDRESS, Host, agent_address, member_at};
use crate::{Cluster, Forwarding, Monitor, NEVER, Path, Time, duration, millis};

const CANARY_TIMEOUT: Time = 1500;
/// The least time that a batch of canaries takes.
const HANDSHAKES: Time = 20;
/// Canaries stay open if the next batch follows this soon, until there are too many.
const LINGER: Time = 100;
const MOST_OPEN: usize = 256;
const LARGEST_CHECK: u64 = 8 << 10;

/// What came to the API port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packet {
    /// A handshake that was never ended.
    HalfHandshake,
    /// A connection that ended with nothing sent.
    EmptyConnection,
    /// A TLS connection that has ended.
    Short {
        bytes: u64,
    },
    Lasting,
    /// The gate refused a connection.
    Gated,
}

#[derive(Clone)]
struct Batch {
    order: CanaryOrder,
    started: Time,
    landings: Vec<Landing>,
    /// The gate's count of refusals when it was sent.
    refusals: u32,
}

/// Each `Option<Time>` is the next poll, while there is something for it to find.
#[derive(Clone, Default)]
pub struct Senses {
    sightings: Vec<(IpAddr, CheckKind, Time)>,
    refused: u32,
    gate_poll: Option<Time>,
    arrivals: Vec<IpAddr>,
    arrivals_poll: Option<Time>,
    endings: Vec<(IpAddr, u64)>,
    endings_poll: Option<Time>,
    /// Whether this host had the floating address when the endpoint was last reported.
    endpoint_for: Option<bool>,
    /// Where canaries are sent. `None` is an address at which nothing answers.
    targets: Vec<Option<Path>>,
    batch: Option<Batch>,
    /// The balancer and the member of each canary that is still open.
    open: Vec<(usize, usize)>,
    closes_at: Option<Time>,
}

fn check(source: IpAddr, kind: CheckKind, age: Time, reported: Option<ServerState>) -> Evidence {
    Evidence::Check(Check {
        source,
        kind,
        age: duration(age),
        reported,
    })
}

impl Agent {
    /// Whom the closed gate is to refuse.
    pub(super) fn refused_sources(&self) -> &[IpNet] {
        &self.snapshot.balancer.refused_sources
    }

    fn weigh(&mut self, now: Time, evidence: Evidence) {
        self.tell(now, Observation::Balancer(evidence));
    }

    fn gate_interval(&self) -> Time {
        let balancer = &self.snapshot.balancer;
        let fastest = balancer.intervals.values().min();
        let third = fastest.map_or(250, |interval| millis(*interval) / 3);
        let most = if self.snapshot.orders.gate.closed {
            250
        } else {
            1000
        };
        (third.min(millis(balancer.timing.interval) / 3)).clamp(50, most)
    }

    fn arrivals_interval(&self) -> Time {
        let is_busy = self.snapshot.phase == Phase::Withdrawing && self.snapshot.stuck().is_none();
        if is_busy { 100 } else { 1000 }
    }

    /// Notes a packet for the next poll of each sense that can see it.
    fn notice(&mut self, now: Time, source: IpAddr, packet: Packet, gate_watches: bool) {
        let is_withdrawn = self.snapshot.phase.is_withdrawn();
        let next = |interval: Time| Some((now + 1).next_multiple_of(interval));
        let sighted = match packet {
            Packet::HalfHandshake => Some(CheckKind::Handshake),
            Packet::Gated => Some(CheckKind::Refused),
            _ => None,
        };
        if let Some(kind) = sighted.filter(|_| gate_watches) {
            let (poll, senses) = (next(self.gate_interval()), &mut self.senses);
            (senses.sightings).retain(|one| (one.0, one.1) != (source, kind));
            senses.sightings.push((source, kind, now));
            senses.refused += u32::from(packet == Packet::Gated && is_withdrawn);
            senses.gate_poll = senses.gate_poll.or(poll);
        }
        if is_withdrawn && matches!(packet, Packet::Short { .. } | Packet::Lasting) {
            self.senses.arrivals.push(source);
            self.senses.arrivals_poll =
                (self.senses.arrivals_poll).or(next(self.arrivals_interval()));
        }
        let watched = &self.snapshot.balancer.tls_check_sources;
        if let Packet::Short { bytes } = packet
            && bytes <= LARGEST_CHECK
            && watched.iter().any(|range| range.contains(&source))
        {
            self.senses.endings.push((source, bytes));
            self.senses.endings_poll = self.senses.endings_poll.or(next(100));
        }
        self.due = self.due.min(self.next_sense());
    }

    fn next_sense(&self) -> Time {
        let senses = &self.senses;
        let batch = senses.batch.as_ref().map(|batch| {
            let is_back = batch.landings.len() == batch.order.count;
            batch.started + if is_back { HANDSHAKES } else { CANARY_TIMEOUT }
        });
        let polls = [senses.gate_poll, senses.arrivals_poll, senses.endings_poll];
        let all = polls.into_iter().chain([batch, senses.closes_at]);
        all.flatten().min().unwrap_or(NEVER)
    }

    /// Returns when it is next due.
    pub(super) fn sense(&mut self, cluster: &mut Cluster) -> Time {
        let now = cluster.now;
        let is_due = |poll: &mut Option<Time>| poll.take_if(|at| *at <= now).is_some();
        if is_due(&mut self.senses.gate_poll) {
            for (source, kind, at) in std::mem::take(&mut self.senses.sightings) {
                self.weigh(now, check(source, kind, now - at, None));
            }
            let refused = std::mem::take(&mut self.senses.refused);
            if refused > 0 {
                self.weigh(now, Evidence::Refused(refused));
            }
        }
        if is_due(&mut self.senses.arrivals_poll) {
            let (sources, own) = (Sources::of_arrivals(&self.snapshot), self.own_addresses());
            let arrivals = self.senses.arrivals.drain(..);
            let count = arrivals.filter(|one| sources.picks(*one, &own)).count();
            if let Ok(count @ 1..) = u32::try_from(count) {
                let within = duration(self.arrivals_interval());
                self.weigh(now, Evidence::Accepted { count, within });
            }
        }
        if is_due(&mut self.senses.endings_poll) {
            let mut endings = std::mem::take(&mut self.senses.endings);
            endings.sort_unstable();
            // At most eight sizes are reported, each at most twice.
            let sizes = endings.chunk_by(PartialEq::eq).take(8);
            for &(source, bytes) in sizes.flat_map(|same| same.iter().take(2)) {
                self.weigh(now, check(source, CheckKind::Tls { bytes }, 0, None));
            }
        }
        self.find_endpoint(cluster);
        self.send_canaries(cluster);
        self.next_sense()
    }

    pub(super) fn own_addresses(&self) -> [IpAddr; 1] {
        [Host::Member.address(self.member)]
    }

    pub(super) fn find_endpoint(&mut self, cluster: &Cluster) {
        let is_holder = cluster.floating.holder == Some(self.member);
        if self.senses.endpoint_for.replace(is_holder) == Some(is_holder) {
            return;
        }
        let world = &cluster.world;
        let balancers = (0..world.balancers.len()).filter(|one| world.balancers[*one].is_endpoint);
        let floating = (world.floating.is_some() && !is_holder)
            .then_some((FLOATING_ADDRESS.ip(), Some(Path::Floating)));
        let (addresses, targets) = balancers
            .map(|index| (Host::Endpoint.address(index), Some(Path::Balancer(index))))
            .chain(floating)
            .chain((world.has_dead_address).then(|| (Host::Dead.address(0), None)))
            .unzip();
        self.senses.targets = targets;
        self.weigh(cluster.now, Evidence::Endpoint(addresses));
    }

    fn send_canaries(&mut self, cluster: &mut Cluster) {
        if self.is_stale {
            return;
        }
        let (now, order) = (cluster.now, self.snapshot.balancer.canary_order);
        let (member, senses) = (&cluster.members[self.member], &mut self.senses);
        let (refusals, listens) = (member.gate.refusals, member.apiserver.listens());
        senses.batch.take_if(|batch| Some(batch.order) != order);
        let is_over = |batch: &mut Batch| {
            let is_back = batch.landings.len() == batch.order.count;
            now >= batch.started + if is_back { HANDSHAKES } else { CANARY_TIMEOUT }
        };
        if let Some(mut batch) = senses.batch.take_if(is_over) {
            batch.landings.resize(batch.order.count, Landing::Lost);
            senses.closes_at = Some(now + LINGER * Time::from(senses.open.len() <= MOST_OPEN));
            let results = CanaryResults {
                id: batch.order.id,
                landings: batch.landings,
                refused: refusals - batch.refusals,
                listens,
            };
            return self.weigh(now, Evidence::Canaries(results));
        }
        if senses.closes_at.take_if(|at| *at <= now).is_some() {
            self.close_canaries(cluster);
        }
        let senses = &mut self.senses;
        let Some(order) = order.filter(|_| senses.batch.is_none()) else {
            return;
        };
        senses.closes_at = None;
        senses.batch = Some(Batch {
            order,
            started: now,
            landings: Vec::with_capacity(order.count),
            refusals,
        });
        cluster.record.canaries += order.count as u64;
        let first = usize::try_from(order.id).unwrap_or(0) % senses.targets.len().max(1);
        let targets = senses.targets.iter().cycle().skip(first).take(order.count);
        for path in targets.flatten() {
            if !matches!(path, Path::Balancer(one) if !cluster.balancers[*one].spec.is_reachable) {
                // Under source hashing, one member's canaries come back to it and the others' do not.
                let (from, id) = (self.member, order.id);
                let attempt = Attempt::first(*path, 2 * from, now);
                cluster.clients.dial(attempt, Purpose::Canary { from, id });
            }
        }
    }

    pub(super) fn close_canaries(&mut self, cluster: &mut Cluster) {
        for (balancer, member) in self.senses.open.drain(..) {
            cluster.balancers[balancer].servers[member].load -= 1;
        }
    }
}

impl Cluster {
    /// Something has come to a member's API port.
    pub(crate) fn arrive(&mut self, index: usize, source: IpAddr, packet: Packet) {
        let member = &mut self.members[index];
        member.gate.refusals += u32::from(packet == Packet::Gated);
        if let Some(agent) = &mut member.agent {
            let gate_watches =
                self.world.agents.is_some_and(|all| all.gate) && !member.gate.spares(source);
            agent.notice(self.now, source, packet, gate_watches);
        }
    }

    /// Whether a check of the agent's port passes, or `None` if nothing answers it. `state` is what
    /// `send-state` tells.
    pub(crate) fn ask_side_port(
        &mut self,
        index: usize,
        source: IpAddr,
        state: Option<(Server, Monitor)>,
    ) -> Option<bool> {
        let member = &mut self.members[index];
        let Some(agent) = &mut member.agent else {
            return (member.vacancy != Vacancy::HungAgent).then_some(false);
        };
        if agent.is_frozen(self.now) {
            return None;
        }
        let passes = agent.snapshot.passing;
        let reported = state.map(|(server, monitor)| match server.streak {
            _ if !server.is_up => ServerState::Down,
            streak if passes || streak == 0 => ServerState::Up,
            streak if streak == monitor.fall - 1 => ServerState::LastChance,
            _ => ServerState::Falling,
        });
        let kind = CheckKind::Answered("http");
        agent.weigh(self.now, check(source, kind, 0, reported));
        Some(passes)
    }

    /// `accepted` has the member that took the canary, and the address that it came from.
    pub(crate) fn end_canary(
        &mut self,
        from: usize,
        id: u64,
        path: Path,
        accepted: Option<(usize, IpAddr)>,
    ) {
        let spec = match path {
            Path::Balancer(index) => Some(self.balancers[index].spec),
            Path::Service | Path::Floating => None,
        };
        let copied = spec.and_then(|spec| spec.certificate_of);
        if copied.is_none() && accepted.is_some_and(|(one, _)| self.members[one].apiserver.hangs) {
            return;
        }
        let Some(agent) = &mut self.members[from].agent else {
            return;
        };
        let Some(batch) = (agent.senses.batch.as_mut()).filter(|batch| batch.order.id == id) else {
            return;
        };
        let is_proxy = spec.is_some_and(|spec| spec.forwarding != Forwarding::Passthrough);
        let landing = match (copied.or(accepted.map(|(member, _)| member)), accepted) {
            (None, _) => Landing::Lost,
            (Some(owner), _) if owner != from => {
                let mut peers = agent.snapshot.peer_agents();
                let is_known = peers.any(|peer| member_at(peer.ip()) == Some(owner));
                Landing::Elsewhere(is_known.then(|| agent_address(owner)))
            }
            // A balancer that ends TLS sends other bytes, so the canary's socket is not found.
            (_, Some((_, source))) if copied.is_none() => Landing::Here(Some(if is_proxy {
                Route::Proxy(source)
            } else {
                Route::Passthrough
            })),
            _ => Landing::Here(None),
        };
        batch.landings.push(landing);
        if let (Path::Balancer(balancer), Some((member, _))) = (path, accepted) {
            self.balancers[balancer].servers[member].load += 1;
            agent.senses.open.push((balancer, member));
        }
        agent.due = agent.due.min(agent.next_sense());
    }
}
