//! `drain --node` and `resume --node`, for a user who has nothing but a kubeconfig.

use serde_json::json;

use crate::hosted::kubectl::Kubectl;
use crate::lab::{self, Cli, Lab, Monitor, drainward, wait_until};
use crate::support::{all_agents, assert_has};

#[test]
fn a_member_is_drained_and_resumed_through_its_node_and_the_last_one_is_not() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let balancer = lab.balancer(Monitor::Http).start();
        let agents = all_agents(&lab, &["--hold-timeout=12s"]);
        let kubectl = Kubectl::of(&lab);
        let run = |line: &str| Cli::spawn(kubectl.aim(drainward().args(line.split(' ')))).wait();
        let annotations =
            |name| lab.api.get(&lab.member(name).node_path())["metadata"]["annotations"].take();
        wait_until("a whole pool, and its reports", || {
            balancer.pool().len() == 2
                && ["cp1", "cp2"]
                    .iter()
                    .all(|name| annotations(name)["drainward.io/report"].is_string())
        });

        let said = run("drain --node cp2 --wait --reason kernel").ok();
        assert_has(&said, &["cp2 is drained, and safe to stop"]);
        assert_eq!(
            (agents[1].phase(), balancer.pool()),
            ("drained".into(), vec!["cp1".into()])
        );
        assert!(annotations("cp2")["drainward.io/hold"].is_null());

        // The agent's own deadline passes first, and is no release.
        let refused = run("drain --node cp1 --wait --timeout=15s");
        assert_eq!(
            (refused.code, balancer.pool()),
            (Some(1), vec!["cp1".into()])
        );
        assert_has(
            &refused.stderr,
            &["cp1 is not drained", "resume --node cp1"],
        );
        run("resume --node cp1").ok();
        assert_has(
            &run("resume --node cp2 --wait").ok(),
            &["cp2 is in the pool"],
        );
        assert_eq!(balancer.pool().len(), 2);

        lab.api.cordon("cp2");
        agents[1].wait_status("the cordon", |status| status["marks"][0].is_object());
        assert_has(
            &run("resume --node cp2 --wait --timeout=3s").stderr,
            &["still marked by cordon"],
        );
        lab.api
            .create("/api/v1/nodes", &json!({"metadata": {"name": "worker"}}));
        for (line, code, words) in [
            ("drain --node worker", 1, "no agent reports"),
            ("drain --node typo", 1, "not found"),
            ("drain --node cp1 --force", 2, "cannot be used"),
            ("drain --node cp1 -- true", 2, "cannot be used"),
            ("drain --context other", 2, "--node"),
        ] {
            let outcome = run(line);
            assert_eq!(outcome.code, Some(code), "{line}");
            assert_has(&outcome.stderr, &[words]);
        }
    });
}
