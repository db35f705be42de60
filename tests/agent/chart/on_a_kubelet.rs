//! Every part of the chart under a real kubelet, from `helm install` to `helm uninstall`.

use std::fs;

use serde_json::json;

use super::{CHART, file_of, helm};
use crate::cluster_api::stage::{Management, VERSIONS};
use crate::install::site::Site;
use crate::lab::{self, BALANCER_V4, Kubeadm, SecondMember, run, wait_until};
use crate::support::assert_has;

fn release(args: &[&str]) {
    let mut helm = helm();
    helm.env("KUBECONFIG", "/etc/kubernetes/admin.conf");
    run(helm
        .args(["--namespace=kube-system", "--timeout=3m"])
        .args(args));
}

fn install(site: &Site) {
    let node = &site.node;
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
    node.runtime.import(&Kubeadm::image());
    let member = json!([{"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}]);
    let monitor = json!({"check-interval": "1s", "check-rise": 2, "check-timeout": "2s"});
    let values = file_of(&json!({
        "agent": {"settings": monitor},
        "guard": {"members": 1},
        "controller": {"enabled": true, "replicas": 1},
        "webhook": {"enabled": true, "replicas": 1, "tolerations": member},
    }));
    release(&[
        "install",
        "one",
        CHART,
        "--wait",
        "--values",
        values.to_str().unwrap(),
    ]);
}

fn the_cluster_is_protected_with_no_other_step(site: &Site) {
    site.wait_whole();
    let program = lab::drainward().get_program().display().to_string();
    let said = site.attempt(&format!("'{program}' cluster --wait")).ok();
    assert_has(&said, &["drain", "The cluster is protected"]);
    assert!(!said.contains("drainward install"), "{said}");

    let may = |user: &str| {
        let check =
            format!("kubectl auth can-i patch endpoints/kubernetes --as=system:node:{user}");
        site.attempt(&check).success()
    };
    assert!(may("cp1") && !may("worker"));
}

fn upgrade(site: &Site) {
    let image = concat!("localhost/drainward:", env!("CARGO_PKG_VERSION"));
    let tag = format!("ctr -n k8s.io images tag {image} localhost/drainward:next");
    site.attempt(&tag).ok();
    let args = ["--wait", "--reuse-values", "--set=image.tag=next"];
    release(&[&["upgrade", "one", CHART], &args[..]].concat());
    wait_until("a new Pod of each part, and no other", || {
        let pods = site.node.kubectl(&[
            "get",
            "pods",
            "--namespace=kube-system",
            "--selector=app.kubernetes.io/instance=one",
            "--output=jsonpath={range .items[*]}{.spec.containers[0].image} {.status.containerStatuses[0].ready},{end}",
        ]);
        pods == "localhost/drainward:next true,".repeat(4)
    });
    site.wait_whole();
}

#[test]
fn every_part_runs_and_is_upgraded_and_removed_with_nothing_lost_or_left() {
    lab::isolated_as_root(|| {
        let site = Site::prepare(true, &[]);
        let node = &site.node;
        node.init_at(BALANCER_V4, "");
        let _second = SecondMember::join(&site.settings);
        let has_gate = || node.host.run("nft", &["list tables"]).contains("drainward");
        install(&site);
        the_cluster_is_protected_with_no_other_step(&site);
        site.loses_nothing("upgrading and uninstalling", || {
            upgrade(&site);
            assert!(has_gate());
            release(&["uninstall", "one"]);
        });

        assert!(!has_gate() && site.in_pool("cp1"));
        assert_eq!(fs::read_dir("/var/lib/drainward").unwrap().count(), 0);
        let annotations = node.kubectl(&["get", "nodes", "-o=jsonpath={..annotations}"]);
        assert!(!annotations.contains("drainward"), "{annotations}");
        wait_until("no object of the release", || {
            let kinds = "pods,daemonsets,deployments,jobs,serviceaccounts,secrets,services,leases,\
                         poddisruptionbudgets,roles,rolebindings,clusterroles,clusterrolebindings,\
                         validatingwebhookconfigurations,validatingadmissionpolicies";
            !(node.kubectl(&["get", kinds, "-A", "-o=name"])).contains("drainward")
        });
    });
}
