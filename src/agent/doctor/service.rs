//! Whether Pods, which reach the apiserver through the `kubernetes` Service, are protected.

use std::time::Duration;

use tokio::time::timeout;

use super::{Check, Problem, hold_checks};
use crate::agent::Parts;
use crate::agent::signal::service;
use crate::base::kernel::process::flag;
use crate::base::text::duration;
use crate::config::{Config, Handoff};
use crate::decision::{Probe, Snapshot};
use crate::protocol::problem::APPLY_CLUSTER_OBJECTS;

const CHECK: Check = Check::Service;
const DELAY_FLAG: &str = "--shutdown-delay-duration";
const TIMEOUT: Duration = Duration::from_secs(3);

/// Asks again, since the policy may have been applied a moment ago.
pub async fn has_policy(parts: &Parts, now: &Snapshot) -> Option<bool> {
    // An apiserver that is still starting refuses what it will allow later.
    if parts.config.pod.is_some() || now.last_probe != Some(Probe::Ready) {
        return now.service.has_policy;
    }
    let answer = timeout(TIMEOUT, service::ask(parts)).await;
    answer.ok().flatten().or(now.service.has_policy)
}

/// One finding for each thing that is missing, since their fixes differ.
pub fn examine(
    config: &Config,
    has_policy: Option<bool>,
    arguments: Option<&[String]>,
    is_static_pod: bool,
) -> Vec<Problem> {
    if config.pod.is_some() {
        return vec![CHECK.ok("a sidecar needs no Service policy")];
    }
    let unprotected =
        |why: &str, fix: &str| CHECK.fault(format!("Pods are unprotected, since {why}"), fix);
    if config.handoff != Handoff::Restart {
        let why = "only a restart takes an apiserver out of the kubernetes Service";
        return vec![unprotected(why, "set handoff to restart")];
    }
    let policy = match has_policy {
        Some(true) => None,
        Some(false) => Some(unprotected(
            "the cluster has no Service policy (the admission policy drainward-service, with its \
             binding), so the `kubernetes` Service sends them to a drained member",
            APPLY_CLUSTER_OBJECTS,
        )),
        None => Some(CHECK.unknown(
            "the apiserver cannot be asked for the Service policy",
            "mend the findings above",
        )),
    };
    let wanted = format!("{DELAY_FLAG}={}", config.service_margin);
    let delay = match arguments.map(|all| flag(all, DELAY_FLAG).and_then(duration)) {
        Some(Some(delay)) if !delay.is_zero() => None,
        Some(_) => Some(unprotected(
            &format!("the apiserver runs without {DELAY_FLAG}"),
            &hold_checks::fix_for_flag(&wanted, is_static_pod),
        )),
        None => Some(CHECK.unknown(
            "neither the apiserver's process nor its Pod can be seen",
            &format!("see for yourself that it has {wanted}"),
        )),
    };
    let problems: Vec<_> = policy.into_iter().chain(delay).collect();
    if problems.is_empty() {
        return vec![CHECK.ok("the Service policy and the shutdown delay protect Pods")];
    }
    problems
}
