//! A running balancer: its checks, its pool, and how it picks and retries.

use std::net::IpAddr;

use crate::agent::Packet;
use crate::network::{Attempt, Host, Knock, MOST_MEMBERS};
use crate::{
    Algorithm, Balancer, Check, Cluster, Event, Forwarding, Members, NEVER, Path, Place, Time,
};

/// HAProxy's pause before it tries the same member again.
const RETRY_PAUSE: Time = 1000;
const CONNECT_TIMEOUT: Time = 5000;
/// nginx's `fail_timeout`.
const REST: Time = 10_000;

#[derive(Clone, Copy, Default)]
pub struct Server {
    pub is_up: bool,
    /// Checks in a row that disagreed with `is_up`.
    pub streak: u32,
    /// Whatever the balancer made of that.
    pub last_check_failed: bool,
    /// When the next check begins, or the one under way times out.
    pub next_check: Time,
    pub is_timing_out: bool,
    pub went_down: Time,
    rests_until: Time,
    /// Its open connections.
    pub load: usize,
    /// How many clients it has been sent, and has accepted.
    pub clients: u64,
}

#[derive(Clone)]
pub struct RunningBalancer {
    pub spec: Balancer,
    pub servers: [Server; MOST_MEMBERS],
    pub listed: Members,
    /// These have weight 0: they are checked, and get nothing.
    pub disabled: Members,
    /// Its packets to these are dropped.
    pub severed: Members,
    pub pool: Members,
    /// Where its checks come from, and a proxy's connections.
    pub source: IpAddr,
    /// The member that it ran on, until that lost power.
    pub former_host: Option<usize>,
    /// When its check or its source was last changed.
    pub last_change: Time,
    /// Its check before that.
    pub former_check: Check,
    pub last_failover: Time,
    /// When a reload last wiped out a count of failed checks.
    pub reloaded_amid_fall: Option<Time>,
    pub due: Time,
    turn: usize,
}

impl RunningBalancer {
    pub fn new(index: usize, spec: Balancer, members: usize, absent: Members) -> Self {
        let mut servers = [Server::default(); MOST_MEMBERS];
        for (member, server) in servers.iter_mut().enumerate() {
            server.is_up = !absent.has(member) || spec.check == Check::None;
        }
        Self {
            spec,
            servers,
            listed: Members::first(members).less(spec.omits),
            disabled: Members::NONE,
            severed: Members::NONE,
            pool: Members::NONE,
            source: match spec.place {
                Place::Host => Host::Endpoint.address(index),
                Place::Appliance => Host::BalancerSource.address(index),
                Place::Worker(worker) => Host::Worker.address(worker),
                Place::Members => Host::Member.address(0),
                Place::Client => Host::Client.address(0),
            },
            former_host: None,
            last_change: 0,
            former_check: spec.check,
            last_failover: 0,
            reloaded_amid_fall: None,
            due: 0,
            turn: 0,
        }
    }

    /// A new process with the old one's state. It starts each count of checks again.
    pub fn reload(&mut self, now: Time, random: &mut fastrand::Rng) {
        for server in &mut self.servers {
            if server.is_up && server.streak > 0 {
                self.reloaded_amid_fall = Some(now);
            }
            server.next_check = now + random.u64(..self.spec.monitor.interval);
            (server.streak, server.is_timing_out) = (0, false);
            server.is_up |= self.spec.check == Check::None;
        }
        self.due = now;
    }

    /// A new process with no state. Every server is up until its first failed check.
    pub fn fail_over(&mut self, now: Time, random: &mut fastrand::Rng) {
        self.reload(now, random);
        self.last_failover = now;
        for server in &mut self.servers {
            (server.is_up, server.streak) = (true, self.spec.monitor.fall - 1);
        }
    }

    /// The members that it would use if they were up.
    pub fn reachable(&self) -> Members {
        self.listed.less(self.disabled).less(self.severed)
    }

    /// The members that it could use, backups included.
    pub fn usable(&self) -> Members {
        let enabled = self.listed.less(self.disabled).iter();
        enabled.filter(|one| self.servers[*one].is_up).collect()
    }

    fn end_check(&mut self, member: usize, passed: bool, now: Time) {
        let (server, monitor) = (&mut self.servers[member], self.spec.monitor);
        server.is_timing_out = false;
        server.last_check_failed |= !passed;
        server.streak = if passed == server.is_up {
            0
        } else {
            server.streak + 1
        };
        if server.streak >= if passed { monitor.rise } else { monitor.fall } {
            (server.is_up, server.streak, server.went_down) = (passed, 0, now);
        }
        let interval = match (server.streak, server.is_up) {
            (0, true) => None,
            (0, false) => monitor.down,
            _ => monitor.changing,
        };
        // The interval counts from the end of a check, which takes a moment.
        server.next_check = now + 1 + interval.unwrap_or(monitor.interval);
    }

    pub fn candidates(&self, attempt: &Attempt) -> Members {
        let Some(last) = attempt.last.map(Members::only) else {
            return self.pool;
        };
        if self.spec.forwarding == Forwarding::Nginx {
            let untried = self.usable().less(attempt.tried);
            self.pool.less(attempt.tried).or(untried)
        } else if attempt.stays {
            last
        } else if self.spec.algorithm == Algorithm::SourceHash {
            // The hash leads to the same member for as long as that is in the pool.
            last.less(last.less(self.pool)).or(self.pool)
        } else {
            self.pool.less(last).or(self.pool)
        }
    }

    /// `extra` is each member's load beyond its open connections.
    pub fn pick(
        &mut self,
        attempt: &Attempt,
        extra: [usize; MOST_MEMBERS],
        now: Time,
        random: &mut fastrand::Rng,
    ) -> Option<usize> {
        let mut among = self.candidates(attempt);
        if self.spec.forwarding == Forwarding::Nginx {
            let is_rested = |one: &usize| self.servers[*one].rests_until <= now;
            let rested = |all: Members| all.iter().filter(is_rested).collect::<Members>();
            let backups = self.usable().less(attempt.tried);
            among = rested(among).or(rested(backups)).or(among);
        }
        let wait = |member: usize| (member + MOST_MEMBERS - self.turn) % MOST_MEMBERS;
        let (count, mut among) = (among.len().max(1), among.iter());
        let picked = match self.spec.algorithm {
            Algorithm::RoundRobin => among.min_by_key(|one| wait(*one)),
            Algorithm::LeastConnections => {
                among.min_by_key(|one| (self.servers[*one].load + extra[*one], wait(*one)))
            }
            Algorithm::SourceHash => among.nth(attempt.client % count),
            Algorithm::Random => among.nth(random.usize(..count)),
        }?;
        self.turn = (picked + 1) % MOST_MEMBERS;
        Some(picked)
    }

    /// Only nginx takes note of a client's connection that failed.
    pub fn see_failure(&mut self, member: usize, now: Time) {
        self.servers[member].rests_until = now + REST;
    }

    /// HAProxy's rules are those of `stream_choose_redispatch` and `back_handle_st_cer` in its
    /// recent versions. Older ones move on at once only under round robin.
    /// Without `option redispatch` it stays with one member, even one that has gone down.
    pub fn retry(&self, failed: &Attempt, member: usize, knock: Knock) -> Option<Attempt> {
        let mut next = Attempt {
            retries: failed.retries + 1,
            last: Some(member),
            ..*failed
        };
        next.tried.set(member, true);
        let pause = match self.spec.forwarding {
            Forwarding::Nginx => 0,
            Forwarding::Haproxy {
                retries,
                redispatch,
            } if next.retries <= retries => {
                let has_choice = self.pool.len() > 1;
                let rotates = has_choice && self.spec.algorithm != Algorithm::SourceHash;
                let is_down = !self.servers[member].is_up;
                next.stays = !(redispatch && (rotates || is_down || next.retries == retries));
                Time::from(next.stays || !has_choice) * RETRY_PAUSE
            }
            Forwarding::Haproxy { .. } | Forwarding::Passthrough => return None,
        };
        next.due += if knock == Knock::Silence {
            CONNECT_TIMEOUT
        } else {
            pause
        };
        Some(next)
    }
}

impl Cluster {
    pub(crate) fn run_balancer(&mut self, index: usize) {
        let (now, mut due) = (self.now, NEVER);
        let is_checking = self.balancers[index].spec.check != Check::None;
        for member in self.balancers[index].listed.iter().filter(|_| is_checking) {
            let server = self.balancers[index].servers[member];
            if server.next_check <= now {
                let outcome = if server.is_timing_out {
                    Some(false)
                } else {
                    self.check(index, member)
                };
                let balancer = &mut self.balancers[index];
                if let Some(passed) = outcome {
                    balancer.end_check(member, passed, now);
                } else {
                    let server = &mut balancer.servers[member];
                    server.next_check = now + balancer.spec.monitor.timeout;
                    server.is_timing_out = true;
                }
            }
            due = due.min(self.balancers[index].servers[member].next_check);
        }
        let balancer = &mut self.balancers[index];
        let usable = balancer.usable();
        let backups = if balancer.spec.uses_all_backups {
            usable
        } else {
            usable.iter().take(1).collect()
        };
        let pool = usable.less(balancer.spec.backups).or(backups);
        balancer.due = due;
        if std::mem::replace(&mut balancer.pool, pool) != pool {
            self.note(Event::Pool(Path::Balancer(index), pool));
        }
    }

    /// Whether the check passes, or `None` if nothing answers it.
    fn check(&mut self, index: usize, member: usize) -> Option<bool> {
        let balancer = &self.balancers[index];
        let (spec, source, server) = (balancer.spec, balancer.source, balancer.servers[member]);
        let knock = self.knock(Path::Balancer(index), member, source);
        if knock == Knock::Silence {
            return None;
        }
        self.balancers[index].servers[member].last_check_failed = false;
        if spec.check.asks_the_agent() && self.world.agents.is_some() {
            let state = (spec.check == Check::SidePortWithState).then_some((server, spec.monitor));
            for host in (0..self.members.len()).filter(|_| spec.place == Place::Members) {
                let copy = Host::Member.address(host);
                if copy != source && !self.members[host].is_off() {
                    self.ask_side_port(member, copy, state);
                }
            }
            let passed = self.ask_side_port(member, source, state)?;
            let is_answered = self.members[member].agent.is_some();
            self.balancers[index].servers[member].last_check_failed = !passed;
            return Some(passed || (is_answered && spec.check == Check::SidePortAnyStatus));
        }
        let apiserver = self.members[member].apiserver;
        let (packet, outcome) = match spec.check {
            _ if knock == Knock::Refused => return Some(false),
            _ if knock == Knock::Gated => (Packet::Gated, Some(false)),
            Check::TcpEnded => (Packet::EmptyConnection, Some(true)),
            Check::Tls | Check::TlsVarying | Check::Readyz => {
                let varies = spec.check == Check::TlsVarying && self.random.bool();
                let request = 90 * u64::from(spec.check == Check::Readyz);
                let bytes = request + if varies { 743 } else { 719 };
                let passes = spec.check != Check::Readyz || apiserver.is_ready();
                (
                    Packet::Short { bytes },
                    (!apiserver.hangs).then_some(passes),
                )
            }
            _ if spec.forwarding == Forwarding::Passthrough => (Packet::BareSyn, Some(true)),
            _ => (Packet::HalfHandshake, Some(true)),
        };
        self.arrive(member, source, packet);
        outcome
    }
}
