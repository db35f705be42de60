//! The configuration file, variables and flags.

use std::fs;

use serde_json::{Value, json};

use crate::lab::{self, Lab, Outcome, drainward};
use crate::support::assert_has;

fn check(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("c.yaml"), text).unwrap();
    let mut command = drainward();
    command
        .current_dir(&folder)
        .args(["config", "check", "./c.yaml"]);
    let output = command.envs(variables.iter().copied()).output().unwrap();
    Outcome {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

fn effective(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Value {
    serde_saphyr::from_str(&check(text, variables).ok()).unwrap()
}

#[test]
fn the_example_shows_every_key_with_its_default_and_the_schema_is_current() {
    let example = include_str!("../../config/drainward.yaml");
    let defaults = effective("", &[]);
    assert_eq!(effective(example, &[]), defaults);
    assert_eq!(
        effective(check(example, &[]).ok(), &[]),
        defaults,
        "the output is a valid file"
    );
    for key in defaults.as_object().unwrap().keys() {
        assert!(example.contains(&format!("{key}: ")), "{key}");
    }
    let schema = drainward()
        .args(["config", "schema"])
        .output()
        .unwrap()
        .stdout;
    let fix = "cargo run -- config schema > config/drainward.schema.json";
    assert!(
        schema == include_bytes!("../../config/drainward.schema.json"),
        "run: {fix}"
    );
}

#[test]
fn ordinary_variants_of_a_file_read_the_same() {
    let plain = "listen: 6441\ncheck-fall: 2\ngate: true\nchecker: [192.0.2.1]\nkubeconfig: k\n";
    let expected = effective(plain, &[]);
    assert_eq!(expected["listen"], ":6441");
    assert_eq!(expected["checker"], json!(["192.0.2.1/32"]));
    assert_eq!(expected["kubeconfig"], "./k");
    let utf16 = format!("\u{feff}{plain}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let json =
        r#"{"listen":6441,"check-fall":2,"gate":true,"checker":["192.0.2.1"],"kubeconfig":"k"}"#;
    for variant in [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into_bytes(),
        format!("---\n# a comment\n{plain}peer:\nnode-name:\n...\n").into_bytes(),
        plain
            .replace("6441", "'6441'")
            .replace("fall: 2", "fall: \"2\"")
            .replace("true", "yes")
            .into_bytes(),
        format!("{plain}---\n").into_bytes(),
        json.into(),
        utf16,
    ] {
        assert_eq!(
            effective(&variant, &[]),
            expected,
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
    assert_eq!(effective("# nothing\n", &[]), effective("", &[]));
}

#[test]
fn a_mistake_is_refused_with_its_place_and_its_fix() {
    for (text, words) in [
        (
            "gate: true\ncheck_intervall: 1s\n",
            &["c.yaml:2", "did you mean `check-interval`?"][..],
        ),
        ("zzz: 1\n", &["c.yaml:1", "unknown key `zzz`", "run --help"]),
        (
            "\ncheck-interval: 10\n",
            &["c.yaml:2", "check-interval", "such as 500ms"],
        ),
        ("hold-timeout: 0s\n", &["c.yaml:1", "from 1ms to 24h"]),
        (
            "checker:\n- 192.0.2.1\n- lb\n",
            &["c.yaml:3", "checker", "\"lb\"", "CIDR"],
        ),
        ("checker: 192.0.2.1\n", &["c.yaml:1", "`checker: [a, b]`"]),
        ("gate: maybe\n", &["c.yaml:1", "gate", "true or false"]),
        (
            "min-peers: -1\n",
            &["c.yaml:1", "min-peers", "whole number"],
        ),
        ("gate: true\ngate: false\n", &["c.yaml:2", "duplicate"]),
        ("check-fall: 0\n", &["check-fall", "from 1 to 100"]),
        ("tcp-listen: 6440\n", &["tcp-listen", "also that of listen"]),
        ("client-key: k\n", &["client-key", "set client-cert"]),
        (
            "mark-taint: [node-role.kubernetes.io/control-plane]\n",
            &["every member"],
        ),
        (
            "gate: true\n---\nshadow: true\n",
            &["more than one document"],
        ),
        ("gate:\u{a0}true\n", &["c.yaml:1", "ordinary space"]),
        ("listen:\n", &["c.yaml:1", "listen has no value"]),
        ("- gate\n", &["c.yaml:1", "`key: value`"]),
        (&"#".repeat(2 << 20), &["c.yaml", "1 MiB"]),
    ] {
        let refusal = check(text, &[]);
        assert_eq!(
            (refusal.code, refusal.stdout.as_str()),
            (Some(2), ""),
            "{text:.80}"
        );
        assert_has(&refusal.stderr, words);
    }
    let refusal = check("", &[("DRAINWARD_CHECK_TIMEOUT", "5")]);
    assert_eq!(refusal.code, Some(2));
    assert_has(&refusal.stderr, &["check-timeout", "such as 500ms"]);
}

#[test]
fn variables_outrank_the_file_unless_they_are_empty() {
    let variables = [
        ("DRAINWARD_CHECK_FALL", "7"),
        ("DRAINWARD_CHECK_RISE", ""),
        ("DRAINWARD_SHADOW", "false"),
        ("DRAINWARD_PEER", "192.0.2.1,192.0.2.2"),
        // Kubernetes sets this for a Service named drainward.
        ("DRAINWARD_PORT", "tcp://192.0.2.1:6440"),
    ];
    let config = effective(
        "check-fall: 2\ncheck-rise: 2\nshadow: true\ngate: true\npeer: ['::1']",
        &variables,
    );
    let keys = ["check-fall", "check-rise", "shadow", "gate", "peer"];
    let values: Value = keys.iter().map(|key| config[key].clone()).collect();
    assert_eq!(
        values,
        json!([7, 2, false, true, ["192.0.2.1", "192.0.2.2"]])
    );
}

#[test]
fn flags_outrank_variables_and_the_file() {
    lab::isolated(|| {
        let lab = Lab::builder().stopped("cp1").start();
        let member = lab.member("cp1");
        fs::write(
            member.dir.join("c.yaml"),
            "node-name: file\nshadow: true\nstate-dir: state",
        )
        .unwrap();
        let agent = member
            .agent()
            .bare()
            .args(&["--config", "c.yaml", "--node-name", "flag"]);
        let status = agent
            .env("DRAINWARD_NODE_NAME", "variable")
            .start()
            .status();
        assert_eq!(
            (&status["member"], &status["shadow"]),
            (&json!("flag"), &json!(true))
        );
    });
}
