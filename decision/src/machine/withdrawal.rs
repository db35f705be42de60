//! When a member withdraws, when it returns, and what the balancer's check gets meanwhile.

use std::time::Duration;

use super::Decision;
use crate::Pool;
use crate::peer::Peer;
use crate::peers::{Applicant, Urgency, Verdict};
use crate::phase::{Intent, State};
use crate::timers::Timer;

impl Decision {
    pub(super) fn follow_marks(&mut self) {
        let is_marked = self.marks.any();
        (self.timers).run_while(Timer::Rescue, self.is_needed(), self.policy.timeouts.rescue);
        if !is_marked || self.timers.ran_out(Timer::Rescue) {
            self.timers.stop(Timer::Rescue);
            self.state = State::Staying(Intent::None);
        }
        self.released &= is_marked;
        self.restarts.follow(is_marked, &self.timers);
        if let State::Staying(intent) = self.state
            && is_marked
            && (self.marks.forced() || self.ask_peers(intent))
        {
            self.withdraw();
        }
        if self.state != State::Staying(Intent::Announced) {
            self.timers.stop(Timer::Round);
        }
    }

    /// Begins to wait for the balancer to let go, or begins that again.
    pub(super) fn withdraw(&mut self) {
        self.state = State::Withdrawing {
            connections: self.state.connections().unwrap_or(0),
            is_final_count: false,
        };
        self.balancer.begin_departure(&self.policy);
    }

    pub(super) fn wants_to_withdraw(&self) -> bool {
        matches!(
            self.state,
            State::Staying(Intent::Announced | Intent::Deferred(_))
        )
    }

    /// The gate was open, so the balancer may have taken this withdrawn member back. Peers may
    /// count on it by now, so it asks them again, unless it has to go regardless.
    pub(super) fn see_open_gate(&mut self) {
        if self.state.is_withdrawn() && self.may_return() {
            self.state = State::Staying(Intent::None);
        } else if self.state.is_withdrawn() {
            self.withdraw();
        }
    }

    fn may_return(&self) -> bool {
        self.policy.min_peers > 0
            && !self.marks.any_final()
            && !self.marks.forced()
            && !self.released
    }

    /// Whether this withdrawn member has to come back, because every other one fails or must stop.
    fn is_needed(&self) -> bool {
        let is_going = |peer: &Peer| {
            let must_stop = peer.standing().is_some_and(crate::Standing::must_stop);
            peer.judge(self.peer_inputs()).0 == Pool::Out || (must_stop && !self.must_stop())
        };
        self.state.is_withdrawn()
            && self.may_return()
            && self.readiness.is_steady()
            && self.peers.each(is_going)
    }

    /// Announces, then asks the peers and sends canaries. Says whether the member may go.
    fn ask_peers(&mut self, intent: Intent) -> bool {
        let begins_round = match intent {
            Intent::None => true,
            Intent::Announced => false,
            Intent::Deferred(_) => !matches!(self.verdict(), Verdict::Stay(_)),
        };
        if begins_round {
            self.state = State::Staying(Intent::Announced);
            self.timers.start(Timer::Round, self.policy.timeouts.round);
            self.round += 1;
            for peer in self.peers.all.values_mut() {
                peer.begin_round(&self.policy.timeouts);
            }
            self.balancer.refresh(self.balancer_inputs(), &self.policy);
        }
        match self.verdict() {
            // A member that counts on peers waits for canaries to show that they are in the pool.
            Verdict::Go => self.policy.min_peers == 0 || !self.balancer.canaries.is_awaited(),
            Verdict::Wait => false,
            Verdict::Stay(deferral) => {
                self.state = State::Staying(Intent::Deferred(deferral));
                false
            }
        }
    }

    fn verdict(&self) -> Verdict {
        let has_final_mark = self.marks.any_final();
        let is_late = |left: Duration| left <= self.last_turn();
        let is_hurried = self.holds.next_stop().map_or(has_final_mark, is_late);
        let applicant = Applicant {
            standing: &self.standing(),
            min_peers: self.policy.min_peers,
            urgency: Urgency {
                has_final_mark,
                is_hurried,
            },
            takes_turns: self.policy.gate_lease.is_some()
                && !is_hurried
                && !self.holds.waiting().any(is_late),
            round_is_over: !self.timers.is_running(Timer::Round),
        };
        self.peers.verdict(&applicant, self.peer_inputs())
    }

    /// A hold with less than this left would miss its deadline by waiting for a turn.
    pub(super) fn last_turn(&self) -> Duration {
        self.balancer.timing().detection_time() + self.policy.timeouts.round
    }

    pub(super) fn is_passing(&self) -> bool {
        (self.readiness.is_ready() || self.shares_trouble()) && !self.is_out()
    }

    /// Whether /readyz fails on every member alike, as when etcd or a KMS provider is down. The
    /// apiservers still serve much then, so failing every check would only make it worse.
    fn shares_trouble(&self) -> bool {
        self.policy.min_peers > 0
            && self.readiness.fails_but_listens()
            && self.peers.share_trouble(self.peer_inputs())
    }

    pub(super) fn wants_gate_closed(&self) -> bool {
        if self.policy.gate_lease.is_none() || self.is_passing() || self.is_shadow() {
            return false;
        }
        if self.state.is_withdrawn() {
            return !self.balancer.spares_clients(&self.policy);
        }
        // An unready member closes it only while another can take over. A gate that the last
        // agent left closed stays so until the peers have answered.
        self.peers
            .pools(self.peer_inputs())
            .any(|pool| pool == Pool::In)
            || (self.gate_closed && !self.peers.have_all_answered())
    }
}
