//! The first judgement: no more is lost with agents than without, but for promise 4's exception.
//! And a held stop loses nothing, wherever the world allows that.

use std::ops::Range;

use drainward_decision::{HoldKind, Release};

use super::oracle::Outlook;
use super::{FaultKind, Faults, SAMPLE, left_out};
use crate::risk::Loss;
use crate::service::RECONCILE;
use crate::{Action, Cluster, Event, NEVER, Path, Time, World};

/// Less than this share of a request is no loss.
const NOTHING: f64 = 0.01;
/// Where both runs lose, they also differ by where their lasting connections happen to be.
const LUCK: f64 = 1.05;
/// A peer's word can be this stale, so a member that is marked so soon after a failure is excused.
const STALE: Time = 2000;
/// A member that has gone silent is seen to fail once it has left the Endpoints.
const TO_NOTICE: Time = 35_000;

/// A time in which a member was marked or sick, and so may have been withdrawn.
struct Absence {
    member: usize,
    time: Range<Time>,
    /// It was told that it may stop, and so must not return.
    is_final: bool,
}

pub struct Losses {
    paths: Vec<Path>,
    /// How long the paths need to drop a member and to take one back.
    recovery: Time,
    absences: Vec<Absence>,
    /// Each unannounced failure: its member, its time, and until when peers may not know of it.
    failures: Vec<(usize, Time, Time)>,
    /// The requests that were under way in these times are not compared.
    excused: Vec<(Path, Range<Time>)>,
    /// When each member's hold was opened.
    asked: Vec<Time>,
    /// From the first hold to the first trouble, nothing may be lost.
    calm: Range<Time>,
    /// Each stop that costs clients anyway: its member, and until when it may.
    costly_stops: Vec<(usize, Time)>,
    /// The factor by which those may cost more.
    larger_share: f64,
    pub judged_stops: usize,
}

impl Losses {
    pub fn new(world: &World) -> Self {
        Self {
            paths: world.paths().map(|(path, _)| path).collect(),
            recovery: world.fall_time()
                + world.rise_time() / 2
                + STALE
                + RECONCILE * Time::from(world.service.has_policy),
            absences: Vec::new(),
            failures: Vec::new(),
            excused: Vec::new(),
            asked: vec![0; world.members],
            calm: NEVER..NEVER,
            costly_stops: Vec::new(),
            larger_share: 1.0,
            judged_stops: 0,
        }
    }

    pub fn see(&mut self, event: &Event, cluster: &Cluster, faults: &mut Faults) {
        let now = cluster.now;
        match *event {
            Event::Action(action) => self.see_action(action, cluster),
            Event::HoldEnded(member, kind, release) => {
                let is_allowed = matches!(
                    cluster.outlook(member, kind),
                    Outlook::Possible | Outlook::InTurn
                );
                if release == Some(Release::Unready) {
                    // The hook does not keep a broken apiserver, so its stop comes with no notice.
                    self.failures.push((member, now, now + STALE));
                }
                // The third judgement is the one for a hold that ran out.
                let was_let_go = matches!(release, Some(Release::Drained | Release::LetGo));
                if is_allowed && was_let_go && !left_out::stop(cluster, member, kind) {
                    self.judged_stops += usize::from(now < self.calm.end);
                } else {
                    self.calm.end = self.calm.end.min(self.asked[member]);
                    self.costly_stops.push((member, now + TO_NOTICE));
                }
            }
            Event::ResetRequest(member) => faults.add(FaultKind::ResetRequest, now, || {
                format!("cp{member} reset a request in flight")
            }),
            Event::ShedInPool(member, path) if !left_out::shedding(cluster, member, path) => {
                faults.add(FaultKind::ShedInPool, now, || {
                    format!("cp{member} shed the clients of {path:?}")
                });
            }
            _ => {}
        }
        self.sample(cluster);
    }

    fn see_action(&mut self, action: Action, cluster: &Cluster) {
        use Action::{Cordon, Crash, Hang, Load, PowerOff, PowerOn, Reach, Reload};
        use Action::{Neighbour, Resume, SetCheck, Sever, StartAgent, Uncordon};
        let now = cluster.now;
        match (action, action.member()) {
            (
                Cordon(_)
                | Uncordon(_)
                | Resume(_)
                | StartAgent(_)
                | Neighbour(_)
                | Load(..)
                | Reload
                | Reach(_)
                | SetCheck { .. },
                _,
            ) => return,
            (_, Some(member)) if action.opens_hold() => {
                let stop = cluster.members[member].stop;
                self.asked[member] = stop.map_or(now, |stop| stop.asked);
                self.calm.start = self.calm.start.min(now);
                return;
            }
            // A successor's start is part of the stop, and a joining member is judged alike.
            (PowerOn(member), _) => {
                let kind = HoldKind::Command;
                if cluster.outlook(member, kind) == Outlook::Possible
                    && !left_out::join(cluster, member)
                {
                    return;
                }
            }
            (Crash(member) | PowerOff(member) | Hang(member, true), _) => {
                self.excuse_retries(cluster, member);
                self.failures.push((member, now, now + TO_NOTICE));
            }
            // A monitor that asks the apiserver's own /readyz takes this for a failure.
            (Action::FailReadyz(_, true) | Action::FailEveryReadyz(true), member)
                if cluster
                    .balancers
                    .iter()
                    .any(|one| one.spec.check == crate::Check::Readyz) =>
            {
                self.failures
                    .push((member.unwrap_or(usize::MAX), now, now + TO_NOTICE));
            }
            // It takes back a member that has no power, as if that had just failed.
            (Action::FailOver, _) => {
                let dead = (0..cluster.members.len()).filter(|one| cluster.members[*one].is_off());
                (self.failures)
                    .extend(dead.map(|member| (member, now, now + cluster.world.fall_time())));
            }
            (Sever(member, true), _) => {
                (self.failures).push((member, now, now + cluster.world.fall_time() + STALE));
            }
            _ => {}
        }
        self.calm.end = self.calm.end.min(now);
    }

    /// A pulse refuses a client together with a check, and counts on its other tries. This member's
    /// crash or partition takes those, and comes with no warning.
    fn excuse_retries(&mut self, cluster: &Cluster, member: usize) {
        let now = cluster.now;
        let is_absent = |one: &Absence| one.member == member && one.time.end >= now;
        for (index, balancer) in cluster.balancers.iter().enumerate() {
            if left_out::is_pulsed(cluster, &balancer.spec) && self.absences.iter().any(is_absent) {
                self.excused
                    .push((Path::Balancer(index), now..now + SAMPLE));
            }
        }
    }

    pub fn sample(&mut self, cluster: &Cluster) {
        let now = cluster.now;
        self.costly_stops.retain(|(_, until)| now < *until);
        for (member, _) in &self.costly_stops {
            self.larger_share = self.larger_share.max(larger_share(cluster, *member));
        }
        for (index, member) in cluster.members.iter().enumerate() {
            if cluster.balancers.iter().any(|one| one.severed.has(index)) {
                self.excuse_retries(cluster, index);
            }
            let is_sick = member.apiserver.readyz_fails || member.apiserver.hangs;
            if member.is_off() || !(is_sick || cluster.is_marked(index)) {
                continue;
            }
            if let Some(stop) = member
                .stop
                .filter(|stop| left_out::stop(cluster, index, stop.kind))
            {
                self.calm.end = self.calm.end.min(stop.asked);
            }
            let is_final = member.has_command || member.stop.is_some();
            let mut absences = self.absences.iter_mut();
            match absences.rfind(|one| one.member == index && one.time.end >= now) {
                Some(absence) => {
                    absence.time.end = now + 8 * SAMPLE;
                    absence.is_final |= is_final;
                }
                None => self.absences.push(Absence {
                    member: index,
                    time: now..now + 8 * SAMPLE,
                    is_final,
                }),
            }
        }
        for path in (self.paths.iter()).filter(|path| left_out::loss(cluster, **path)) {
            let end = now + self.recovery + cluster.world.apiservers.shutdown_delay;
            let mut excused = self.excused.iter_mut();
            match excused.rfind(|(one, time)| one == path && time.end >= now) {
                Some((_, time)) => time.end = end,
                None => self.excused.push((*path, now - SAMPLE..end)),
            }
        }
    }

    pub fn conclude(&mut self, with: &Cluster, without: &Cluster, faults: &mut Faults) {
        // Promise 4's exception: a member fails unannounced while another is withdrawn.
        for &(member, failed, known) in &self.failures {
            for absence in self.absences.iter().filter(|one| one.member != member) {
                if absence.time.start <= known && failed < absence.time.end + self.recovery {
                    let returns = if absence.is_final {
                        absence.time.end.max(failed + TO_NOTICE)
                    } else {
                        failed + TO_NOTICE
                    };
                    let time = failed..returns + self.recovery;
                    (self.excused).extend(self.paths.iter().map(|path| (*path, time.clone())));
                }
            }
        }
        let counts = |loss: &&Loss| {
            let mut excused = self.excused.iter();
            !excused.any(|(path, time)| {
                *path == loss.path && time.start <= loss.failed && loss.made < time.end
            })
        };
        let sum = |run: &Cluster| -> f64 {
            (run.risk.losses.iter().filter(counts)).fold(0.0, |sum, loss| sum + loss.share)
        };
        let (ours, theirs) = (sum(with), sum(without));
        if ours > theirs * self.larger_share * LUCK + NOTHING
            && with.expected_loss() > without.expected_loss() + NOTHING
        {
            let first = with.risk.losses.iter().find(counts);
            faults.add(FaultKind::LostMore, first.map_or(0, |one| one.made), || {
                format!("{ours:.2} requests against {theirs:.2}")
            });
        }

        let is_calm = |loss: &&Loss| self.calm.contains(&loss.made) && loss.failed < self.calm.end;
        let mut lost = with.risk.losses.iter().filter(is_calm);
        let requests: f64 = lost.clone().map(|loss| loss.share).sum();
        if let Some(first) = lost
            .next()
            .filter(|_| requests > NOTHING && self.judged_stops > 0)
        {
            faults.add(FaultKind::StopLost, first.made, || {
                format!("{requests:.2} requests, first by {:?}", first.path)
            });
        }
        for (time, event) in &with.record.events {
            if let Event::Cut(member, path) = event
                && self.calm.contains(time)
            {
                faults.add(FaultKind::StopLost, *time, || {
                    format!("a connection to cp{member} by {path:?}")
                });
            }
        }
    }
}

/// A stop that nothing could make free takes a larger share of the clients while others are
/// withdrawn. Promise 2 forbids those to return for it.
fn larger_share(cluster: &Cluster, member: usize) -> f64 {
    let others = (0..cluster.members.len()).filter(|one| *one != member);
    let is_away = |one: &usize| {
        let other = &cluster.members[*one];
        !other.is_off() && (cluster.is_marked(*one) || !other.apiserver.is_ready())
    };
    let count = |members: usize| f64::from(u8::try_from(members).unwrap_or(u8::MAX));
    let (all, away) = (cluster.members.len(), others.filter(is_away).count());
    count(all) / count(all - away)
}
