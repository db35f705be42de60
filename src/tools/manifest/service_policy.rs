//! The Service policy, and each member's rights: to leave the `kubernetes` Service, and to free the
//! leaders' Leases.

use std::net::IpAddr;

use serde_json::{Value, json};

const SERVICE_POLICY: &str = include_str!("../../../deploy/chart/files/service-policy.yaml");

const RBAC: &str = "rbac.authorization.k8s.io";
/// The roles in the policy's file. Until that is applied, a binding to them grants nothing.
const LEAVE: &str = "drainward-leave";
pub const LEADERS: &str = "drainward-leaders";

/// They are to be applied in this order, and deleted in reverse.
pub fn policy_objects() -> Vec<Value> {
    serde_saphyr::from_multiple(SERVICE_POLICY).unwrap_or_default()
}

/// Lets this Node's kubelet, and so its agent, remove these addresses from the Service, and free
/// the leaders' Leases. Given the Node's UID, the objects are deleted with the Node.
pub fn member_rights(node: &str, addresses: &[IpAddr], uid: Option<&str>) -> Vec<Value> {
    let object = |kind: &str, name: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (format!("{RBAC}/v1").into(), kind.into());
        body["metadata"] = json!({
            "name": name,
            "labels": {"app.kubernetes.io/name": "drainward"},
        });
        if !kind.starts_with("Cluster") {
            body["metadata"]["namespace"] = "default".into();
        }
        if let Some(uid) = uid {
            body["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Node", "name": node, "uid": uid}]);
        }
        body
    };
    let binding = |kind: &str, name: &str, (role_kind, role): (&str, &str)| {
        let body = json!({
            "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": format!("system:node:{node}")}],
        });
        object(kind, name, body)
    };
    // No such resource exists: only the policy asks about it. A rule with no names would allow all.
    let rules = addresses.iter().map(|address| {
        json!({
            "apiGroups": ["drainward.io"],
            "resources": ["addresses"],
            "resourceNames": [address],
            "verbs": ["remove"],
        })
    });
    let own = format!("drainward-addresses:{node}");
    vec![
        object("Role", &own, json!({"rules": rules.collect::<Vec<_>>()})),
        binding("RoleBinding", &own, ("Role", &own)),
        binding(
            "RoleBinding",
            &format!("{LEAVE}:{node}"),
            ("ClusterRole", LEAVE),
        ),
        binding(
            "ClusterRoleBinding",
            &format!("{LEADERS}:{node}"),
            ("ClusterRole", LEADERS),
        ),
    ]
}

/// A member, as `--may-leave` names it.
#[derive(Clone)]
pub struct Member {
    node: String,
    address: IpAddr,
}

pub fn member(text: &str) -> Result<Member, &'static str> {
    let parts = text.split_once('=').filter(|(node, _)| !node.is_empty());
    let member = parts.and_then(|(node, address)| {
        Some(Member {
            node: node.to_owned(),
            address: address.parse().ok()?,
        })
    });
    member.ok_or("write a Node's name and its apiserver's address, such as cp1=192.0.2.11")
}

/// JSON is YAML too, and keeps any name as text.
pub fn render(members: &[Member]) -> String {
    let rights = (members.iter()).flat_map(|one| member_rights(&one.node, &[one.address], None));
    rights.fold(SERVICE_POLICY.to_owned(), |text, object| {
        format!("{text}---\n{object:#}\n")
    })
}
