//! Keeps the table as the snapshot wants it, and reports when it was not.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::LEASE;
use super::table::{Layout, Table};
use crate::agent::Parts;
use crate::decision::{CheckKind, Evidence, Observation, Snapshot};
use crate::protocol::status::GateStatus;
use crate::service::Topic;

const RENEW_AFTER: Duration = Duration::from_secs(5);
/// The longest that a flushed gate stays open. A close that takes longer may have missed a check.
const CLOSED_TICK: Duration = Duration::from_millis(250);
const OPEN_TICK: Duration = Duration::from_secs(1);
/// The kernel dates a sighting to a clock tick, so two readings of it differ a little.
const SAME_SIGHTING: Duration = Duration::from_millis(30);

pub struct Keeper {
    parts: &'static Parts,
    table: Table,
    /// The latest sighting of each kind and source that has been reported.
    reported: BTreeMap<(IpAddr, CheckKind), Instant>,
    /// The table's count of refused connections at the last poll.
    refusals: u64,
    /// What the table was last built with.
    built: Option<Layout>,
    /// When the lease was last renewed, while there is one.
    renewed: Option<Instant>,
}

impl Keeper {
    pub fn new(parts: &'static Parts, table: Table, was_closed: bool) -> Self {
        let keeper = Self {
            parts,
            table,
            reported: BTreeMap::new(),
            refusals: u64::MAX,
            built: None,
            renewed: was_closed.then(Instant::now),
        };
        keeper.report(&keeper.parts.decision.snapshot(), None);
        keeper
    }

    pub fn run(mut self) {
        loop {
            // Often enough to see each check on its own.
            let balancer = &self.parts.decision.snapshot().balancer;
            let fastest = balancer.intervals.values().min().copied();
            let sampling = fastest.map_or(CLOSED_TICK, |interval| interval / 3);
            let sampling = sampling
                .min(balancer.timing.interval / 3)
                .max(Duration::from_millis(50));
            let tick = sampling.min(if self.renewed.is_some() {
                CLOSED_TICK
            } else {
                OPEN_TICK
            });
            std::thread::park_timeout(tick);
            // A stuck agent's gate must lapse as a dead one's does.
            if !self.parts.decision.is_live() {
                continue;
            }
            if self.renewed.take_if(|at| at.elapsed() >= LEASE).is_some() {
                tracing::warn!("the gate's lease ran out");
                self.parts.decision.apply_blocking(Observation::GateLapsed);
            }
            let now = self.parts.decision.snapshot();
            // Before the table is rebuilt, which empties its sets.
            let learnt = self.report_sightings(&now);
            let outcome = self.converge(&now);
            if outcome.is_err() && now.orders.gate.closed {
                self.parts.decision.observe(Observation::GateLeaked);
            }
            self.report(&now, outcome.and(learnt).err());
        }
    }

    fn report_sightings(&mut self, now: &Snapshot) -> io::Result<()> {
        let before = std::mem::take(&mut self.reported);
        for (source, kind, age) in self.table.sightings()? {
            let Some(at) = Instant::now().checked_sub(age) else {
                continue;
            };
            let last = before.get(&(source, kind));
            if last.is_none_or(|last| at.saturating_duration_since(*last) >= SAME_SIGHTING) {
                self.parts.checks.sighted(source, kind, age);
            }
            self.reported.insert((source, kind), at);
        }
        if now.phase.is_withdrawn() {
            let total = self.table.refusals()?;
            let new = total.saturating_sub(std::mem::replace(&mut self.refusals, total));
            if new > 0 {
                let refused = Evidence::Refused(new.try_into().unwrap_or(u32::MAX));
                self.parts.decision.observe(Observation::Balancer(refused));
            }
        } else {
            self.refusals = u64::MAX;
        }
        Ok(())
    }

    fn converge(&mut self, now: &Snapshot) -> io::Result<()> {
        let layout = Layout {
            members: members(now),
            refuses_nodes: now.orders.gate.refuses_nodes,
            // In shadow mode the table only watches, so that status can show what it learns.
            checkers: if now.shadow {
                Vec::new()
            } else {
                checkers(now)
            },
        };
        let (started, close, closed) = (
            Instant::now(),
            now.orders.gate.closed,
            self.renewed.is_some(),
        );
        let damaged = match &self.built {
            Some(built) => !self.table.has_rules(built)? || self.table.is_closed()? != closed,
            None => false,
        };
        let missed = |built: &Layout| {
            layout
                .checkers
                .iter()
                .any(|one| !built.checkers.contains(one))
        };
        let leaked = closed && (damaged || self.built.as_ref().is_some_and(missed));

        if damaged || self.built.as_ref() != Some(&layout) {
            self.table.build(&layout, close)?;
            self.built = Some(layout);
        } else if close != closed || self.renewed.is_some_and(|at| at.elapsed() >= RENEW_AFTER) {
            self.table.set_closed(close)?;
        } else {
            return Ok(());
        }
        self.renewed = close.then_some(started);
        if damaged {
            tracing::warn!("something else changed the gate's table; it is restored");
            self.parts.metrics.gate_repairs.inc();
        }
        if close != closed {
            tracing::info!(closed = close, "the gate changed");
        }
        if close && (leaked || (!closed && started.elapsed() > CLOSED_TICK)) {
            self.parts.decision.observe(Observation::GateLeaked);
        }
        Ok(())
    }

    fn report(&self, now: &Snapshot, error: Option<io::Error>) {
        let checkers = checkers(now);
        let answered = self.parts.checks.since_answered();
        let needs_no_checker = self.parts.config.node_proxies
            || answered.is_some_and(|since| since < now.balancer.timing.detection_time());
        let notice = match error {
            Some(error) => Some(format!("cannot keep the gate's nftables table: {error}")),
            None if now.balancer.gate_has_hurt => Some(format!(
                "the balancer does not send a refused client to another member, so the gate closes \
                 only around each check, and may still cost clients; point the monitor at port {}, \
                 and remove --gate",
                self.parts.config.listen.port
            )),
            None => (checkers.is_empty() && !needs_no_checker).then(|| {
                "no checker is known, so the gate does nothing; if none is learnt within four \
                 checks, name the monitor's address with --checker"
                    .into()
            }),
        };
        self.parts.notices.set(Topic::Gate, notice);
        self.parts.gate_status.send_replace(Some(GateStatus {
            closed: self.renewed.is_some()
                && (!checkers.is_empty() || now.orders.gate.refuses_nodes),
            checkers: checkers.iter().map(ToString::to_string).collect(),
            learning: self.parts.config.checker.is_empty(),
        }));
    }
}

/// Members are never refused.
fn checkers(now: &Snapshot) -> Vec<IpNet> {
    let members: Vec<_> = members(now).into_iter().map(IpNet::from).collect();
    let mut checkers = now.balancer.refused_sources.clone();
    checkers.retain(|checker| !members.contains(checker));
    checkers
}

fn members(now: &Snapshot) -> Vec<IpAddr> {
    now.peer_agents().map(|agent| agent.ip()).collect()
}
