//! What is still to do after `install`.

use super::agent::side_port_is_checked;
use super::host::{ADMIN_CONF, PATCHES};
use super::manifest::Manifest;
use crate::config::Config;
use crate::protocol::problem::{Check, Level, Problem};
use crate::protocol::status::Status;

pub fn before_kubeadm() -> String {
    format!(
        "Give `kubeadm init` or `kubeadm join` the folder of patches, by --patches or in its configuration:\n    \
         patches: {{directory: {PATCHES}}}"
    )
}

pub fn shadow() -> String {
    "Shadow mode protects nothing, and the apiserver was left as it is. To finish:\n    \
     drainward install --shadow=false"
        .into()
}

pub fn cluster() -> String {
    format!(
        "When every member has drainward, run once:\n{}    \
         drainward manifest cluster | kubectl apply -f -\n    drainward cluster --wait",
        kubeconfig_line()
    )
}

/// A line that makes kubectl work in this shell, unless it does.
pub fn kubeconfig_line() -> String {
    match crate::api::kubectl::find(None) {
        Ok(_) => String::new(),
        Err(_) => format!("    export KUBECONFIG={ADMIN_CONF}\n"),
    }
}

pub fn balancer(
    config: &Config,
    apiserver: &Manifest,
    status: &Status,
    findings: &[Problem],
) -> String {
    let port = config.listen.port;
    let finding = findings.iter().find(|one| one.check == Check::Balancer);
    let why = match finding {
        Some(Problem {
            level,
            detail,
            fix: Some(fix),
            ..
        }) if *level != Level::Unknown => {
            let why = format!("The balancer needs attention: {detail}; {fix}.");
            if !fix.contains("monitor") {
                return why;
            }
            why
        }
        _ if side_port_is_checked(status) => {
            return format!("The balancer needs no change: it checks the agent's port, {port}.");
        }
        Some(fine) if fine.level == Level::Ok => {
            return format!("The balancer needs no change: {}.", fine.detail);
        }
        _ => "No check by a balancer has been seen, so it cannot learn of a drain.".into(),
    };
    let peers = status.peers.iter().flatten();
    let peers = peers.map(|peer| peer.address.ip());
    let members: Vec<_> = (apiserver.advertised().into_iter().chain(peers))
        .map(|ip| ip.to_string())
        .collect();
    format!(
        "{why}\nWhen every member has drainward, have its monitor GET http://MEMBER:{port}/readyz and expect 200.\n\
         In HAProxy, that is `option httpchk GET /readyz` in the backend, and `check port {port}` with no\n\
         `check-ssl` on each server. This prints a whole configuration, with a fallback:\n    \
         drainward manifest haproxy --peer={}\n\
         docs/balancers.md has the others, such as keepalived, kube-vip and a proxy on each node.",
        members.join(",")
    )
}
