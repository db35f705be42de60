//! Where the API has an object that is given as JSON.

use kube::core::{ApiResource, GroupVersionKind};
use serde_json::Value;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The path of the collection in which to create it.
pub fn collection(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version == "v1" { "api" } else { "apis" };
    let kind = GroupVersionKind::gvk("", "", text(&object["kind"]));
    let plural = ApiResource::from_gvk(&kind).plural;
    match text(&object["metadata"]["namespace"]) {
        "" => format!("/{root}/{version}/{plural}"),
        namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    }
}

pub fn path(object: &Value) -> String {
    let name = text(&object["metadata"]["name"]);
    format!("{}/{name}", collection(object))
}
