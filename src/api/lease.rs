//! Takes and renews a Lease, as client-go does.
//!
//! A candidate times another's Lease on its own clock, from when it last saw it change, so clocks
//! need not agree. The caller reads and writes. A write names the version that was read, so of two
//! candidates only one succeeds.

use std::time::Instant;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;

#[derive(Clone)]
pub struct Candidate {
    pub lease_name: String,
    pub identity: String,
    pub seconds: u16,
    /// Another's Lease as last read, and when it was last seen to change.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub fn new(lease_name: String, identity: String, seconds: u16) -> Self {
        Self {
            lease_name,
            identity,
            seconds,
            seen: None,
        }
    }

    pub fn holds(&self, lease: &Lease) -> bool {
        (lease.spec.as_ref())
            .is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
    }

    /// The Lease to write in place of the one that was `found`, or else who still holds that.
    pub fn claim(&mut self, found: Option<Lease>, now: Instant) -> Result<Lease, String> {
        let mut lease = found.unwrap_or_default();
        let is_ours = self.holds(&lease);
        let spec = lease.spec.get_or_insert_default();
        let time = Some(MicroTime(Timestamp::now()));
        if !is_ours {
            let unchanged = self.seen.take().filter(|(seen, _)| seen == spec);
            let (_, since) = self.seen.insert(unchanged.unwrap_or((spec.clone(), now)));
            let seconds = spec.lease_duration_seconds.map_or(0, i32::unsigned_abs);
            let holder = spec.holder_identity.replace(self.identity.clone());
            let holder = holder.unwrap_or_default();
            if !holder.is_empty() && (now - *since).as_secs() < seconds.into() {
                return Err(holder);
            }
            spec.acquire_time.clone_from(&time);
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (time, Some(self.seconds.into()));
        lease.metadata.name = Some(self.lease_name.clone());
        Ok(lease)
    }

    /// Gives the holder its whole time again, as after an outage in which it could not renew.
    pub fn restart_wait(&mut self) {
        self.seen = None;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lease_is_taken_once_seen_unchanged_for_its_duration_whatever_its_dates_say() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut a = Candidate::new("lease".into(), "a".into(), 30);
        let mut b = Candidate::new("lease".into(), "b".into(), 5);
        let mut old = a.claim(None, at(0)).unwrap();
        old.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::UNIX_EPOCH));
        let renewed = a.claim(Some(old.clone()), at(1)).unwrap();
        for (lease, time) in [(&old, 0), (&old, 29), (&renewed, 30), (&renewed, 59)] {
            assert_eq!(b.claim(Some(lease.clone()), at(time)), Err("a".into()));
        }
        let mut after_outage = b.clone();
        after_outage.restart_wait();
        assert!(after_outage.claim(Some(renewed.clone()), at(60)).is_err());
        let taken = b.claim(Some(renewed), at(60)).unwrap();
        assert!(b.holds(&taken) && !a.holds(&taken));
    }
}
