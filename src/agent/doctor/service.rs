//! Whether Pods, which reach the apiserver through the `kubernetes` Service, are protected.

use super::{Check, Problem, hold_checks};
use crate::base::kernel::process::{DELAY_FLAG, shutdown_delay};
use crate::config::{Config, Handoff};
use crate::decision::ServiceView;
use crate::protocol::problem::APPLY_CLUSTER_OBJECTS;

const CHECK: Check = Check::Service;

/// One finding for each thing that is missing, since their fixes differ.
pub fn examine(
    config: &Config,
    (service, was_asked): (ServiceView, bool),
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
        return vec![unprotected(why, "set handoff to restart").caused_by(Check::Capabilities)];
    }
    if service.leave.is_some() {
        return vec![CHECK.ok("the member leaves the kubernetes Service before it stops")];
    }
    let policy = match service.has_policy {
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
    let delay = match arguments.map(shutdown_delay) {
        Some(delay) if delay >= config.service_margin.0 => None,
        // The right is not stored, so only a fresh answer shows that it is missing.
        Some(delay) if !delay.is_zero() => (was_asked && policy.is_none()).then(|| {
            let detail = format!(
                "the agent may not remove the member from the Service, and {DELAY_FLAG} is shorter than service-margin"
            );
            CHECK.warning(detail, "run `drainward install` here, and `drainward manifest cluster | kubectl apply -f -`")
        }),
        Some(_) => Some(unprotected(
            &format!(
                "the apiserver runs without {DELAY_FLAG}, and the agent may not remove it from the Service"
            ),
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
