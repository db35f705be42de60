//! Watches the connections to the API port while the member is marked or sick. They show which
//! paths bring clients, and which have not let go.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use tokio::time::{sleep, timeout};

use super::connections::own_addresses;
use crate::agent::Parts;
use crate::base::kernel::sockets::{Cookie, Endings, Socket};
use crate::base::kernel::{self, listeners};
use crate::config::{CHECKERS, Config};
use crate::decision::{Blocker, Evidence, Observation, Phase, Snapshot, Sources};
use crate::service::Topic;

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// A cordoned member may stay withdrawn for days.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the sources that still have a connection are reported.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(parts: &Parts) {
    loop {
        parts.decision.until(|now| is_wanted(parts, now)).await;
        if let Err(error) = watch(parts).await {
            let notice = format!("cannot see whether new connections still arrive: {error}");
            parts.notices.set(Topic::Arrivals, Some(notice));
            // The notice stays until a poll succeeds, so that a released hold can warn of it.
            let retry = async {
                sleep(BUSY_INTERVAL).await;
                parts.decision.until(|now| is_wanted(parts, now)).await;
            };
            tokio::select! {
                () = retry => {}
                () = parts.decision.until(|now| !now.phase.is_withdrawn() && !is_wanted(parts, now)) => {
                    parts.notices.set(Topic::Arrivals, None);
                }
            }
        }
    }
}

fn is_wanted(parts: &Parts, now: &Snapshot) -> bool {
    now.paths.arrival_sources.is_some()
        || (now.phase == Phase::Withdrawing && parts.config.quiet_time().is_some())
}

async fn watch(parts: &Parts) -> io::Result<()> {
    let mut watcher = ArrivalWatcher {
        config: parts.config.clone(),
        address: parts.local.address().await,
        endings: Endings::subscribe()?,
        known: None,
        listed: (Vec::new(), Instant::now()),
        last_poll: Instant::now(),
    };
    loop {
        let now = parts.decision.snapshot();
        if !is_wanted(parts, &now) {
            return Ok(());
        }
        let (phase, was_busy) = (now.phase, is_busy(&now));
        let found;
        (found, watcher) = kernel::ask(move || Ok((watcher.poll(&now)?, watcher))).await?;
        parts.notices.set(Topic::Arrivals, None);
        for evidence in found {
            parts.decision.apply(Observation::Balancer(evidence)).await;
        }
        let interval = if was_busy {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        let change = |later: &Snapshot| (later.phase, is_busy(later)) != (phase, was_busy);
        let _ = timeout(interval, parts.decision.until(change)).await;
    }
}

/// Whether a withdrawal is under way, and expected to end soon.
fn is_busy(now: &Snapshot) -> bool {
    now.phase == Phase::Withdrawing
        && now.stuck().is_none()
        && !now.blockers.contains(&Blocker::AwaitsStop)
}

struct ArrivalWatcher {
    config: Arc<Config>,
    address: SocketAddr,
    endings: Endings,
    /// Those that were seen open, and have not ended. The first poll only fills it.
    known: Option<HashSet<Cookie>>,
    /// The sources whose open connections have been reported, and when.
    listed: (Vec<IpNet>, Instant),
    last_poll: Instant,
}

impl ArrivalWatcher {
    /// It blocks. A connection that has sent nothing is a TCP check, and is left out.
    fn poll(&mut self, now: &Snapshot) -> io::Result<Vec<Evidence>> {
        let within = std::mem::replace(&mut self.last_poll, Instant::now()).elapsed();
        let (mut open, own) = (listeners::connections(self.address)?, own_addresses()?);
        let (ended, missed) = self.endings.take(self.address.port())?;
        let mut ended = listeners::retain_own(self.address, ended)?;
        open.retain(|socket| socket.is_used);

        let listed = now.paths.arrival_sources.clone();
        let is_in =
            |ranges: &[IpNet], source: IpAddr| ranges.iter().any(|one| one.contains(&source));
        // Members dial each other for reasons of their own.
        let is_client = |source: &IpAddr| {
            listed.is_some()
                && !(source.is_loopback() || own.contains(source))
                && now.peer_agents().all(|agent| agent.ip() != *source)
        };
        let ranges = listed.clone().unwrap_or_default();
        let is_due = self.listed.0 != ranges || self.listed.1.elapsed() >= REPORT_INTERVAL;
        let is_news = |source: &IpAddr| is_due && is_in(&ranges, *source);
        let connected = open
            .iter()
            .map(Socket::remote)
            .filter(is_news)
            .filter(is_client);
        let connected: BTreeSet<_> = connected.collect();
        let mut found: Vec<_> = connected
            .into_iter()
            .take(CHECKERS)
            .map(Evidence::Connected)
            .collect();

        let is_first = self.known.is_none();
        let known = self.known.get_or_insert_default();
        open.retain(|socket| known.insert(socket.cookie()) && !is_first);
        ended.retain(|socket| socket.is_used && !known.remove(&socket.cookie()) && !is_first);
        let arrived = || open.iter().chain(&ended).map(Socket::remote);
        let mut counts = BTreeMap::<_, u32>::new();
        for source in arrived().filter(is_client) {
            *counts
                .entry(is_in(&ranges, source).then_some(source))
                .or_default() += 1;
        }
        let accepted = |(source, count)| Evidence::Accepted {
            source,
            count,
            within,
        };
        found.extend(counts.into_iter().take(CHECKERS).map(accepted));
        if is_due {
            self.listed = (ranges, Instant::now());
        }

        let balancers = Sources::of_balancer(&now.paths, &self.config.checker_ranges());
        // What was missed may have been a new connection, and waiting is the safe mistake.
        let any = (missed && !is_first) || arrived().any(|source| balancers.picks(source, &own));
        let quiet = self.config.quiet_time().filter(|_| any);
        found.extend(quiet.map(|quiet| Evidence::AnyConnection { quiet }));
        Ok(found)
    }
}
