//! The pool never empties, and no client fails.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Instant;

use super::{ALL, ENDPOINT, HURRIED_GATE, SIDE_PORT, Scene, TCP};
use crate::lab::stand_in::{Requests, StandIns, Startup, Watches, knows_a_checker};
use crate::lab::{self, Balancer, Host, stays, wait_until};
use crate::support::SECOND;

#[test]
fn the_only_member_that_the_balancer_lists_stays() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        let config = lab.haproxy_for([(0, "")], SIDE_PORT);
        let scene = Scene::with(lab, &["--check-interval=500ms"], &config);
        let requests = scene.requests(30);
        scene.lab.members[0].set_cordon(true);
        let drain = scene.agents[0].cli(&["drain", "--wait", "--timeout=5s"]);
        requests.assert_none_failed();
        assert!(!drain.success() && scene.has("cp1"), "{drain:?}");
    });
}

#[test]
fn another_clusters_member_at_a_known_address_closes_no_gate() {
    lab::isolated(|| {
        let mut scene = Scene::start(&["--gate"], TCP).settled();
        let gone = scene.lab.members.pop().unwrap();
        gone.power_off();
        gone.delist();
        scene.agents.pop();
        scene.balancer.command("disable server api/cp3");

        gone.host.nft("flush ruleset");
        let (neighbours, theirs) = (gone.host.clone(), Host::add(21));
        let neighbours = StandIns::on([neighbours], &[theirs.v4]);
        let _theirs = theirs.enter(|| Balancer::from_config(&neighbours.haproxy(TCP)));
        let agents = neighbours.agents(&["--gate"]);
        agents[0].wait_status("a checker", knows_a_checker);

        let requests = scene.requests(30);
        for member in &scene.lab.members {
            member.apiserver.fail_readyz(true);
        }
        for agent in &scene.agents {
            agent.wait_phase("unready");
        }
        stays("both are in the pool", 4 * SECOND, || {
            scene.balancer.pool() == ["cp1", "cp2"]
        });
        requests.assert_none_failed();
    });
}

#[test]
fn a_workers_own_haproxy_does_not_get_its_pods_refused() {
    lab::isolated(|| {
        let (lab, worker) = (StandIns::start(3), Host::add(31));
        let _kubelet = worker.enter(|| TcpListener::bind((worker.v4, lab::KUBELET_PORT)).unwrap());
        let config = lab.haproxy(&format!("option redispatch\n{TCP}"));
        let _proxy = worker.enter(|| Balancer::from_config(&config));
        let scene = Scene::with(lab, &["--gate"], &config).settled();
        let pods = Requests::start(&worker, scene.lab.members[0].address(), 30);
        scene.lab.members[0].set_cordon(true);
        scene.balancer.wait_pool(&["cp2", "cp3"]);
        sleep(2 * SECOND);
        pods.assert_none_failed();
    });
}

/// The member may leave the pool or stay, as long as that costs nothing.
fn cordon_twice(scene: &Scene) {
    let requests = scene.requests(100);
    for member in &scene.lab.members[..2] {
        member.set_cordon(true);
        sleep(4 * SECOND);
        member.set_cordon(false);
        scene.balancer.wait_pool(&ALL);
    }
    requests.assert_none_failed();
}

#[test]
fn a_cordon_costs_nothing_without_redispatch() {
    lab::isolated(|| cordon_twice(&Scene::start(&["--gate"], TCP).settled()));
}

#[test]
fn a_cordon_costs_nothing_without_retries() {
    lab::isolated(|| {
        cordon_twice(&Scene::start(&["--gate"], &format!("retries 0\n{TCP}")).settled());
    });
}

#[test]
fn a_cordon_costs_nothing_under_source_hashing_that_no_canary_can_reach() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        lab.set_reach(false);
        let config = lab.haproxy(&format!("balance source\n{TCP}"));
        cordon_twice(&Scene::with(lab, HURRIED_GATE, &config).settled());
    });
}

#[test]
fn a_drain_costs_nothing_where_a_failing_member_is_checked_faster() {
    lab::isolated(|| {
        let backend = "default-server check inter 3s fastinter 1500ms downinter 1500ms";
        let scene = Scene::start(&["--gate"], backend).settled();
        let requests = scene.requests(60);
        (scene.agents[0].cli(&["drain", "--wait", "--timeout=60s"])).ok();
        assert!(!scene.has("cp1"));
        requests.assert_none_failed();
    });
}

#[test]
fn a_new_member_stays_out_while_it_answers_403() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        let config = lab.haproxy("option redispatch\ndefault-server check inter 2s");
        let mut scene = Scene::with(lab, &["--gate"], &config);
        let new = &scene.lab.members[2];
        scene.agents.pop();
        new.apiserver.set_startup(Startup {
            silent: 60 * SECOND,
            ..Startup::default()
        });
        new.apiserver.crash();
        scene.balancer.wait_pool(&["cp1", "cp2"]);
        for agent in &scene.agents {
            agent.wait_status("a checker", knows_a_checker);
        }

        let requests = scene.requests(30);
        new.apiserver.set_startup(Startup {
            silent: SECOND,
            forbids: 12 * SECOND,
        });
        new.power_on();
        let _agent = new.agent().args(&["--gate"]).start();
        let joined = Instant::now();
        wait_until("cp3 to serve", || requests.served_by("cp3", joined) > 0);
        requests.assert_none_failed();
    });
}

#[test]
fn a_sick_member_with_the_most_clients_sheds_none_while_it_is_in_the_pool() {
    lab::isolated(|| {
        // With no check, the gate has none to learn.
        let scene = Scene::start(HURRIED_GATE, "balance leastconn\ndefault-server weight 1");
        let weigh = |weight| {
            for name in ["cp2", "cp3"] {
                (scene.balancer).command(&format!("set weight api/{name} {weight}"));
            }
        };
        weigh(0);
        let watches = Watches::start(&scene.clients, ENDPOINT, 30, None);
        wait_until("the clients to connect", || watches.on("cp1") == 30);
        weigh(1);
        scene.lab.members[0].apiserver.fail_readyz(true);
        scene.agents[0].wait_phase("unready");
        stays("no client is cut", 10 * SECOND, || watches.cuts() == 0);
    });
}
