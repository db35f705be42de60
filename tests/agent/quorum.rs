//! Drains of members that each run a real etcd, set up on loopback as kubeadm does it.

use std::fs;

use crate::lab::{self, API_PORT, Ca, Cli, Lab, drainward, http, wait_until};
use crate::support::{all_agents, assert_has};

const KEY: &str = "/etc/kubernetes/pki/etcd/healthcheck-client.key";

#[test]
fn a_drain_moves_etcds_leader_and_is_refused_where_the_stop_would_end_the_quorum() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).stacked_etcd().start();
        let ca = Ca::new("etcd-ca");
        for member in &lab.members {
            member.etcd.serve_as_kubeadms(&ca);
            member.etcd.kill();
            member.etcd.start();
        }
        let agents = all_agents(&lab, &["--handoff=reset"]);
        let [one, two, three] = [0, 1, 2].map(|index| &lab.members[index].etcd);
        if let Some(leader) = [two, three].iter().find(|etcd| etcd.is_leader()) {
            leader.ctl(&["move-leader", &one.id()]);
        }

        // From afar the leader cannot be moved.
        let admin = lab.admin_kubeconfig(lab.members[2].address(API_PORT));
        let remote =
            |args: &[&str]| Cli::spawn(drainward().args(args).env("KUBECONFIG", &admin)).wait();
        wait_until("cp1's report", || {
            let node = lab.api.get(&lab.members[0].node_path());
            node["metadata"]["annotations"]["drainward.io/report"].is_string()
        });
        let from_afar = remote(&["drain", "--node=cp1", "--wait"]);
        assert_has(&from_afar.stderr, &["only `drainward drain` on the host"]);
        assert!(from_afar.success() && one.is_leader());
        remote(&["resume", "--node=cp1", "--wait"]).ok();

        // With no key the leader stays, and the drain goes on.
        let key = fs::read(KEY).unwrap();
        fs::remove_file(KEY).unwrap();
        let keyless = agents[0].cli(&["drain", "--wait"]);
        assert_has(&keyless.stderr, &["etcd is the leader", KEY]);
        assert!(keyless.success() && one.is_leader());
        fs::write(KEY, key).unwrap();
        let drained = agents[0].cli(&["drain", "--wait"]);
        assert_has(&drained.stderr, &["moved etcd's leader to cp"]);
        assert_has(&drained.ok(), &["cp1 is drained, and safe to stop"]);
        assert!(two.is_leader() || three.is_leader());

        // A drained member counts as gone.
        let mut command = lab.members[1].host.command(drainward().get_program());
        command.env("DRAINWARD_STATE_DIR", &agents[1].state_dir);
        let second =
            Cli::spawn(command.args(["drain", "--timeout=3s", "--", "echo", "stopping"])).wait();
        assert_has(&second.stderr, &["needs 2 of its 3", "cp1 has withdrawn"]);
        assert!(!second.success() && !second.stdout.contains("stopping"));
        let overview = remote(&["cluster"]);
        assert_has(
            &overview.stdout,
            &["FAULT    cp2: it is marked, and not safe"],
        );

        // So does one whose etcd is dead, though its agent answers and is staying.
        one.kill();
        wait_until("cp2's etcd to miss it", || {
            let metrics = two
                .host
                .enter(|| http::get(([127, 0, 0, 1], 2381), "/metrics"));
            let is_lost =
                |line: &str| line.starts_with("etcd_network_active") && line.ends_with(" 0");
            metrics.unwrap().1.lines().any(is_lost)
        });
        for agent in [&agents[1], &agents[0]] {
            agent.cli(&["resume"]).ok();
        }
        let refused = agents[1].cli(&["drain", "--wait", "--timeout=3s"]);
        assert_has(&refused.stderr, &["etcd would lose its quorum"]);
        assert_eq!(
            (refused.code, agents[1].phase()),
            (Some(1), "serving".into())
        );
        let forced = agents[1].cli(&["drain", "--wait", "--force"]);
        assert_has(&forced.stderr, &["warning: etcd would lose its quorum"]);
        assert!(forced.ok().ends_with("cp2 is drained\n"));
        agents[1].cli(&["resume"]).ok();

        let dead = agents[0].cli(&["drain", "--wait"]);
        assert_has(&dead.stderr, &["its stop costs no quorum"]);
        assert_has(&dead.ok(), &["cp1 is drained, and safe to stop"]);
    });
}
