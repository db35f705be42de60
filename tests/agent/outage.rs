//! Promises 2 and 4: members and agents die, restart and come back.

use std::time::Instant;

use serde_json::json;

use crate::lab::{self, Lab, Monitor, WAIT_LIMIT, stays};
use crate::support::{
    SECOND, all_agents, assert_none_failed, balancer_with_fallback, keeps_failing, wait_all_in,
};

#[test]
fn withdrawn_members_return_when_the_last_serving_one_dies() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        let agents = all_agents(&lab, &[]);
        let balancer = lab.balancer(Monitor::Http).start();
        let last = lab.member("cp3");
        let recover = |how: &str, die: &dyn Fn()| {
            for (name, agent) in ["cp1", "cp2"].iter().zip(&agents) {
                lab.api.cordon(name);
                agent.wait_phase("drained");
            }
            assert_eq!(balancer.pool(), ["cp3"]);
            let traffic = lab.traffic(5);
            die();
            let died = Instant::now();
            lab::wait_until("a member to return", || {
                balancer.pool().iter().any(|name| name != "cp3")
            });
            println!(
                "{how}: a member was back in the pool after {:.1?}",
                died.elapsed()
            );
            drop(traffic);
            lab::wait_until("cp3 to leave", || !balancer.pool().contains(&"cp3".into()));
            assert_none_failed(lab.traffic(20));
        };

        recover("apiserver killed", &|| last.apiserver.kill());
        last.apiserver.start();
        recover("power cut", &|| {
            last.power_off();
            agents[2].kill();
        });

        // Never under a final mark, or after a hold was released.
        last.host.reconnect();
        last.apiserver.start();
        agents[2].restart();
        lab.member("cp1").delete_node();
        agents[0].wait_phase("drained");
        let hold = json!({"metadata": {"annotations": {"drainward.io/hold": "reboot"}}});
        lab.api.patch_node("cp2", &hold);
        lab::wait_until("the hold's release", || {
            let node = lab.api.get(&lab.member("cp2").node_path());
            node["metadata"]["annotations"]["drainward.io/released"] == "reboot"
        });
        agents[1].restart();
        last.apiserver.kill();
        agents[1].wait_status("all peers out", |status| {
            status["peers"]
                .as_array()
                .unwrap()
                .iter()
                .all(|peer| peer["pool"] == "out")
        });
        keeps_failing(&agents[1], 5 * SECOND);
        keeps_failing(&agents[0], SECOND);

        // The runbook's way out needs no API.
        std::fs::write(agents[1].state_dir.join("shadow"), "").unwrap();
        balancer.wait_pool(&["cp2"]);
    });
}

#[test]
fn restarting_the_agents_moves_nobody_and_the_fallback_outlives_them_all() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        // A restart must fit in the detection time, also on a busy machine.
        let patient = ["--check-fall=8"];
        let (agents, balancer) = (all_agents(&lab, &patient), balancer_with_fallback(&patient));
        lab.api.cordon("cp1");
        agents[0].wait_phase("drained");
        let (record, traffic) = (balancer.record(), lab.traffic(20));
        let before = record.read().changes.len();

        for gently in [true, false] {
            for agent in &agents {
                if gently {
                    agent.terminate();
                    agent.wait_exit(WAIT_LIMIT);
                }
                agent.restart();
                stays("cp1 is out", SECOND, || {
                    !balancer.pool().contains(&"cp1".into())
                });
            }
        }
        assert_eq!(
            record.read().changes.len(),
            before,
            "{:?}",
            record.read().changes
        );
        assert_eq!(agents[0].phase(), "drained");
        lab.api.uncordon("cp1");
        wait_all_in(&agents);

        for agent in &agents {
            agent.kill();
        }
        balancer.wait_pool(&["cp1-direct", "cp2-direct", "cp3-direct"]);
        traffic.wait_more(40);
        record.assert_never_empty();
        assert_none_failed(traffic);
    });
}
