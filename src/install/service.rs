//! Keeps Pods away from an apiserver that is about to stop with no shutdown delay.
//!
//! Such an apiserver closes its port as it leaves the `kubernetes` Service, before kube-proxy has
//! caught up. So it is taken out of the Service beforehand, and a fence keeps it out. With no fence,
//! each apiserver puts it back once in 10 s, and the stop is timed for the longest gap between them.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::Value;

use super::admin::Admin;
use super::fence::Fence;
pub use crate::api::service::SLICE;
use crate::api::service::{ENDPOINTS, without};

/// For every apiserver to load the fence, and then for kube-proxy to catch up.
const BEHIND_FENCE: Duration = Duration::from_secs(8);
const PERIOD: Duration = Duration::from_secs(10);
/// kube-proxy writes its rules at most once a second.
const PROXY_LAG: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(100);
/// For the kubelet to see the manifest, and to run the hook if there is one.
pub const STOP_LIMIT: Duration = Duration::from_secs(30);

/// The slice's endpoints but the one at `ip`.
pub fn others(slice: &Value, ip: Option<IpAddr>) -> Vec<&Value> {
    let address = |endpoint: &Value| endpoint["addresses"][0].as_str()?.parse().ok();
    let endpoints = slice["endpoints"].as_array().into_iter().flatten();
    endpoints.filter(|one| address(one) != ip).collect()
}

/// Returns whether it was listed in the object at `path`.
fn unlist(admin: &Admin, path: &str, ip: IpAddr) -> bool {
    let object = admin.get(path).ok().flatten();
    let change = object.and_then(|object| without(&object, ip));
    change
        .inspect(|change| drop(admin.send(&Method::PATCH, path, change)))
        .is_some()
}

/// When in the period to stop, from the times at which it was listed again. That is early in the
/// longest gap, which leaves time for both kube-proxy before it and the kubelet after it.
fn time_to_stop(times: &[Duration]) -> Option<Duration> {
    let ends = (times.iter().skip(1).copied()).chain([*times.first()? + PERIOD]);
    let gaps = (times.iter().zip(ends)).map(|(start, end)| (end.saturating_sub(*start), *start));
    let (length, start) = gaps.max()?;
    Some(start + PROXY_LAG.max(length * 2 / 5))
}

/// A member that is being kept out of the Service. Dropping it removes the fence.
pub struct Unlisted<'a> {
    admin: &'a Admin,
    ip: IpAddr,
    fence: Option<Fence>,
}

impl<'a> Unlisted<'a> {
    /// Returns when it is time to stop the apiserver.
    pub fn begin(admin: &'a Admin, ip: IpAddr) -> Self {
        let fence = Fence::raise(admin, ip);
        let this = Self { admin, ip, fence };
        unlist(admin, SLICE, ip);
        let began = Instant::now();
        if this.fence.is_some() {
            this.keep_out(BEHIND_FENCE, || false);
        } else if let Some(time) = time_to_stop(&this.keep_out(PERIOD, || false)) {
            this.keep_out((time + PERIOD).saturating_sub(began.elapsed()), || false);
        }
        this
    }

    /// Lasts for `limit`, or until `is_over`. Returns the times at which it was listed again.
    pub fn keep_out(&self, limit: Duration, is_over: impl Fn() -> bool) -> Vec<Duration> {
        let (began, mut listings) = (Instant::now(), Vec::new());
        while began.elapsed() <= limit && !is_over() {
            sleep(POLL);
            let now = began.elapsed();
            // Only the Endpoints are behind the fence.
            if self.fence.is_some() {
                unlist(self.admin, ENDPOINTS, self.ip);
            }
            listings.extend(unlist(self.admin, SLICE, self.ip).then_some(now));
        }
        listings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stop_is_in_the_longest_gap_which_may_span_the_end_of_the_period() {
        let start = |times: &[u64]| {
            let times: Vec<_> = times.iter().copied().map(Duration::from_secs).collect();
            time_to_stop(&times).map(|time| time.as_millis())
        };
        assert_eq!(start(&[1, 2, 9]), Some(4800));
        assert_eq!(start(&[3, 4, 7]), Some(9400));
        assert_eq!(start(&[]), None);
    }
}
