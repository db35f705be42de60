//! Grants and revokes this member's right to leave the `kubernetes` Service. It has no effect until
//! the cluster has the Service policy.

use std::net::IpAddr;

use http::Method;
use serde_json::Value;

use super::admin::Admin;
use crate::tools::manifest::right_to_leave;

/// The object's collection, and its own path.
fn paths(object: &Value) -> (String, String) {
    let text = |pointer| {
        object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    };
    let collection = format!(
        "/apis/{}/namespaces/{}/{}s",
        text("/apiVersion"),
        text("/metadata/namespace"),
        text("/kind").to_lowercase()
    );
    let path = format!("{collection}/{}", text("/metadata/name"));
    (collection, path)
}

pub fn grant(admin: &Admin, node: &str, address: Option<IpAddr>) -> Result<(), String> {
    let owner = admin
        .get(&format!("/api/v1/nodes/{node}"))?
        .unwrap_or_default();
    for object in right_to_leave(node, address.as_slice(), owner["metadata"]["uid"].as_str()) {
        let (collection, path) = paths(&object);
        if admin.send(&Method::POST, &collection, &object)?.is_none() {
            admin.send(&Method::PUT, &path, &object)?;
        }
    }
    Ok(())
}

pub fn revoke(admin: &Admin, node: &str) -> Result<(), String> {
    for object in right_to_leave(node, &[], None) {
        admin.send(&Method::DELETE, &paths(&object).1, &Value::Null)?;
    }
    Ok(())
}
