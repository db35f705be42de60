//! Grants and revokes this member's rights. The right to leave the Service has no effect until the
//! cluster has the Service policy.

use std::net::IpAddr;

use http::Method;
use serde_json::Value;

use super::admin::Admin;
use crate::api::object::{collection, path};
use crate::protocol::holder::MANAGED_BY;
use crate::tools::manifest::{LEADERS, member_rights, policy_objects};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Adds the parts of the Service policy that this install counts on.
fn complete_policy(admin: &Admin) -> Result<(), String> {
    let mut objects = policy_objects();
    let present = objects.first().map(|policy| admin.get(&path(policy)));
    match present.transpose()?.flatten() {
        // The first restart moves the leaders already.
        None => objects.retain(|object| object["metadata"]["name"] == LEADERS),
        // It is Helm's.
        Some(policy) if !policy["metadata"]["labels"][MANAGED_BY].is_null() => objects.clear(),
        // It may be an earlier version's, and the apiserver's short delay counts on the right to leave.
        Some(_) => {}
    }
    for mut object in objects {
        // Or a later `kubectl apply` would warn that it did not make this object.
        object["metadata"]["annotations"][LAST_APPLIED] = object.to_string().into();
        admin.send(&Method::POST, &collection(&object), &object)?;
    }
    Ok(())
}

pub fn grant(admin: &Admin, node: &str, address: Option<IpAddr>) -> Result<(), String> {
    complete_policy(admin)?;
    let owner = admin
        .get(&format!("/api/v1/nodes/{node}"))?
        .unwrap_or_default();
    for object in member_rights(node, address.as_slice(), owner["metadata"]["uid"].as_str()) {
        let created = admin.send(&Method::POST, &collection(&object), &object)?;
        if created.is_none() {
            admin.send(&Method::PUT, &path(&object), &object)?;
        }
    }
    Ok(())
}

pub fn is_missing(admin: &Admin, node: &str) -> bool {
    let objects = member_rights(node, &[], None);
    (objects.iter().map(|object| admin.get(&path(object))))
        .map_while(Result::ok)
        .any(|found| found.is_none())
}

pub fn revoke(admin: &Admin, node: &str) -> Result<(), String> {
    for object in member_rights(node, &[], None) {
        admin.send(&Method::DELETE, &path(&object), &Value::Null)?;
    }
    Ok(())
}
