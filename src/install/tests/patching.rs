//! What the patch adds to the apiserver's manifest, and what it leaves alone.

use std::fs;
use std::time::Duration;

use serde_json::json;

use super::super::host::{APISERVER, ORIGINAL, PATCHES, STRATEGIC_PATCH};
use super::super::image::Image;
use super::super::manifest::Manifest;
use super::super::plan::{self, Step};
use super::super::settings;
use super::{KUBEADMS, Node, container, patched, with};
use crate::config::{Config, Span};
use crate::tools::manifest::shutdown_delay;

#[test]
fn the_delay_is_short_only_where_the_member_can_leave_the_service_first() {
    for (field, delay) in [
        ("image: mirror.example:5000/kube-apiserver:v1.34.3", "1s"),
        ("image: kube-apiserver:v1.29.15", "5s"),
        ("image: kube-apiserver@sha256:0", "5s"),
        (
            "image: kube-apiserver:v1.34.3\n    args: [--shutdown-delay-duration=3s]",
            "3s",
        ),
    ] {
        let text = patched(&with(field)).unwrap();
        assert!(
            Manifest::parse(&text)
                .unwrap()
                .arguments()
                .contains(&format!("--shutdown-delay-duration={delay}")),
            "{text}"
        );
    }
}

#[test]
fn the_long_delay_leaves_a_second_to_refuse_the_nodes_proxies() {
    let delay = |node_proxies| {
        let config = Config {
            node_proxies,
            ..Config::default()
        };
        shutdown_delay(&config, false)
    };
    assert_eq!([false, true].map(delay), [5, 6].map(Duration::from_secs));
}

/// As the strategic patch leaves it, and so as 0.2.0 did.
pub const STRATEGIC: &str = "apiVersion: v1
kind: Pod
metadata:
  creationTimestamp: null
  labels: {on: 'no', number: '010'}
  name: kube-apiserver
spec:
  containers:
  - args:
    - --shutdown-watch-termination-grace-period=5s
    - --shutdown-delay-duration=5s
    command:
    - kube-apiserver
    - --advertise-address=192.0.2.11
    - --secure-port=6443
    lifecycle:
      preStop:
        exec:
          command: [/var/lib/drainward/bin/drainward, prestop, --grace-period=197s, --state-dir=/var/lib/drainward]
    name: kube-apiserver
    volumeMounts:
    - {mountPath: /var/lib/drainward, name: drainward, readOnly: true}
    - {mountPath: /etc/ssl/certs, name: ca-certs}
  terminationGracePeriodSeconds: 197
  volumes:
  - {hostPath: {path: /var/lib/drainward, type: DirectoryOrCreate}, name: drainward}
  - {hostPath: {path: /etc/ssl/certs}, name: ca-certs}
status: {}
";

#[test]
fn the_strategic_patch_needs_no_restart_and_comes_out() {
    let mut node = Node::with(&[(APISERVER, STRATEGIC), (STRATEGIC_PATCH, "spec: {}")]);
    assert!(!node.install(&[]).contains("restart"));
    assert!(!node.host.has(STRATEGIC_PATCH) && node.host.patch().exists());
    let present = node.apiserver().unwrap();
    assert_eq!(present.unpatched(Some(KUBEADMS)).unwrap(), KUBEADMS);
    assert_eq!(
        present.unpatched(None).unwrap(),
        KUBEADMS.split_once('\n').unwrap().1
    );
}

#[test]
fn an_upgrade_brings_back_the_comments_that_the_last_release_dropped_and_keeps_newer_ones() {
    let node = Node::with(&[(ORIGINAL, KUBEADMS)]);
    let commented = format!(
        "{STRATEGIC}# Newer.
"
    );
    for (text, comment) in [(STRATEGIC, "# The operator's"), (&commented, "# Newer.")] {
        let present = Manifest::parse(text).unwrap();
        let additions = plan::additions(&Config::default(), Some(&present), true);
        let upgraded = super::super::patched(&node.host, &present, &additions).unwrap();
        let removed = Manifest::parse(&upgraded)
            .unwrap()
            .unpatched(Some(KUBEADMS));
        assert!(upgraded.contains(comment) && removed.unwrap().contains(comment));
    }
}

#[test]
fn the_operators_longer_settings_stay_in_the_manifest_and_in_kubeadms_patch() {
    let watches = "--shutdown-watch-termination-grace-period=25s";
    let text = with(&format!(
        "args: [{watches}, --shutdown-delay-duration, 70s]"
    ))
    .replace(
        "  volumes:",
        "  terminationGracePeriodSeconds: 600\n  volumes:",
    );
    let new = patched(&text).unwrap();
    assert!(
        new.contains("Seconds: 600\n") && new.matches("--shutdown-").count() == 2,
        "{new}"
    );
    let mut node = Node::with(&[(APISERVER, &text)]);
    node.install(&[]);
    let patch = fs::read_to_string(node.host.patch()).unwrap();
    assert!(
        patch.contains(watches) && patch.contains("duration=70s"),
        "{patch}"
    );

    // A line of ours that the operator has raised is the operator's.
    let raised = patched(KUBEADMS).unwrap().replace(
        "- --shutdown-watch-termination-grace-period=5s",
        &format!("- {watches}"),
    );
    assert_eq!(patched(&raised).unwrap(), raised);
    assert!(
        Manifest::parse(&raised)
            .unwrap()
            .unpatched(Some(KUBEADMS))
            .unwrap()
            .contains(watches)
    );
}

#[test]
fn in_kubeadms_patch_our_flags_go_first_unless_that_would_lose_a_setting() {
    let places = |files: &[(&str, &str)]| {
        let mut node = Node::with(files);
        node.install(&[]);
        let patch = fs::read_to_string(node.host.patch()).unwrap();
        let places = patch.split("/command/").skip(1);
        places.map(|rest| &rest[..1]).collect::<String>()
    };
    assert_eq!(places(&[]), "11");
    let short = with("args: [--shutdown-delay-duration=1s]");
    assert_eq!(places(&[(APISERVER, &short)]), "1-");
    let other = format!("{PATCHES}/kube-apiserver+json.yaml");
    for (place, expected) in [("-", "11"), ("3", "--")] {
        let patch = format!("[{{op: add, path: /spec/containers/0/command/{place}, value: a}}]");
        assert_eq!(places(&[(&other, &patch)]), expected);
    }
}

#[test]
fn a_node_that_joined_with_the_long_delay_keeps_it_until_it_gets_the_right_to_leave() {
    let mut node = Node::with(&[]);
    node.install(&[]);
    let made = patched(KUBEADMS).unwrap();
    let image = "    image: kube-apiserver:v1.34.3\n    volumeMounts:";
    node.write(APISERVER, &made.replace("    volumeMounts:", image));
    node.running.agent_is_current = Some(true);
    assert_eq!(node.plan(&[]), Ok(vec![]));
    node.image = Image::of(b"another build".into()).unwrap();
    let upgrade = node.plan(&[]).unwrap();
    assert!(plan::grant_the_right(&upgrade) && upgrade.contains(&Step::PatchApiserver));
}

#[test]
fn a_changed_setting_changes_our_lines_either_way() {
    let first = patched(KUBEADMS).unwrap();
    let with_margin = |text: &str, seconds| {
        let config = Config {
            service_margin: Span(Duration::from_secs(seconds)),
            ..Config::default()
        };
        let present = Manifest::parse(text).unwrap();
        present
            .patched(&plan::additions(&config, Some(&present), true))
            .unwrap()
            .unwrap()
    };
    let longer = with_margin(&first, 9);
    assert_eq!(longer, first.replace("duration=5s", "duration=9s"));
    assert_eq!(with_margin(&longer, 5), first);
}

#[test]
fn a_list_that_an_alias_shares_is_refused() {
    let shared = KUBEADMS
        .replace("  - command:", "  - command: &words")
        .replace(
            "  volumes:",
            "  - {name: twin, command: *words}\n  volumes:",
        );
    assert!(patched(&shared).unwrap_err().contains("aliases"));
}

#[test]
fn the_manifest_decides_the_address_and_the_hook() {
    let text = KUBEADMS.replace(
        "--secure-port=6443",
        "--secure-port=443\n    - --bind-address=2001:db8::1",
    );
    let mut config = Config::default();
    settings::follow(&mut config, &Manifest::parse(&text).unwrap());
    assert_eq!(config.apiserver.to_string(), "https://[2001:db8::1]:443");

    let foreign = with("lifecycle: {preStop: {sleep: {seconds: 9}}}");
    assert!(patched(&foreign).unwrap_err().contains("not drainward's"));
    let rootless = |text: &str| {
        text.replace(
            "  volumes:",
            "  securityContext: {runAsUser: 1}\n  volumes:",
        )
    };
    assert_eq!(
        container(&patched(&rootless(KUBEADMS)).unwrap())["lifecycle"],
        json!(null)
    );
    let kept = container(&patched(&rootless(&foreign)).unwrap());
    assert_eq!(
        kept["lifecycle"]["preStop"],
        json!({"sleep": {"seconds": 9}})
    );
}
