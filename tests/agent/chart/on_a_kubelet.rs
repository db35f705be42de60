//! Every part of the chart under a real kubelet, from `helm install` to `helm uninstall`.

use std::fs;

use serde_json::{Value, json};

use super::{CHART, file_of, helm};
use crate::cluster_api::stage::{Management, VERSIONS};
use crate::lab::{self, Cli, Kubeadm, drainward, run, wait_until};
use crate::support::assert_has;

const ADMIN: &str = "/etc/kubernetes/admin.conf";

#[test]
fn every_part_runs_is_upgraded_and_leaves_nothing() {
    lab::isolated_as_root(|| {
        let node = Kubeadm::prepare();
        node.init("");
        // In kube-proxy's place.
        node.host.nft(&format!(
            "table ip lab {{ chain pods {{ type nat hook prerouting priority -100;
                ip daddr 203.0.113.1 tcp dport 443 dnat to {}:6443; }}; }}",
            node.host.v4
        ));
        let management = Management {
            api: node.api().into(),
            version: "v1beta2",
            namespace: "default".into(),
        };
        management.serve(&VERSIONS);
        let rules = || node.host.run("nft", &["--stateless", "list ruleset"]);
        let before = rules();

        let member =
            json!([{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]);
        let values = file_of(&json!({
            "guard": {"members": 1},
            "controller": {"enabled": true, "replicas": 1},
            "webhook": {"enabled": true, "replicas": 1, "tolerations": member},
        }));
        let helm = |args: &[&str]| {
            let mut helm = helm();
            helm.env("KUBECONFIG", ADMIN)
                .args(["--namespace=kube-system", "--timeout=3m"]);
            run(helm.args(args))
        };
        helm(&[
            "install",
            "one",
            CHART,
            "--wait",
            "--values",
            values.to_str().unwrap(),
        ]);

        let cluster = || {
            Cli::spawn(drainward().args(["cluster", "--json", "--kubeconfig", ADMIN]))
                .wait()
                .stdout
        };
        let verdict: Value = serde_json::from_str(&cluster()).unwrap();
        assert_eq!(verdict["members"][0]["held"]["drain"], true, "{verdict:#}");
        let said = verdict.to_string();
        assert!(
            !said.contains("drainward install") && !said.contains("manifest cluster"),
            "{said}"
        );
        let may_leave = format!("--may-leave=cp1={}", node.host.v4);
        assert_has(&said, &[&may_leave.replacen('=', " ", 1)]);
        node.apply(&run(drainward().args([
            "manifest",
            "service-policy",
            &may_leave,
        ])));
        wait_until("Pods to be protected", || {
            !cluster().contains("--may-leave")
        });

        helm(&[
            "upgrade",
            "one",
            CHART,
            "--wait",
            "--reuse-values",
            "--set=agent.settings.hold-timeout=4m",
        ]);
        wait_until("the new agent", || {
            let status = lab::http::get((node.host.v4, lab::AGENT_PORT), "/status");
            status.is_ok_and(|(_, body)| body.contains(r#""4m""#))
        });
        assert_ne!(rules(), before);

        helm(&["uninstall", "one"]);
        assert_eq!(rules(), before);
        assert_eq!(fs::read_dir("/var/lib/drainward").unwrap().count(), 0);
        let annotations = node.kubectl(&["get", "nodes", "-o=jsonpath={..annotations}"]);
        assert!(!annotations.contains("drainward"), "{annotations}");
        wait_until("no object of the release", || {
            let kinds = "pods,daemonsets,deployments,jobs,serviceaccounts,secrets";
            !node
                .kubectl(&["get", kinds, "-A", "-o=name"])
                .contains("drainward")
        });
    });
}
