//! `drain`, `resume`, `status` and `check` against a running agent.

use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use serde_json::Value;

use crate::lab::{self, Cli, Lab, Timing, WAIT_LIMIT, drainward, wait_until};
use crate::support::{assert_has, lone, passes, serving};

#[test]
fn commands_mark_wait_and_report() {
    lab::isolated(|| {
        let lab = Lab::start();
        let agent = serving(lone(lab.member("cp1")));
        let socket = agent.state_dir.join("control.sock").metadata().unwrap();
        assert_eq!(socket.permissions().mode() & 0o777, 0o600);
        assert_eq!(agent.cli(&["check"]).ok(), "serving\n");
        assert_eq!(agent.get("/deletable").0, 500);

        let started = Instant::now();
        let said = agent
            .cli(&["drain", "--wait", "--reason", "new\x1b[2Jkernel"])
            .ok();
        assert!(started.elapsed() >= Timing::SHORT.detection());
        assert_has(
            &said,
            &["withdrawing: marked: command (new [2Jkernel)", "drained: "],
        );
        // The countdown alone makes no line.
        let mut states: Vec<_> = said
            .lines()
            .map(|line| line.split("; the balancer lets").next())
            .collect();
        states.dedup();
        assert_eq!(states.len(), said.lines().count(), "{said}");
        assert_eq!(agent.get("/deletable").0, 200);
        assert_eq!(agent.get("/upstream/readyz").0, 200);
        assert_eq!(agent.cli(&["check"]).code, Some(1));
        let json: Value = serde_json::from_str(&agent.cli(&["status", "--json"]).ok()).unwrap();
        assert_eq!(json, agent.status());
        assert_eq!(json["deferred"], false);
        assert_has(
            &agent.cli(&["status"]).ok(),
            &["cp1 is drained, and fails its check"],
        );
        assert_has(&agent.cli(&["resume"]).ok(), &["cp1 is serving"]);
        assert!(passes(&agent));

        let late = agent.cli(&["drain", "--wait", "--timeout", "100ms"]);
        assert_eq!(late.code, Some(1));
        assert_has(
            &late.stderr,
            &["not drained by the deadline", "The mark stays"],
        );
        assert_eq!(agent.metric("drainward_holds_expired_total"), Some(1.0));
        agent.cli(&["resume"]).ok();

        // A wait outlives a restart of the agent.
        let waiting = agent.spawn_cli(&["drain", "--wait"]);
        wait_until("the wait to begin", || {
            waiting.stdout().contains("withdrawing")
        });
        agent.restart();
        assert_has(&waiting.wait().ok(), &["drained: "]);
        agent.cli(&["resume"]).ok();

        agent.freeze();
        let stuck = agent.cli(&["check"]);
        assert_eq!(stuck.code, Some(3));
        assert_has(&stuck.stderr, &["stopped or stuck"]);
        agent.kill();
        assert_has(
            &agent.cli(&["drain"]).stderr,
            &["none is running", "drainward install", "--state-dir"],
        );

        // The kernel limits a socket's path to 108 bytes.
        let deep = lab::scratch("deep").join("x".repeat(200));
        let slow = lone(lab.member("cp1")).args(&["--check-interval", "1h"]);
        let _agent = serving(slow.flag("--state-dir", &deep));
        let command =
            |args: &[&str]| Cli::spawn(drainward().args(args).env("DRAINWARD_STATE_DIR", &deep));
        let waiting = command(&["drain", "--wait"]);
        wait_until("the wait to begin", || {
            waiting.stdout().contains("withdrawing")
        });
        command(&["resume"]).wait().ok();
        let called_off = waiting.wait();
        assert_eq!(called_off.code, Some(1));
        assert_has(&called_off.stderr, &["called off"]);
    });
}

#[test]
fn a_taken_port_or_folder_ends_the_second_agent_with_the_fix() {
    lab::isolated(|| {
        let lab = Lab::builder().stopped("cp1").without_nodes().start();
        let member = lab.member("cp1");
        let _first = member.agent().start();
        let apart = || member.agent().flag("--state-dir", lab::scratch("second"));
        let moved = || apart().args(&["--listen", "6441"]);
        for (second, words) in [
            (apart(), [":6440 for --listen", "choose another"]),
            (
                moved().args(&["--tcp-listen", "6440"]),
                ["--tcp-listen", "in use"],
            ),
            (
                moved().args(&["--agent-check-listen", "6440"]),
                ["--agent-check-listen", "in use"],
            ),
            (
                apart().args(&["--listen", "192.0.2.99:1"]),
                ["192.0.2.99:1", "an address of this host"],
            ),
            (
                moved().args(&["--tls-cert", "none.pem"]),
                ["--tls-cert", "cannot read none.pem"],
            ),
            (
                member.agent().args(&["--listen", "6441"]),
                ["another agent", "its own --state-dir"],
            ),
        ] {
            let second = second.spawn();
            assert_eq!(second.wait_exit(WAIT_LIMIT).code(), Some(1));
            assert_has(&second.log(), &words);
        }
    });
}

#[test]
fn a_guard_waits_for_a_dead_agent_and_not_for_an_uninstalled_one() {
    lab::isolated(|| {
        let folder = lab::scratch("state");
        let state = folder.join("state.json");
        std::fs::write(&state, "").unwrap();
        let guard = Cli::spawn(drainward().args(["guard", "--state-dir"]).arg(&folder));
        wait_until("the guard to start", || guard.stdout().contains("guarding"));
        guard.terminate();
        wait_until("it to wait", || guard.stdout().contains("trying again"));
        std::fs::remove_file(&state).unwrap();
        assert_has(&guard.wait().ok(), &["no agent is installed"]);
    });
}
