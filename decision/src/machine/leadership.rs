//! When the controller-manager's and the scheduler's leadership is moved off this member.

use std::time::Duration;

use super::Decision;
use crate::timers::Timer;
use crate::{Component, LeaderReport, Method, Pool, Stage};

/// A standby tries every 2 to 4.4 s, and this member may win the first election.
const ELECTIONS: Duration = Duration::from_secs(10);

impl Decision {
    /// It begins with the withdrawal, so that the election runs beside the balancer's time.
    pub(super) fn follow_leaders(&mut self) {
        let has_standby = || {
            let mut peers = self.peers.all.values();
            peers.any(|peer| peer.judge(self.peer_inputs()) == (Pool::In, Stage::Staying))
        };
        let is_wanted = self.policy.shares_host
            && self.policy.handoff.method == Method::Restart
            && self.is_out()
            && self.restart_is_near()
            && has_standby();
        (self.leaders).follow(is_wanted, self.timers.ran_out(Timer::Elections));
        (self.timers).run_while(Timer::Elections, self.leaders.are_moving(), ELECTIONS);
    }

    pub(super) fn see_leader(&mut self, component: Component, report: LeaderReport) {
        let peers = self.peers.all.values();
        let names = peers.filter_map(|peer| Some(peer.standing()?.member.as_str()));
        let names: Vec<_> = names.collect();
        (self.leaders).observe(component, report, &self.policy.member, &names);
    }
}
