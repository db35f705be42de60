//! `drain -- COMMAND` and `resume --wait`, judged by HAProxy's own state. The benchmark
//! `maintenance` runs kubeadm's commands through them.

use std::fs;

use crate::lab::{self, Cli, Lab, Monitor, Timing, drainward, scratch, wait_until};
use crate::support::{all_agents, assert_has, assert_none_failed};

/// Sends drainward a SIGTERM, and exits with 9 if that is passed on.
const TERMINATED: &str = "trap 'kill $!; exit 9' TERM; sleep 30 & kill $PPID; wait";

#[test]
fn a_command_runs_while_the_member_is_out_and_only_its_success_brings_it_back() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let slow_to_rise = Timing {
            rise: 6,
            ..Timing::SHORT
        };
        let balancer = lab.balancer(Monitor::Http).timing(slow_to_rise).start();
        let agents = all_agents(&lab, &["--check-rise=6", "--handoff=reset"]);
        balancer.wait_pool(&["cp1", "cp2"]);
        let (agent, folder, traffic) = (&agents[0], scratch("work"), lab.traffic(10));
        let spawn = |args: &[&str]| {
            let mut command = drainward();
            Cli::spawn(
                command
                    .args(args)
                    .env("DRAINWARD_STATE_DIR", &agent.state_dir)
                    .current_dir(&folder),
            )
        };

        // The agent is away when the command ends, as after its own upgrade.
        let work = "touch began; until [ -e go ]; do sleep 0.1; done; echo \"$0\"";
        let working = spawn(&[
            "drain",
            "--timeout=1m",
            "--",
            "sh",
            "-c",
            work,
            "--wait  $HOME",
        ]);
        wait_until("the command to begin", || folder.join("began").exists());
        assert_eq!(balancer.pool(), ["cp2"]);
        let second = spawn(&["drain", "--", "true"]).wait();
        assert_has(&second.stderr, &["another `drainward drain -- COMMAND`"]);
        agent.kill();
        fs::write(folder.join("go"), "").unwrap();
        wait_until("the command to end", || {
            working.stdout().contains("does not answer")
        });
        agent.restart();
        assert_has(
            &working.wait().ok(),
            &["\n--wait  $HOME\n", "cp1 is in the pool"],
        );
        assert_eq!(balancer.pool(), ["cp1", "cp2"]);

        // A command outlives a hangup, and keeps the lock. A daemon that one leaves behind does not.
        let survivor = "kill -HUP $PPID; until [ -e end ]; do sleep 0.1; done";
        assert_eq!(
            spawn(&["drain", "--", "sh", "-c", survivor]).wait().code,
            None
        );
        let second = spawn(&["drain", "--", "true"]).wait();
        assert_has(&second.stderr, &["another `drainward drain -- COMMAND`"]);
        fs::write(folder.join("end"), "").unwrap();
        wait_until("the lock to be free", || {
            spawn(&["drain", "--", "sh", "-c", "sleep 30 & exit 7"])
                .wait()
                .code
                == Some(7)
        });

        for (script, code) in [("exit 7", 7), ("kill -9 $$", 137), (TERMINATED, 9)] {
            let failed = spawn(&["drain", "--", "sh", "-c", script]).wait();
            assert_eq!((failed.code, agent.phase()), (Some(code), "drained".into()));
            assert_has(&failed.stderr, &["stays marked", "resume --wait"]);
        }
        let retry = spawn(&["drain", "--", "kubeadn"]).wait();
        assert_eq!((retry.code, agent.phase()), (Some(127), "drained".into()));
        lab.api.cordon("cp1");
        agent.wait_status("the cordon", |status| status["marks"][1].is_object());
        let cordoned = spawn(&["resume", "--wait", "--timeout=1s"]).wait();
        assert_eq!(cordoned.code, Some(1));
        assert_has(
            &cordoned.stderr,
            &["the mark `cordon` keeps the member out"],
        );
        lab.api.uncordon("cp1");
        agent.wait_phase("serving");
        let late = spawn(&["resume", "--wait", "--timeout=1ms"]).wait();
        assert_has(&late.stderr, &["not in the pool by the deadline"]);
        spawn(&["resume", "--wait"]).wait().ok();
        assert_eq!(balancer.pool(), ["cp1", "cp2"]);

        // The agent sees the end of this mark only after the command has ended.
        let file = agent.state_dir.join("drain");
        fs::write(&file, "").unwrap();
        spawn(&["drain", "--", "rm", file.to_str().unwrap()])
            .wait()
            .ok();

        let mistyped = spawn(&["drain", "--", "kubeadn"]).wait();
        assert_eq!(mistyped.code, Some(127));
        assert_has(&mistyped.stderr, &["cannot run kubeadn"]);
        assert_eq!(balancer.pool(), ["cp1", "cp2"]);

        // A command never runs on a member that is not drained.
        let early = spawn(&["drain", "--timeout=1ms", "--", "touch", "early"]).wait();
        assert_eq!(
            (early.code, folder.join("early").exists()),
            (Some(1), false)
        );
        assert_none_failed(traffic);
    });
}
