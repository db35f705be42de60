//! The chart grants what `drainward manifest` and deploy/ grant, and no more.

use serde_json::{Value, json};

use super::{args, file_of, find, pod, render};
use crate::lab::{self, drainward, run};

/// Leaves out what must differ: the release's label, and the webhook's keys.
fn common(value: &Value) -> Value {
    match value {
        Value::Object(fields) => (fields.iter())
            .filter(|(key, _)| !["app.kubernetes.io/instance", "caBundle"].contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), common(value)))
            .collect(),
        Value::Array(items) => items.iter().map(common).collect(),
        Value::String(path) if path.starts_with("/admit/") => "/admit/TOKEN".into(),
        other => other.clone(),
    }
}

#[track_caller]
fn assert_same(chart: &[Value], shipped: &Value) {
    let (kind, name) = (&shipped["kind"], &shipped["metadata"]["name"]);
    let ours = find(chart, kind.as_str().unwrap(), name.as_str().unwrap());
    let [ours, shipped] = [ours, shipped].map(common).map(|mut object| {
        object["metadata"]["labels"].take();
        object
    });
    assert_eq!(ours, shipped);
}

fn manifest(kind: &str, flags: &[impl AsRef<std::ffi::OsStr>]) -> Value {
    serde_saphyr::from_str(&run(drainward().args(["manifest", kind]).args(flags))).unwrap()
}

#[test]
fn the_agent_and_the_guard_are_those_of_drainward_manifest() {
    lab::isolated(|| {
        for settings in [
            json!({"gate": true}),
            json!({"gate": true, "handoff": "none", "hold-timeout": "1h1m1s"}),
            json!({"gate": false, "handoff": "reset", "mark-cordon": false, "min-peers": 0}),
            json!({"gate": false, "handoff": "none", "check-interval": "2m1ms", "check-fall": 4}),
            json!({"gate": false, "handoff": "none", "tcp-listen": 444, "logind": true}),
            json!({
                "gate": false, "listen": 443, "agent-check-listen": 444, "state-dir": "/srv/state",
                "checker": ["192.0.2.0/28", "2001:db8::1"],
                "mark-annotation": ["a.example/b=\"x\": {y} # $(HOME) \\"],
            }),
        ] {
            let chart = render("kube-system", &json!({"agent": {"settings": settings}}));
            assert_eq!(chart.len(), 2);
            let config = [format!("--config={}", file_of(&settings).display())];
            assert_same(&chart, &manifest("guard", &config));

            let mut ours = pod(find(&chart, "DaemonSet", "drainward")).clone();
            let mut theirs = manifest("static-pod", &config)["spec"].take();
            // The chart also writes flags that are at their default, so the program compares them.
            let flags = args(&ours).into_iter().skip(1);
            let flags: Vec<_> = flags.map(as_a_kubelet_passes_it).collect();
            assert_eq!(manifest("static-pod", &flags)["spec"], theirs);
            assert_eq!(args(&ours)[0], "run");
            ours["containers"][0]["args"] = theirs["containers"][0]["args"].clone();

            theirs.as_object_mut().unwrap().remove("priority");
            theirs["automountServiceAccountToken"] = false.into();
            let member =
                json!({"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"});
            let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [member]}]});
            theirs["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                terms;
            theirs["tolerations"] = json!([{"operator": "Exists"}]);
            assert_eq!(ours, theirs, "{settings}");
        }
    });
}

fn as_a_kubelet_passes_it(arg: &str) -> String {
    assert!(!arg.replace("$$", "").contains("$("), "{arg} is expanded");
    arg.replace("$$", "$")
}

#[test]
fn the_controller_and_the_webhook_are_those_of_deploy() {
    lab::isolated(|| {
        let controller = [
            include_str!("../../../deploy/controller-rbac.yaml"),
            include_str!("../../../deploy/controller.yaml"),
        ];
        let webhook = include_str!("../../../deploy/webhook.yaml");
        for (part, namespace, text) in [
            ("controller", "drainward-system", controller.join("---\n")),
            ("webhook", "drainward", webhook.into()),
        ] {
            let off = json!({"enabled": false});
            let values = json!({"agent": off, "guard": off, part: {"enabled": true}});
            let mut chart = render(namespace, &values);
            chart.retain(|object| object["kind"] != "Secret" && object["kind"] != "Job");
            let mut shipped: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
            shipped.retain(|object| object["kind"] != "Namespace");
            assert_eq!(chart.len(), shipped.len());
            for object in &shipped {
                assert_same(&chart, object);
            }
        }
    });
}

#[test]
fn the_chart_knows_every_setting_but_a_sidecars_one_members_and_those_that_name_a_file() {
    let keys = |schema: &str, pointer: &str| {
        let schema: Value = serde_json::from_str(schema).unwrap();
        let settings = schema.pointer(pointer).unwrap().as_object().unwrap();
        settings
            .keys()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
    };
    let program = keys(&run(drainward().args(["config", "schema"])), "/properties");
    let chart = keys(
        include_str!("../../../deploy/chart/values.schema.json"),
        "/properties/agent/properties/settings/properties",
    );
    let left_out: Vec<_> = program
        .symmetric_difference(&chart)
        .map(String::as_str)
        .collect();
    assert_eq!(
        left_out.join(" "),
        "ca-cert client-cert client-key kubeconfig node-name pod tls-cert tls-key"
    );
}
