//! Keeps every client off an apiserver that has never been ready.
//!
//! It listens long before it is ready, and answers 403 until it has loaded its RBAC rules. A TCP
//! monitor takes it for healthy, and may do so before the gate has learnt any checker.

use super::Decision;
use crate::readiness::Health;
use crate::timers::Timer;
use crate::{Pool, Probe};

impl Decision {
    /// A new agent on a member that has long served has not seen it ready either.
    pub(super) fn follow_joining(&mut self, is_listed: Option<bool>) {
        let readiness = &mut self.readiness;
        let is_new = readiness.last == Some(Probe::Refused)
            || is_listed == Some(false)
            || self.policy.bootstrap.is_some();
        readiness.is_joining =
            readiness.health == Health::NeverReady && (readiness.is_joining || is_new);
        if let Some(time) = self.policy.bootstrap {
            (self.timers).run_while(Timer::Bootstrap, readiness.is_joining, time);
        }
    }

    /// A kubelet may get its certificate from its own apiserver, so the agent cannot look for peers
    /// until that is ready. But only a node that joins bootstraps, so there is another member.
    pub(super) fn presumes_a_peer(&self) -> bool {
        self.timers.is_running(Timer::Bootstrap) && self.peers.all.is_empty()
    }

    /// Pods are refused too, so the agent must be able to see the Service list the member.
    pub(super) fn refuses_all_clients(&self) -> bool {
        let is_blind =
            self.peers.problem.is_some() || self.readiness.last == Some(Probe::Untrusted);
        let has_peer = (self.peers.pools(self.peer_inputs())).any(|pool| pool == Pool::In);
        self.readiness.is_joining
            && self.gate_closed
            && (self.presumes_a_peer() || (has_peer && !(self.service.is_listed || is_blind)))
            // It has just unlisted itself, and kube-proxy may not know.
            && self.readiness.last != Some(Probe::ShuttingDown)
    }
}
