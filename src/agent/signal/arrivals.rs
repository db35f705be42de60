//! Watches for new connections to the API port while the member is withdrawn. They show that the
//! balancer has not let go, or has taken the member back.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::connections::own_addresses;
use crate::agent::Parts;
use crate::base::kernel::sockets::{Cookie, Endings, Socket};
use crate::base::kernel::{self, listeners};
use crate::decision::{Evidence, Observation, Phase, Snapshot, Sources};
use crate::service::Topic;

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// A cordoned member may stay withdrawn for days.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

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
                () = parts.decision.until(|now| !now.phase.is_withdrawn()) => {
                    parts.notices.set(Topic::Arrivals, None);
                }
            }
        }
    }
}

fn is_wanted(parts: &Parts, now: &Snapshot) -> bool {
    let knows_sources = !now.balancer.client_sources.is_empty() && !now.shadow;
    (now.phase.is_withdrawn() && knows_sources)
        || (now.phase == Phase::Withdrawing && parts.config.quiet_time().is_some())
}

async fn watch(parts: &Parts) -> io::Result<()> {
    let mut watcher = ArrivalWatcher {
        address: parts.local.address().await,
        endings: Endings::subscribe()?,
        known: None,
    };
    let mut last_poll = Instant::now();
    loop {
        let now = parts.decision.snapshot();
        if !is_wanted(parts, &now) {
            return Ok(());
        }
        let balancers = Sources::of_arrivals(&now);
        let all = Sources::may_be_balancer(&now.balancer, &parts.config.checker_ranges());
        let poll = move || {
            let ((arrived, missed), own) = (watcher.poll()?, own_addresses()?);
            let remotes = || arrived.iter().map(Socket::remote);
            let from_balancer = remotes().filter(|remote| balancers.picks(*remote, &own));
            // What was missed may have been a new connection, and waiting is the safe mistake.
            let any = missed || remotes().any(|remote| all.picks(remote, &own));
            Ok((from_balancer.count(), any, watcher))
        };
        let (count, any);
        let since = std::mem::replace(&mut last_poll, Instant::now());
        (count, any, watcher) = kernel::ask(poll).await?;
        parts.notices.set(Topic::Arrivals, None);
        let accepted = (count > 0).then(|| Evidence::Accepted {
            count: count.try_into().unwrap_or(u32::MAX),
            within: since.elapsed(),
        });
        let quiet = parts.config.quiet_time().filter(|_| any);
        for evidence in accepted
            .into_iter()
            .chain(quiet.map(|quiet| Evidence::AnyConnection { quiet }))
        {
            parts.decision.apply(Observation::Balancer(evidence)).await;
        }
        let is_busy = now.phase == Phase::Withdrawing && now.stuck().is_none();
        let interval = if is_busy {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        };
        let _ = timeout(
            interval,
            parts.decision.until(|later| later.phase != now.phase),
        )
        .await;
    }
}

struct ArrivalWatcher {
    address: SocketAddr,
    endings: Endings,
    /// Those that were seen open, and have not ended. The first poll only fills it.
    known: Option<HashSet<Cookie>>,
}

impl ArrivalWatcher {
    /// The connections that have arrived since the last poll, and whether some may be missing.
    /// One that has sent nothing is a TCP check, and is left out.
    fn poll(&mut self) -> io::Result<(Vec<Socket>, bool)> {
        let mut arrived = listeners::connections(self.address)?;
        let (ended, missed) = self.endings.take(self.address.port())?;
        let mut ended = listeners::retain_own(self.address, ended)?;
        let is_first = self.known.is_none();
        let known = self.known.get_or_insert_default();
        arrived.retain(|socket| socket.is_used && known.insert(socket.cookie()) && !is_first);
        ended.retain(|socket| socket.is_used && !known.remove(&socket.cookie()) && !is_first);
        arrived.append(&mut ended);
        Ok((arrived, missed && !is_first))
    }
}
