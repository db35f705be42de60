//! What `drainward manifest` prints.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::lab::{drainward, program, run};
use crate::support::assert_has;

fn manifest(args: &[&str]) -> String {
    run(drainward().arg("manifest").args(args))
}

fn object(args: &[&str]) -> Value {
    serde_saphyr::from_str(&manifest(args)).unwrap()
}

#[test]
fn deploy_has_what_the_command_prints() {
    for (kind, file) in [
        ("static-pod", "static-pod.yaml"),
        ("kubeadm-patch", "kube-apiserver-drainward+strategic.yaml"),
        ("kubeadm-patch --json", "kube-apiserver%drainward+json.yaml"),
        ("systemd", "drainward.service"),
        ("guard", "guard.yaml"),
        ("haproxy", "haproxy.cfg"),
        ("service-policy", "service-policy.yaml"),
    ] {
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("deploy")
            .join(file);
        let shipped = fs::read_to_string(path).unwrap();
        assert_eq!(
            shipped,
            manifest(&kind.split(' ').collect::<Vec<_>>()),
            "run: drainward manifest {kind} >deploy/{file}"
        );
    }
}

#[test]
fn a_privilege_comes_only_with_the_feature_that_needs_it() {
    for (args, host_pid, added) in [
        (
            &["--handoff=restart"][..],
            true,
            &["NET_ADMIN", "NET_RAW", "KILL"][..],
        ),
        (&["--handoff=reset"], false, &["NET_ADMIN", "NET_RAW"]),
        (&["--handoff=none", "--gate"], false, &["NET_ADMIN"]),
        (
            &["--handoff=none", "--listen=443"],
            false,
            &["NET_BIND_SERVICE"],
        ),
        (&["--handoff=none"], false, &[]),
    ] {
        let pod = object(&[&["static-pod"], args].concat());
        let (spec, agent) = (&pod["spec"], &pod["spec"]["containers"][0]);
        let security = &agent["securityContext"];
        let granted = security["capabilities"]["add"].as_array().cloned();
        assert_eq!(granted.unwrap_or_default(), added, "{args:?}");
        assert_eq!(spec["hostPID"] == true, host_pid, "{args:?}");
        assert_eq!(security["readOnlyRootFilesystem"], true);
        assert_eq!(agent["livenessProbe"]["httpGet"]["path"], "/livez");
        let volumes = spec["volumes"].as_array().unwrap().iter();
        let paths: Vec<_> = volumes.map(|volume| &volume["hostPath"]["path"]).collect();
        let expected = [
            "/var/lib/drainward",
            "/var/lib/drainward/bin",
            "/var/lib/kubelet/pki",
            "/etc/kubernetes/kubelet.conf",
        ];
        assert_eq!(json!(paths), json!(expected));

        let capabilities: Vec<_> = added.iter().map(|name| format!("CAP_{name}")).collect();
        let line = format!("\nCapabilityBoundingSet={}\n", capabilities.join(" "));
        assert_has(&manifest(&[&["systemd"], args].concat()), &[&line]);
    }
}

#[test]
fn the_monitors_timing_reaches_every_kind() {
    let slow = [
        "--check-interval=2m",
        "--check-timeout=1500ms",
        "--check-rise=1",
    ];
    let with = |kind| [&[kind], &slow[..]].concat();
    assert_eq!(
        object(&with("kubeadm-patch"))["spec"]["terminationGracePeriodSeconds"],
        210
    );
    assert_has(&manifest(&with("kubeadm-patch")), &["--grace-period=210s"]);
    let patch = drainward()
        .arg("manifest")
        .args(with("kubeadm-patch"))
        .output();
    let warning = String::from_utf8(patch.unwrap().stderr).unwrap();
    assert_has(&warning, &["kubeadm's 5 minutes", "drain --wait"]);
    assert_has(
        &manifest(&with("guard")),
        &["Seconds: 377", "--grace-period=377s"],
    );
    assert_has(
        &manifest(&with("haproxy")),
        &["inter 120s fall 3 rise 1", "timeout check 1500ms"],
    );
    assert_has(
        &manifest(&with("systemd")),
        &["--check-interval=2m", "--check-timeout=1s500ms"],
    );

    let folder = tempfile::tempdir().unwrap();
    for more in [
        &[
            "--peer=2001:db8::11,[2001:db8::12]:7000",
            "--withdrawn-status=404",
        ][..],
        &["--gate"],
    ] {
        let file = folder.path().join("haproxy.cfg");
        fs::write(&file, manifest(&[&with("haproxy"), more].concat())).unwrap();
        run(program("haproxy").args(["-c", "-f"]).arg(file));
    }
}

#[test]
fn the_hooks_grace_period_has_room_for_another_members_turn() {
    let monitor = [
        "--check-interval=5s",
        "--check-fall=3",
        "--check-rise=5",
        "--check-timeout=1s",
    ];
    let patch = object(&[&["kubeadm-patch"], &monitor[..]].concat());
    let (detection, restart, rise, margin) = (16, 60, 27, 15);
    let grace = (detection + restart + rise) + detection + margin;
    assert_eq!(patch["spec"]["terminationGracePeriodSeconds"], grace);
}

#[test]
fn only_signals_and_logind_take_the_agent_out_of_its_apparmor_profile() {
    let unconfined = json!({"type": "Unconfined"});
    for (flags, profile) in [
        (["--handoff=none", "--logind"], &unconfined),
        (["--handoff=restart", "--gate"], &unconfined),
        (["--handoff=reset", "--gate"], &Value::Null),
    ] {
        let pod = object(&[&["static-pod"], &flags[..]].concat());
        let agent = &pod["spec"]["containers"][0];
        assert_eq!(&agent["securityContext"]["appArmorProfile"], profile);
    }
}

#[test]
fn a_state_folder_is_refused_for_the_keys_that_it_holds_but_can_be_uninstalled() {
    let folder = tempfile::tempdir().unwrap();
    let flag = format!("--state-dir={}", folder.path().display());
    fs::write(folder.path().join("health.key"), "").unwrap();
    manifest(&["static-pod", &flag]);
    fs::write(folder.path().join("sa.key"), "").unwrap();
    let refusal = drainward()
        .args(["manifest", "static-pod", &flag])
        .output()
        .unwrap();
    assert_eq!(refusal.status.code(), Some(2));
    assert_has(&String::from_utf8_lossy(&refusal.stderr), &["sa.key"]);
    manifest(&["kubeadm-patch", "--undo", &flag]);
}

#[test]
fn a_users_text_stays_one_argument() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("settings.yaml");
    let settings = json!({"mark-annotation": ["a/b=x\"\nhostIPC: true #$(HOME) 50%"], "state-dir": "/s {t}, é"});
    fs::write(&file, settings.to_string()).unwrap();
    let given = [
        "--config",
        file.to_str().unwrap(),
        "--image",
        "example.test:5000/d@sha256:00",
    ];
    let pod = object(&[&["static-pod"], &given[..]].concat());
    let agent = &pod["spec"]["containers"][0];
    assert_eq!(agent["image"], given[3]);
    assert_eq!(
        agent["args"][1],
        "--mark-annotation=a/b=x\"\nhostIPC: true #$$(HOME) 50%"
    );
    assert_eq!(agent["volumeMounts"][0]["mountPath"], "/s {t}, é");
    let unit = manifest(&[&["systemd"], &given[..]].concat());
    assert_has(
        &unit,
        &[r#""--mark-annotation=a/b=x\"\U0000000ahostIPC: true #$$(HOME) 50%%""#],
    );
}

#[test]
fn what_has_no_place_on_a_node_is_refused() {
    for (args, words) in [
        (
            &["static-pod", "--kubeconfig=/etc/kubernetes/admin.conf"][..],
            "the kubelet's credential",
        ),
        (
            &["systemd", "--tls-cert=a", "--tls-key=pki/ca.key"],
            "control of the cluster",
        ),
        (
            &["static-pod", "--state-dir=/etc/kubernetes"],
            "contains /etc/kubernetes/pki",
        ),
        (
            &["systemd", "--state-dir=/etc/kubernetes/manifests/"],
            "a folder of its own",
        ),
        (&["guard", "--state-dir=/var/lib"], "a folder of its own"),
        (&["kubeadm-patch", "--state-dir=/"], "a folder of its own"),
        (&["static-pod", "--pod=a/b"], "for a sidecar"),
        (&["static-pod", "--state-dir=/a\nb"], "control character"),
        (&["static-pod", "--mark-label=a=b,c d"], "KEY=VALUE"),
        (&["guard", "--image=a b"], "an image's name"),
        (&["guard", "--undo"], "only kubeadm-patch"),
        (&["daemonset"], "static-pod, kubeadm-patch"),
    ] {
        let output = drainward().arg("manifest").args(args).output().unwrap();
        assert_eq!(
            (output.status.code(), output.stdout.len()),
            (Some(2), 0),
            "{args:?}"
        );
        assert_has(&String::from_utf8_lossy(&output.stderr), &[words]);
    }
}
