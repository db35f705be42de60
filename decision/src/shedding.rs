//! Decides when a member that has fallen sick gives up its clients.
//!
//! A failing check moves only new connections, so long-lived clients would stay on the sick member.
//! Cutting them off is right only if they have somewhere better to go, so any doubt forbids it.
//! `docs/internals/stops.md` gives the rules in words.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::timers::{Timer, Timers};
use crate::{CanaryResults, ServerState, Timing};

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

/// Why a sick member keeps its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
pub enum Restraint {
    #[strum(to_string = "a member has shed its own in the last 10 minutes")]
    Cooldown,
    #[strum(to_string = "the other members are not all verified to be well")]
    OthersInDoubt,
    #[strum(to_string = "the balancer may still send them back here")]
    InPool,
}

/// What the rest of the decision says about a sick member.
#[derive(Clone, Copy)]
pub struct ShedInputs {
    /// The balancer should be dropping it, by itself or because it has withdrawn.
    pub fails_check: bool,
    pub others: Others,
    pub canaries_work: bool,
    /// The balancer has been seen to make a check that the agent can fail.
    pub is_checked: bool,
    pub detection_time: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Well,
    /// Their /readyz fails too.
    Failing,
    InDoubt,
}

/// What the canaries of one sickness have shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Canaries {
    Useless,
    /// They have reached some apiserver. A hung one can make them fail later.
    Work,
    /// A batch has come back, and none of it came here.
    Sampled,
    /// Some came here. So when they stop coming, the balancer has let go.
    CameHere,
}

/// Lasts while a member that has been ready fails its probes, but listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Sickness {
    /// Peers also failed /readyz during it, or it began before the agent did.
    may_be_shared: bool,
    canaries: Canaries,
    /// Canaries in a row that reached other members.
    misses: usize,
    has_begun_to_shed: bool,
    /// Each path is shed once, so that a client which dials this member by its own address is not
    /// cut off again and again.
    done: Option<Shed>,
    /// There while the member fails its check.
    verdict: Option<Result<Shed, Restraint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shedding {
    /// The peers whose apiservers last answered /readyz in time, over verified TLS.
    well: BTreeSet<SocketAddr>,
    /// This agent has seen its apiserver ready.
    pub has_been_ready: bool,
    sickness: Option<Sickness>,
}

impl Shedding {
    pub fn start_cooldown(timers: &mut Timers<Timer>) {
        timers.start(Timer::Cooldown, COOLDOWN);
    }

    pub fn see_well_peers(&mut self, well: BTreeSet<SocketAddr>, timers: &mut Timers<Timer>) {
        self.well = well;
        timers.start(Timer::WellPeers, BELIEVED);
    }

    pub fn is_well(&self, peer: SocketAddr, timers: &Timers<Timer>) -> bool {
        timers.is_running(Timer::WellPeers) && self.well.contains(&peer)
    }

    /// The Endpoints are read seldom while the member is well, so only a later reading counts.
    pub fn see_listing(&self, is_listed: bool, timers: &mut Timers<Timer>) {
        let is_unlisted = self.sickness.is_some() && !is_listed;
        timers.run_while(Timer::SickUnlisted, is_unlisted, KUBE_PROXY_LAG);
    }

    pub fn see_canaries(&mut self, results: &CanaryResults, timers: &Timers<Timer>) {
        let Some(sickness) = &mut self.sickness else {
            return;
        };
        let (sent, lost) = (results.landings.len(), results.lost());
        // Until the member has left the pool, a lost canary may be waiting for its hung apiserver.
        if results.here() > 0 || (lost > 0 && !sickness.has_enough_misses(timers)) {
            sickness.misses = 0;
        } else {
            sickness.misses = MISSES.min(sickness.misses + sent);
        }
        if results.here() > 0 || (0 < lost && lost < sent) {
            sickness.canaries = Canaries::CameHere;
        } else if sent > 1 && lost == 0 {
            sickness.canaries = sickness.canaries.max(Canaries::Sampled);
        }
    }

    pub fn see_check(reported: Option<ServerState>, timing: Timing, timers: &mut Timers<Timer>) {
        if matches!(reported, Some(ServerState::Up | ServerState::Falling)) {
            timers.start(Timer::ReportedUp, timing.interval * 2);
        }
    }

    /// Only resets start the cooldown. A drained member whose etcd restarts may have no client.
    pub fn see_resets(&mut self, timers: &mut Timers<Timer>) {
        if let Some(sickness) = &mut self.sickness {
            sickness.has_begun_to_shed = true;
        }
        timers.start(Timer::ShedNews, ANNOUNCED_FOR);
        Self::start_cooldown(timers);
    }

    pub fn see_done(&mut self, path: Shed) {
        if let Some(sickness) = &mut self.sickness {
            sickness.done = sickness.done.max(Some(path));
        }
    }

    /// `sick` is `None` unless the member is sick.
    pub fn follow(
        &mut self,
        sick: Option<ShedInputs>,
        another_sheds: bool,
        timers: &mut Timers<Timer>,
    ) {
        if another_sheds {
            Self::start_cooldown(timers);
        }
        let Some(now) = sick else {
            if self.sickness.take().is_some() {
                use Timer::{OthersWell, SickCanaries, SickDetection, SickUnlisted};
                for timer in [OthersWell, SickDetection, SickCanaries, SickUnlisted] {
                    timers.stop(timer);
                }
            }
            return;
        };
        let sickness = self.sickness.get_or_insert(Sickness {
            may_be_shared: !self.has_been_ready,
            canaries: Canaries::Useless,
            misses: 0,
            has_begun_to_shed: false,
            done: None,
            verdict: None,
        });
        sickness.follow(now, timers);
        sickness.verdict = now
            .fails_check
            .then(|| sickness.judge(now, another_sheds, timers));
        if sickness.has_begun_to_shed {
            self.see_resets(timers);
        }
    }

    /// What is yet to be shed.
    pub fn order(&self) -> Option<Shed> {
        let sickness = self.sickness.as_ref()?;
        (sickness.verdict?.ok()).filter(|path| Some(*path) > sickness.done)
    }

    pub fn restraint(&self) -> Option<Restraint> {
        let sickness = self.sickness.as_ref()?;
        (sickness.verdict?.err()).filter(|_| !sickness.has_begun_to_shed)
    }

    /// A balancer that checks /readyz by itself drops the member before the agent would. So where no
    /// check is seen, one batch goes out at the first failed probe, while it can still come here.
    pub fn needs_canaries(&self, is_checked: bool, timers: &Timers<Timer>) -> bool {
        self.sickness.as_ref().is_some_and(|sickness| {
            (!is_checked && sickness.canaries == Canaries::Work)
                || (timers.is_running(Timer::SickCanaries) && !sickness.has_enough_misses(timers))
        })
    }
}

impl Sickness {
    fn follow(&mut self, now: ShedInputs, timers: &mut Timers<Timer>) {
        self.may_be_shared |= now.others == Others::Failing;
        let well_for = if self.may_be_shared {
            WELL_FOR_AFTER_SHARING
        } else {
            WELL_FOR
        };
        timers.run_while(Timer::OthersWell, now.others == Others::Well, well_for);
        timers.run_while(Timer::SickDetection, now.fails_check, now.detection_time);
        timers.run_while(
            Timer::SickCanaries,
            now.fails_check,
            now.detection_time + BUSY_FOR,
        );
        if !now.fails_check {
            self.misses = 0;
        }
        if now.canaries_work {
            self.canaries = self.canaries.max(Canaries::Work);
        }
    }

    fn has_enough_misses(&self, timers: &Timers<Timer>) -> bool {
        timers.ran_out(Timer::SickDetection) && self.misses == MISSES
    }

    fn judge(
        &self,
        now: ShedInputs,
        another_sheds: bool,
        timers: &Timers<Timer>,
    ) -> Result<Shed, Restraint> {
        let had_its_time = now.is_checked
            && timers.ran_out(Timer::SickDetection)
            && !timers.is_running(Timer::ReportedUp);
        let has_left_the_pool = match self.canaries {
            Canaries::Useless => had_its_time,
            // Under source hashing or least connections, they miss a member that is in the pool.
            Canaries::Work | Canaries::Sampled => had_its_time && self.has_enough_misses(timers),
            Canaries::CameHere => self.has_enough_misses(timers),
        };
        if another_sheds || (timers.is_running(Timer::Cooldown) && !self.has_begun_to_shed) {
            Err(Restraint::Cooldown)
        } else if !timers.ran_out(Timer::OthersWell) {
            Err(Restraint::OthersInDoubt)
        } else if !has_left_the_pool {
            Err(Restraint::InPool)
        } else if timers.ran_out(Timer::SickUnlisted) {
            Ok(Shed::Everyone)
        } else {
            Ok(Shed::Balancer)
        }
    }
}
