//! Keeps the table as the snapshot wants it, and reports when it was not.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ipnet::IpNet;

use super::LEASE;
use super::table::{Layout, Sighting, Table};
use crate::agent::Parts;
use crate::decision::{Blocker, CheckKind, Means, Observation, PathView, Snapshot};
use crate::protocol::status::GateStatus;
use crate::service::Topic;

const RENEW_AFTER: Duration = Duration::from_secs(5);
/// The longest that a flushed gate stays open.
const CLOSED_TICK: Duration = Duration::from_millis(250);
const OPEN_TICK: Duration = Duration::from_secs(1);
/// The kernel dates a sighting to a clock tick, so two readings of it differ a little.
const SAME_SIGHTING: Duration = Duration::from_millis(30);

pub struct Keeper {
    parts: &'static Parts,
    table: Table,
    /// The time and the count of packets of each sighting that has been reported.
    reported: BTreeMap<(IpAddr, Option<CheckKind>), (Instant, u64)>,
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
            built: None,
            renewed: was_closed.then(Instant::now),
        };
        keeper.report(&keeper.parts.decision.snapshot(), None);
        keeper
    }

    pub fn run(mut self, is_exiting: &AtomicBool) {
        loop {
            // Often enough to see each check on its own.
            let balancer = &self.parts.decision.snapshot().paths;
            let fastest = balancer
                .rows
                .iter()
                .filter_map(|path| Some(path.monitor?.1))
                .min();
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
            if is_exiting.load(Ordering::Relaxed) {
                if self.renewed.is_none()
                    && let Err(error) = self.table.remove()
                {
                    tracing::warn!(%error, "cannot remove the gate's table");
                }
                return;
            }
            // A stuck agent's gate must lapse as a dead one's does.
            if !self.parts.decision.is_live() {
                continue;
            }
            if self.has_lapsed() {
                self.renewed = None;
                tracing::warn!("the gate's lease ran out");
                self.parts.decision.apply_blocking(Observation::GateLapsed);
            }
            let now = self.parts.decision.snapshot();
            // First, since a repair empties the sets.
            let learnt = self.report_sightings(&now);
            let outcome = self.converge(&now);
            if outcome.is_err() && now.orders.gate.closed {
                self.parts.decision.observe(Observation::GateLeaked);
            }
            self.report(&now, outcome.and(learnt).err());
        }
    }

    fn has_lapsed(&self) -> bool {
        self.renewed.is_some_and(|at| at.elapsed() >= LEASE)
    }

    fn report_sightings(&mut self, now: &Snapshot) -> io::Result<()> {
        let before = std::mem::take(&mut self.reported);
        for Sighting {
            source,
            kind,
            age,
            packets,
        } in self.table.sightings()?
        {
            let Some(at) = Instant::now().checked_sub(age) else {
                continue;
            };
            self.reported.insert((source, kind), (at, packets));
            let new = match before.get(&(source, kind)) {
                Some((_, known)) if packets > *known => packets - known,
                Some((last, _)) if at.saturating_duration_since(*last) < SAME_SIGHTING => continue,
                // It is new, or has expired and come again.
                _ => packets,
            };
            match kind {
                // The last agent had these, and a check from before it let go would undo that.
                _ if self.built.is_none() && self.renewed.is_some() => {}
                Some(kind) => self.parts.checks.sighted(source, kind, age),
                None if now.passing || self.built.is_none() => {}
                None => (self.parts.checks).refused(source, new.try_into().unwrap_or(u32::MAX)),
            }
        }
        Ok(())
    }

    fn converge(&mut self, now: &Snapshot) -> io::Result<()> {
        let layout = Layout {
            members: now.peer_agents().map(|agent| agent.ip()).collect(),
            refused: now.orders.gate.refused.clone(),
            refuses_nodes: now.orders.gate.refuses_nodes,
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
        // The agent was frozen in mid-tick, so `now` is stale. The next tick reports the lapse.
        if self.has_lapsed() {
            return Ok(());
        }
        let is_due = self.renewed.is_some_and(|at| at.elapsed() >= RENEW_AFTER);
        if !(damaged || is_due || close != closed || self.built.as_ref() != Some(&layout)) {
            return Ok(());
        }
        self.table
            .write(&layout, close, damaged || self.built.is_none())?;
        tracing::debug!(closed = close, refused = ?layout.refused, "wrote the gate's rules");
        (self.built, self.renewed) = (Some(layout), close.then_some(started));
        if damaged {
            tracing::warn!("something else changed the gate's table; it is restored");
            self.parts.metrics.gate_repairs.inc();
        }
        if close != closed {
            tracing::info!(closed = close, "the gate changed");
        }
        if close && closed && damaged {
            self.parts.decision.observe(Observation::GateLeaked);
        }
        Ok(())
    }

    fn report(&self, now: &Snapshot, error: Option<io::Error>) {
        let (config, order) = (&self.parts.config, &now.orders.gate);
        // Members are never refused.
        let is_member = |range: &IpNet| now.peer_agents().any(|agent| *range == agent.ip().into());
        let mut checkers = config.checker_ranges();
        if checkers.is_empty() {
            checkers.extend(now.paths.learnt().map(IpNet::from));
            checkers.extend(&order.refused);
            checkers.sort_unstable();
            checkers.dedup();
        }
        checkers.retain(|range| !is_member(range));
        let has_means = |path: &PathView| {
            !matches!(path.means, Means::Unknown | Means::None(_)) && !path.source.is_loopback()
        };
        let answered = self.parts.checks.since_answered();
        let needs_no_checker = config.node_proxies
            || now.paths.rows.iter().any(has_means)
            || answered.is_some_and(|since| since < now.paths.timing.detection_time());
        let notice = match error {
            Some(error) => Some(format!("cannot keep the gate's nftables table: {error}")),
            None => (checkers.is_empty() && !needs_no_checker).then(|| {
                "no checker is known, so the gate does nothing; if none is learnt within four \
                 checks, name the monitor's address with --checker"
                    .into()
            }),
        };
        self.parts.notices.set(Topic::Gate, notice);
        // Between two pulses it counts as closed.
        let pulses = !checkers.is_empty() && !now.blockers.contains(&Blocker::AwaitsStop);
        let refuses = self
            .built
            .as_ref()
            .is_some_and(|built| !built.refused.is_empty() || built.refuses_nodes);
        self.parts.gate_status.send_replace(Some(GateStatus {
            closed: self.renewed.is_some() && (pulses || refuses),
            checkers: checkers.iter().map(ToString::to_string).collect(),
            learning: config.checker.is_empty(),
        }));
    }
}
