//! Everything that connects to the members: short requests, lasting sessions, and canaries.

use std::net::IpAddr;

use crate::agent::Packet;
use crate::network::{Attempt, Knock, MOST_MEMBERS};
use crate::{Clients, Cluster, Event, NEVER, Path, Time, World};

/// The time between a session's writes, and so until it notices that it has to connect again.
const WRITE: Time = 500;
/// How long client-go takes to give up a connection whose server has gone silent.
const HANG: Time = 45_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It reconnects after this long, if ever.
    Watch(Option<Time>),
    /// It has a request in flight, for this long.
    Slow(Time),
    Stream,
}

#[derive(Clone, Copy)]
pub struct Connection {
    pub member: usize,
    pub source: IpAddr,
    pub since: Time,
    /// Its packets no longer arrive, and at this time the client gives it up.
    pub hangs_until: Option<Time>,
}

/// A client that keeps a connection.
#[derive(Clone)]
pub struct Session {
    pub path: Path,
    pub kind: Kind,
    pub connection: Option<Connection>,
    /// When it next acts by itself.
    due: Time,
}

/// What happens to a member's connections.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// Watches move with no loss.
    GoAway,
    Cut,
    /// The host has lost power.
    Silence,
    /// The floating address has left the host.
    Stranded,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Request { bytes: u64 },
    Session(usize),
    Canary { from: usize, id: u64 },
}

#[derive(Clone)]
pub struct RunningClients {
    /// Used only for when requests come, so that two runs of one world have the same ones.
    random: fastrand::Rng,
    /// Each path that has short requests, with the time of the next.
    requests: Vec<(Path, Clients, Time)>,
    pub sessions: Vec<Session>,
    sessions_due: Time,
    dials: Vec<(Attempt, Purpose)>,
    pub due: Time,
}

impl World {
    /// Each path that has clients.
    pub fn paths(&self) -> impl Iterator<Item = (Path, Clients)> {
        let balancers = self.balancers.iter().enumerate();
        (balancers.map(|(index, balancer)| (Path::Balancer(index), balancer.clients)))
            .chain([(Path::Service, self.service.pods)])
            .chain(self.floating.map(|one| (Path::Floating, one.clients)))
            .filter(|(_, clients)| clients.exist())
    }
}

impl RunningClients {
    pub fn new(world: &World, random: fastrand::Rng) -> Self {
        let sessions = world.paths().flat_map(|(path, clients)| {
            let kinds = std::iter::repeat_n(Kind::Watch(clients.lifetime), clients.watches)
                .chain(clients.slow.map(Kind::Slow))
                .chain(std::iter::repeat_n(Kind::Stream, clients.streams));
            kinds.map(move |kind| Session {
                path,
                kind,
                connection: None,
                due: 0,
            })
        });
        let requests = world.paths().filter(|(_, clients)| clients.gap.is_some());
        Self {
            random,
            requests: requests.map(|(path, clients)| (path, clients, 0)).collect(),
            sessions: sessions.collect(),
            sessions_due: 0,
            dials: Vec::new(),
            due: 0,
        }
    }

    pub fn dial(&mut self, attempt: Attempt, purpose: Purpose) {
        self.due = self.due.min(attempt.due);
        self.dials.push((attempt, purpose));
    }

    fn wake(&mut self, session: usize, due: Time) {
        self.sessions[session].due = due;
        self.sessions_due = self.sessions_due.min(due);
        self.due = self.due.min(due);
    }
}

impl Cluster {
    pub(crate) fn run_clients(&mut self) {
        let now = self.now;
        for index in 0..self.clients.requests.len() {
            let (path, clients, due) = &mut self.clients.requests[index];
            if *due <= now {
                let random = &mut self.clients.random;
                *due = now + random.u64(1..2 * clients.gap.unwrap_or(1));
                let bytes = if clients.are_small { 900 } else { 10_000 };
                let attempt = Attempt::first(*path, random.usize(..60), now);
                self.spread(&attempt, now, 1.0);
                self.attempt(attempt, Purpose::Request { bytes });
            }
        }
        if self.clients.sessions_due <= now {
            (0..self.clients.sessions.len()).for_each(|session| self.run_session(session));
            let due = self.clients.sessions.iter().map(|session| session.due);
            self.clients.sessions_due = due.min().unwrap_or(NEVER);
        }
        // In random order, since connections that are under way at once take each other's turns.
        while !self.clients.dials.is_empty() {
            let dials = &mut self.clients.dials;
            let start = self.random.usize(..dials.len());
            let mut order = (start..dials.len()).chain(0..start);
            let Some(next) = order.find(|one| dials[*one].0.due <= now) else {
                break;
            };
            let (attempt, purpose) = dials.swap_remove(next);
            self.attempt(attempt, purpose);
        }
        self.retry_shares();
        let clients = &mut self.clients;
        let due = (clients.requests.iter().map(|(.., due)| *due))
            .chain(self.risk.waiting.iter().map(|(attempt, ..)| attempt.due))
            .chain(clients.dials.iter().map(|(attempt, _)| attempt.due));
        clients.due = due.fold(clients.sessions_due, Time::min);
    }

    fn run_session(&mut self, index: usize) {
        let (now, session) = (self.now, &mut self.clients.sessions[index]);
        let (path, connection) = (session.path, session.connection);
        if session.due > now {
            return;
        }
        if connection.is_some_and(|one| one.hangs_until > Some(now)) {
            session.due = now + WRITE;
            return self.lose(path, true);
        }
        self.disconnect(index);
        self.clients.sessions[index].due = NEVER;
        (self.clients).dial(Attempt::first(path, index, now), Purpose::Session(index));
    }

    fn attempt(&mut self, attempt: Attempt, purpose: Purpose) {
        let (now, path) = (self.now, attempt.path);
        let member = if let Path::Balancer(index) = path {
            // A connection counts for least connections while it is still being opened.
            let mut opening = [0; MOST_MEMBERS];
            let dials = self.clients.dials.iter().map(|(one, _)| one);
            for dial in dials.filter(|one| one.path == path && one.due > now) {
                dial.last.inspect(|member| opening[*member] += 1);
            }
            self.balancers[index].pick(&attempt, opening, now, &mut self.random)
        } else {
            let among = self.candidates(&attempt);
            among.iter().nth(self.random.usize(..among.len().max(1)))
        };
        let Some(member) = member else {
            return self.finish(path, purpose, None);
        };
        let source = match purpose {
            Purpose::Canary { from, .. } => self.canary_source(path, from, member),
            _ => self.source(path, attempt.client),
        };
        let knock = self.knock(path, member, source);
        if knock == Knock::Accepted {
            return self.finish(path, purpose, Some((member, source)));
        }
        if knock == Knock::Gated {
            self.arrive(member, source, Packet::Gated);
        }
        if let Path::Balancer(index) = path {
            self.balancers[index].see_failure(member, now);
        }
        match self.retry(&attempt, member, knock) {
            Some(next) => self.clients.dial(next, purpose),
            None => self.finish(path, purpose, None),
        }
    }

    /// `accepted` has the member that took the connection, and the address that it came from.
    fn finish(&mut self, path: Path, purpose: Purpose, accepted: Option<(usize, IpAddr)>) {
        if let Some((member, source)) = accepted {
            let packet = match purpose {
                Purpose::Request { bytes } => Packet::Short { bytes },
                Purpose::Session(_) => Packet::Lasting,
                Purpose::Canary { .. } => Packet::Short {
                    bytes: self.random.u64(4500..5000),
                },
            };
            self.arrive(member, source, packet);
            if let (Path::Balancer(index), Packet::Lasting, _)
            | (Path::Balancer(index), _, Purpose::Request { .. }) = (path, packet, purpose)
            {
                self.balancers[index].servers[member].clients += 1;
            }
        }
        let served = accepted.filter(|(member, _)| self.members[*member].apiserver.serves());
        match (purpose, served) {
            (Purpose::Canary { from, id }, _) => self.end_canary(from, id, path, accepted),
            (Purpose::Request { .. }, Some(_)) => {}
            (Purpose::Request { .. }, None) => self.lose(path, false),
            (Purpose::Session(index), Some((member, source))) => {
                self.connect(index, member, source);
            }
            (Purpose::Session(index), None) => {
                self.lose(path, true);
                self.clients.wake(index, self.now + WRITE);
            }
        }
    }

    fn lose(&mut self, path: Path, is_write: bool) {
        self.record.lost_writes += u64::from(is_write);
        self.record.lost_connections += u64::from(!is_write);
        *self.record.lost_by_path.entry(path).or_default() += 1;
    }

    fn connect(&mut self, index: usize, member: usize, source: IpAddr) {
        let (now, session) = (self.now, &mut self.clients.sessions[index]);
        session.connection = Some(Connection {
            member,
            source,
            since: now,
            hangs_until: None,
        });
        if let Path::Balancer(balancer) = session.path {
            self.balancers[balancer].servers[member].load += 1;
        }
        let end = match session.kind {
            Kind::Watch(Some(mean)) => now + self.random.u64(mean / 2..=mean * 3 / 2),
            Kind::Slow(length) => now + length,
            Kind::Watch(None) | Kind::Stream => NEVER,
        };
        self.clients.wake(index, end);
    }

    /// Closes the session's connection. It dials again at its next write.
    pub(crate) fn disconnect(&mut self, index: usize) {
        let session = &mut self.clients.sessions[index];
        let Some(Connection { member, .. }) = session.connection.take() else {
            return;
        };
        if let Path::Balancer(balancer) = session.path {
            self.balancers[balancer].servers[member].load -= 1;
        }
        (self.clients).wake(index, (self.now + 1).next_multiple_of(WRITE));
        self.exit_if_done(member);
    }

    /// The agent resets a connection, which costs its client only a request in flight.
    pub(crate) fn reset(&mut self, index: usize, member: usize) {
        let Session { path, kind, .. } = self.clients.sessions[index];
        let apiserver = &self.members[member].apiserver;
        if matches!(kind, Kind::Slow(_)) && !apiserver.hangs && !apiserver.readyz_fails {
            self.lose(path, true);
            self.note(Event::ResetRequest(member));
        }
        self.disconnect(index);
    }

    pub(crate) fn end_sessions(&mut self, member: usize, ending: Ending) {
        let now = self.now;
        let sessions: Vec<_> = self.sockets(member).map(|(index, ..)| index).collect();
        for index in sessions {
            let session = &mut self.clients.sessions[index];
            let (path, kind) = (session.path, session.kind);
            match ending {
                Ending::GoAway if matches!(kind, Kind::Watch(_)) => self.disconnect(index),
                Ending::GoAway => continue,
                Ending::Stranded if path != Path::Floating => continue,
                // A stream cannot be moved, so its end is no loss.
                _ if kind == Kind::Stream => self.disconnect(index),
                Ending::Cut => {
                    self.lose(path, true);
                    self.disconnect(index);
                }
                Ending::Silence | Ending::Stranded => {
                    if let Some(connection) = &mut session.connection {
                        connection.hangs_until.get_or_insert(now + HANG);
                    }
                    self.clients.wake(index, now + WRITE);
                }
            }
            if ending != Ending::GoAway && kind != Kind::Stream {
                self.note(Event::Cut(member, path));
            }
        }
    }

    /// The sessions that have a socket on this member's host, each with its number.
    pub(crate) fn sockets(
        &self,
        member: usize,
    ) -> impl Iterator<Item = (usize, &Session, Connection)> {
        let sessions = self.clients.sessions.iter().enumerate();
        sessions.filter_map(move |(index, session)| {
            let connection = session.connection.filter(|one| one.member == member)?;
            let is_there = connection.hangs_until.is_none() || session.path == Path::Floating;
            is_there.then_some((index, session, connection))
        })
    }

    /// The exit of a stopping apiserver waits for its last requests, and which it has is luck. This
    /// puts each where another run has it, if both its members are serving here.
    pub(crate) fn copy_last_requests(&mut self, other: &Self) {
        let is_awaited = |kind| match kind {
            Kind::Slow(_) => true,
            Kind::Watch(lifetime) => lifetime.is_some() && !other.world.apiservers.ends_watches,
            Kind::Stream => false,
        };
        let sessions = other.clients.sessions.iter().enumerate();
        for (index, theirs) in sessions.filter(|(_, one)| is_awaited(one.kind)) {
            let serves = |one: &Connection| self.members[one.member].apiserver.serves();
            let ours = self.clients.sessions[index].connection.filter(serves);
            if let (Some(_), Some(to)) = (ours, theirs.connection.filter(serves)) {
                self.disconnect(index);
                self.connect(index, to.member, to.source);
                self.clients.wake(index, theirs.due);
            }
        }
    }

    pub fn sessions_on(&self, member: usize) -> usize {
        self.sockets(member).count()
    }

    /// Gives a member more watches, through the first balancer.
    pub(crate) fn load(&mut self, member: usize, count: usize) {
        let path = Path::Balancer(0);
        let has_member = self.pool_of(path).has(member);
        for _ in (0..count).filter(|_| has_member) {
            let index = self.clients.sessions.len();
            self.clients.sessions.push(Session {
                path,
                kind: Kind::Watch(None),
                connection: None,
                due: NEVER,
            });
            self.connect(index, member, self.source(path, index));
        }
    }
}
