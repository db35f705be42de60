//! What the values do, and which are refused.

use serde_json::{Value, json};

use super::{CHART, args, every_part, file_of, find, helm, pod, render, template};
use crate::lab::{self, run};
use crate::support::assert_has;

#[test]
fn a_typo_or_a_harmful_value_is_refused_by_name() {
    lab::isolated(|| {
        let setting = |key: &str, value: Value| json!({"agent": {"settings": {key: value}}});
        let no_selector = json!({"node-role.kubernetes.io/control-plane": null});
        for (values, words) in [
            (json!({"webhok": {"enabled": true}}), "webhok"),
            (json!({"controller": {"enable": true}}), "enable"),
            (
                json!({"webhook": {"holdTimeout": "5m\nhostPID: true"}}),
                "holdTimeout",
            ),
            (
                json!({"agent": {"nodeSelector": no_selector}}),
                "nodeSelector",
            ),
            (
                json!({"guard": {"extraTolerations": [{"operator": "Exists"}]}}),
                "cordon",
            ),
            (setting("check-intervall", "1s".into()), "check-intervall"),
            (setting("check-interval", 10.into()), "check-interval"),
            (
                setting("state-dir", "/etc/kubernetes".into()),
                "contains /etc/kubernetes/pki",
            ),
            (setting("gate", "false".into()), "gate"),
            (setting("mark-label", json!(["a=b,c"])), "mark-label"),
            (
                setting("kubeconfig", "/etc/kubernetes/admin.conf".into()),
                "kubeconfig",
            ),
        ] {
            let refusal = template("default", &values);
            assert_eq!(refusal.code, Some(1), "{values}");
            assert_has(&refusal.stderr, &[words]);
        }
    });
}

#[test]
fn values_reach_their_objects_as_they_were_written() {
    lab::isolated(|| {
        let odd = json!({"a": "yes", "b": "1", "c": "x: \"y\"\n# z"});
        let taint = json!({"key": "etcd", "operator": "Exists"});
        let values = json!({
            "image": {"repository": "registry.example:5000/d", "tag": "1.0", "pullSecrets": ["true"]},
            "guard": {"members": 5, "extraTolerations": [taint]},
            "controller": {"enabled": true, "watchNamespace": "123", "nodeSelector": odd, "logFormat": "json"},
            "webhook": {"enabled": true, "hold": "all", "logLevel": "debug", "tolerations": [taint]},
        });
        let chart = render("456", &values);
        let agent = find(&chart, "DaemonSet", "drainward");
        let [guard, controller, webhook] = ["guard", "controller", "webhook"]
            .map(|part| find(&chart, "Deployment", &format!("drainward-{part}")));
        for workload in [agent, guard, controller, webhook] {
            assert_eq!(workload["metadata"]["namespace"], "456");
            assert_eq!(pod(workload)["imagePullSecrets"], json!([{"name": "true"}]));
            assert_eq!(
                pod(workload)["containers"][0]["image"],
                "registry.example:5000/d:1.0"
            );
        }
        assert_eq!(guard["spec"]["replicas"], 5);
        assert_eq!(pod(guard)["tolerations"][1], taint);
        assert_eq!(pod(webhook)["tolerations"][0], taint);
        assert!(args(pod(webhook)).contains(&"--hold=all"));
        assert!(args(pod(webhook)).contains(&"--log-level=debug"));
        assert_eq!(pod(controller)["nodeSelector"], odd);
        assert!(args(pod(controller)).ends_with(&["--namespace=123", "--log-format=json"]));

        let binding = find(&chart, "RoleBinding", "drainward-controller-machines");
        assert_eq!(binding["metadata"]["namespace"], "123");
        let wide = chart
            .iter()
            .filter(|one| one["kind"] == "ClusterRoleBinding");
        let wide: Vec<_> = wide.map(|one| &one["roleRef"]["name"]).collect();
        assert_eq!(wide, ["drainward-webhook"]);
    });
}

#[test]
fn a_users_node_selector_narrows_or_replaces_the_control_plane_label() {
    lab::isolated(|| {
        let label = "node-role.kubernetes.io/control-plane";
        for (given, selector, needs_label) in [
            (json!({"a": "b"}), json!({"a": "b"}), true),
            (json!({"a": "b", label: null}), json!({"a": "b"}), false),
            (json!({label: "true"}), json!({label: "true"}), false),
        ] {
            let chart = render("default", &json!({"agent": {"nodeSelector": given}}));
            assert_eq!(chart.len(), 2);
            for pod in chart.iter().map(pod) {
                assert_eq!(pod["nodeSelector"], selector);
                assert_eq!(pod["affinity"].to_string().contains(label), needs_label);
            }
        }
    });
}

#[test]
fn each_part_that_runs_has_its_monitor_and_its_rules_and_no_other_has() {
    lab::isolated(|| {
        run(helm()
            .args(["lint", "--strict", CHART, "--values"])
            .arg(file_of(&every_part())));
        let chart = render("default", &every_part());
        for (kind, name, file) in [
            ("DaemonSet", "drainward", "agent"),
            ("Deployment", "drainward-controller", "controller"),
            ("Deployment", "drainward-webhook", "webhook"),
        ] {
            let (workload, monitor) = (
                find(&chart, kind, name),
                &find(&chart, "PodMonitor", name)["spec"],
            );
            let labels = &workload["spec"]["template"]["metadata"]["labels"];
            let job = monitor["jobLabel"].as_str().unwrap();
            assert_eq!(labels[job], name);
            assert_eq!(monitor["selector"]["matchLabels"], json!({job: name}));
            let port = &pod(workload)["containers"][0]["ports"][0]["name"];
            assert_eq!(monitor["podMetricsEndpoints"][0]["port"], *port);
            let rules = std::fs::read_to_string(format!("{CHART}/rules/{file}.yaml")).unwrap();
            let rules: Value = serde_saphyr::from_str(&rules).unwrap();
            assert_eq!(find(&chart, "PrometheusRule", name)["spec"], rules);
        }

        let monitoring = json!({
            "podMonitor": true, "prometheusRule": true, "staticPods": true,
            "labels": {"release": "mine"}, "runbookBase": "https://git.example/drainward/",
        });
        let off = json!({"enabled": false});
        let chart = render(
            "other",
            &json!({"agent": off, "guard": off, "monitoring": monitoring}),
        );
        assert_eq!(chart.len(), 2);
        let [monitor, rules] =
            ["PodMonitor", "PrometheusRule"].map(|kind| find(&chart, kind, "drainward"));
        assert_eq!(
            monitor["spec"]["namespaceSelector"]["matchNames"][0],
            "kube-system"
        );
        assert_eq!(rules["metadata"]["labels"]["release"], "mine");
        assert_has(
            &rules.to_string(),
            &["\"https://git.example/drainward/docs/troubleshooting.md#drainwardblind\""],
        );
    });
}
