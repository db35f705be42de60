//! When to send canaries, and what they show of the endpoint in general.

use std::net::IpAddr;
use std::time::Duration;

use super::{CanaryOrder, CanaryResults, Landing, Route};
use crate::Timeouts;
use crate::timers::{CanaryTimer, Timers};

/// The pause between batches. It bounds how late the agent notices that it is out.
const BUSY_PAUSE: Duration = Duration::from_millis(750);
/// How long a withdrawal waits for a batch when the last canaries reached nobody.
const BRIEF_WAIT: Duration = Duration::from_millis(200);
/// For about one canary in 14,000, a proxy happens to connect from the canary's own port. So where
/// others have come through a proxy, two of this many must keep their ports for that to count.
const CHANCE: u8 = 32;
/// Four canaries for each member, within these bounds.
const BATCH: [usize; 2] = [12, 32];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
enum Rate {
    /// One canary after each long pause.
    #[default]
    Idle,
    /// One batch after three long pauses, to notice when a stuck drain has been mended.
    Stuck,
    Busy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Canaries {
    pub endpoint: Vec<IpAddr>,
    pub order: Option<CanaryOrder>,
    pub last_id: u64,
    rate: Rate,
    pub timers: Timers<CanaryTimer>,
    /// The last canaries reached an apiserver.
    pub work: bool,
    /// Rises with each canary that lands here from its own port, and falls with each other.
    kept_ports: Option<u8>,
    /// One batch has reached several members.
    pub rotates: bool,
    /// Since the last refresh, one has reached a member that its certificate does not name.
    pub reach_unnamed: bool,
    /// Orders in a row that reached nobody, though canaries had worked during this withdrawal.
    outages: u8,
}

impl Canaries {
    /// Orders the next canaries when they are due. One canary in `odds` reaches a given member.
    pub fn follow(&mut self, is_busy: bool, is_stuck: bool, odds: usize) {
        let rate = match (is_busy, is_stuck) {
            (true, _) => Rate::Busy,
            (false, true) => Rate::Stuck,
            (false, false) => Rate::Idle,
        };
        let speeds_up = rate == Rate::Busy && self.rate != rate;
        self.rate = rate;
        if self.endpoint.is_empty() {
            (self.order, self.timers) = (None, Timers::default());
        } else if speeds_up && self.order.is_none_or(|order| order.count == 1) {
            self.send(batch(odds));
        } else if self.order.is_none() && !self.timers.is_running(CanaryTimer::Pause) {
            let needs_batch = (rate != Rate::Idle && self.work) || self.outages == 1;
            self.send(if needs_batch { batch(odds) } else { 1 });
        }
    }

    /// Orders a batch at once. [`Self::is_awaited`] holds until it is back.
    pub fn refresh(&mut self, odds: usize, timeouts: &Timeouts) {
        self.reach_unnamed = false;
        if !self.endpoint.is_empty() {
            let wait = if self.work {
                timeouts.round
            } else {
                BRIEF_WAIT
            };
            self.timers.start(CanaryTimer::Awaited, wait);
            self.send(batch(odds));
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.timers.is_running(CanaryTimer::Awaited)
    }

    /// The endpoint has stopped answering since the member withdrew.
    pub fn show_outage(&self) -> bool {
        self.outages >= 2
    }

    /// It may have, and the next batch will tell.
    pub fn suspect_outage(&self) -> bool {
        self.outages == 1
    }

    fn send(&mut self, count: usize) {
        self.last_id += 1;
        self.order = Some(CanaryOrder {
            id: self.last_id,
            count,
        });
        self.timers.stop(CanaryTimer::Pause);
    }

    /// Takes the results of the current order.
    pub fn take(&mut self, results: &CanaryResults, is_withdrawn: bool, timeouts: &Timeouts) {
        self.order = None;
        self.timers.stop(CanaryTimer::Awaited);
        let had_worked = std::mem::replace(&mut self.work, results.lost() < results.landings.len());
        self.reach_unnamed |= results.elsewhere().any(Option::is_none);
        let first = results.elsewhere().next();
        self.rotates |= first.is_some()
            && (results.here() > 0 || results.elsewhere().any(|peer| Some(peer) != first));
        // Those that the gate or a closed port refused did reach the balancer.
        let is_outage = is_withdrawn
            && results.listens
            && (results.refused as usize) < results.landings.len().max(4) / 2
            && !self.work
            && (had_worked || self.outages > 0);
        self.outages = if is_outage {
            2.min(self.outages + 1)
        } else {
            0
        };
        let pause = match self.rate {
            _ if self.outages == 1 => Duration::ZERO,
            Rate::Idle => timeouts.idle_canary,
            Rate::Stuck => timeouts.idle_canary * 3,
            Rate::Busy => BUSY_PAUSE,
        };
        self.timers.start(CanaryTimer::Pause, pause);
        for landing in &results.landings {
            if let Landing::Here(Some(route)) = landing {
                let score = self.kept_ports.unwrap_or(1);
                self.kept_ports = Some(match route {
                    Route::Passthrough => score.saturating_add(CHANCE),
                    Route::Proxy(_) => score.saturating_sub(1),
                });
            }
        }
    }

    /// Whether the endpoint forwards their own packets, as OVN does.
    pub fn keep_ports(&self) -> bool {
        self.kept_ports > Some(CHANCE)
    }

    pub fn forget_outage(&mut self) {
        self.outages = 0;
    }

    /// Skips the pause, to confirm quickly what the last batch suggests.
    pub fn hurry(&mut self) {
        self.timers.stop(CanaryTimer::Pause);
    }
}

fn batch(odds: usize) -> usize {
    (4 * odds).clamp(BATCH[0], BATCH[1])
}
