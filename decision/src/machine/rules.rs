//! The rules that are applied after every observation and every passing of time.

use std::time::Duration;

use super::{Decision, Intent, Step};
use crate::holds::Progress;
use crate::peer::Peer;
use crate::peers::{Applicant, Verdict};
use crate::shedding::Condition;
use crate::timer::Timer;
use crate::{Cause, Health, Phase, Pool, Release, Stage, Trigger};

impl Decision {
    /// Applies every rule, in an order in which none undoes an earlier one.
    pub(super) fn settle(&mut self) -> Step {
        self.follow_shadow()?;
        self.follow_readiness()?;
        if (self.holds).follow_annotations(&self.marks, self.policy.hold_timeout) {
            self.verify_for_a_new_hold();
        }
        self.follow_marks()?;
        self.balancer.follow(self.situation(), &self.policy);
        self.follow_paths()?;
        self.released |= self.holds.release(self.progress()) && self.marks.any();
        self.follow_sickness();
        self.balancer.follow(self.situation(), &self.policy);
        self.gate_closed = self.wants_gate_closed();
        Ok(())
    }

    /// A withdrawal in shadow mode was never announced in earnest, so it does not carry over.
    fn follow_shadow(&mut self) -> Step {
        let shadow = self.marks.shadow().unwrap_or(self.policy.shadow);
        if shadow != self.shadow {
            self.shadow = shadow;
            self.intent = Intent::None;
            self.released = false;
            if self.phase.is_withdrawn() {
                self.take_return()?;
            }
        }
        Ok(())
    }

    fn follow_readiness(&mut self) -> Step {
        self.phase = match (self.phase, self.readiness.health()) {
            (Phase::Starting | Phase::Unready, Health::Ready) => {
                self.phase.after(Trigger::Ready)?
            }
            (Phase::Serving, Health::Unready) => self.phase.after(Trigger::Unready)?,
            (phase, _) => phase,
        };
        Ok(())
    }

    fn follow_marks(&mut self) -> Step {
        let marked = self.marks.any();
        self.rescue
            .run_while(self.is_needed(), self.policy.timeouts.rescue);
        if self.phase.is_withdrawn() && (!marked || self.rescue.ran_out()) {
            self.rescue = Timer::STOPPED;
            self.take_return()?;
        }
        if !marked {
            self.intent = Intent::None;
            (self.released, self.service.cannot_leave) = (false, false);
            self.restarts.end_drain();
        } else if !self.phase.is_withdrawn() && self.may_withdraw() {
            self.take(Trigger::Withdraw)?;
        }
        Ok(())
    }

    /// Whether this withdrawn member has to come back, because every other one fails or must stop.
    fn is_needed(&self) -> bool {
        let is_going = |peer: &Peer| {
            let must_stop = peer.standing().is_some_and(|peer| peer.must_stop);
            peer.judge(self.judge()).0 == Pool::Out || (must_stop && !self.must_stop())
        };
        self.phase.is_withdrawn()
            && self.may_return()
            && self.readiness.is_steady()
            && self.peers.each(is_going)
    }

    /// Announces, then asks the peers and sends canaries.
    fn may_withdraw(&mut self) -> bool {
        if self.marks.forced() {
            return true;
        }
        let announce = match self.intent {
            Intent::None => true,
            Intent::Announced(_) => false,
            Intent::Deferred(_) => !matches!(self.verdict(), Verdict::Stay(_)),
        };
        if announce {
            self.intent = Intent::Announced(Timer::new(self.policy.timeouts.round));
            self.round += 1;
            for peer in self.peers.all.values_mut() {
                peer.begin_round(&self.policy.timeouts);
            }
            self.balancer.refresh(self.situation(), &self.policy);
        }
        match self.verdict() {
            // A member that counts on peers waits for canaries to show that they are in the pool.
            Verdict::Go => {
                return self.policy.min_peers == 0 || !self.balancer.canaries.is_awaited();
            }
            Verdict::Wait => {}
            Verdict::Stay(deferral) => self.intent = Intent::Deferred(deferral),
        }
        false
    }

    fn verdict(&self) -> Verdict {
        let has_final_mark = self.marks.any_final();
        let is_late = |left: Duration| left <= self.last_turn();
        let is_hurried = self.holds.next_stop().map_or(has_final_mark, is_late);
        let applicant = Applicant {
            standing: &self.standing(),
            min_peers: self.policy.min_peers,
            has_final_mark,
            is_hurried,
            takes_turns: self.policy.gate_lease.is_some()
                && !is_hurried
                && !self.holds.waiting().any(is_late),
            round_is_over: !matches!(self.intent, Intent::Announced(round) if !round.ran_out()),
        };
        self.peers.verdict(&applicant, self.judge())
    }

    /// With less than this left on a hold, waiting for a turn would miss its deadline.
    pub(super) fn last_turn(&self) -> Duration {
        self.balancer.timing().detection_time() + self.policy.timeouts.round
    }

    /// The member may have been drained long ago, and the balancer may have taken it back since.
    pub(super) fn verify_for_a_new_hold(&mut self) {
        if matches!(self.phase, Phase::HandingOff | Phase::Drained) && !self.shadow {
            self.balancer.refresh(self.situation(), &self.policy);
        }
    }

    fn progress(&self) -> Progress {
        let is_unready =
            self.readiness.last().is_some() && self.readiness.health() != Health::Ready;
        let is_alone = matches!(self.intent, Intent::Deferred(_)) && self.peers.each(|_| false);
        let host_stops =
            (self.marks.causes()).any(|cause| matches!(cause, Cause::HostShutdown | Cause::Logind));
        let reasons = [
            (host_stops, Release::HostShutdown),
            (is_unready, Release::Unready),
            (is_alone, Release::Alone),
        ];
        Progress {
            phase: self.phase,
            shadow: self.shadow,
            marked: self.marks.any(),
            sees_node: !self.awaits_node,
            awaits_canaries: self.balancer.canaries.is_awaited(),
            hook_is_useless: reasons
                .into_iter()
                .find_map(|(holds, why)| holds.then_some(why)),
        }
    }

    /// Whether /readyz fails on every member alike, as when etcd or a KMS provider is down. The
    /// apiservers still serve much then, so failing every check would only make it worse.
    pub(super) fn shares_trouble(&self) -> bool {
        self.policy.min_peers > 0
            && self.readiness.fails_but_listens()
            && self.peers.share_trouble(self.judge())
    }

    pub(super) fn may_be_sick(&self) -> bool {
        self.policy.sheds && self.readiness.is_ailing()
    }

    fn follow_sickness(&mut self) {
        let sheds = |peer: &Peer| {
            peer.standing()
                .is_some_and(|peer| peer.sheds && (self.shadow || !peer.shadow))
        };
        self.shedding.follow(Condition {
            is_sick: self.may_be_sick(),
            is_ready: self.readiness.is_steady(),
            fails_check: !self.is_passing() && self.readiness.health() == Health::Unready,
            shares_trouble: self.may_be_sick() && self.peers.share_trouble(self.judge()),
            others_are_well: self.may_be_sick() && self.others_are_well(),
            another_sheds: self.peers.all.values().any(sheds),
            canaries_work: self.balancer.canaries.work,
            is_checked: self.balancer.is_checked(&self.policy),
            shadow: self.shadow,
            detection_time: self.balancer.timing().detection_time(),
        });
    }

    /// Every other member is verified to be ready, and enough of them are in the pool. One that has
    /// left the Endpoints and has no agent is no member any more.
    fn others_are_well(&self) -> bool {
        let mut serving = 0;
        for (address, peer) in &self.peers.all {
            if self.shedding.is_well(address) {
                serving += usize::from(peer.judge(self.judge()) == (Pool::In, Stage::Staying));
            } else if !peer.delisted || peer.standing().is_some() {
                return false;
            }
        }
        serving >= self.policy.min_peers.max(1)
    }

    fn wants_gate_closed(&self) -> bool {
        if self.policy.gate_lease.is_none() || self.is_passing() || self.shadow {
            return false;
        }
        if self.phase.is_withdrawn() {
            return !self.balancer.spares_clients(&self.policy);
        }
        // An unready member closes it only while another can take over. A gate that the last
        // agent left closed stays so until the peers have answered.
        self.peers.pools(self.judge()).any(|pool| pool == Pool::In)
            || (self.gate_closed && !self.peers.have_all_answered())
    }
}
