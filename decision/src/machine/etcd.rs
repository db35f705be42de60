//! Which withdrawals and which holds wait for etcd's quorum.

use std::time::Duration;

use super::Decision;
use crate::holds::Refused;
use crate::peers::Verdict;
use crate::quorum::Prospect;
use crate::timers::Timer;
use crate::{Cause, Deferral, Pool, Quorum};

impl Decision {
    pub(super) fn quorum(&self, least: Prospect) -> Quorum {
        if !self.policy.shares_host {
            return Quorum::NoEtcd;
        }
        (self.etcd).quorum(&self.standing(), &self.peers, self.peer_inputs(), least)
    }

    fn can_be_spared(&self) -> bool {
        self.etcd.is_fresh && self.quorum(Prospect::Stays).allows_stop()
    }

    /// A drained member counts as gone, so one that etcd cannot spare stays in the pool. That also
    /// makes drains take turns.
    pub(super) fn quorum_verdict(&self) -> Verdict {
        let may_yet_be_spared =
            || !self.etcd.is_fresh || self.quorum(Prospect::Unheard).allows_stop();
        if !self.withdrawal_needs_quorum() || self.can_be_spared() {
            Verdict::Go
        } else if self.timers.is_running(Timer::Round) && may_yet_be_spared() {
            Verdict::Wait
        } else {
            Verdict::Stay(Deferral::Quorum)
        }
    }

    fn withdrawal_needs_quorum(&self) -> bool {
        let is_late = |left| left <= self.last_turn();
        let stops_regardless =
            self.marks.any_final() || self.released || self.holds.next_stop().is_some_and(is_late);
        let may_stop_etcd = |cause| match cause {
            Cause::Command => !self.marks.is_installing(),
            _ => !self.is_machine(),
        };
        self.policy.min_peers > 0 && !stops_regardless && self.marks.causes().any(may_stop_etcd)
    }

    /// Cluster API guards the quorum itself, and changes etcd's members on the way.
    fn is_machine(&self) -> bool {
        self.marks.node.seen.content.is_machine
    }

    /// The member may have withdrawn long ago, so the quorum is judged again for each hold.
    pub(super) fn refused_holds(&self) -> Refused {
        let host_is_stopping =
            self.has_mark(|cause| matches!(cause, Cause::HostShutdown | Cause::Logind));
        if self.marks.forced() || self.can_be_spared() {
            Refused::None
        } else if self.is_machine() || host_is_stopping {
            Refused::Commands
        } else {
            Refused::AllButTheHook
        }
    }

    fn waits_on_etcd(&self) -> bool {
        self.wants_to_withdraw() || self.holds.waiting().next().is_some()
    }

    pub(super) fn age_etcd_reading(&mut self) {
        self.etcd.is_fresh &= !self.policy.shares_host || self.waits_on_etcd();
    }

    pub(super) fn etcd_interval(&self) -> Duration {
        let has_all = (self.peers.pools(self.peer_inputs())).all(|pool| pool == Pool::In);
        Duration::from_secs(match (self.waits_on_etcd(), self.etcd.is_fresh) {
            (true, false) => 0,
            (true, true) => 1,
            // The next drain of a rollout would otherwise wait for a new member's id, or for a
            // removed one to be told from a dead one.
            (false, _) if self.etcd.may_change(has_all) => 2,
            (false, _) if self.marks.any() => 10,
            (false, _) => 60,
        })
    }
}
