//! Decides when a member that has fallen sick gives up its clients.
//!
//! A failing check moves only new connections, so long-lived clients would stay on the sick member.
//! Cutting them off is right only if they have somewhere better to go, so any doubt forbids it.
//! `docs/internals/stops.md` gives the rules in words.

use std::collections::BTreeSet;
use std::time::Duration;

use super::timer::Timer;
use super::{CanaryResults, ServerState, Timing};

/// How long the others must have been well.
const WELL_FOR: Duration = Duration::from_secs(5);
/// The same after trouble that all shared. Members recover from that many seconds apart.
const WELL_FOR_AFTER_SHARING: Duration = Duration::from_secs(30);
/// How long one round of probes of the peers is believed.
const BELIEVED: Duration = Duration::from_secs(3);
/// No member sheds for this long after one has. Load that made one sick would follow its clients.
const COOLDOWN: Duration = Duration::from_mins(10);
/// The peers are told of it for this long, so that each hears even if the member recovers at once.
const ANNOUNCED_FOR: Duration = Duration::from_mins(1);
/// The time that every kube-proxy gets to drop a member that has left the Service.
const KUBE_PROXY_LAG: Duration = Duration::from_secs(5);
/// With three members in the pool, random picks miss one this often in a row once in 16,000 times.
const MISSES: usize = 24;
/// Canaries come in batches for at most this long beyond the detection time, and then singly.
const BUSY_FOR: Duration = Duration::from_mins(2);

/// Whose connections are to be reset. Each path is shed once it no longer leads here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shed {
    /// Those that came through the balancer.
    Balancer,
    /// Those of every other host, since the member has left the `kubernetes` Service too.
    Everyone,
}

/// Why a member that is unready keeps its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Restraint {
    #[strum(to_string = "a member has shed its own in the last 10 minutes")]
    Cooldown,
    #[strum(to_string = "the other members are not all verified to be well")]
    OthersInDoubt,
    #[strum(to_string = "the balancer may still send them back here")]
    InPool,
}

/// What the rest of the decision says about the member.
#[derive(Clone, Copy)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Condition {
    /// It has been ready, and now fails its probes but listens.
    pub is_sick: bool,
    /// Its last probe passed.
    pub is_ready: bool,
    /// The balancer should be dropping it, by itself or because it has withdrawn.
    pub fails_check: bool,
    pub shares_trouble: bool,
    pub others_are_well: bool,
    pub another_sheds: bool,
    pub canaries_work: bool,
    /// The balancer has been seen to check this member.
    pub is_checked: bool,
    /// Nothing will be reset, so an order counts as carried out.
    pub shadow: bool,
    pub detection_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Shedding {
    /// The peers whose apiservers last answered /readyz in time, over verified TLS.
    well: BTreeSet<String>,
    believed: Timer,
    others_well: Timer,
    /// Its present sickness has been the others' too.
    was_shared: bool,
    /// Without this, the sickness began before the agent did, and may have been shared.
    has_been_ready: bool,
    /// Runs while the balancer may still have the member in its pool.
    detection: Timer,
    busy: Timer,
    /// Canaries in a row that reached other members.
    misses: usize,
    /// Canaries have worked in its present sickness. A hung apiserver can make them fail later.
    had_canaries: bool,
    /// Runs while a checker's word that the member is up is recent.
    reported_up: Timer,
    is_delisted: bool,
    kube_proxies: Timer,
    cooldown: Timer,
    /// It has shed clients in its present sickness.
    has_begun: bool,
    announced: Timer,
    /// There while the member is sick and fails its check.
    verdict: Option<Result<Shed, Restraint>>,
}

impl Shedding {
    /// The decision has no clock, so a restart begins the whole cooldown again.
    pub fn remembering(cools_down: bool) -> Self {
        let mut shedding = Self::default();
        shedding.cooldown.run_while(cools_down, COOLDOWN);
        shedding
    }

    pub fn see_well_peers(&mut self, well: BTreeSet<String>) {
        (self.well, self.believed) = (well, Timer::new(BELIEVED));
    }

    pub fn is_well(&self, peer: &str) -> bool {
        self.believed.is_running() && self.well.contains(peer)
    }

    pub fn see_listing(&mut self, is_listed: bool) {
        self.is_delisted = !is_listed;
    }

    /// Until the member has left the pool, a lost canary may be waiting for its hung apiserver.
    pub fn see_canaries(&mut self, results: &CanaryResults) {
        if results.here() > 0 || (results.lost() > 0 && !self.has_left_the_pool()) {
            self.misses = 0;
        } else {
            self.misses = MISSES.min(self.misses + results.landings.len());
        }
    }

    pub fn see_check(&mut self, reported: Option<ServerState>, timing: Timing) {
        if matches!(reported, Some(ServerState::Up | ServerState::Falling)) {
            self.reported_up = Timer::new(timing.interval * 2);
        }
    }

    /// Only resets start the cooldown. A drained member whose etcd restarts may have no client.
    pub fn see_resets(&mut self) {
        (self.has_begun, self.announced) = (true, Timer::new(ANNOUNCED_FOR));
    }

    fn has_left_the_pool(&self) -> bool {
        self.detection.ran_out() && self.misses == MISSES
    }

    pub fn follow(&mut self, now: Condition) {
        let is_leaving = now.is_sick && now.fails_check;
        self.was_shared = now.is_sick && (self.was_shared || now.shares_trouble);
        self.has_been_ready |= now.is_ready;
        let well_for = if self.was_shared || !self.has_been_ready {
            WELL_FOR_AFTER_SHARING
        } else {
            WELL_FOR
        };
        (self.others_well).run_while(now.is_sick && now.others_are_well, well_for);
        self.detection.run_while(is_leaving, now.detection_time);
        self.busy
            .run_while(is_leaving, now.detection_time + BUSY_FOR);
        // The Endpoints are read seldom while the member is well, so an older reading is void.
        self.is_delisted &= now.is_sick;
        self.kube_proxies
            .run_while(self.is_delisted, KUBE_PROXY_LAG);
        self.misses *= usize::from(is_leaving);
        self.had_canaries = now.canaries_work || (self.had_canaries && now.is_sick);
        self.has_begun &= now.is_sick;

        let is_assumed_out = self.detection.ran_out()
            && now.is_checked
            && !self.had_canaries
            && !self.reported_up.is_running();
        let verdict = if now.another_sheds || (self.cools_down() && !self.has_begun) {
            Err(Restraint::Cooldown)
        } else if !self.others_well.ran_out() {
            Err(Restraint::OthersInDoubt)
        } else if !self.has_left_the_pool() && !is_assumed_out {
            Err(Restraint::InPool)
        } else if self.kube_proxies.ran_out() {
            Ok(Shed::Everyone)
        } else {
            Ok(Shed::Balancer)
        };
        self.verdict = is_leaving.then_some(verdict);
        self.has_begun |= now.shadow && self.order().is_some();
        if self.has_begun {
            self.announced = Timer::new(ANNOUNCED_FOR);
        }
        if self.has_begun || now.another_sheds {
            self.cooldown = Timer::new(COOLDOWN);
        }
    }

    pub fn order(&self) -> Option<Shed> {
        self.verdict?.ok()
    }

    pub fn restraint(&self) -> Option<Restraint> {
        self.verdict?.err().filter(|_| !self.has_begun)
    }

    pub fn is_announced(&self) -> bool {
        self.announced.is_running()
    }

    pub fn cools_down(&self) -> bool {
        self.cooldown.is_running()
    }

    pub fn wants_canaries(&self) -> bool {
        self.busy.is_running() && !self.has_left_the_pool()
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for timer in [
            &mut self.believed,
            &mut self.others_well,
            &mut self.detection,
            &mut self.busy,
            &mut self.reported_up,
            &mut self.kube_proxies,
            &mut self.cooldown,
            &mut self.announced,
        ] {
            timer.advance(elapsed);
        }
    }

    pub fn timers(&self) -> [Timer; 8] {
        [
            self.believed,
            self.others_well,
            self.detection,
            self.busy,
            self.reported_up,
            self.kube_proxies,
            self.cooldown,
            self.announced,
        ]
    }
}
