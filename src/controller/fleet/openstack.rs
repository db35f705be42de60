//! What an `OpenStackCluster` says of the balancer and the security groups. It is only read.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use crate::api::Failure;
use crate::base::text::one_line;
use crate::config::{Config, Name};
use crate::controller::machine::VERSIONS;
use crate::controller::management::{Management, with_timeout};

/// The default is for any other infrastructure.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Infrastructure {
    /// The balancer keeps its clients' addresses, as Octavia's OVN driver does.
    pub is_passthrough: bool,
    pub firewall: Firewall,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Firewall {
    #[default]
    Unknown,
    /// The provider keeps the security groups of the `OpenStackCluster` of this name.
    ManagedGroups(String),
    OwnGroups,
}

pub async fn read(
    management: &Management,
    namespace: &str,
    name: &Name,
) -> Result<Infrastructure, Failure> {
    for version in VERSIONS {
        let group = "infrastructure.cluster.x-k8s.io";
        let kind =
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, "OpenStackCluster"));
        let api =
            Api::<DynamicObject>::namespaced_with(management.client.clone(), namespace, &kind);
        match with_timeout(api.get(&name.0)).await {
            Err(failure) if failure.has_status(404) => {}
            found => return found.map(|found| Infrastructure::of(&name.0, &found.data["spec"])),
        }
    }
    Ok(Infrastructure::default())
}

impl Infrastructure {
    fn of(name: &str, spec: &Value) -> Self {
        let newer = &spec["apiServer"]["managedLoadBalancer"];
        let balancers = [newer, &spec["apiServerLoadBalancer"]];
        Self {
            is_passthrough: (balancers.iter())
                .any(|one| one["provider"] == "ovn" && one["enabled"] != false),
            firewall: match spec["managedSecurityGroups"] {
                Value::Null => Firewall::OwnGroups,
                _ => Firewall::ManagedGroups(one_line(name)),
            },
        }
    }
}

impl Firewall {
    /// How to let the agents reach each other.
    pub fn fix(&self, is_ipv6: bool) -> String {
        let port = Config::default().listen.port;
        let family = if is_ipv6 { "IPv6" } else { "IPv4" };
        match self {
            Self::Unknown => format!("Open TCP port {port} between the control-plane Machines."),
            Self::ManagedGroups(name) => format!(
                "Add this to spec.managedSecurityGroups.controlPlaneNodesSecurityGroupRules of \
                 OpenStackCluster {name}: {{name: drainward, direction: ingress, etherType: {family}, \
                 protocol: tcp, portRangeMin: {port}, portRangeMax: {port}, \
                 remoteManagedGroups: [controlplane]}}"
            ),
            // Adding managed groups to such a cluster could cut new members off from the old.
            Self::OwnGroups => format!(
                "For a security group that the control-plane Machines have, run: openstack security \
                 group rule create --ethertype {family} --protocol tcp --dst-port {port} \
                 --remote-group GROUP GROUP"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_versions_name_the_balancer_and_only_managed_groups_get_a_managed_rule() {
        let ovn = json!({"enabled": true, "provider": "ovn"});
        for (spec, is_passthrough) in [
            (json!({"apiServerLoadBalancer": ovn}), true),
            (json!({"apiServer": {"managedLoadBalancer": ovn}}), true),
            (
                json!({"apiServerLoadBalancer": {"enabled": false, "provider": "ovn"}}),
                false,
            ),
            (
                json!({"apiServerLoadBalancer": {"provider": "amphora"}}),
                false,
            ),
            (json!("nonsense"), false),
        ] {
            let found = Infrastructure::of("a", &spec);
            assert_eq!(found.is_passthrough, is_passthrough, "{spec}");
            assert!(!found.firewall.fix(false).contains("managedSecurityGroups"));
        }
        let managed = Infrastructure::of("a", &json!({"managedSecurityGroups": {}}));
        let fix = managed.firewall.fix(true);
        let rule: Value = serde_saphyr::from_str(fix.split_once(": ").unwrap().1).unwrap();
        assert_eq!(rule["etherType"], "IPv6");
        assert_eq!(rule["portRangeMax"], 6440);
    }
}
