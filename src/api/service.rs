//! The two objects that list the members of the `kubernetes` Service.

use std::net::IpAddr;

use serde_json::{Value, json};

/// kube-proxy reads this one.
pub const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
/// The apiservers write this one, and then copy it to the slice.
pub const ENDPOINTS: &str = "/api/v1/namespaces/default/endpoints/kubernetes";
/// The order in which to remove a member. One that the Endpoints lack has then left both.
pub const LISTS: [&str; 2] = [SLICE, ENDPOINTS];

/// The merge patch that removes `ip` from either object. `None` if it is not listed, or is the last.
pub fn without(object: &Value, ip: IpAddr) -> Option<Value> {
    let (field, list, address) = match object.get("subsets") {
        Some(_) => ("subsets", "/0/addresses", "/ip"),
        None => ("endpoints", "", "/addresses/0"),
    };
    let mut changed = object[field].clone();
    let list = changed.pointer_mut(list)?.as_array_mut()?;
    let before = list.len();
    list.retain(|one| one.pointer(address) != Some(&json!(ip)));
    // With the version, two members that leave at once cannot empty it.
    let version = &object["metadata"]["resourceVersion"];
    ((1..before).contains(&list.len()))
        .then(|| json!({"metadata": {"resourceVersion": version}, field: changed}))
}
