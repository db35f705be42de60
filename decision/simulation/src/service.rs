//! The `kubernetes` Service: its Endpoints, the Service policy, and kube-proxy.

use std::collections::VecDeque;

use drainward_decision::Leave;

use crate::apiserver::Process;
use crate::network::MOST_MEMBERS;
use crate::{Cluster, Event, Members, NEVER, Path, Service, Time};

/// An apiserver's entry in the Endpoints outlives it by this much at most.
const DELISTED_AFTER: Time = 25_000;
/// A running apiserver tries to list itself this often.
pub const RECONCILE: Time = 10_000;

#[derive(Clone, Default)]
pub struct RunningService {
    /// What the Endpoints say.
    pub listed: Members,
    /// What kube-proxy has made of them.
    pub routed: Members,
    /// Changes that kube-proxy has yet to hear of, each with the time when it will.
    news: VecDeque<(Time, Members)>,
    /// When each apiserver stopped renewing its entry.
    silent_since: [Option<Time>; MOST_MEMBERS],
    /// When each tries again, after the policy has kept it out.
    next_try: [Time; MOST_MEMBERS],
    pub due: Time,
}

impl RunningService {
    pub fn new(listed: Members) -> Self {
        Self {
            listed,
            routed: listed,
            ..Self::default()
        }
    }
}

impl Service {
    pub fn leave(self) -> Option<Leave> {
        let when = if self.has_cilium {
            Leave::Last
        } else {
            Leave::First
        };
        (self.has_policy && self.may_leave).then_some(when)
    }
}

impl Cluster {
    pub(crate) fn run_service(&mut self) {
        let (now, service) = (self.now, &mut self.service);
        let (mut listed, mut due) = (service.listed, NEVER);
        for (index, member) in self.members.iter().enumerate() {
            let apiserver = &member.apiserver;
            let renews = apiserver.process == Process::Running && !apiserver.hangs;
            let silent_since = &mut service.silent_since[index];
            *silent_since = (!renews).then(|| silent_since.unwrap_or(now));
            match (listed.has(index), *silent_since) {
                (true, Some(since)) => {
                    let end = since + DELISTED_AFTER;
                    listed.set(index, now < end);
                    due = due.min(if now < end { end } else { NEVER });
                }
                // The policy only keeps an address from being added.
                (false, None) => {
                    // It allows any write to an empty list, and a dead agent's request expires.
                    let asks = |one: &crate::member::Member| {
                        one.node.unlists.has(index)
                            && (one.agent.is_some() || now < one.node.unlists_until)
                    };
                    let is_kept_out = self.world.service.has_policy
                        && !listed.is_empty()
                        && self.members.iter().any(asks);
                    if service.next_try[index] <= now {
                        listed.set(index, !is_kept_out);
                        service.next_try[index] = now + RECONCILE;
                    }
                    due = due.min(service.next_try[index]);
                }
                (false, Some(_)) => service.next_try[index] = 0,
                (true, None) => {}
            }
        }
        self.write_endpoints(listed);
        while let Some((_, routed)) = self.service.news.pop_front_if(|(at, _)| *at <= now) {
            self.service.routed = routed;
            self.note(Event::Pool(Path::Service, routed));
        }
        self.service.due = due.min(self.service.news.front().map_or(NEVER, |(at, _)| *at));
    }

    pub(crate) fn write_endpoints(&mut self, listed: Members) {
        if std::mem::replace(&mut self.service.listed, listed) != listed {
            let heard = self.now + self.world.service.lag;
            self.service.news.push_back((heard, listed));
            self.service.due = self.now;
        }
    }

    pub fn is_listed(&self, member: usize) -> bool {
        self.service.listed.has(member)
    }
}
