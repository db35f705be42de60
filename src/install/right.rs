//! Grants and revokes this member's rights. They have no effect until the cluster has the Service policy.

use std::net::IpAddr;

use http::Method;
use serde_json::Value;

use super::admin::Admin;
use crate::protocol::holder::MANAGED_BY;
use crate::tools::manifest::{SERVICE_POLICY, member_rights};

/// The object's collection, and its own path.
fn paths(object: &Value) -> (String, String) {
    let text = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let scope = match text("/metadata/namespace") {
        "" => String::new(),
        namespace => format!("/namespaces/{namespace}"),
    };
    let plural = format!("{}s", text("/kind").to_lowercase()).replace("policys", "policies");
    let collection = format!("/apis/{}{scope}/{plural}", text("/apiVersion"));
    let path = format!("{collection}/{}", text("/metadata/name"));
    (collection, path)
}

/// Adds what a Service policy that the cluster already has may lack, unless that is Helm's. The
/// apiserver's short delay counts on the right to leave, so Pods would otherwise be worse off.
fn complete_policy(admin: &Admin) -> Result<(), String> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(SERVICE_POLICY).unwrap_or_default();
    let policy = objects.first().map(|first| admin.get(&paths(first).1));
    let is_ours = |policy: Value| policy["metadata"]["labels"][MANAGED_BY].is_null();
    if policy.transpose()?.flatten().is_some_and(is_ours) {
        for object in &objects {
            admin.send(&Method::POST, &paths(object).0, object)?;
        }
    }
    Ok(())
}

pub fn grant(admin: &Admin, node: &str, address: Option<IpAddr>) -> Result<(), String> {
    complete_policy(admin)?;
    let owner = admin
        .get(&format!("/api/v1/nodes/{node}"))?
        .unwrap_or_default();
    for object in member_rights(node, address.as_slice(), owner["metadata"]["uid"].as_str()) {
        let (collection, path) = paths(&object);
        if admin.send(&Method::POST, &collection, &object)?.is_none() {
            admin.send(&Method::PUT, &path, &object)?;
        }
    }
    Ok(())
}

pub fn is_missing(admin: &Admin, node: &str) -> bool {
    let objects = member_rights(node, &[], None);
    (objects.iter().map(|object| admin.get(&paths(object).1)))
        .map_while(Result::ok)
        .any(|found| found.is_none())
}

pub fn revoke(admin: &Admin, node: &str) -> Result<(), String> {
    for object in member_rights(node, &[], None) {
        admin.send(&Method::DELETE, &paths(&object).1, &Value::Null)?;
    }
    Ok(())
}
