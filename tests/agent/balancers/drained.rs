//! `drained` is never false.

use std::thread::sleep;
use std::time::Instant;

use super::{ENDPOINT, HURRIED_GATE, SIDE_PORT, Scene, drain};
use crate::lab::stand_in::{Requests, StandIns};
use crate::lab::{self, Balancer, Host, program, run, stays, stream_proxy, wait_until};
use crate::support::{SECOND, wait_all_in};

#[test]
fn a_member_behind_nginx_stays_out_when_its_agent_restarts() {
    lab::isolated(|| {
        let host = Host::add(21);
        let (lab, listen) = (StandIns::behind(3, &[host.v4]), (host.v4, ENDPOINT.1));
        let _nginx = stream_proxy(&host, listen.into(), &lab.addresses());
        let agents = lab.agents(HURRIED_GATE);
        wait_all_in(&agents);
        let clients = Requests::crowd();
        let requests = Requests::start(&clients, listen, 30);
        let drained = drain(&agents[0]);
        agents[0].restart();
        // nginx tries a member that has refused it again after 10 s.
        stays("cp1 gets no client", 12 * SECOND, || {
            requests.served_by("cp1", drained) == 0
        });
        requests.assert_none_failed();
    });
}

#[test]
fn a_drain_fails_where_no_check_has_failed_and_no_canary_gets_through() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        lab.set_reach(false);
        let config = lab.haproxy("");
        let scene = Scene::with(lab, HURRIED_GATE, &config);
        // Clients that come seldom look like checks, or like nothing at all.
        let requests = scene.requests(2);
        let drain = scene.agents[0].cli(&["drain", "--wait", "--timeout=10s"]);
        let ended = Instant::now();
        wait_until("cp1 to get a client", || {
            requests.served_by("cp1", ended) > 0
        });
        assert!(!drain.success(), "{drain:?}");
    });
}

#[test]
fn a_drain_waits_for_a_slower_balancer_that_no_canary_meets() {
    lab::isolated(|| {
        let (lab, host) = (StandIns::start(3), Host::add(21));
        let slow = lab.haproxy("option httpchk GET /\ndefault-server check port 6440 inter 2s");
        let config = lab.haproxy(SIDE_PORT);
        let scene = Scene::with(lab, &[], &config);
        let slow = host.enter(|| Balancer::from_config(&slow));
        let requests = Requests::start(&scene.clients, (host.v4, ENDPOINT.1), 10);
        sleep(7 * SECOND);
        drain(&scene.agents[0]);
        assert_eq!(slow.pool(), ["cp2", "cp3"]);
        requests.assert_none_failed();
    });
}

#[test]
fn a_member_leaves_drained_once_clients_come_from_the_balancers_new_address() {
    lab::isolated(|| {
        let backend = "option redispatch\ndefault-server check inter 2s";
        let scene = Scene::start(&["--gate"], backend).settled();
        let requests = scene.requests(30);
        let drained = drain(&scene.agents[0]);
        run(program("ip").args(["address", "add", "192.0.2.2/24", "dev", "lab0"]));
        let moved = scene.lab.haproxy(&format!("source 192.0.2.2\n{backend}"));
        scene.balancer.reload_with(&moved);
        wait_until("the new address to be noticed", || {
            let clients = requests.served_by("cp1", drained);
            let is_over = scene.agents[0].phase() != "drained";
            assert!(is_over || clients < 20, "drained, with {clients} clients");
            is_over
        });
    });
}
