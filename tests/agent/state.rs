//! What the agent stores, and what it does when it cannot.

use std::fs;

use serde_json::Value;

use crate::lab::{self, Lab, WAIT_LIMIT, program, run, wait_until};
use crate::support::{
    SECOND, assert_has, causes, keeps_failing, lone, passes, sees_a_cordon, serving, wait_marks,
    wait_notice,
};

#[test]
fn marks_survive_kill_9_at_any_moment_and_need_no_api() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        for _ in 0..10 {
            agent.cli(&["drain"]).ok();
            agent.restart();
            assert!(!passes(&agent));
            agent.cli(&["resume"]).ok();
            agent.restart();
            assert!(passes(&agent));
        }

        lab.api.cordon("cp1");
        wait_marks(&agent, &["cordon"]);
        agent.kill();
        // The apiserver is ready, and the agent can no longer read its Node.
        fs::remove_file(member.kubelet_pem()).unwrap();
        agent.restart();
        wait_notice(&agent, "node", "no credential");
        assert_eq!(agent.status()["ready"], true);
        keeps_failing(&agent, 2 * SECOND);
        agent.cli(&["resume", "--force"]).ok();
        assert!(passes(&agent));
    });
}

#[test]
fn a_state_file_of_version_1_opens_whole() {
    lab::isolated(|| {
        let lab = Lab::builder().stopped("cp1").without_nodes().start();
        let agent = lab
            .member("cp1")
            .agent()
            .args(&["--pod", "default/api-0"])
            .start();
        agent.terminate();
        agent.wait_exit(WAIT_LIMIT);
        let (text, path) = (
            include_str!("../fixtures/state-v1.json"),
            agent.state_dir.join("state.json"),
        );
        fs::write(&path, text).unwrap();
        agent.restart();

        let status = agent.status();
        assert_eq!(status["phase"], "drained");
        // The host has booted since, which ends its shutdown.
        assert_eq!(
            causes(&status),
            ["cordon", "taint", "node-gone", "pod-drain", "command"]
        );
        agent.terminate();
        agent.wait_exit(WAIT_LIMIT);
        let mut expected: Value = serde_json::from_str(text).unwrap();
        let written: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        expected["node"]["marks"].as_array_mut().unwrap().pop();
        expected["boot"] = written["boot"].clone();
        expected["ready"] = false.into();
        // Each checker becomes a path, which keeps the interval that the agent was told.
        let paths = written["paths"].as_array().unwrap();
        let sources: Value = paths.iter().map(|path| path["source"].clone()).collect();
        assert_eq!(sources, expected["checkers"]);
        expected["paths"] = written["paths"].clone();
        expected["check_interval_ms"] = 500.into();
        assert_eq!(written, expected);
    });
}

#[test]
fn an_unusable_file_is_kept_aside_and_a_full_disk_ends_no_check() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        for (text, words) in [
            ("{\"version\": 1, \"bo", "EOF"),
            ("", "EOF"),
            ("{\"version\": 99}", "version 99"),
        ] {
            let folder = lab::scratch("state");
            fs::write(folder.join("state.json"), text).unwrap();
            let agent = lone(member).flag("--state-dir", &folder).start();
            let notice = wait_notice(&agent, "lost-state", words);
            let aside = notice
                .split("kept as ")
                .nth(1)
                .unwrap()
                .split(". ")
                .next()
                .unwrap();
            assert_eq!(fs::read_to_string(aside).unwrap(), text);
            agent.wait_log(aside);
            assert_has(&agent.log(), &["WARN"]);
            agent.wait_phase("serving");
        }

        let folder = lab::scratch("small");
        run(program("mount")
            .args(["-n", "-t", "tmpfs", "-o", "size=64k", "lab"])
            .arg(&folder));
        fs::write(folder.join("filler"), vec![0; 1 << 20]).unwrap_err();
        let agent = lone(member).flag("--state-dir", &folder).start();
        wait_notice(&agent, "state", "No space left");
        sees_a_cordon(&agent, member);
        fs::remove_file(folder.join("filler")).unwrap();
        wait_until("the state to be written", || {
            folder.join("state.json").exists()
        });
        drop(agent);

        let agent = lone(member)
            .flag("--state-dir", folder.join("state.json/below"))
            .start();
        wait_notice(&agent, "control", "Not a directory");
        sees_a_cordon(&agent, member);
    });
}
