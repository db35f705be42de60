//! The second and third judgements.
//!
//! `drained` is never said while a path still has the member, unless `assumed`, on a check that did
//! fail. A drain that the world allows ends in time, and one that it does not fails with the cause.

use drainward_decision::{Deferral, LetGo, Phase, Snapshot};

use super::oracle::{Outlook, WATCH};
use super::{FaultKind, Faults, left_out};
use crate::{Action, Check, Cluster, Event, Path, Time, World};

/// A member that is taken back must notice once clients have come for this long, and so many.
const TO_NOTICE: Time = 3000;
const CLIENTS: u64 = 10;
/// The longest that a handoff waits for a kubelet's back-off.
const BACK_OFF: Time = 60_000;

/// Whether a path has a marked member.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grip {
    /// It has had it ever since the mark.
    Unbroken,
    Released,
    /// It took it back, or could first be seen, at this time, when it had sent it this many clients.
    Regained(Time, u64),
}

#[derive(Clone)]
struct Drain {
    grips: Vec<(Path, Grip)>,
    was_drained: bool,
    last_cause: Time,
    /// Its present hold cannot end well, and it has said why. `drain --wait` ends at that.
    gave_cause: bool,
    /// How long its present hold may take.
    allowance: Time,
    /// The outlook of its hold, and since when it has been so.
    outlook: Option<(Outlook, Time)>,
}

pub struct Drains {
    members: Vec<Drain>,
    /// The last action or stop, less the opening of a hold.
    last_change: Time,
    /// The last start of an agent, which then has to watch for slow checkers.
    last_start: Time,
    pub judged_holds: usize,
}

impl Cluster {
    /// A balancer with no checks has let go once it is refused, if it then moves on.
    fn has(&self, path: Path, member: usize) -> bool {
        let is_turned_away = matches!(path, Path::Balancer(index) if {
            let balancer = &self.balancers[index];
            let is_refused = self.members[member].gate.refuses(balancer.source, self.now);
            let is_passive = balancer.spec.check == Check::None && balancer.spec.moves_on();
            (is_passive && is_refused) || balancer.severed.has(member)
        });
        self.pool_of(path).has(member) && !is_turned_away
    }

    /// How many clients a balancer has brought to a member since the world began.
    pub fn clients_sent(&self, path: Path, member: usize) -> u64 {
        match path {
            Path::Balancer(index) => self.balancers[index].servers[member].clients,
            Path::Service | Path::Floating => 0,
        }
    }

    /// Whether `drained` may be said whatever this path does.
    fn may_overlook(&self, path: Path, member: usize, says: &Snapshot) -> bool {
        let Path::Balancer(index) = path else {
            return left_out::cannot_leave_service(self);
        };
        let balancer = &self.balancers[index];
        let is_assumed = says.let_go == Some(LetGo::Assumed)
            && balancer.servers[member].last_check_failed
            && balancer.pool.has(member);
        is_assumed || self.hides(path, member)
    }

    fn hides(&self, path: Path, member: usize) -> bool {
        matches!(path, Path::Balancer(index) if {
            let balancer = &self.balancers[index];
            left_out::is_hidden(self, &balancer.spec)
                || left_out::is_new(self, balancer)
                || left_out::hides_its_members(&balancer.spec)
                || left_out::is_fullest(self, balancer, member)
        })
    }
}

impl Drains {
    pub fn new(world: &World) -> Self {
        let drain = Drain {
            grips: (world.paths().map(|(path, _)| (path, Grip::Unbroken))).collect(),
            was_drained: false,
            last_cause: 0,
            gave_cause: false,
            allowance: 0,
            outlook: None,
        };
        Self {
            members: vec![drain; world.members],
            last_change: 0,
            last_start: 0,
            judged_holds: 0,
        }
    }

    pub fn see(&mut self, event: &Event, cluster: &Cluster) {
        match event {
            Event::Action(action) if action.opens_hold() => {}
            Event::Action(Action::StartAgent(_) | Action::PowerOn(_)) => {
                (self.last_change, self.last_start) = (cluster.now, cluster.now);
            }
            Event::Action(_) => self.last_change = cluster.now,
            Event::HoldEnded(member, ..) => {
                self.last_change = cluster.now;
                self.members[*member].allowance = 0;
                self.members[*member].gave_cause = false;
                let outlook = self.members[*member].outlook.take();
                let is_judged =
                    matches!(outlook, Some((Outlook::Possible | Outlook::Impossible, _)));
                self.judged_holds += usize::from(is_judged);
            }
            _ => {}
        }
    }

    pub fn check_drained(&mut self, cluster: &Cluster, faults: &mut Faults) {
        let now = cluster.now;
        for (member, drain) in self.members.iter_mut().enumerate() {
            let Some(says) = cluster.snapshot(member) else {
                continue;
            };
            let is_drained = says.phase == Phase::Drained;
            let is_new = !std::mem::replace(&mut drain.was_drained, is_drained) && is_drained;
            for (path, grip) in &mut drain.grips {
                let path = *path;
                *grip = match *grip {
                    _ if !says.phase.is_withdrawn() => Grip::Unbroken,
                    _ if !cluster.has(path, member) => Grip::Released,
                    Grip::Released => Grip::Regained(now, cluster.clients_sent(path, member)),
                    _ if cluster.hides(path, member) => {
                        Grip::Regained(now, cluster.clients_sent(path, member))
                    }
                    same => same,
                };
                let matters = is_new || (is_drained && *grip != Grip::Released);
                // Once a hook's restart has begun, nobody asks any more.
                if !matters
                    || !cluster.is_marked(member)
                    || cluster.may_overlook(path, member, says)
                {
                    continue;
                }
                if let Some(kind) = false_claim(cluster, member, path, *grip) {
                    faults.add(kind, now, || {
                        format!("cp{member}, {:?}, {path:?}", says.let_go)
                    });
                }
            }
        }
    }

    pub fn check_holds(&mut self, cluster: &Cluster, faults: &mut Faults) {
        let (now, world) = (cluster.now, &cluster.world);
        for (index, drain) in self.members.iter_mut().enumerate() {
            let member = &cluster.members[index];
            let (Some(stop), Some(says)) = (member.stop, cluster.snapshot(index)) else {
                continue;
            };
            let outlook = cluster.outlook(index, stop.kind);
            let since = match drain.outlook {
                Some((before, since)) if before == outlook => since,
                Some(_) => now + world.rise_time(),
                None => stop.asked,
            };
            drain.outlook = Some((outlook, since));
            // The last change may have restarted an apiserver.
            let start = world.apiservers.start + world.apiservers.forbids;
            let settled = since.max(self.last_change + start + world.rise_time());
            let settled = settled.max(self.last_start + WATCH);
            let back_off = Time::from(stop.follows_restart) * BACK_OFF;
            // Gates take turns.
            let is_ahead =
                |one: &usize| *one == index || (world.has_gate() && cluster.is_marked(*one));
            let turns: Time = (0..world.members)
                .filter(is_ahead)
                .map(|one| world.drain_time(one))
                .sum();
            drain.allowance = drain.allowance.max(turns);
            let is_late = now > settled + drain.allowance + back_off && stop.release.is_none();
            let deferral = says.deferral().filter(|why| *why != Deferral::AwaitingTurn);
            drain.gave_cause = outlook == Outlook::Impossible
                && (drain.gave_cause || says.stuck().is_some() || deferral.is_some());
            if says.stuck().is_some() || says.deferral().is_some() {
                drain.last_cause = now;
            }
            // A deferred member asks its peers again from time to time.
            let has_cause = drain.gave_cause || now < drain.last_cause + TO_NOTICE;
            let could_know = now > self.last_change + world.fall_time() + TO_NOTICE && now >= since;
            let kind = match outlook {
                Outlook::Possible if says.stuck().is_some() && could_know => {
                    FaultKind::BalancerBlamed
                }
                Outlook::Possible if is_late => FaultKind::DrainTooSlow,
                Outlook::Impossible if is_late && !has_cause => FaultKind::NoCause,
                _ => continue,
            };
            faults.add(kind, now, || format!("cp{index}, {:?}", says.blockers));
        }
    }
}

/// What is false about a member's `drained`, as far as one path goes.
fn false_claim(cluster: &Cluster, member: usize, path: Path, grip: Grip) -> Option<FaultKind> {
    let balancer = match path {
        Path::Balancer(index) => Some(&cluster.balancers[index]),
        Path::Service | Path::Floating => None,
    };
    match grip {
        Grip::Unbroken => Some(FaultKind::DrainedInPool),
        Grip::Released => {
            let is_hidden = balancer.is_some_and(|one| {
                left_out::is_own_host(one, member) || left_out::hides_its_fall(cluster, one)
            });
            let has_client = cluster.sockets(member).any(|(_, one, _)| one.path == path);
            (has_client && !is_hidden).then_some(FaultKind::DrainedWithClient)
        }
        Grip::Regained(since, clients) => {
            let is_plain = balancer.is_none_or(|one| {
                !left_out::hides_its_return(cluster, &one.spec)
                    && cluster.clients_sent(path, member) >= clients + CLIENTS
            });
            (is_plain && cluster.now > since + TO_NOTICE).then_some(FaultKind::DrainedTakenBack)
        }
    }
}
