//! What a world allows. This reads the world and what its history has done, and no agent.

use drainward_decision::HoldKind;

use super::left_out;
use crate::apiserver::REQUEST_TIMEOUT;
use crate::balancer::RunningBalancer;
use crate::{
    Action, Algorithm, Balancer, Check, Cluster, Forwarding, Members, Monitor, Place, Time, World,
};

/// A round of questions, the shutdown delay, kube-proxy's margin, and some polls.
const MARGIN: Time = 15_000;
/// The timeout of the last requests, after which streams are reset.
const STREAMS: Time = 21_000;
/// How long HAProxy goes on trying a member that refuses it.
const RETRIES: Time = 3000;
/// Twice what the slowest common monitor needs. An agent that sees no check may wait that long.
const UNSEEN_MONITOR: Time = 70_000;
const UNSEEN_RISE: Time = 55_000;
/// A new agent watches for slow checkers, for a little less than this.
pub const WATCH: Time = 32_000;
/// Only after so many failed checks is a balancer known to ignore them.
const LONGEST_FALL: Time = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// Every path has another member, and can be made to let this one go.
    Possible,
    /// The same, but some path's other members are marked too, so it depends on their turns.
    InTurn,
    Impossible,
    /// See `left_out.rs`.
    LeftOut,
}

impl Monitor {
    /// An agent that has only timers must allow for a fall of 3 and a rise of 5.
    fn fall_time(self) -> Time {
        self.interval * Time::from(self.fall.max(3) + 1) + self.timeout.max(self.interval.min(5000))
    }

    fn rise_time(self) -> Time {
        self.interval * Time::from(self.rise.max(5) + 1) + self.down.unwrap_or(0)
    }
}

impl Balancer {
    pub(crate) fn is_proxy(&self) -> bool {
        self.forwarding != Forwarding::Passthrough
    }

    /// Whether a client that one member refuses is sent to another.
    pub(super) fn moves_on(&self) -> bool {
        match self.forwarding {
            Forwarding::Haproxy {
                retries,
                redispatch,
            } => redispatch && retries > 0 && self.algorithm != Algorithm::SourceHash,
            Forwarding::Nginx => true,
            Forwarding::Passthrough => false,
        }
    }
}

impl World {
    pub(super) fn has_gate(&self) -> bool {
        self.agents.is_some_and(|agents| agents.gate)
    }

    /// Whether an agent can see this balancer's checks.
    pub(super) fn shows_checks(&self, balancer: &Balancer) -> bool {
        let gate_sees = self.has_gate() && balancer.place != Place::Members;
        balancer.check.asks_the_agent() || (gate_sees && balancer.check != Check::None)
    }

    /// Whether Pods may come from this balancer's address. No agent can know that none will.
    pub(super) fn shares_address(balancer: &Balancer) -> bool {
        matches!(balancer.place, Place::Worker(_))
    }

    fn slowest(&self, time: impl Fn(Monitor) -> Time) -> Time {
        let gets_check = |index: usize| {
            let mut actions = self.history.iter().map(|(_, action)| *action);
            actions.any(|one| matches!(one, Action::SetCheck { balancer, .. } if balancer == index))
        };
        let all = self.balancers.iter().enumerate();
        let checkers = all.filter(|(index, one)| one.check != Check::None || gets_check(*index));
        checkers
            .map(|(_, one)| time(one.monitor))
            .max()
            .unwrap_or(0)
    }

    fn all_see_checks(&self) -> bool {
        (0..self.members).all(|member| {
            let mut balancers = self.balancers.iter();
            balancers.any(|one| self.shows_checks(one) && !one.omits.has(member))
        })
    }

    /// How long the agents run before the history begins.
    pub fn warm_up(&self) -> Time {
        let least = if self.all_see_checks() {
            WATCH
        } else {
            2 * UNSEEN_RISE
        };
        self.slowest(|monitor| monitor.interval * 8).max(least)
    }

    /// How long the run goes on after the history.
    pub fn aftermath(&self) -> Time {
        let start = self.apiservers.start + self.apiservers.forbids;
        let exit = Time::from(!self.apiservers.ends_watches) * REQUEST_TIMEOUT;
        self.fall_time() + exit + start.max(8000) + 2000
    }

    /// How long the slowest checker may take to let a member go.
    pub(super) fn fall_time(&self) -> Time {
        self.slowest(Monitor::fall_time)
    }

    /// How long after a change the agents may take to count on each other. A reload starts the
    /// balancer's count again, so that is two rises.
    pub fn rise_time(&self) -> Time {
        2 * self
            .slowest(Monitor::rise_time)
            .max(Time::from(!self.all_see_checks()) * UNSEEN_RISE)
    }

    /// How long a drain may take: the slowest path's time, and a margin.
    pub fn drain_time(&self, member: usize) -> Time {
        let real =
            (self.balancers.iter()).filter(|one| one.clients.exist() && !one.omits.has(member));
        let has_unchecked = real.clone().any(|one| !self.shows_checks(one));
        let unseen = Time::from(has_unchecked || real.clone().next().is_none()) * UNSEEN_MONITOR;
        // Beside a checker, a balancer that makes no check looks like that checker ignoring its own.
        let may_ignore = (real
            .clone()
            .any(|one| one.check == Check::SidePortAnyStatus))
            || (has_unchecked && self.balancers.iter().any(|one| self.shows_checks(one)));
        let ignored = Time::from(may_ignore)
            * self.slowest(|one| one.interval.max(one.down.unwrap_or(0)) * (LONGEST_FALL + 4));
        // A node's proxy can be refused only after the Service has let go, so the waits add up.
        let restart =
            self.apiservers.shutdown_delay + self.apiservers.start + self.apiservers.forbids;
        // A prober on a Node looks the same.
        let on_nodes = Time::from(self.balancers.iter().any(Self::shares_address))
            * (restart + self.fall_time());
        let clients = self.paths().map(|(_, clients)| {
            // Over TLS, a watch that the apiserver does not end looks like a slow request.
            let has_streams = clients.streams > 0 || !self.apiservers.ends_watches;
            (clients.slow.unwrap_or(0)).max(STREAMS * Time::from(has_streams))
        });
        let slowest = self.fall_time().max(unseen).max(ignored);
        slowest + on_nodes + self.gate_caution() + clients.max().unwrap_or(0) + MARGIN
    }

    /// How much longer a gate takes, because it must refuse no client for good.
    fn gate_caution(&self) -> Time {
        let any =
            |has: &dyn Fn(&Balancer) -> bool| self.has_gate() && self.balancers.iter().any(has);
        // A TLS checker looks like a client of a balancer that keeps addresses, so that goes first.
        let waits_add_up = self.balancers.len() > 1
            && any(&|one| !one.is_proxy())
            && any(&|one| one.check.is_tls());
        // A monitor's other paces show only once it has been refused, and each wrong guess at them
        // starts its count again.
        let must_guess = any(&|one| {
            let lists_all = one.backups.is_empty() && one.omits.is_empty() && one.clients.exist();
            let is_solid = one.moves_on() && left_out::meets_canaries(one) && lists_all;
            let has_paces = one.monitor.changing.or(one.monitor.down).is_some();
            has_paces && !is_solid && !one.check.asks_the_agent()
        });
        Time::from(waits_add_up) * self.fall_time()
            + Time::from(must_guess) * (self.fall_time() + 2 * RETRIES)
    }

    fn can_be_made_to_let_go(&self, balancer: &Balancer) -> bool {
        let can_refuse = self.has_gate()
            && balancer.place != Place::Members
            && (self.service.has_policy || !Self::shares_address(balancer));
        match balancer.check {
            Check::SidePort | Check::SidePortWithState => true,
            Check::SidePortAnyStatus => false,
            // Only a canary can show, at no cost to a client, that it moves on.
            Check::None => {
                can_refuse
                    && balancer.moves_on()
                    && (left_out::meets_canaries(balancer) || Self::shares_address(balancer))
            }
            _ => can_refuse,
        }
    }
}

impl Cluster {
    pub(super) fn is_marked(&self, index: usize) -> bool {
        let member = &self.members[index];
        !member.node.marks.is_empty() || member.has_command || member.stop.is_some()
    }

    /// The balancers that have clients, and would send them to this member if it were up.
    pub(super) fn balancers_of(&self, member: usize) -> impl Iterator<Item = &RunningBalancer> {
        (self.balancers.iter())
            .filter(move |one| one.spec.clients.exist() && one.reachable().has(member))
    }

    pub(super) fn outlook(&self, member: usize, kind: HoldKind) -> Outlook {
        let others = (0..self.members.len()).filter(|one| *one != member);
        let serving: Members =
            (others.filter(|one| self.members[*one].apiserver.serves())).collect();
        let is_unfit =
            |one: &usize| self.is_marked(*one) || !self.members[*one].apiserver.is_ready();
        let staying = serving.less(serving.iter().filter(is_unfit).collect());
        let by_cover = |listed: Members| match listed {
            _ if listed.less(staying) != listed => Outlook::Possible,
            _ if listed.less(serving) != listed => Outlook::InTurn,
            _ => Outlook::Impossible,
        };
        let mut outlook = by_cover(serving);
        // The policy may keep the others out of the Service for a minute more.
        if outlook == Outlook::Possible
            && self.is_listed(member)
            && !staying.iter().any(|one| self.is_listed(one))
        {
            outlook = Outlook::InTurn;
        }
        for balancer in self.balancers_of(member) {
            // With no checks, HAProxy never finds a reason to use its backups.
            let spec = &balancer.spec;
            let is_blind = spec.check == Check::None && spec.forwarding != Forwarding::Nginx;
            let others = if is_blind {
                balancer.pool
            } else {
                balancer.listed
            };
            match by_cover(others.less(others.less(balancer.reachable()))) {
                _ if !self.world.can_be_made_to_let_go(&balancer.spec) => {
                    outlook = Outlook::Impossible;
                }
                cover if outlook == Outlook::Possible || cover == Outlook::Impossible => {
                    outlook = cover;
                }
                _ => {}
            }
        }
        if left_out::drain(self, member, kind) {
            Outlook::LeftOut
        } else {
            outlook
        }
    }
}
