//! Keeps Pods away from an apiserver that is about to stop with no shutdown delay.
//!
//! Such an apiserver closes its port as it leaves the `kubernetes` Service, before kube-proxy has
//! caught up. So it is taken out of the Service beforehand, and a fence keeps it out. With no fence,
//! each apiserver puts it back once in 10 s, and the stop is timed for the longest gap between them.

use std::net::IpAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use super::admin::Admin;

pub const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints/kubernetes";
/// For every apiserver to load the fence, and then for kube-proxy to catch up.
const BEHIND_FENCE: Duration = Duration::from_secs(8);
const PERIOD: Duration = Duration::from_secs(10);
/// kube-proxy writes its rules at most once a second.
const PROXY_LAG: Duration = Duration::from_millis(1200);
const POLL: Duration = Duration::from_millis(100);
/// For the kubelet to see the manifest, and to run the hook if there is one.
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// The slice's endpoints but the one at `ip`.
pub fn others(slice: &Value, ip: Option<IpAddr>) -> Vec<&Value> {
    let address = |endpoint: &Value| endpoint["addresses"][0].as_str()?.parse().ok();
    let endpoints = slice["endpoints"].as_array().into_iter().flatten();
    endpoints
        .filter(|endpoint| address(endpoint) != ip)
        .collect()
}

/// Returns whether it was listed. The last endpoint always stays.
fn unlist(admin: &Admin, ip: IpAddr) -> bool {
    let Ok(Some(slice)) = admin.get(SLICE) else {
        return false;
    };
    let rest = others(&slice, Some(ip));
    let is_listed = !rest.is_empty() && rest.len() < others(&slice, None).len();
    if is_listed {
        let version = &slice["metadata"]["resourceVersion"];
        let patch = json!({"metadata": {"resourceVersion": version}, "endpoints": rest});
        let _ = admin.send(&Method::PATCH, SLICE, &patch);
    }
    is_listed
}

/// The apiservers copy the Endpoints to the slice, and only the Endpoints are behind the fence.
fn remove_from_endpoints(admin: &Admin, ip: IpAddr) -> Option<()> {
    let mut endpoints = admin.get(ENDPOINTS).ok()??;
    let addresses = endpoints
        .pointer_mut("/subsets/0/addresses")?
        .as_array_mut()?;
    let before = addresses.len();
    addresses.retain(|address| address["ip"] != ip.to_string());
    if (1..before).contains(&addresses.len()) {
        admin.send(&Method::PUT, ENDPOINTS, &endpoints).ok()?;
    }
    Some(())
}

/// When in the period to stop, from the times at which it was listed again. That is early in the
/// longest gap, which leaves time for both kube-proxy before it and the kubelet after it.
fn time_to_stop(times: &[Duration]) -> Option<Duration> {
    let ends = times
        .iter()
        .skip(1)
        .copied()
        .chain([*times.first()? + PERIOD]);
    let gaps = (times.iter().zip(ends)).map(|(start, end)| (end.saturating_sub(*start), *start));
    let (length, start) = gaps.max()?;
    Some(start + PROXY_LAG.max(length * 2 / 5))
}

/// Calls `stop` while the member at `ip` is unlisted, and keeps it so until it `has_stopped`.
pub fn unlisted<E>(
    admin: &Admin,
    ip: IpAddr,
    has_fence: bool,
    stop: impl FnOnce() -> Result<(), E>,
    has_stopped: impl Fn() -> bool,
) -> Result<(), E> {
    unlist(admin, ip);
    let began = Instant::now();
    let keep_out = |is_over: &dyn Fn() -> bool| {
        let mut listings = Vec::new();
        while !is_over() {
            sleep(POLL);
            let now = began.elapsed();
            if has_fence {
                remove_from_endpoints(admin, ip);
            }
            listings.extend(unlist(admin, ip).then_some(now));
        }
        listings
    };
    if has_fence {
        keep_out(&|| began.elapsed() > BEHIND_FENCE);
    } else if let Some(time) = time_to_stop(&keep_out(&|| began.elapsed() > PERIOD)) {
        keep_out(&|| began.elapsed() > time + PERIOD);
    }
    stop()?;
    let stopped = Instant::now();
    keep_out(&|| has_stopped() || stopped.elapsed() > STOP_LIMIT);
    Ok(())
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
