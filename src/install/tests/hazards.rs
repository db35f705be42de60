//! What `install` says of a host before it asks.

use std::net::TcpListener;

use serde_json::json;

use super::super::hazards::Hazards;
use super::super::host::{APISERVER, MANIFESTS};
use super::super::manifest::Manifest;
use super::{KUBEADMS, Node, with};
use crate::config::Config;

fn said(look: impl FnOnce(&mut Hazards)) -> String {
    let mut hazards = Hazards::default();
    look(&mut hazards);
    let refusal = hazards.check().err().map(|why| format!("refused: {why}"));
    refusal.unwrap_or(hazards.notes.join("\n"))
}

#[test]
fn a_copy_of_a_manifest_or_a_kubelet_that_would_not_run_the_agent_is_refused() {
    let copy = |name| format!("{MANIFESTS}/{name}");
    let kubelet = || "/var/lib/kubelet/config.yaml".to_owned();
    let listed = "imagePullCredentialsVerificationPolicy: NeverVerifyAllowlistedImages\n";
    let allowed = format!("{listed}preloadedImagesVerificationAllowlist: [localhost/*]");
    for (path, text, words) in [
        (
            copy("kube-apiserver.yaml.bak"),
            KUBEADMS,
            "kube-apiserver.yaml.bak",
        ),
        (
            copy("old"),
            r#"{"metadata": {"name": "drainward"}}"#,
            "manifests/old",
        ),
        (copy(".kube-apiserver.yaml.swp"), KUBEADMS, ""),
        (copy("backup/kube-apiserver.yaml"), KUBEADMS, ""),
        (copy("etcd.yaml"), "metadata: {name: etcd}", ""),
        (copy("notes"), "[", ""),
        (kubelet(), "staticPodPath: /etc/kubernetes/manifests/", ""),
        (kubelet(), "staticPodPath: /etc/kubelet.d", "/etc/kubelet.d"),
        (
            kubelet(),
            "imagePullCredentialsVerificationPolicy: AlwaysVerify",
            "registry",
        ),
        (kubelet(), listed, "add localhost/drainward"),
        (kubelet(), &allowed, ""),
    ] {
        let node = Node::with(&[(APISERVER, KUBEADMS), (&path, text)]);
        let said = said(|all| all.look_at_files(&node.host, &Config::default()));
        assert!(said.contains(words), "{path}: {said}");
        assert_eq!(
            said.starts_with("refused"),
            !words.is_empty(),
            "{path}: {said}"
        );
    }
}

#[test]
fn a_port_that_is_taken_is_refused() {
    let squatter = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = Config {
        listen: squatter.local_addr().unwrap().to_string().parse().unwrap(),
        ..Config::default()
    };
    assert!(said(|all| all.look_at_ports(&config)).contains("is taken"));
}

#[test]
fn what_the_apiservers_flags_will_cause_is_told() {
    let watches = "--shutdown-watch-termination-grace-period";
    let said = |field: &str, running: Option<&[String]>| {
        let manifest = Manifest::parse(&with(field)).unwrap();
        said(|all| all.look_at_apiserver(&Config::default(), &manifest, running))
    };
    assert_eq!(said("args: [--v=2]", None), "");
    for (field, words) in [
        (format!("args: [{watches}=25s]"), "25s is longer than needed, and stays"),
        (format!("args: [{watches}=1s]"), "raises it to 5s"),
        ("args: [--enable-admission-plugins, 'A,AlwaysPullImages', --enable-admission-plugins=B]".into(), "its --image"),
        ("args: [-c, 'exec kube-apiserver --v=2']".into(), "refused"),
        ("securityContext: {runAsUser: 1}".into(), "no preStop hook"),
    ] {
        assert!(said(&field, None).contains(words), "{field}");
    }
    let running = Manifest::parse(KUBEADMS).unwrap().arguments();
    assert!(said("args: [--v=2]", Some(&running)).contains("other flags"));
    assert!(!said("args: ['--v=$(V)']", Some(&running)).contains("other flags"));
}

#[test]
fn a_cordon_is_told_and_a_cordon_of_every_member_is_refused() {
    let said = |config: &Config, cordons: &[bool]| {
        let node = |(number, is_cordoned)| {
            let node = json!({"metadata": {"name": format!("cp{number}")}, "spec": {"unschedulable": is_cordoned}});
            serde_json::from_value(node).unwrap()
        };
        let nodes: Vec<_> = (1..).zip(cordons).map(node).collect();
        said(|all| all.look_at_nodes(config, "cp1", &nodes))
    };
    let usual = &Config::default();
    assert_eq!(said(usual, &[false, true, true]), "");
    assert_eq!(said(usual, &[true]), "");
    assert!(said(usual, &[true, false]).starts_with("This Node is cordoned"));
    let refusal = said(usual, &[true; 3]);
    assert!(refusal.starts_with("refused") && refusal.contains("--mark-cordon=false"));
    let mended = Config {
        mark_cordon: false,
        ..Config::default()
    };
    assert_eq!(said(&mended, &[true; 3]), "");
}
