//! Counts the balancer's checks, and passes them on to the decision.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use prometheus::IntCounterVec;

use crate::agent::handle::DecisionHandle;
use crate::base::lock;
use crate::config::{CHECKERS, Config};
use crate::decision::{Check, CheckKind, Evidence, Observation, ServerState};

/// The decision hears of at most one check of a source in this time, so that a flood of requests
/// cannot keep the agent's loop busy.
const THROTTLE: Duration = Duration::from_millis(50);

#[derive(Default)]
struct Recent {
    /// The last check that counts as a balancer's.
    counted: Option<Instant>,
    /// The last of those that the agent answered itself.
    answered: Option<Instant>,
    forwarded: BTreeMap<(IpAddr, &'static str), Instant>,
}

pub struct CheckRecorder {
    config: Arc<Config>,
    decision: DecisionHandle,
    counter: IntCounterVec,
    started: Instant,
    recent: Mutex<Recent>,
}

impl CheckRecorder {
    pub fn new(config: Arc<Config>, decision: DecisionHandle, counter: IntCounterVec) -> Self {
        Self {
            config,
            decision,
            counter,
            started: Instant::now(),
            recent: Mutex::default(),
        }
    }

    /// Records a check that the agent has answered.
    pub fn answered(&self, dialect: &'static str, from: IpAddr, reported: Option<ServerState>) {
        let source = from.to_canonical();
        let is_named = self.config.names_checker(source);
        if !is_named && !self.config.checker.is_empty() {
            return;
        }
        // kube-vip and keepalived check from this host, but so do people. Only a monitor is regular.
        if is_named
            || !source.is_loopback()
            || self.decision.snapshot().paths.interval_of(source).is_some()
        {
            self.count(dialect);
            lock(&self.recent).answered = Some(Instant::now());
        }
        if self.may_forward((source, dialect)) {
            let (kind, age) = (CheckKind::Answered(dialect), Duration::ZERO);
            let check = Check {
                source,
                kind,
                age,
                reported,
            };
            self.decision
                .observe(Observation::Balancer(Evidence::Check(check)));
        }
    }

    /// Records what may be a check of the API port. It is counted once its source is a checker.
    pub fn sighted(&self, source: IpAddr, kind: CheckKind, age: Duration) {
        let is_named = self.config.names_checker(source);
        // Most of a proxy's TLS connections are its clients'.
        if self.is_learnt(source) || (is_named && !matches!(kind, CheckKind::Tls { .. })) {
            self.count("gate");
        }
        if is_named || self.config.checker.is_empty() || self.config.node_proxies {
            let check = Check {
                source,
                kind,
                age,
                reported: None,
            };
            self.decision
                .observe(Observation::Balancer(Evidence::Check(check)));
        }
    }

    /// Records connections that the gate has refused. A checker's have its check among them.
    pub fn refused(&self, source: IpAddr, count: u32) {
        if self.is_learnt(source) || self.config.names_checker(source) {
            self.count("gate");
        }
        (self.decision).observe(Observation::Balancer(Evidence::Refused { source, count }));
    }

    fn is_learnt(&self, source: IpAddr) -> bool {
        self.decision
            .snapshot()
            .paths
            .learnt()
            .any(|one| one == source)
    }

    fn count(&self, dialect: &str) {
        self.counter.with_label_values(&[dialect]).inc();
        lock(&self.recent).counted = Some(Instant::now());
    }

    fn may_forward(&self, key: (IpAddr, &'static str)) -> bool {
        let (now, forwarded) = (Instant::now(), &mut lock(&self.recent).forwarded);
        forwarded.retain(|_, at| now - *at < THROTTLE);
        let may = forwarded.len() < CHECKERS && !forwarded.contains_key(&key);
        if may {
            forwarded.insert(key, now);
        }
        may
    }

    pub fn since_last(&self) -> Option<Duration> {
        lock(&self.recent).counted.map(|at| at.elapsed())
    }

    pub fn since_answered(&self) -> Option<Duration> {
        lock(&self.recent).answered.map(|at| at.elapsed())
    }

    /// The time since the last check, or since the agent started.
    pub fn quiet_for(&self) -> Duration {
        self.since_last().unwrap_or(self.started.elapsed())
    }
}

/// Reads `X-Haproxy-Server-State`, which gives the state before this check: `UP`, `UP 2/3` while
/// failures are counted down, `DOWN` or `NOLB`. `is_draining` says that the answer is a 404, which
/// takes the member out at once with `disable-on-404`.
pub fn server_state(header: &[u8], passes: bool, is_draining: bool) -> Option<ServerState> {
    let state = str::from_utf8(header).ok()?.split(';').next()?.trim();
    Some(match state.split_once(' ').unwrap_or((state, "")) {
        ("DOWN" | "NOLB", _) => ServerState::Down,
        ("UP", _) if passes => ServerState::Up,
        ("UP", "") if is_draining => ServerState::LastChance,
        ("UP", "") => ServerState::Up,
        ("UP", count) if count.starts_with("1/") => ServerState::LastChance,
        ("UP", _) => ServerState::Falling,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_header_says_whether_the_member_stays_up_after_a_failed_check() {
        use ServerState::{Down, Falling, LastChance, Up};
        for (header, is_draining, state) in [
            ("UP; address=192.0.2.11; port=6443", false, Some(Up)),
            ("UP; name=api/cp1", true, Some(LastChance)),
            ("UP 22/30; name=api/cp1", false, Some(Falling)),
            ("UP 10/30; name=api/cp1", false, Some(Falling)),
            ("UP 1/3; name=api/cp1", false, Some(LastChance)),
            ("DOWN 1/2; name=api/cp1", false, Some(Down)),
            ("NOLB; name=api/cp1", true, Some(Down)),
            ("no check", false, None),
        ] {
            assert_eq!(
                server_state(header.as_bytes(), false, is_draining),
                state,
                "{header}"
            );
        }
    }
}
