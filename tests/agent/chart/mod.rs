//! The Helm chart.

mod on_a_kubelet;
mod parity;
mod release;
mod values;

use std::process::Command;

use serde_json::{Value, json};

use crate::lab::{Cli, Outcome, program, scratch};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");

/// With none of the user's own settings or clusters.
fn helm() -> Command {
    let mut helm = program("helm");
    helm.env_clear().env("HOME", scratch("helm"));
    helm
}

fn file_of(values: &Value) -> std::path::PathBuf {
    let file = scratch("values").join("values.yaml");
    std::fs::write(&file, values.to_string()).unwrap();
    file
}

fn every_part() -> Value {
    json!({
        "controller": {"enabled": true},
        "webhook": {"enabled": true},
        "monitoring": {"podMonitor": true, "prometheusRule": true},
    })
}

fn template(namespace: &str, values: &Value) -> Outcome {
    let mut helm = helm();
    helm.args(["template", "one", CHART, "--namespace", namespace]);
    Cli::spawn(helm.arg("--values").arg(file_of(values))).wait()
}

#[track_caller]
fn render(namespace: &str, values: &Value) -> Vec<Value> {
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&template(namespace, values).ok()).unwrap();
    objects.retain(|object| object["metadata"]["annotations"]["helm.sh/hook"] != "post-delete");
    objects
}

#[track_caller]
fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    let is_it = |object: &&Value| object["kind"] == kind && object["metadata"]["name"] == name;
    let found = objects.iter().find(is_it);
    found.unwrap_or_else(|| panic!("there is no {kind} {name}"))
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

fn args(pod: &Value) -> Vec<&str> {
    let args = pod["containers"][0]["args"].as_array().unwrap();
    args.iter().map(|arg| arg.as_str().unwrap()).collect()
}
