//! Tells the rules of shedding how this member and its peers are.

use super::Decision;
use crate::peer::Peer;
use crate::readiness::Health;
use crate::roster::Listing;
use crate::shedding::{Others, ShedInputs};
use crate::{Method, Pool, Stage};

impl Decision {
    /// Its last probe failed or hung, and the settings would let it shed its clients.
    pub(super) fn is_sick(&self) -> bool {
        let handoff = &self.policy.handoff;
        handoff.sheds && handoff.method != Method::None && self.readiness.is_ailing()
    }

    pub(super) fn follow_sickness(&mut self) {
        let is_shadow = self.is_shadow();
        let sheds = |peer: &Peer| {
            (peer.standing()).is_some_and(|peer| peer.sheds && (is_shadow || !peer.mode.shadow))
        };
        let another_sheds = self.peers.all.values().any(sheds);
        let sick = self.is_sick().then(|| ShedInputs {
            fails_check: !self.is_passing() && self.readiness.health == Health::Unready,
            others: self.others(),
            has_left_the_pool: self.paths.has_surely_let_go(&path_inputs!(self)),
        });
        // A balancer that checks /readyz by itself drops the member before the agent would. So one
        // batch goes out at the first failed probe, while it can still come here.
        if sick.is_some() && !self.shedding.is_sick() && !self.paths.is_checked() {
            self.paths.refresh(&path_inputs!(self));
        }
        self.shedding.has_been_ready |= self.readiness.is_steady();
        self.shedding.follow(sick, another_sheds, &mut self.timers);
        if is_shadow && self.shedding.order().is_some() {
            // Nothing will be reset, so the order counts as carried out.
            self.shedding.see_resets(&mut self.timers);
        }
    }

    /// They are well if every one is verified to be ready, and enough of them are in the pool.
    fn others(&self) -> Others {
        let inputs = self.peer_inputs();
        if self.peers.share_trouble(inputs) {
            return Others::Failing;
        }
        let mut serving = 0;
        for (address, peer) in &self.peers.all {
            // One that has left the Endpoints and has no agent is no member any more.
            let is_gone = peer.listing == Listing::Delisted && peer.standing().is_none();
            if self.shedding.is_well(*address, &self.timers) {
                serving += usize::from(peer.judge(inputs) == (Pool::In, Stage::Staying));
            } else if !is_gone {
                return Others::InDoubt;
            }
        }
        if serving >= self.policy.min_peers.max(1) {
            Others::Well
        } else {
            Others::InDoubt
        }
    }
}
