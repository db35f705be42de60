//! Judges whether the `kubernetes` Service still sends Pods to this member.
//!
//! An apiserver leaves the Service at SIGTERM, and lists itself again once it has restarted. Only
//! the Service policy keeps it out, so only with that policy does a drain wait for the Service.

use std::time::Duration;

use super::timer::Timer;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Service {
    /// `None` until the cluster has been asked.
    pub has_policy: Option<bool>,
    pub is_listed: bool,
    /// Runs from the unlisting until every kube-proxy should have heard of it.
    pub margin: Timer,
    /// The apiserver cannot be restarted in this drain, so waiting would not take it out.
    pub cannot_leave: bool,
}

/// What is known of the member's place in the Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceView {
    pub has_policy: Option<bool>,
    pub is_listed: bool,
    /// The policy is to refuse this member's address.
    pub keeps_out: bool,
    /// The drain waits for the unlisting, or for the margin after it.
    pub is_awaited: bool,
}

impl Service {
    /// The last agent may have sent its SIGTERM a moment ago, so the margin begins again.
    pub fn remembering(has_policy: bool, margin_left: Option<Duration>) -> Self {
        Self {
            has_policy: has_policy.then_some(true),
            margin: margin_left.map_or(Timer::STOPPED, Timer::new),
            ..Self::default()
        }
    }

    pub fn see_listing(&mut self, is_listed: bool, margin: Option<Duration>) {
        if let Some(margin) = margin.filter(|_| self.is_listed && !is_listed) {
            self.margin = Timer::new(margin);
        }
        self.is_listed = is_listed;
    }

    pub fn may_send_pods(&self) -> bool {
        self.is_listed || self.margin.is_running()
    }
}
