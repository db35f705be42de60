//! Watches for new connections to the API port while the member is withdrawn. They show that the
//! balancer has not let go, or has taken the member back.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use super::connections::own_addresses;
use crate::agent::handle::DecisionHandle;
use crate::agent::local_apiserver::LocalApiserver;
use crate::base::kernel::sockets::{Cookie, Endings, Socket};
use crate::base::kernel::{self, listeners};
use crate::config::Config;
use crate::decision::{Evidence, Observation, Phase, Snapshot, Sources};
use crate::service::{Notices, Topic};

const BUSY_INTERVAL: Duration = Duration::from_millis(100);
/// A cordoned member may stay withdrawn for days.
const IDLE_INTERVAL: Duration = Duration::from_secs(1);

pub struct ArrivalReporter {
    pub config: Arc<Config>,
    pub local: LocalApiserver,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
}

impl ArrivalReporter {
    pub async fn run(self) {
        loop {
            self.decision.until(|now| self.is_wanted(now)).await;
            if let Err(error) = self.watch().await {
                let notice = format!("cannot see whether new connections still arrive: {error}");
                self.notices.set(Topic::Arrivals, Some(notice));
                // The notice stays until a poll succeeds, so that a released hold can warn of it.
                let retry = async {
                    sleep(BUSY_INTERVAL).await;
                    self.decision.until(|now| self.is_wanted(now)).await;
                };
                tokio::select! {
                    () = retry => {}
                    () = self.decision.until(|now| !now.phase.is_withdrawn()) => {
                        self.notices.set(Topic::Arrivals, None);
                    }
                }
            }
        }
    }

    fn is_wanted(&self, now: &Snapshot) -> bool {
        let knows_sources = !now.balancer.client_sources.is_empty() && !now.shadow;
        (now.phase.is_withdrawn() && knows_sources)
            || (now.phase == Phase::Withdrawing && self.config.quiet_time().is_some())
    }

    async fn watch(&self) -> io::Result<()> {
        let mut watcher = ArrivalWatcher {
            address: self.local.address().await,
            endings: Endings::subscribe()?,
            known: None,
        };
        let mut last_poll = Instant::now();
        loop {
            let now = self.decision.snapshot();
            if !self.is_wanted(&now) {
                return Ok(());
            }
            let balancers = Sources::of_arrivals(&now);
            let all = Sources::may_be_balancer(&now.balancer, &self.config.checker_ranges());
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
            self.notices.set(Topic::Arrivals, None);
            let accepted = (count > 0).then(|| Evidence::Accepted {
                count: count.try_into().unwrap_or(u32::MAX),
                within: since.elapsed(),
            });
            let quiet = self.config.quiet_time().filter(|_| any);
            for evidence in accepted
                .into_iter()
                .chain(quiet.map(|quiet| Evidence::AnyConnection { quiet }))
            {
                self.decision.apply(Observation::Balancer(evidence)).await;
            }
            let is_busy = now.phase == Phase::Withdrawing && now.stuck().is_none();
            let interval = if is_busy {
                BUSY_INTERVAL
            } else {
                IDLE_INTERVAL
            };
            let _ = timeout(
                interval,
                self.decision.until(|later| later.phase != now.phase),
            )
            .await;
        }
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
