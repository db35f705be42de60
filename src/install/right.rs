//! Grants and revokes this member's rights. They have no effect until the cluster has the Service policy.

use std::net::IpAddr;

use http::Method;
use serde_json::Value;

use super::admin::Admin;
use crate::tools::manifest::member_rights;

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
    let collection = format!(
        "/apis/{}{scope}/{}s",
        text("/apiVersion"),
        text("/kind").to_lowercase()
    );
    let path = format!("{collection}/{}", text("/metadata/name"));
    (collection, path)
}

pub fn grant(admin: &Admin, node: &str, address: Option<IpAddr>) -> Result<(), String> {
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

pub fn revoke(admin: &Admin, node: &str) -> Result<(), String> {
    for object in member_rights(node, &[], None) {
        admin.send(&Method::DELETE, &paths(&object).1, &Value::Null)?;
    }
    Ok(())
}
