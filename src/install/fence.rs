//! A copy of the Service policy for one member and a few minutes. It keeps that member out of the
//! `kubernetes` Service during its first restart, before the cluster has the policy itself.

use std::net::IpAddr;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::admin::Admin;
use crate::tools::manifest::policy_objects;

const NAME: &str = "drainward-install";
const COLLECTIONS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings",
];
/// After this it refuses nothing, so an install that is killed keeps nobody out for long.
const LIFETIME: Duration = Duration::from_mins(1);

/// Dropping it deletes the objects.
pub struct Fence(Admin);

impl Fence {
    /// `None` if the cluster does not take it, as before Kubernetes 1.30.
    pub fn raise(admin: &Admin, ip: IpAddr) -> Option<Self> {
        let objects = objects(ip, Timestamp::now().checked_add(LIFETIME).ok()?)?;
        let fence = Self(admin.clone());
        // An install that was killed may have left its own.
        fence.delete();
        for (collection, object) in COLLECTIONS.iter().zip(&objects) {
            admin.send(&Method::POST, collection, object).ok()??;
        }
        Some(fence)
    }

    fn delete(&self) {
        for collection in COLLECTIONS {
            let path = format!("{collection}/{NAME}");
            let _ = self.0.send(&Method::DELETE, &path, &Value::Null);
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.delete();
    }
}

/// The policy and its binding, with the request written in, where the original reads a Node's.
fn objects(ip: IpAddr, until: Timestamp) -> Option<Vec<Value>> {
    let mut objects = policy_objects();
    objects.truncate(COLLECTIONS.len());
    for object in &mut objects {
        object["metadata"]["name"] = NAME.into();
        let spec = object["spec"].as_object_mut()?;
        spec.retain(|key, _| !key.starts_with("param"));
    }
    objects.get_mut(1)?["spec"]["policyName"] = NAME.into();
    for variable in objects[0]["spec"]["variables"].as_array_mut()? {
        if variable["name"] == "words" || variable["name"] == "withdrawn" {
            variable["expression"] = json!(format!("['{until:.0}', '{ip}']"));
        }
    }
    Some(objects)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_copy_names_the_member_and_reads_no_node() {
        let objects = super::objects([192, 0, 2, 11].into(), jiff::Timestamp::UNIX_EPOCH);
        let text = serde_json::json!(objects.unwrap()).to_string();
        assert!(text.contains("['1970-01-01T00:00:00Z', '192.0.2.11']"));
        assert!(!text.contains("param") && !text.contains("drainward-service"));
    }
}
