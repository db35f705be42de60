//! Whether Cilium cuts Pods' connections to a member that leaves the `kubernetes` Service.
//!
//! It does when it balances each packet, as it does by default. With socket balancing, a connection
//! keeps the member that it was made to.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use tokio::time::timeout;

use crate::protocol::problem::{Check, Problem};

const TIMEOUT: Duration = Duration::from_secs(10);

/// `None` also if there is no Cilium, or this user may not read its settings.
pub async fn examine(config: Config) -> Option<Problem> {
    let maps = Api::<ConfigMap>::namespaced(Client::try_from(config).ok()?, "kube-system");
    judge(
        &timeout(TIMEOUT, maps.get("cilium-config"))
            .await
            .ok()?
            .ok()?
            .data?,
    )
}

fn judge(settings: &BTreeMap<String, String>) -> Option<Problem> {
    let is_on = |key: &str| {
        matches!(
            settings.get(key).map(String::as_str),
            Some("true" | "strict")
        )
    };
    let fix = if is_on("bpf-lb-sock-hostns-only") {
        "set socketLB.hostNamespaceOnly=false in Cilium's Helm values, unless a service mesh needs it"
    } else if is_on("bpf-lb-sock") || is_on("kube-proxy-replacement") {
        return None;
    } else {
        "set socketLB.enabled=true in Cilium's Helm values"
    };
    let detail = "Cilium balances each packet, so it cuts Pods' connections to a member that leaves \
                  the kubernetes Service";
    Some(Check::Service.warning(detail, fix))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_socket_balancing_for_pods_keeps_their_connections() {
        let fix = |on: &[&str]| {
            let off = [("bpf-lb-sock".to_owned(), "false".to_owned())];
            let on = on.iter().map(|key| ((*key).to_owned(), "true".to_owned()));
            super::judge(&off.into_iter().chain(on).collect()).and_then(|problem| problem.fix)
        };
        assert!(fix(&[]).unwrap().contains("socketLB.enabled=true"));
        assert_eq!(fix(&["bpf-lb-sock"]), None);
        assert_eq!(fix(&["kube-proxy-replacement"]), None);
        let mesh = fix(&["kube-proxy-replacement", "bpf-lb-sock-hostns-only"]);
        assert!(mesh.unwrap().contains("hostNamespaceOnly=false"));
    }
}
