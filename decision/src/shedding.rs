//! Decides when a member that has fallen sick gives up its clients.
//!
//! A failing check moves only new connections, so long-lived clients would stay on the sick member.
//! Cutting them off is right only if they have somewhere better to go, so any doubt forbids it.
//! `docs/internals/stops.md` gives the rules in words.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use crate::timers::{Timer, Timers};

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
    /// Every path has let go, so its clients would not come straight back.
    pub has_left_the_pool: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Well,
    /// Their /readyz fails too.
    Failing,
    InDoubt,
}

/// Lasts while a member that has been ready fails its probes, but listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Sickness {
    /// Peers also failed /readyz during it, or it began before the agent did.
    may_be_shared: bool,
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
                timers.stop(Timer::OthersWell);
                timers.stop(Timer::SickUnlisted);
            }
            return;
        };
        let sickness = self.sickness.get_or_insert(Sickness {
            may_be_shared: !self.has_been_ready,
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

    pub fn is_sick(&self) -> bool {
        self.sickness.is_some()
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
    }

    fn judge(
        &self,
        now: ShedInputs,
        another_sheds: bool,
        timers: &Timers<Timer>,
    ) -> Result<Shed, Restraint> {
        if another_sheds || (timers.is_running(Timer::Cooldown) && !self.has_begun_to_shed) {
            Err(Restraint::Cooldown)
        } else if !timers.ran_out(Timer::OthersWell) {
            Err(Restraint::OthersInDoubt)
        } else if !now.has_left_the_pool {
            Err(Restraint::InPool)
        } else if timers.ran_out(Timer::SickUnlisted) {
            Ok(Shed::Everyone)
        } else {
            Ok(Shed::Balancer)
        }
    }
}
