//! All that the agent can see of the balancers. Every piece of `Evidence` is made here.
//!
//! | sense | sees | does not see |
//! |---|---|---|
//! | The side port | Each check, with its source and `send-state` | Whether the checker has clients |
//! | The gate | The last half handshake of each source, and a count of its refusals | Members; whole handshakes; whether a refusal was a client's |
//! | `sock_diag` | Connections that sent something, by source, with the size of those that ended | Whose they are |
//! | A trial | What the endpoint's proxy does with one refused canary | A proxy that sends no canary here |
//! | Port 10250 | Whether a source is a Node | Whether Pods run there |
//! | Canaries | Whose certificate answered; the source of one that came here | Balancers that the endpoint does not lead to |

mod canaries;

use std::net::IpAddr;

use drainward_decision::{
    CanaryOrder, Check, CheckKind, Evidence, EvidenceKind, Landing, Observation, Phase, Retry,
    ServerState,
};
use ipnet::IpNet;

use super::Agent;
use crate::balancer::Server;
use crate::member::Vacancy;
use crate::network::{Host, WORKERS, member_at};
use crate::{Cluster, Monitor, NEVER, Path, Time, duration, millis};

const CANARY_TIMEOUT: Time = 1500;
/// The least time that a batch of canaries takes.
const HANDSHAKES: Time = 20;
/// The open connections are reported this often.
const LOOK: Time = 10_000;
const LARGEST_CHECK: u64 = 4 << 10;

/// What came to the API port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Packet {
    /// A handshake that was never ended.
    HalfHandshake,
    /// The same, from a SYN with no options.
    BareSyn,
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
    refused: Vec<IpAddr>,
    gate_poll: Option<Time>,
    arrivals: Vec<IpAddr>,
    arrivals_poll: Option<Time>,
    /// The time from the poll before until that one.
    arrivals_within: Time,
    /// The sources whose open connections have been looked at.
    watched: Vec<IpNet>,
    next_look: Time,
    trial: Option<(Time, IpAddr, Option<Retry>)>,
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

/// Each distinct item, with how often it comes.
fn tally<T: Ord>(items: impl Iterator<Item = T>) -> std::collections::BTreeMap<T, u32> {
    let mut counts = std::collections::BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

impl Agent {
    /// Whom the closed gate is to refuse.
    pub(super) fn refused_sources(&self) -> &[IpNet] {
        &self.snapshot.orders.gate.refused
    }

    fn weigh(&mut self, now: Time, evidence: Evidence) {
        self.observed |= 1 << (32 + EvidenceKind::from(&evidence) as u32);
        self.tell(now, Observation::Balancer(evidence));
    }

    fn gate_interval(&self) -> Time {
        let balancer = &self.snapshot.paths;
        let fastest = balancer
            .rows
            .iter()
            .filter_map(|path| Some(path.monitor?.1))
            .min();
        let third = fastest.map_or(250, |interval| millis(interval) / 3);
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
        let next = |interval: Time| Some((now + 1).next_multiple_of(interval));
        let sighted = match packet {
            Packet::HalfHandshake => Some(CheckKind::Handshake),
            Packet::BareSyn => Some(CheckKind::BareSyn),
            _ => None,
        };
        if gate_watches && (sighted.is_some() || packet == Packet::Gated) {
            let (poll, senses) = (next(self.gate_interval()), &mut self.senses);
            if let Some(kind) = sighted {
                (senses.sightings).retain(|one| (one.0, one.1) != (source, kind));
                senses.sightings.push((source, kind, now));
            } else {
                senses.refused.push(source);
            }
            senses.gate_poll = senses.gate_poll.or(poll);
        }
        let is_watching =
            self.snapshot.paths.arrival_sources.is_some() && member_at(source).is_none();
        if is_watching && matches!(packet, Packet::Short { .. } | Packet::Lasting) {
            if self.senses.arrivals.is_empty() {
                self.senses.arrivals_within = self.arrivals_interval();
            }
            self.senses.arrivals.push(source);
            self.senses.arrivals_poll =
                (self.senses.arrivals_poll).or(next(self.arrivals_interval()));
        }
        let size = match packet {
            Packet::Short { bytes } => Some(bytes),
            Packet::EmptyConnection => Some(0),
            _ => None,
        };
        if let Some(bytes) = size
            && bytes <= LARGEST_CHECK
            && gate_watches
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
        let all =
            polls
                .into_iter()
                .chain([batch, senses.closes_at, senses.trial.map(|trial| trial.0)]);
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
            let refused = std::mem::take(&mut self.senses.refused).into_iter();
            for (source, count) in tally(refused) {
                self.weigh(now, Evidence::Refused { source, count });
            }
        }
        self.look_at_sockets(cluster);
        if is_due(&mut self.senses.arrivals_poll) {
            let (arrivals, within) = (
                std::mem::take(&mut self.senses.arrivals),
                duration(self.senses.arrivals_within),
            );
            if let Some(quiet) = cluster.world.agents.and_then(|all| all.quiet_time) {
                self.weigh(
                    now,
                    Evidence::AnyConnection {
                        quiet: duration(quiet),
                    },
                );
            }
            let is_watched = |source: &IpAddr| {
                self.senses
                    .watched
                    .iter()
                    .any(|range| range.contains(source))
            };
            for (source, count) in
                tally(arrivals.into_iter().map(|one| Some(one).filter(is_watched)))
            {
                self.weigh(
                    now,
                    Evidence::Accepted {
                        source,
                        count,
                        within,
                    },
                );
            }
        }
        if let Some(source) = self.snapshot.paths.unidentified.filter(|_| !self.is_stale) {
            let is_node = (0..WORKERS).any(|worker| Host::Worker.address(worker) == source)
                || member_at(source).is_some();
            self.weigh(now, Evidence::IsNode(source, is_node));
        }
        self.make_trial(cluster);
        if is_due(&mut self.senses.endings_poll) {
            let mut endings = std::mem::take(&mut self.senses.endings);
            endings.sort_unstable();
            // At most eight sizes are reported, each at most twice.
            let sizes = endings.chunk_by(PartialEq::eq).take(8);
            for &(source, bytes) in sizes.flat_map(|same| same.iter().take(2)) {
                let kind = CheckKind::Tls { bytes };
                self.weigh(now, check(source, kind, 0, None));
            }
        }
        self.find_endpoint(cluster);
        self.send_canaries(cluster);
        self.next_sense()
    }

    /// Reports the open connections of each source that is watched.
    fn look_at_sockets(&mut self, cluster: &Cluster) {
        let wanted = self
            .snapshot
            .paths
            .arrival_sources
            .as_deref()
            .unwrap_or_default();
        if wanted == self.senses.watched && cluster.now < self.senses.next_look {
            return;
        }
        (self.senses.watched, self.senses.next_look) = (wanted.into(), cluster.now + LOOK);
        let is_watched = |source: &IpAddr| {
            self.senses
                .watched
                .iter()
                .any(|range| range.contains(source))
        };
        let sources = cluster
            .sockets(self.member)
            .map(|(.., connection)| connection.source);
        for (source, _) in tally(sources.filter(|one| is_watched(one) && member_at(*one).is_none()))
        {
            self.weigh(cluster.now, Evidence::Connected(source));
        }
    }

    pub(super) fn own_addresses(&self) -> [IpAddr; 1] {
        [Host::Member.address(self.member)]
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
}
