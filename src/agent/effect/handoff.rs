//! Counts the clients' remaining connections, and moves them when a stop is waiting.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::restart::restart;
use crate::agent::handle::DecisionHandle;
use crate::agent::local_apiserver::LocalApiserver;
use crate::agent::signal::sources::Sources;
use crate::base::kernel::sockets::{Cookie, Socket};
use crate::base::kernel::{self, listeners};
use crate::config::Config;
use crate::config::Handoff;
use crate::decision::{Observation, Phase, Probe};
use crate::service::Notices;
use crate::service::Topic;

const BUSY_TICK: Duration = Duration::from_millis(100);
/// A member that is only cordoned can stay in `handing-off` for days.
const QUIET_TICK: Duration = Duration::from_secs(1);
/// An apiserver that is still ready this long after its SIGTERM did not get it. A kubelet that is to
/// send it takes a few seconds.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(15);
/// A count can fail for a moment, as when descriptors run out, or for good, with no `sock_diag`.
const COUNT_TIMEOUT: Duration = Duration::from_secs(5);
/// Resets are spread over this many ticks, so that clients do not all reconnect at once.
const SPREAD: usize = 30;
const IDLE: Duration = Duration::from_millis(40);
/// After this, a connection that is never idle is reset regardless.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct ConnectionMover {
    pub local: LocalApiserver,
    pub config: Arc<Config>,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
}

pub async fn follow(mover: ConnectionMover) {
    loop {
        mover
            .decision
            .until(|now| matches!(now.phase, Phase::Withdrawing | Phase::HandingOff))
            .await;
        let mut drain = Drain {
            mover: &mover,
            remaining: None,
            signalled: None,
            resetting: None,
            uncounted: None,
        };
        drain.run().await;
        mover
            .decision
            .until(|now| now.phase != Phase::Drained)
            .await;
        mover.notices.set(Topic::Handoff, None);
    }
}

struct Drain<'a> {
    mover: &'a ConnectionMover,
    /// Those that were open when the balancer let go. Later ones did not come through it.
    remaining: Option<HashSet<Cookie>>,
    /// Since when the present apiserver is known to have had its SIGTERM.
    signalled: Option<Instant>,
    resetting: Option<Instant>,
    /// Since when every count has failed.
    uncounted: Option<Instant>,
}

impl Drain<'_> {
    async fn run(&mut self) {
        let mover = self.mover;
        loop {
            let now = mover.decision.snapshot();
            if !matches!(now.phase, Phase::Withdrawing | Phase::HandingOff) {
                return;
            }
            if let Some(connections) = self.count_or_give_up(now.phase).await {
                mover
                    .decision
                    .apply(Observation::Connections(connections.len()))
                    .await;
                if mover.decision.snapshot().hand_off {
                    self.hand_off(connections).await;
                }
            }
            let ending = now.detection_left.is_some_and(|left| left < 2 * QUIET_TICK);
            let is_leaving = now.phase == Phase::HandingOff && now.memory.signalled;
            let tick = if now.hand_off || ending || is_leaving {
                BUSY_TICK
            } else {
                QUIET_TICK
            };
            let shortened = |later: &crate::decision::Snapshot| {
                !ending && later.detection_left.is_some_and(|left| left < QUIET_TICK)
            };
            let change = mover.decision.until(|later| {
                (later.phase, later.hand_off) != (now.phase, now.hand_off) || shortened(later)
            });
            let _ = timeout(tick, change).await;
        }
    }

    fn notice(&self, text: String) {
        self.mover.notices.set(Topic::Handoff, Some(text));
    }

    /// Nothing, while a failure may still pass.
    async fn count_or_give_up(&mut self, phase: Phase) -> Option<Vec<Socket>> {
        let error = match self.count(phase).await {
            Ok(connections) => {
                if self.uncounted.take().is_some() {
                    self.mover.notices.set(Topic::Handoff, None);
                }
                return Some(connections);
            }
            Err(error) => error,
        };
        self.notice(format!(
            "cannot count connections, so after {COUNT_TIMEOUT:?} none is waited for: {error}"
        ));
        let since = self.uncounted.get_or_insert_with(Instant::now);
        (since.elapsed() > COUNT_TIMEOUT).then(Vec::new)
    }

    async fn count(&mut self, phase: Phase) -> io::Result<Vec<Socket>> {
        let (address, now) = (
            self.mover.local.address().await,
            self.mover.decision.snapshot(),
        );
        let sources = Sources::to_hand_off(&now, &self.mover.config);
        // Pods go on arriving until kube-proxy has caught up, and the same GOAWAY moves them.
        let takes_new = now.last_probe == Some(Probe::ShuttingDown) || now.service.is_awaited;
        let mut remaining =
            (self.remaining.take()).filter(|_| phase == Phase::HandingOff && !takes_new);
        // There may be tens of thousands, so nothing looks at each one on the agent's loop.
        let counted = kernel::ask(move || {
            let mut all = listeners::connections(address)?;
            all.retain(sources.filter()?);
            if phase == Phase::HandingOff {
                let remaining =
                    remaining.get_or_insert_with(|| all.iter().map(Socket::cookie).collect());
                all.retain(|socket| remaining.contains(&socket.cookie()));
            }
            Ok((all, remaining))
        });
        let (all, remaining) = counted.await?;
        self.remaining = remaining;
        Ok(all)
    }

    async fn hand_off(&mut self, connections: Vec<Socket>) {
        let (mover, now) = (self.mover, self.mover.decision.snapshot());
        // An apiserver that is stopping is moving its clients already.
        if mover.config.handoff == Handoff::None || now.last_probe == Some(Probe::ShuttingDown) {
            return;
        }
        if mover.config.handoff == Handoff::Restart && self.resetting.is_none() {
            let problem = if now.last_probe == Some(Probe::Refused) {
                None
            } else if now.memory.signalled {
                let since = self.signalled.get_or_insert_with(Instant::now).elapsed();
                let ignored = since > SIGNAL_TIMEOUT && now.last_probe == Some(Probe::Ready);
                ignored.then(|| "it has had its one SIGTERM".into())
            } else {
                self.signalled = None;
                let outcome = restart(&mover.local, &mover.decision).await;
                outcome.err().map(|error| error.to_string())
            };
            let Some(problem) = problem else { return };
            self.notice(format!(
                "the apiserver is not restarted, since {problem}; resetting its connections \
                 instead, which leaves it in the kubernetes Service"
            ));
            mover.decision.apply(Observation::CannotRestart).await;
        }
        if let Err(error) = self.reset(connections).await {
            self.notice(format!(
                "cannot reset connections ({error}), so they are waited for; that needs \
                 CAP_NET_ADMIN, and a kernel with CONFIG_INET_DIAG_DESTROY"
            ));
        }
    }

    async fn reset(&mut self, mut connections: Vec<Socket>) -> io::Result<()> {
        let impatient = self.resetting.get_or_insert_with(Instant::now).elapsed() > IDLE_TIMEOUT;
        let at_first = self.remaining.as_ref().map_or(1, HashSet::len);
        kernel::ask(move || {
            connections.retain(|socket| impatient || (socket.answered && socket.idle() >= IDLE));
            // The one that fell idle last is the furthest from its next periodic request.
            connections.sort_unstable_by_key(Socket::idle);
            connections.truncate(at_first.div_ceil(SPREAD));
            connections.iter().try_for_each(Socket::reset)
        })
        .await
    }
}
