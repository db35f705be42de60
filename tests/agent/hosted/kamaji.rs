//! The Kamaji recipe against Kamaji's own schema. Its controller is not run.

use std::path::PathBuf;

use serde_json::Value;

use super::kubectl::{Kubectl, object_in};
use crate::lab::{self, Lab, wait_until};
use crate::support::assert_has;

pub fn recipe(kind: &str) -> Value {
    object_in(include_str!("../../../deploy/kamaji.yaml"), kind)
}

#[test]
fn the_recipe_passes_strict_validation_against_the_published_schema() {
    let Some(folder) = std::env::var_os("DRAINWARD_TEST_CRDS").filter(|name| !name.is_empty())
    else {
        println!("could not validate against the published schema: DRAINWARD_TEST_CRDS is not set");
        return;
    };
    lab::isolated(|| {
        let lab = Lab::start();
        let kubectl = Kubectl::of(&lab);
        let schema = PathBuf::from(folder).join("kamaji-tenantcontrolplanes.yaml");
        kubectl.run(&format!("create -f {}", schema.display())).ok();
        kubectl.run("create namespace tenant-a").ok();
        wait_until("the kind to be served", || {
            kubectl.run("get tenantcontrolplanes").success()
        });
        kubectl
            .run("create --validate=strict -f deploy/kamaji.yaml")
            .ok();

        // The same check refuses a field that Kamaji lacks, which is why the hook is a patch.
        let mut wrong = recipe("TenantControlPlane");
        wrong["spec"]["controlPlane"]["deployment"]["terminationGracePeriodSeconds"] = 60.into();
        let refused = kubectl.with_file("create --validate=strict -f", &wrong);
        assert_has(
            &refused.stderr,
            &["unknown field", "terminationGracePeriodSeconds"],
        );
    });
}

#[test]
fn the_recipe_mounts_no_key() {
    let control_plane = recipe("TenantControlPlane");
    let deployment = &control_plane["spec"]["controlPlane"]["deployment"];
    let list = |value: &Value| value.as_array().unwrap().clone();
    let volumes = list(&deployment["additionalVolumes"]);
    let containers = ["additionalContainers", "additionalInitContainers"];
    let containers = containers.iter().flat_map(|key| list(&deployment[key]));
    let mut keys = Vec::new();
    for mount in containers.flat_map(|container| list(&container["volumeMounts"])) {
        let volume = volumes
            .iter()
            .find(|volume| volume["name"] == mount["name"]);
        let volume = volume.expect("Kamaji's own volumes hold keys");
        assert!(!volume["projected"].to_string().contains("secret"));
        if volume["secret"].is_object() {
            keys.extend(
                list(&volume["secret"]["items"])
                    .iter()
                    .map(|item| item["key"].clone()),
            );
        }
    }
    assert_eq!(keys, ["ca.crt"]);
}
