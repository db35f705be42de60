//! Follows the members of the etcd on this host.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use crate::agent::Parts;
use crate::decision::{Etcd, Observation, Snapshot};
use crate::etcd::metrics::{self, Metrics, Role};

/// etcd probes each of its members, dead or alive, at least every 30 s.
const REMOVED_AFTER: Duration = Duration::from_secs(40);

pub async fn run(parts: &Parts) {
    let (decision, mut membership) = (&parts.decision, Membership::default());
    loop {
        let etcd = match metrics::read().await {
            Ok(Some(metrics)) => membership.follow(&metrics, Instant::now()),
            Ok(None) => Etcd::Absent,
            Err(_) => Etcd::Unreadable,
        };
        decision.apply(Observation::Etcd(etcd)).await;
        let before = decision.snapshot();
        let interval = |now: &Snapshot| now.orders.polls.etcd;
        // A member that has joined again has another id.
        let is_due =
            |now: &Snapshot| interval(now) < interval(&before) || now.ready != before.ready;
        let _ = timeout(interval(&before), decision.until(is_due)).await;
    }
}

/// The metrics keep a removed member, and show it as they show a dead one. The one difference is
/// that etcd stops probing it. So this has each member's count of probes, and since when it stands.
#[derive(Default)]
struct Membership(BTreeMap<u64, (u64, Instant)>);

impl Membership {
    fn follow(&mut self, metrics: &Metrics, now: Instant) -> Etcd {
        let before = std::mem::take(&mut self.0);
        let (mut others, mut is_young) = (BTreeMap::new(), false);
        for (id, other) in &metrics.others {
            let unchanged = before.get(id).filter(|(probes, _)| *probes == other.probes);
            let since = unchanged.map_or(now, |(_, since)| *since);
            self.0.insert(*id, (other.probes, since));
            if now - since < REMOVED_AFTER {
                others.insert(*id, other.is_connected);
                is_young |= other.probes == 0;
            }
        }
        if metrics.role == Role::Learner {
            Etcd::Learner
        } else if is_young || (others.is_empty() && !metrics.has_leader) {
            // A dead member shows only with the first probes, 5 s after etcd's start.
            Etcd::Unreadable
        } else {
            let id = metrics.id;
            Etcd::Voter { id, others }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::metrics::Other;

    #[test]
    fn a_dead_member_counts_and_a_removed_one_does_not() {
        let (mut membership, start) = (Membership::default(), Instant::now());
        let mut at = |second, probes: &[u64]| {
            let other = |(id, probes): (u64, &u64)| {
                let (is_connected, probes) = (id == 2, *probes);
                (
                    id,
                    Other {
                        is_connected,
                        probes,
                    },
                )
            };
            let metrics = Metrics {
                others: (2..).zip(probes).map(other).collect(),
                ..Metrics::default()
            };
            match membership.follow(&metrics, start + Duration::from_secs(second)) {
                Etcd::Voter { others, .. } => Some(others.into_keys().collect::<Vec<_>>()),
                _ => None,
            }
        };
        assert_eq!((at(0, &[]), at(1, &[0])), (None, None));
        assert_eq!(at(5, &[2, 2, 2]), Some(vec![2, 3, 4]));
        assert_eq!(at(44, &[4, 16, 2]), Some(vec![2, 3, 4]));
        assert_eq!(at(45, &[4, 18, 2]), Some(vec![2, 3]));
    }
}
