//! When a member withdraws, when it returns, and what the balancer's check gets meanwhile.

use std::time::Duration;

use super::Decision;
use crate::paths::{Concern, Cover, Need};
use crate::peer::Peer;
use crate::peers::{Applicant, Urgency, Verdict};
use crate::phase::{Intent, State};
use crate::roster::Listing;
use crate::timers::Timer;
use crate::{Pool, Probe, Standing, Stop};

/// The time that a member needs to return and to list itself in the Service again.
const LISTING: Duration = Duration::from_secs(20);

impl Decision {
    pub(super) fn follow_marks(&mut self) {
        let is_marked = self.marks.any();
        (self.timers).run_while(Timer::Rescue, self.is_needed(), self.policy.timeouts.rescue);
        if !is_marked || self.timers.ran_out(Timer::Rescue) {
            self.timers.stop(Timer::Rescue);
            self.state = State::Staying(Intent::None);
        }
        // The outcome outranks the inference: whatever the peers say, nobody else serves.
        let stay = self.paths.timing.rise_time() * 2;
        if self.paths.canaries.show_outage() && self.can_return() && !self.released {
            self.state = State::Staying(Intent::None);
            self.paths.canaries.forget_outage();
            self.timers.start(Timer::Outage, stay);
        }
        // A new agent measures the interval meanwhile.
        self.timers.shorten(Timer::Outage, stay);
        // A peer that hangs, and still passed its check then, explains the outage.
        let has_failed = |peer: &Peer| peer.is_failing() || self.is_dead(peer);
        let has_failing_peer = self.peers.all.values().any(has_failed);
        if !is_marked || (has_failing_peer && self.timers.ran_out(Timer::Outage)) {
            self.timers.stop(Timer::Outage);
        }
        self.released &= is_marked;
        let is_ready = self.readiness.last == Some(Probe::Ready);
        self.restarts.follow(is_marked, is_ready, &self.timers);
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

    /// Neither its agent nor its apiserver is there.
    fn is_dead(&self, peer: &Peer) -> bool {
        peer.standing().is_none() && peer.judge(self.peer_inputs()).0 == Pool::Out
    }

    fn withdraw(&mut self) {
        self.await_paths();
        self.paths.begin_departure();
    }

    pub(super) fn await_paths(&mut self) {
        self.state = State::Withdrawing {
            connections: self.state.connections().unwrap_or(0),
            is_final_count: false,
        };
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
            self.paths.see_leak();
        }
    }

    fn is_unforced(&self) -> bool {
        self.policy.min_peers > 0 && !self.marks.any_final() && !self.marks.forced()
    }

    fn may_return(&self) -> bool {
        self.is_unforced() && !self.released
    }

    fn can_return(&self) -> bool {
        // An operator who was told that it is safe to stop may take hours to do so.
        let may_return = self.may_return() || (self.marks.command.is_some() && self.is_unforced());
        // An apiserver whose /readyz fails still serves much.
        let serves = matches!(self.readiness.last, Some(Probe::Ready | Probe::Failed));
        // No probe shows yet that the handoff's signal is stopping it.
        let is_signalled = self.timers.is_running(Timer::Signal);
        self.state.is_withdrawn() && may_return && serves && !is_signalled
    }

    /// Whether this withdrawn member has to come back, because on some path every other member
    /// fails, must stop or is missing.
    fn is_needed(&self) -> bool {
        let is_going = |peer: &Peer| {
            let must_stop = peer.standing().is_some_and(Standing::must_stop);
            peer.judge(self.peer_inputs()).0 == Pool::Out
                || (must_stop && !self.must_stop())
                || (self.released && self.stops_soon(peer))
        };
        self.can_return() && self.is_alone_on_a_path(is_going)
    }

    /// Whether its stop comes before this member could get back into the pool and the Service.
    fn stops_soon(&self, peer: &Peer) -> bool {
        let time = self.paths.longest_rise() * 2 + LISTING;
        (peer.standing()).is_some_and(|peer| peer.stop != Stop::Due && peer.stop.comes_within(time))
    }

    /// Whether each peer `is_lost`, or each that some path has.
    fn is_alone_on_a_path(&self, is_lost: impl Fn(&Peer) -> bool) -> bool {
        let is_missing = |peer: &Peer, path: Option<Cover>| {
            let is_reached = peer.was_reached && path.is_none_or(|path| path.is_sole);
            peer.is_unknown_to(path.map(|path| path.source)) && !is_reached
        };
        let rows = self
            .paths
            .needing_cover(&self.peers, &self.policy, false)
            .map(Some);
        let mut paths = rows.chain(self.paths.is_checked().then_some(None));
        self.peers.each(&is_lost)
            || paths.any(|path| (self.peers).each(|peer| is_lost(peer) || is_missing(peer, path)))
    }

    /// The tests that a peer must pass to count, one for each path that brings clients.
    pub(super) fn paths_have(&self) -> impl Iterator<Item = impl Fn(&Peer) -> bool> {
        let rows = self
            .paths
            .needing_cover(&self.peers, &self.policy, true)
            .map(Some);
        rows.chain([None]).map(move |path| {
            move |peer: &Peer| match path {
                _ if self.released && self.stops_soon(peer) => false,
                Some(path) => peer.is_in(Some(path.source)) || (peer.was_reached && path.is_sole),
                None => self.endpoint_has(peer) && self.service_has(peer) && self.has_risen(peer),
            }
        })
    }

    /// A peer that nobody checks or reaches is in no pool.
    fn endpoint_has(&self, peer: &Peer) -> bool {
        // After an outage only a canary shows that a peer serves, unless none can be sent. And a
        // balancer that rotates may have weight 0 for a peer that it checks, so no bare mark risks that.
        let canaries = &self.paths.canaries;
        let is_bare_mark = !self.stop_is_near() && self.marks.command.is_none();
        let is_in_doubt = self.timers.ran_out(Timer::Outage)
            || (canaries.rotates && is_bare_mark)
            || self.paths.has_unseen_balancer();
        // A canary does not say which of several balancers it met.
        if is_bare_mark && self.paths.has_unseen_balancer() && canaries.endpoint.len() > 1 {
            return false;
        }
        // Where members share a certificate, a canary that reached any of them has to do.
        let needs_canary = (self.timers.is_running(Timer::Outage)
            || (canaries.work && is_in_doubt))
            && !canaries.reach_unnamed;
        peer.was_reached || (!needs_canary && (!self.paths.may_be_checked() || peer.is_in(None)))
    }

    /// A checker that seems to be a prober may be a balancer that keeps its clients' addresses. So
    /// it gets its time to admit a peer, unless a stop cannot wait for that.
    fn has_risen(&self, peer: &Peer) -> bool {
        let is_covered = |source| {
            let mut covers = self.paths.needing_cover(&self.peers, &self.policy, true);
            covers.any(|path| path.source == source)
        };
        self.is_hurried() || peer.rising().all(is_covered)
    }

    pub(super) fn is_hurried(&self) -> bool {
        let is_late = |left| left <= self.last_turn();
        self.holds
            .next_stop()
            .map_or(self.marks.any_final(), is_late)
    }

    fn service_has(&self, peer: &Peer) -> bool {
        !self.service.is_listed || peer.listing != Listing::Delisted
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
            self.paths.refresh(&path_inputs!(self));
        }
        match self.verdict() {
            // A member that counts on peers waits for canaries to show that they are in the pool.
            Verdict::Go => self.policy.min_peers == 0 || !self.paths.canaries.is_awaited(),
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
        let is_hurried = self.is_hurried();
        let applicant = Applicant {
            standing: &self.standing(),
            min_peers: self.policy.min_peers,
            urgency: Urgency {
                has_final_mark,
                is_hurried,
            },
            takes_turns: self.policy.gate_lease.is_some()
                && !self.paths.need_no_gate()
                && !is_hurried
                && !self.holds.waiting().any(is_late),
            round_is_over: !self.timers.is_running(Timer::Round),
        };
        let verdicts = self
            .paths_have()
            .map(|has| self.peers.verdict(&applicant, self.peer_inputs(), has));
        match verdicts.fold(self.quorum_verdict(), Verdict::max) {
            // The canaries of this round may yet reach a peer.
            Verdict::Stay(_)
                if self.timers.is_running(Timer::Round) && self.paths.canaries.is_awaited() =>
            {
                Verdict::Wait
            }
            verdict => verdict,
        }
    }

    /// A hold with less than this left would miss its deadline by waiting for a turn.
    pub(super) fn last_turn(&self) -> Duration {
        self.paths.timing.detection_time() + self.policy.timeouts.round
    }

    pub(super) fn is_passing(&self) -> bool {
        (self.readiness.is_ready() || self.shares_trouble()) && !self.is_out()
    }

    /// Whether /readyz fails on every member alike, as when etcd or a KMS provider is down. The
    /// apiservers still serve much then, so failing every check would only make it worse.
    /// The same holds where some path has no other member that is well.
    fn shares_trouble(&self) -> bool {
        let inputs = self.peer_inputs();
        let is_lost = |peer: &Peer| peer.is_seen_to_fail(inputs) || self.stops_soon(peer);
        if self.policy.min_peers == 0 || self.readiness.is_ready() {
            false
        } else if self.readiness.last == Some(Probe::Forbidden) {
            // It will soon serve, and the balancer takes its time to admit it.
            self.is_alone_on_a_path(|peer| self.is_dead(peer))
        } else {
            self.readiness.fails_but_listens()
                && (self.peers.share_trouble(inputs) || self.is_alone_on_a_path(is_lost))
        }
    }

    pub(super) fn stop_is_near(&self) -> bool {
        self.must_stop() || self.stop_is_coming()
    }

    /// `install` drains with no hold, and then restarts the apiserver itself.
    pub(super) fn restart_is_near(&self) -> bool {
        self.stop_is_near() || self.marks.is_installing()
    }

    pub(super) fn gate_need(&self) -> Option<Need> {
        self.gate_closed.then(|| {
            let is_restarting = self.is_out() && self.readiness.last == Some(Probe::Refused);
            if self.readiness.is_starting() || is_restarting {
                Need::Joining
            } else if self.restart_is_near() || self.marks.forced() {
                Need::Stop
            } else {
                Need::Mark
            }
        })
    }

    pub(super) fn concern(&self) -> Concern {
        if self.holds.waiting().next().is_some() {
            Concern::Stop
        } else if self.marks.any() || self.is_sick() {
            Concern::Trouble
        } else {
            Concern::None
        }
    }

    pub(super) fn wants_gate_closed(&self) -> bool {
        if self.policy.gate_lease.is_none() || self.is_passing() || self.is_shadow() {
            return false;
        }
        if self.state.is_withdrawn() || self.presumes_a_peer() {
            return true;
        }
        // Even a peer that is silent, or whose /readyz fails, may serve better than one that answers 403.
        let may_serve =
            |peer: &Peer| peer.is_failing() || peer.judge(self.peer_inputs()).0 != Pool::Out;
        // An unready member closes it only while another can take over. A gate that the last
        // agent left closed stays so until the peers have answered.
        self.peers
            .pools(self.peer_inputs())
            .any(|pool| pool == Pool::In)
            || (self.gate_closed && !self.peers.have_all_answered())
            || (self.readiness.last == Some(Probe::Forbidden)
                && self.peers.all.values().any(may_serve))
    }
}
