//! An address that floats between the members.

use crate::clients::Ending;
use crate::{Cluster, Event, Members, Path, Time};

/// kube-vip gives up its Lease at SIGTERM, and the others see that within this time.
pub const HANDOVER: Time = 1000;
/// The Lease of a holder that has lost power.
pub const LEASE: Time = 15_000;

#[derive(Clone, Default)]
pub struct FloatingAddress {
    pub holder: Option<usize>,
    pub moves_at: Option<Time>,
}

impl Cluster {
    pub(crate) fn give_up_address(&mut self, member: usize, after: Time) {
        if self.floating.holder == Some(member) {
            self.floating.moves_at.get_or_insert(self.now + after);
        }
    }

    pub(crate) fn move_address(&mut self, to: Option<usize>) {
        self.floating.moves_at = None;
        let from = self.floating.holder;
        let is_able = |one: &usize| Some(*one) != from && self.members[*one].apiserver.is_ready();
        if let Some(to) = to.or((0..self.members.len()).find(is_able)) {
            self.floating.holder = Some(to);
            self.note(Event::Pool(Path::Floating, Members::only(to)));
            if let Some(from) = from {
                self.end_sessions(from, Ending::Stranded);
            }
        }
    }
}
