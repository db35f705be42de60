//! Judges whether the `kubernetes` Service still sends Pods to this member, and orders who is kept
//! out of it.
//!
//! A member leaves the Service by a write, or with no right to do that, at SIGTERM. The apiservers
//! then try to list it again. Only the Service policy keeps it out, so only with that policy does
//! a drain wait for the Service.

use std::time::Duration;

use super::Decision;
use crate::handoff::ServiceAtSignal;
use crate::paths::Pods;
use crate::peer::{Peer, PeerInputs};
use crate::roster::{Listing, RosterInputs};
use crate::timers::{PeerTimer, Timer};
use crate::{Cause, Leave, Pool, Probe, Roster, Stage, Unlist};

/// How long a withdrawn peer is kept out after its last answer. The apiservers go on listing a dead
/// one until its lease in etcd ends, after 15 s.
const AFTER_SILENCE: Duration = Duration::from_secs(25);

/// Called after each answer of a peer.
pub fn follow_peer(peer: &mut Peer, can_unlist: bool, inputs: PeerInputs) {
    if peer.standing().is_none() {
        return;
    }
    if can_unlist && peer.has_withdrawn(inputs) {
        peer.timers.start(PeerTimer::Unlist, AFTER_SILENCE);
    } else {
        peer.timers.stop(PeerTimer::Unlist);
    }
}

impl Decision {
    pub(super) fn see_roster(&mut self, roster: &Roster) {
        self.follow_joining(roster.is_listed());
        if let Some(is_listed) = roster.is_listed() {
            self.shedding.see_listing(is_listed, &mut self.timers);
            self.see_listing(is_listed);
        }
        let me = RosterInputs {
            is_ready: self.readiness.is_ready(),
            is_kept_out: self.is_kept_out_of_service(),
        };
        self.peers.read(roster, me, &mut self.timers);
    }

    pub(super) fn see_listing(&mut self, is_listed: bool) {
        if self.service.is_listed && !is_listed && self.policy.handoff.unlists() {
            (self.timers).start(Timer::ServiceMargin, self.policy.handoff.service_margin);
        }
        self.service.is_listed = is_listed;
    }

    /// The write may have found it in the slice alone, which the roster does not show.
    pub(super) fn see_leaving(&mut self) {
        self.service.is_listed = true;
        self.see_listing(false);
    }

    /// It has the right to leave by a write, and Pods would still have a member that works.
    pub(super) fn can_leave_service(&self) -> bool {
        let takes_pods = |peer: &Peer| {
            let (pool, stage) = peer.judge(self.peer_inputs());
            // One that has only announced goes if yet another takes the Pods, and else stays.
            let stays = matches!(stage, Stage::Staying | Stage::Announced);
            peer.listing == Listing::Listed && pool != Pool::Out && stays
        };
        self.service.leave.is_some()
            && self.can_be_kept_out_of_service()
            && self.peers.all.values().any(takes_pods)
    }

    /// A bare mark may be taken back, so it leaves only for a stop.
    fn will_leave_service(&self) -> bool {
        self.is_out() && self.stop_is_near() && self.can_leave_service()
    }

    pub(super) fn leaves_service(&self) -> bool {
        self.will_leave_service()
            && (self.service.leave == Some(Leave::First)
                || self.paths.only_nodes_remain(&path_inputs!(self), true))
    }

    pub(super) fn is_leaving_service(&self) -> bool {
        self.leaves_service() && self.may_get_pods()
    }

    /// A member that stops could not take its request back, and the Service may need that peer then.
    pub(super) fn can_unlist_peers(&self) -> bool {
        self.service.has_policy == Some(true) && !self.is_shadow() && !self.must_stop()
    }

    /// The policy reads an annotation of the Node, so it does nothing for a member with none.
    fn can_be_kept_out_of_service(&self) -> bool {
        self.service.has_policy == Some(true)
            && self.policy.handoff.unlists()
            && self.marks.node.seen.content.uid.is_some()
            && !self.has_mark(|cause| cause == Cause::NodeGone)
    }

    pub(super) fn is_kept_out_of_service(&self) -> bool {
        self.is_out() && self.can_be_kept_out_of_service()
    }

    fn may_get_pods(&self) -> bool {
        self.service.is_listed || self.timers.is_running(Timer::ServiceMargin)
    }

    fn has_way_out_of_service(&self) -> bool {
        self.restarts.failure.is_none() || self.can_leave_service()
    }

    /// A member with no way out of the Service does not wait for it. An apiserver that hangs leaves
    /// when its lease in etcd ends.
    pub(super) fn awaits_service(&self) -> bool {
        let will_leave = self.has_way_out_of_service()
            || self.readiness.last == Some(Probe::NoAnswer)
            || self.timers.is_running(Timer::Missing);
        self.is_kept_out_of_service() && will_leave && self.may_get_pods()
    }

    pub(super) fn must_leave_service(&self) -> bool {
        self.awaits_service() && self.service.is_listed
    }

    /// What a signal to the apiserver would find.
    pub(super) fn service_at_signal(&self) -> ServiceAtSignal {
        if !self.is_kept_out_of_service() {
            ServiceAtSignal::TakesItBack
        } else if self.service.is_listed && !self.can_leave_service() {
            ServiceAtSignal::Listed
        } else if self.may_get_pods() {
            ServiceAtSignal::Leaving(self.policy.handoff.service_margin)
        } else {
            ServiceAtSignal::Left
        }
    }

    /// A node's proxy and its Pods come from one address, and only the proxy tries another member.
    /// So nodes can be refused only once no Pod is sent here.
    pub(super) fn refuses_nodes(&self) -> bool {
        let is_starting = self.gate_closed && self.is_restarting();
        self.policy.balancer.node_proxies
            && self.pods() == Pods::HaveStopped
            && (is_starting || self.paths.only_nodes_remain(&path_inputs!(self), false))
    }

    /// A drain may end before the apiserver that it restarted is back in the Service.
    fn is_restarting(&self) -> bool {
        self.timers.is_running(Timer::KubeletMemory)
            && !self.readiness.is_ready()
            && matches!(self.readiness.last, Some(Probe::Refused | Probe::Forbidden))
    }

    pub(super) fn pods(&self) -> Pods {
        if (self.is_kept_out_of_service() || self.is_restarting()) && !self.may_get_pods() {
            Pods::HaveStopped
        } else if self.will_leave_service() {
            Pods::WillStop
        } else if self.can_be_kept_out_of_service() && self.has_way_out_of_service() {
            Pods::ComeUntilHandoff
        } else {
            Pods::KeepComing
        }
    }

    pub(super) fn unlist_order(&self) -> Unlist {
        let peers = self.peers.all.iter();
        let withdrawn = peers.filter(|(_, peer)| {
            self.can_unlist_peers() && peer.timers.is_running(PeerTimer::Unlist)
        });
        // The apiserver that follows a hook lists itself as it gets ready, or else 10 s later.
        let is_over = self.marks.prestop.is_some_and(|hook| hook.stopped)
            && self.readiness.last != Some(Probe::ShuttingDown)
            && !self.has_mark(|cause| cause != Cause::Prestop);
        Unlist {
            this_member: self.is_kept_out_of_service() && !is_over,
            peers: withdrawn.map(|(agent, _)| agent.ip()).collect(),
            leaves: self.is_leaving_service(),
        }
    }
}
