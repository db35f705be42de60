//! Settings that are valid, and are unlikely to do what their author meant.
//!
//! They are not errors, since an agent that started with them must go on starting: one that does
//! not would take its member out of the pool.

use std::net::IpAddr;

use super::{Cidr, Config, PeerAddress, Selector, Span, keys_within, variables};
use crate::base::text::plain;

/// Keys that every healthy member's Node has, on some distributions or on all.
const ON_EVERY_MEMBER: [&str; 11] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "node-role.kubernetes.io/etcd",
    "node.kubernetes.io/exclude-from-external-load-balancers",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.alpha.kubernetes.io/ttl",
    "volumes.kubernetes.io/controller-managed-attach-detach",
    "kubeadm.alpha.kubernetes.io/cri-socket",
    crate::protocol::annotations::PHASE,
];

/// The kubelet's conditions, each with its status on a healthy Node.
const HEALTHY: [(&str, &str); 5] = [
    ("Ready", "True"),
    ("MemoryPressure", "False"),
    ("DiskPressure", "False"),
    ("PIDPressure", "False"),
    ("NetworkUnavailable", "False"),
];

const MARKS_ALL: &str = "healthy members have that, so all of them would be marked";

impl Config {
    /// One line for each doubtful setting or unknown variable.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = variables::unknown();
        let mut warn = |key: &str, problem: Option<String>| {
            warnings.extend(problem.map(|problem| plain(&format!("setting {key}: {problem}"))));
        };
        let taints = (self.mark_taint.iter()).map(|taint| ("mark-taint", &taint.selector));
        let labels = self.mark_label.iter().map(|mark| ("mark-label", mark));
        let annotations = (self.mark_annotation.iter()).map(|mark| ("mark-annotation", mark));
        for (key, mark) in taints.chain(labels).chain(annotations) {
            warn(key, mark_problem(mark, key == "mark-annotation"));
        }
        for mark in &self.mark_condition {
            warn("mark-condition", condition_problem(mark));
        }
        for range in &self.checker {
            warn("checker", checker_problem(range));
        }
        for peer in &self.peer {
            warn("peer", peer_problem(peer, self.apiserver.port));
        }
        let (needed, listed) = (self.min_peers, self.peer.len());
        let few = format!(
            "it asks for {needed} other members, and `peer` lists {listed}, so a marked member would always be deferred"
        );
        warn("min-peers", (listed > 0 && needed > listed).then_some(few));
        let (detection, hold) = (Span(self.detection_time()), self.hold_timeout.0);
        let short =
            format!("it is below the detection time of {detection}, so holds end too early");
        warn("hold-timeout", (detection.0 > hold).then_some(short));
        let long = "it is not below hold-timeout, so holds end too early".into();
        warn(
            "quiet-time",
            (self.quiet_time() >= Some(hold)).then_some(long),
        );
        let shared = keys_within(&self.state_dir).map(|keys| {
            let keys = keys.display();
            format!("it contains {keys}; give the agent a folder of its own")
        });
        warn("state-dir", shared);
        warnings
    }
}

fn mark_problem(mark: &Selector, allows_any_value: bool) -> Option<String> {
    let value = mark.value.as_deref().unwrap_or_default();
    let rule = if !is_key(&mark.key) {
        "a key is NAME or PREFIX/NAME, and starts and ends with a letter or digit"
    } else if !allows_any_value && !value.is_empty() && !is_name(value) {
        "a value has only letters, digits and `-_.`"
    } else {
        let marks_all = ON_EVERY_MEMBER.contains(&&*mark.key) && matches!(value, "" | "true");
        return marks_all.then(|| format!("{mark}: {MARKS_ALL}"));
    };
    Some(format!("{mark} can never match: {rule}"))
}

fn is_no_host(ip: IpAddr) -> bool {
    ip.is_unspecified() || ip.is_multicast()
}

fn checker_problem(range: &Cidr) -> Option<String> {
    let length = range.0.prefix_len();
    match range.host_bits() {
        Some(host) => Some(format!(
            "{host}/{length} means the whole range {range}, and the gate would refuse every host in it; \
             write {host} for the balancer alone, or {range} if you mean the range"
        )),
        None => is_no_host(range.0.addr())
            .then(|| format!("no check can come from {range}; name the balancer's own addresses")),
    }
}

fn peer_problem(peer: &PeerAddress, api_port: u16) -> Option<String> {
    let ip = peer.ip;
    if is_no_host(ip) {
        return Some(format!("{peer} is no member's address"));
    }
    (peer.port == Some(api_port))
        .then(|| format!("{peer} has the apiserver's port where the agent's belongs; write {ip}"))
}

/// Kubernetes' rule for a label's or taint's value, and for the name in a key.
fn is_name(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

fn is_key(key: &str) -> bool {
    match key.split_once('/') {
        Some((prefix, name)) => prefix.split('.').all(is_name) && is_name(name),
        None => is_name(key),
    }
}

fn condition_problem(mark: &Selector) -> Option<String> {
    let mut known = HEALTHY.into_iter();
    let (kind, healthy) = known.find(|(kind, _)| kind.eq_ignore_ascii_case(&mark.key))?;
    if kind != mark.key {
        return Some(format!("{mark} can never match: the type is spelt {kind}"));
    }
    let status = mark.value.as_deref().unwrap_or("True");
    (status == healthy).then(|| format!("{kind}={status}: {MARKS_ALL}"))
}
