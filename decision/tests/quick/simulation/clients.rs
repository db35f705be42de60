//! Everything that connects through the balancer: 20 new connections a second, 12 long-lived
//! sessions that write twice a second, and the agents' canaries.

use std::collections::BTreeMap;

use super::agent::name;
use super::balancer::{Algorithm, SOURCE};
use super::member::Apiserver;
use super::{Cluster, Time};
use crate::{CanaryOrder, CanaryResults, Evidence, Landing, Observation, Route};

const SESSIONS: usize = 12;
/// HAProxy's `retries`, its pause before trying the same server again, and its connect timeout.
const RETRIES: u32 = 3;
const RETRY_PAUSE: Time = 1000;
const CONNECT_TIMEOUT: Time = 5000;
/// How long client-go takes to give up a connection whose server has lost power.
const HANG: Time = 45_000;
const CANARY_TIMEOUT: Time = 1500;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Session {
    #[default]
    Closed,
    Dialling,
    On(usize),
    HungUntil(Time),
}

#[derive(Clone, Copy)]
enum Purpose {
    Request,
    Session(usize),
    Canary { from: usize, id: u64 },
}

struct Dial {
    purpose: Purpose,
    source: usize,
    due: Time,
    retries: u32,
    /// The member that was tried last.
    tried: Option<usize>,
}

struct Batch {
    order: CanaryOrder,
    deadline: Time,
    landed: Vec<usize>,
    ended: usize,
    refused: u32,
}

#[derive(Default)]
pub struct Clients {
    sessions: [Session; SESSIONS],
    dials: Vec<Dial>,
    batches: BTreeMap<usize, Batch>,
    /// By sender: until when its canaries stay open, and where they are.
    open_canaries: BTreeMap<usize, (Time, Vec<usize>)>,
    /// Connections that only count for [`Algorithm::LeastConnections`], by member.
    pub idle_connections: BTreeMap<usize, usize>,
}

impl Clients {
    pub fn sessions_on(&self, member: usize) -> usize {
        self.sessions
            .iter()
            .filter(|one| **one == Session::On(member))
            .count()
    }

    fn load(&self, member: usize) -> usize {
        let canaries = self.open_canaries.values().flat_map(|(_, places)| places);
        let idle = self.idle_connections.get(&member).unwrap_or(&0);
        self.sessions_on(member) + idle + canaries.filter(|place| **place == member).count()
    }

    fn replace(&mut self, member: usize, with: Session) -> u64 {
        self.idle_connections.remove(&member);
        let sessions = self
            .sessions
            .iter_mut()
            .filter(|one| **one == Session::On(member));
        sessions.map(|session| *session = with).count() as u64
    }

    /// Returns how many sessions it had.
    pub fn disconnect(&mut self, member: usize) -> u64 {
        self.replace(member, Session::Closed)
    }

    pub fn hang(&mut self, member: usize, now: Time) {
        self.replace(member, Session::HungUntil(now + HANG));
    }

    fn dial(&mut self, purpose: Purpose, source: usize, due: Time) {
        self.dials.push(Dial {
            purpose,
            source,
            due,
            retries: 0,
            tried: None,
        });
    }
}

impl Cluster {
    pub(super) fn run_clients(&mut self) {
        let now = self.now;
        self.clients
            .dial(Purpose::Request, self.random.usize(..60), now);
        for index in (0..SESSIONS).filter(|_| now.is_multiple_of(500)) {
            match self.clients.sessions[index] {
                Session::HungUntil(end) if end > now => self.record.lost_writes += 1,
                Session::Closed | Session::HungUntil(_) => {
                    self.clients.sessions[index] = Session::Dialling;
                    self.clients.dial(Purpose::Session(index), index, now);
                }
                Session::Dialling | Session::On(_) => {}
            }
        }
        self.clients
            .open_canaries
            .retain(|_, (until, _)| *until >= now);
        // Shuffled, since connections that are under way at once take each other's turns.
        while self.clients.dials.iter().any(|dial| dial.due <= now) {
            let mut due: Vec<_> = self
                .clients
                .dials
                .extract_if(.., |dial| dial.due <= now)
                .collect();
            self.random.shuffle(&mut due);
            for dial in due {
                self.attempt(dial);
            }
        }
    }

    fn attempt(&mut self, mut dial: Dial) {
        let setup = self.setup;
        // HAProxy moves on at once with round robin, and otherwise only for its last retry.
        let rotates = matches!(setup.algorithm, Algorithm::RoundRobin | Algorithm::Random);
        let moves_on = setup.redispatch && (rotates || dial.retries == RETRIES);
        let target = match dial.tried {
            Some(tried) if !moves_on && self.balancer.has(tried) => Some(tried),
            avoid => self.balancer.pick(
                dial.source,
                avoid,
                |member| self.clients.load(member),
                &mut self.random,
            ),
        };
        let Some(target) = target else {
            return self.finish(dial.purpose, None);
        };
        let has_another = self.pool().len() > 1;
        let member = &mut self.members[target];
        let is_gated = !setup.passthrough && member.gate_closed_until > self.now;
        let pause = match member.apiserver {
            Apiserver::Off(_) => CONNECT_TIMEOUT,
            Apiserver::Running if !is_gated => {
                if let Some(agent) = member.agent.as_mut().filter(|_| !setup.passthrough) {
                    agent.signals.accepted += 1;
                }
                return self.finish(dial.purpose, Some(target));
            }
            _ if moves_on && has_another => 0,
            _ => RETRY_PAUSE,
        };
        if is_gated {
            self.note_refusal(target);
        }
        if setup.passthrough || dial.retries == RETRIES {
            return self.finish(dial.purpose, None);
        }
        (dial.retries, dial.tried, dial.due) = (dial.retries + 1, Some(target), self.now + pause);
        self.clients.dials.push(dial);
    }

    pub(super) fn note_refusal(&mut self, member: usize) {
        if let Some(agent) = &mut self.members[member].agent {
            agent.signals.refused += 1;
        }
        if let Some(batch) = self.clients.batches.get_mut(&member) {
            batch.refused += 1;
        }
    }

    fn finish(&mut self, purpose: Purpose, member: Option<usize>) {
        match purpose {
            Purpose::Request => self.record.lost_connections += u64::from(member.is_none()),
            Purpose::Session(index) => {
                self.clients.sessions[index] = member.map_or(Session::Closed, Session::On);
                self.record.lost_writes += u64::from(member.is_none());
            }
            Purpose::Canary { from, id } => {
                if let Some(batch) = self
                    .clients
                    .batches
                    .get_mut(&from)
                    .filter(|batch| batch.order.id == id)
                {
                    batch.ended += 1;
                    batch.landed.extend(member);
                    let open = self.clients.open_canaries.entry(from).or_default();
                    open.0 = self.now + 100;
                    open.1.extend(member);
                }
            }
        }
    }

    pub(super) fn send_canaries(&mut self, from: usize) {
        let (now, order) = (self.now, self.agent(from).balancer.canary_order);
        let batch = self
            .clients
            .batches
            .remove(&from)
            .filter(|batch| Some(batch.order) == order);
        match (batch, order) {
            (Some(batch), _) if batch.ended == batch.order.count || batch.deadline <= now => {
                let route = if self.setup.passthrough {
                    Route::Passthrough
                } else {
                    Route::Proxy(SOURCE)
                };
                let landing = |member: &usize| {
                    if *member == from {
                        Landing::Here(Some(route))
                    } else {
                        Landing::Elsewhere(Some(name(*member)))
                    }
                };
                let mut landings: Vec<_> = batch.landed.iter().map(landing).collect();
                landings.resize(batch.order.count, Landing::Lost);
                let results = CanaryResults {
                    id: batch.order.id,
                    landings,
                    refused: batch.refused,
                    listens: self.members[from].apiserver == Apiserver::Running,
                };
                self.tell(from, Observation::Balancer(Evidence::Canaries(results)));
            }
            (Some(batch), _) => drop(self.clients.batches.insert(from, batch)),
            (None, Some(order)) => {
                let batch = Batch {
                    order,
                    deadline: now + CANARY_TIMEOUT,
                    landed: Vec::new(),
                    ended: 0,
                    refused: 0,
                };
                self.clients.batches.insert(from, batch);
                self.record.canaries += order.count as u64;
                // Under source hashing, one member's canaries come back to it and the others' do not.
                for _ in (0..order.count).filter(|_| self.setup.canaries) {
                    self.clients
                        .dial(Purpose::Canary { from, id: order.id }, 2 * from, now);
                }
            }
            (None, None) => {}
        }
    }
}
