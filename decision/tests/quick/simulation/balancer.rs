//! A balancer that behaves as HAProxy or OVN does.

use std::net::{IpAddr, Ipv4Addr};

use super::{Setup, Time};
use crate::ServerState;

pub const ENDPOINT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 250));
/// Where checks come from, and with a proxy the clients too.
pub const SOURCE: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 251));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    RoundRobin,
    LeastConnections,
    SourceHash,
    /// A hash that includes the source port, as OVN's does.
    Random,
}

#[derive(Clone, Debug)]
pub struct Server {
    pub is_up: bool,
    /// An operator has given it weight 0: it is checked, and gets nothing.
    pub is_disabled: bool,
    /// Checks in a row that disagreed with `is_up`.
    streak: u32,
    pub next_check: Time,
    pub went_down: Time,
}

pub struct Balancer {
    pub servers: Vec<Server>,
    monitor: (Time, u32, u32),
    algorithm: Algorithm,
    turn: usize,
    pub last_failover: Time,
}

impl Balancer {
    pub fn new(setup: &Setup, random: &mut fastrand::Rng) -> Self {
        let server = Server {
            is_up: true,
            is_disabled: false,
            streak: 0,
            next_check: 0,
            went_down: 0,
        };
        let mut balancer = Self {
            servers: vec![server; setup.members],
            monitor: setup.monitor,
            algorithm: setup.algorithm,
            turn: 0,
            last_failover: 0,
        };
        balancer.reload(0, random);
        balancer
    }

    /// A new process with the old one's state. It starts each count of checks again.
    pub fn reload(&mut self, now: Time, random: &mut fastrand::Rng) {
        for server in &mut self.servers {
            (server.streak, server.next_check) = (0, now + random.u64(..self.monitor.0));
        }
    }

    /// A new process with no state. Every server is up until its first failed check.
    pub fn fail_over(&mut self, now: Time, random: &mut fastrand::Rng) {
        self.reload(now, random);
        self.last_failover = now;
        for server in &mut self.servers {
            (server.is_up, server.streak) = (true, self.monitor.1 - 1);
        }
    }

    /// What the agent makes of `send-state` in a check that is about to pass or fail.
    pub fn state(&self, member: usize, passes: bool) -> ServerState {
        let (server, fall) = (&self.servers[member], self.monitor.1);
        match server.streak {
            _ if !server.is_up => ServerState::Down,
            streak if passes || streak == 0 => ServerState::Up,
            streak if streak == fall - 1 => ServerState::LastChance,
            _ => ServerState::Falling,
        }
    }

    pub fn record_check(&mut self, member: usize, passed: bool, now: Time) {
        let (server, (interval, fall, rise)) = (&mut self.servers[member], self.monitor);
        server.next_check += interval;
        server.streak = if passed == server.is_up {
            0
        } else {
            server.streak + 1
        };
        if server.streak >= if passed { rise } else { fall } {
            (server.is_up, server.streak, server.went_down) = (passed, 0, now);
        }
    }

    pub fn has(&self, member: usize) -> bool {
        self.servers[member].is_up && !self.servers[member].is_disabled
    }

    pub fn pool(&self) -> impl Iterator<Item = usize> {
        (0..self.servers.len()).filter(|member| self.has(*member))
    }

    /// Picks a member for a connection, other than `avoid` if there is a choice.
    pub fn pick(
        &mut self,
        source: usize,
        avoid: Option<usize>,
        load: impl Fn(usize) -> usize,
        random: &mut fastrand::Rng,
    ) -> Option<usize> {
        let mut pool: Vec<_> = self.pool().collect();
        if pool.len() > 1 && self.algorithm != Algorithm::SourceHash {
            pool.retain(|member| Some(*member) != avoid);
        }
        let count = self.servers.len();
        let wait = |member: usize| (member + count - self.turn) % count;
        let picked = match self.algorithm {
            Algorithm::RoundRobin => pool.into_iter().min_by_key(|member| wait(*member)),
            Algorithm::LeastConnections => {
                (pool.into_iter()).min_by_key(|member| (load(*member), wait(*member)))
            }
            Algorithm::SourceHash => pool.get(source % pool.len().max(1)).copied(),
            Algorithm::Random => random.choice(pool),
        }?;
        self.turn = (picked + 1) % count;
        Some(picked)
    }
}
