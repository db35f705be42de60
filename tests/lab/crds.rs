//! Installs and upgrades `CustomResourceDefinitions`.

use serde_json::{Value, json};

use super::{Api, wait_until};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

/// Each version of a definition, and whether it is served.
fn versions(spec: &Value) -> impl Iterator<Item = (&str, bool)> {
    let all = spec["versions"].as_array().unwrap().iter();
    all.map(|one| (one["name"].as_str().unwrap(), one["served"] == true))
}

fn has(list: &Value, key: &str, value: &str) -> bool {
    (list.as_array()).is_some_and(|list| list.iter().any(|one| one[key] == value))
}

impl Api {
    /// Creates or changes a definition, and waits until a client would find it so. The apiserver
    /// updates a kind's objects and the two levels of discovery apart, in any order.
    #[track_caller]
    pub fn define(&self, crd: &Value) {
        let (name, spec) = (crd["metadata"]["name"].as_str().unwrap(), &crd["spec"]);
        let path = format!("{CRDS}/{name}");
        match self.find(&path) {
            Some(_) => self.patch(&path, &json!({"spec": spec})),
            None => self.create(CRDS, crd),
        };
        let (plural, group) = name.split_once('.').unwrap();
        for (version, is_served) in versions(spec) {
            let root = format!("/apis/{group}/{version}");
            wait_until(&format!("{root}/{plural}, served: {is_served}"), || {
                let objects = self.request("GET", &format!("{root}/{plural}"), &Value::Null);
                let kinds = self.find(&root);
                // Another kind of the group may still serve this version.
                objects.0 == if is_served { 200 } else { 404 }
                    && kinds.is_some() == self.lists(group, version)
                    && has(&kinds.unwrap_or_default()["resources"], "name", plural) == is_served
            });
        }
    }

    /// Serves a kind in only one of its versions.
    #[track_caller]
    pub fn serve_only(&self, name: &str, version: &str) {
        let mut crd = self.get(&format!("{CRDS}/{name}"));
        for one in crd["spec"]["versions"].as_array_mut().unwrap() {
            one["served"] = (one["name"] == version).into();
        }
        self.define(&crd);
    }

    fn lists(&self, group: &str, version: &str) -> bool {
        let all = self.get("/apis");
        let mut groups = all["groups"].as_array().unwrap().iter();
        groups.any(|one| one["name"] == group && has(&one["versions"], "version", version))
    }
}
