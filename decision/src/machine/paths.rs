//! A withdrawn member is drained when no path leads clients to it any more: not the balancer, a
//! floating address, an open connection or the `kubernetes` Service.

use std::time::Duration;

use super::{Decision, Step};
use crate::{Cause, Phase, ServiceView, Stuck, Trigger};

/// What a floating address gets to move, beyond the detection time. A Lease of kube-vip's lasts 15 s.
const ELECTION: Duration = Duration::from_secs(20);

impl Decision {
    pub(super) fn follow_paths(&mut self) -> Step {
        if self.holds_address && matches!(self.phase, Phase::HandingOff | Phase::Drained) {
            self.take(Trigger::Readmitted)?;
        }
        let patience = self.balancer.timing().detection_time() + ELECTION;
        (self.address_wait).run_while(self.wants_address_moved(), patience);
        if self.phase == Phase::Withdrawing
            && !self.holds_address
            && let Some(how) = self.balancer.let_go()
        {
            self.take(Trigger::LetGo)?;
            self.let_go = Some(how);
        }
        if self.phase == Phase::Drained && self.must_leave_service() {
            self.take(Trigger::Relisted)?;
        }
        if self.phase == Phase::HandingOff && self.connections == 0 && !self.awaits_service() {
            self.take(Trigger::HandedOff)?;
        }
        Ok(())
    }

    fn has_mark(&self, wanted: fn(Cause) -> bool) -> bool {
        self.marks.causes().any(wanted)
    }

    /// A bare mark may be taken back, so only a stop that is sure to come disturbs clients.
    fn stop_is_coming(&self) -> bool {
        self.has_mark(|cause| matches!(cause, Cause::NodeDeleting | Cause::NodeGone))
            || self.holds.waiting().next().is_some()
    }

    /// A stop that was let go ahead may take a while, and the Service can list the member meanwhile.
    pub(super) fn wants_handoff(&self) -> bool {
        let is_due = if self.must_leave_service() {
            self.stop_is_coming() || self.released
        } else {
            self.stop_is_coming() && self.connections > 0
        };
        is_due
            && self.phase == Phase::HandingOff
            && !self.shadow
            && !self.has_mark(Cause::is_signalled_by_kubelet)
    }

    pub(super) fn wants_address_moved(&self) -> bool {
        self.holds_address && self.phase == Phase::Withdrawing && self.stop_is_coming()
    }

    pub(super) fn stuck(&self) -> Option<Stuck> {
        let address_stays = self.address_wait.ran_out().then_some(Stuck::AddressStays);
        address_stays.or(self.balancer.stuck())
    }

    /// The policy reads an annotation of the Node, so it does nothing for a member with none.
    fn is_kept_out_of_service(&self) -> bool {
        self.service.has_policy == Some(true)
            && self.policy.service_margin.is_some()
            && self.phase.is_withdrawn()
            && !self.shadow
            && self.marks.node.seen.content.uid.is_some()
            && !self.has_mark(|cause| cause == Cause::NodeGone)
    }

    fn awaits_service(&self) -> bool {
        self.is_kept_out_of_service() && !self.service.cannot_leave && self.service.may_send_pods()
    }

    fn must_leave_service(&self) -> bool {
        self.awaits_service() && self.service.is_listed
    }

    /// A node's proxy and its Pods come from one address, and only the proxy tries another member.
    /// So nodes can be refused only once no Pod is sent here.
    pub(super) fn refuses_nodes(&self) -> bool {
        self.policy.node_proxies && self.is_kept_out_of_service() && !self.service.may_send_pods()
    }

    pub(super) fn service_view(&self) -> ServiceView {
        ServiceView {
            has_policy: self.service.has_policy,
            is_listed: self.service.is_listed,
            keeps_out: self.is_kept_out_of_service(),
            is_awaited: self.phase == Phase::HandingOff && self.awaits_service(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Content, Files, HoldKind, Memory, Object, Observation, Order, Policy, Probe, Reading,
    };

    const SECOND: Duration = Duration::from_secs(1);

    fn observe(decision: &mut Decision, all: impl IntoIterator<Item = Observation>) -> Phase {
        for observation in all {
            decision.observe(observation).unwrap();
        }
        decision.phase
    }

    fn probe(probe: Probe) -> Observation {
        let took = Duration::ZERO;
        Observation::Probe { probe, took }
    }

    /// A listed member with no connection, 40 s after its cordon and with a stop waiting.
    fn cordoned(first: Observation) -> Decision {
        let policy = Policy {
            min_peers: 0,
            has_node: true,
            service_margin: Some(5 * SECOND),
            ..Policy::default()
        };
        let mut decision =
            Decision::new(policy, Memory::default(), Files::default(), false).unwrap();
        let reading = Reading {
            name: "cp1".into(),
            order: Order {
                read: 1,
                version: 1,
            },
            content: Some(Content {
                uid: Some("one".into()),
                marks: [Cause::Cordon.into()].into(),
                ..Content::default()
            }),
        };
        let (id, limit, kind) = ("guard".into(), 300 * SECOND, HoldKind::Guard);
        observe(
            &mut decision,
            [
                probe(Probe::Ready),
                Observation::Listed(true),
                first,
                Observation::Read(Object::Node, reading),
                Observation::HoldOpened { id, limit, kind },
            ],
        );
        decision.advance(40 * SECOND).unwrap();
        observe(&mut decision, [Observation::Connections(0)]);
        decision
    }

    #[test]
    fn a_drain_waits_for_the_unlisting_and_the_margin_and_begins_again_at_a_relisting() {
        let without_policy = cordoned(Observation::ServicePolicy(false));
        assert_eq!(without_policy.phase, Phase::Drained);

        let mut decision = cordoned(Observation::ServicePolicy(true));
        for _ in 0..2 {
            assert!(decision.wants_handoff());
            observe(
                &mut decision,
                [Observation::Signalling, Observation::Connections(0)],
            );
            decision.advance(4 * SECOND).unwrap();
            assert_eq!(decision.phase, Phase::HandingOff);
            decision.advance(SECOND).unwrap();
            assert_eq!(decision.phase, Phase::Drained);
            let relisted = [
                probe(Probe::Refused),
                probe(Probe::Ready),
                Observation::Listed(true),
            ];
            assert_eq!(observe(&mut decision, relisted), Phase::HandingOff);
        }
        let given_up = [Observation::CannotRestart, Observation::Connections(0)];
        assert_eq!(observe(&mut decision, given_up), Phase::Drained);
    }

    #[test]
    fn the_holder_of_the_address_stays_withdrawing_and_is_stuck_in_the_end() {
        let mut decision = cordoned(Observation::HoldsAddress(true));
        assert!(decision.wants_address_moved() && decision.stuck().is_none());
        decision.advance(ELECTION).unwrap();
        assert_eq!(decision.stuck(), Some(Stuck::AddressStays));
        let moved = [
            Observation::HoldsAddress(false),
            Observation::Connections(0),
        ];
        assert_eq!(observe(&mut decision, moved), Phase::Drained);
        let back = [Observation::HoldsAddress(true)];
        assert_eq!(observe(&mut decision, back), Phase::Withdrawing);
    }
}
