//! What the release accepted and stored is still understood.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{fixture, fixture_path};
use crate::faults::stand_in::StandIn;
use crate::faults::without_apiserver;
use crate::lab::{self, drainward, run};
use crate::support::{assert_has, causes, lone};

#[test]
fn every_command_line_is_accepted() {
    let lines = fixture("commands.txt");
    // The arguments before `--help` are checked, and nothing is run.
    let is_refused = |line: &&str| {
        let output = drainward().args(line.split(' ')).arg("--help").output();
        !output.unwrap().status.success()
    };
    assert!(is_refused(&"run --none") && is_refused(&"run --handoff none-such"));
    assert_eq!(
        lines.lines().filter(is_refused).collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn every_setting_means_the_same_as_a_key_and_as_a_variable() {
    let parse = |text: &str| serde_saphyr::from_str::<BTreeMap<String, Value>>(text).unwrap();
    let check = |file: &Path, variables: &str| {
        let variables = variables.lines().map(|line| line.split_once('=').unwrap());
        let effective = parse(&run(drainward()
            .args(["config", "check"])
            .arg(file)
            .envs(variables)));
        for (key, value) in parse(&fixture("settings.yaml")) {
            assert_eq!(effective.get(&key), Some(&value), "{key}");
        }
    };
    check(&fixture_path("settings.yaml"), "");
    check(Path::new("/dev/null"), &fixture("variables.txt"));

    for (command, variable, code) in [
        ("run", "DRAINWARD_CONFIG", 2),
        ("status", "DRAINWARD_STATE_DIR", 3),
    ] {
        // The wrong setting keeps an agent from starting, should the variable be ignored.
        let mut program = drainward();
        program.arg(command).env(variable, "/dev/null/none");
        program.args((command == "run").then_some("--check-fall=0"));
        let output = program.output().unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_has(
            &String::from_utf8_lossy(&output.stderr),
            &["/dev/null/none"],
        );
    }
}

#[test]
fn a_released_agents_state_folder_is_understood() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let (member, _apiserver) = (lab.member("cp1"), StandIn::apiserver(&lab));
        for (name, stored) in [
            ("state.json", "state-drained.json"),
            ("state.json.staged", "state-drained.json"),
            ("state.json", "state-drained-0.2.0.json"),
        ] {
            let folder = lab::scratch("state");
            fs::write(folder.join(name), fixture(stored)).unwrap();
            fs::write(folder.join("drain"), "by file").unwrap();
            let status = lone(member).flag("--state-dir", folder).start().status();
            let mut marks = causes(&status);
            // It lasts only until a reboot.
            marks.retain(|mark| *mark != "prestop");
            assert_eq!(
                marks,
                [
                    "cordon",
                    "taint",
                    "node-drain",
                    "node-deleting",
                    "command",
                    "file"
                ]
            );
            assert_eq!(status["phase"], "drained");
        }
    });
}
