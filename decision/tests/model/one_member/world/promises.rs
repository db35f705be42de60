//! Holds each order and each release against the promises.

use std::time::Duration;

use drainward_decision::{Cause, NoRestart, ProcessOrder, Release, Reset};

use super::super::{
    BARE_MARK_IS_HARMLESS, BLAMES_A_SENT_SIGNAL, ENDS_IN_TIME, NO_CLIENT_LEFT, NOT_LISTED,
    SHADOW_IS_HARMLESS,
};
use super::{Job, Listing, Step, Stop};

impl Step<'_> {
    pub(super) fn check(&mut self, property: &'static str, holds: bool) {
        if !holds {
            self.world.broken.get_or_insert(property);
        }
    }

    /// Takes the next snapshot, and checks what it orders and releases.
    pub(super) fn look(&mut self) {
        self.world.decision.reset_ids();
        let before = std::mem::replace(&mut self.now, self.world.decision.snapshot());
        if !self.is_ignored() {
            self.world.ignored_for = Duration::ZERO;
        }
        let (world, now) = (&mut self.world, &self.now);
        if before.orders.count != now.orders.count {
            // The agent drops a count whose order has changed.
            world.late.take_if(|(job, _)| *job == Job::Count);
        }
        let mut releases = now.holds.values().filter_map(|hold| hold.release);
        world.stop_goes_ahead |=
            releases.any(|why| !matches!(why, Release::Shadow | Release::Unmarked));
        world.stop_goes_ahead &= !now.marks.is_empty();
        world.restart_was_given_up |= now.no_restart.is_some();

        let is_held = now.holds.values().any(|hold| hold.release.is_none());
        let has_stop = is_held || world.stop_goes_ahead || world.mark == Some(Cause::NodeDeleting);
        let signals = matches!(now.orders.process, Some(ProcessOrder::Signal(_)));
        let hands_off = signals || matches!(now.orders.reset, Some(Reset::Counted { .. }));
        let is_harmless = !world.shadow || !(signals || now.orders.reset.is_some());
        let is_just = world.may_have_signalled || now.no_restart != Some(NoRestart::SignalIgnored);
        self.check(BLAMES_A_SENT_SIGNAL, is_just);
        self.check(SHADOW_IS_HARMLESS, is_harmless);
        self.check(BARE_MARK_IS_HARMLESS, has_stop || !hands_off);
        self.check_release();
    }

    fn check_release(&mut self) {
        let Stop::Waiting(left) = self.world.stop else {
            return;
        };
        let Some(release) = self.now.holds[""].release else {
            return self.check(ENDS_IN_TIME, !left.is_zero());
        };
        self.world.stop = Stop::Released(release);
        if release == Release::Drained {
            let must_be_unlisted =
                self.model.scenario.has_service_policy && !self.world.restart_was_given_up;
            self.check(NO_CLIENT_LEFT, !self.world.has_client);
            self.check(
                NOT_LISTED,
                !must_be_unlisted || self.world.listing != Listing::Listed,
            );
        }
    }
}
