//! When to send canaries, and what they show of the balancer in general.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::countdown::Countdown;
use super::{CanaryOrder, CanaryResults, Landing, Route};
use crate::Timeouts;

/// The pause between batches. It bounds how late the agent notices that it is out.
const BUSY_PAUSE: Duration = Duration::from_millis(750);
/// How long a withdrawal waits for a batch when the last canaries reached nobody.
const BRIEF_WAIT: Duration = Duration::from_millis(200);
/// Four canaries for each member, within these bounds.
const BATCH: [usize; 2] = [12, 32];
/// This many landings in a row on one member show that the balancer does not rotate.
const STICKY_STREAK: usize = 12;
/// The most canaries that are sent with no pause in search of a peer.
const MOST_IN_SEARCH: usize = 240;
const PROXY_LIFETIME: Duration = Duration::from_mins(10);
const PROXIES: usize = 8;

/// Where a canary landed: here, or on another member.
type Target = Option<Option<SocketAddr>>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Canaries {
    pub endpoint: Vec<IpAddr>,
    pub order: Option<CanaryOrder>,
    pub last_id: u64,
    /// The member needs batches, not single canaries.
    busy: bool,
    pause: Countdown,
    /// Runs until the batch that something waits for is back.
    awaited: Countdown,
    /// The last canaries reached an apiserver.
    pub work: bool,
    /// One batch has reached several members.
    pub rotates: bool,
    /// Canaries that were hurried in search of a peer, since the member became busy.
    searched: usize,
    streak: Option<(Target, usize)>,
    /// The last canary that landed here kept its own address or port.
    pub passthrough: bool,
    /// The addresses that canaries were proxied from.
    proxies: BTreeMap<IpAddr, Countdown>,
}

impl Canaries {
    /// How many canaries it takes, on average, for one to reach a given member in the pool.
    /// A canary meets only one instance of the balancer, and each must have let go.
    pub fn odds(&self, members: usize) -> usize {
        members.max(2) * self.endpoint.len().max(self.proxies.len()).max(1)
    }

    /// Orders the next canaries when they are due.
    pub fn follow(&mut self, busy: bool, members: usize) {
        if self.endpoint.is_empty() {
            (self.order, self.awaited, self.pause) = (None, Countdown::STOPPED, Countdown::STOPPED);
        } else if busy && !self.busy && self.order.is_none_or(|order| order.count == 1) {
            self.send(self.batch(members));
        } else if self.order.is_none() && !self.pause.is_running() {
            self.send(if busy && self.work {
                self.batch(members)
            } else {
                1
            });
        }
        self.busy = busy;
        self.searched *= usize::from(busy);
    }

    /// Orders a batch at once. [`Self::is_awaited`] holds until it is back.
    pub fn refresh(&mut self, members: usize, timeouts: &Timeouts) {
        if !self.endpoint.is_empty() {
            self.awaited = Countdown::new(if self.work {
                timeouts.round
            } else {
                BRIEF_WAIT
            });
            self.send(self.batch(members));
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.awaited.is_running()
    }

    fn batch(&self, members: usize) -> usize {
        (4 * self.odds(members)).clamp(BATCH[0], BATCH[1])
    }

    fn send(&mut self, count: usize) {
        self.last_id += 1;
        let id = self.last_id;
        (self.order, self.pause) = (Some(CanaryOrder { id, count }), Countdown::STOPPED);
    }

    /// Takes the results of the current order. Landing on one member shows something only if
    /// there is another: `has_company`.
    pub fn take(&mut self, results: &CanaryResults, has_company: bool, timeouts: &Timeouts) {
        (self.order, self.awaited) = (None, Countdown::STOPPED);
        self.pause = Countdown::new(if self.busy {
            BUSY_PAUSE
        } else {
            timeouts.idle_canary
        });
        self.work = results.lost() < results.landings.len();
        let mut targets = BTreeSet::new();
        for landing in &results.landings {
            let target = match landing {
                Landing::Here(route) => {
                    route.inspect(|route| self.learn_route(*route));
                    None
                }
                Landing::Elsewhere(peer) => Some(*peer),
                Landing::Lost => continue,
            };
            let before = self.streak.take().filter(|(last, _)| *last == target);
            let length = before.map_or(0, |(_, length)| length) + usize::from(has_company);
            let length = length.min(STICKY_STREAK);
            self.streak = Some((target, length));
            targets.insert(target);
        }
        self.rotates |= targets.len() > 1;
    }

    /// Skips the pause, to confirm quickly what the last batch suggests.
    pub fn hurry(&mut self) {
        self.pause = Countdown::STOPPED;
    }

    /// Canaries that follow at once stay open together. So behind a balancer that picks the member
    /// with the fewest connections, they spill over to a peer that has more.
    pub fn search(&mut self, sent: usize) {
        if self.searched < MOST_IN_SEARCH {
            self.searched += sent;
            self.hurry();
        }
    }

    fn learn_route(&mut self, route: Route) {
        self.passthrough = route == Route::Passthrough;
        if let Route::Proxy(address) = route
            && (self.proxies.len() < PROXIES || self.proxies.contains_key(&address))
        {
            self.proxies.insert(address, Countdown::new(PROXY_LIFETIME));
        }
    }

    pub fn proxies(&self) -> impl Iterator<Item = IpAddr> {
        self.proxies.keys().copied()
    }

    /// Whether the balancer sends one source to one member, as source hashing does.
    pub fn is_sticky(&self) -> bool {
        matches!(self.streak, Some((_, STICKY_STREAK)))
    }

    /// A proxy is forgotten only for time in which canaries could have confirmed it.
    pub fn advance(&mut self, elapsed: Duration, is_passing: bool) {
        self.pause.advance(elapsed);
        self.awaited.advance(elapsed);
        if is_passing {
            self.proxies.retain(|_, timer| timer.advance(elapsed));
        }
    }

    pub fn timers(&self) -> impl Iterator<Item = Countdown> {
        [self.pause, self.awaited]
            .into_iter()
            .chain(self.proxies.values().copied())
    }
}
