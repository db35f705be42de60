//! A real apiserver joins behind a quick TCP monitor.

use std::net::{Ipv4Addr, TcpListener};
use std::time::SystemTime;

use crate::lab::{self, API_PORT, Lab, Member, Monitor, stays, wait_until};
use crate::support::{SECOND, accepted, assert_none_failed};

#[test]
fn a_new_member_gets_no_client_until_it_has_been_ready() {
    join(|_| {});
}

#[test]
fn a_member_whose_kubelet_has_no_certificate_yet_gets_none_either() {
    join(|new| std::fs::remove_file(new.kubelet_pem()).unwrap());
}

#[test]
fn a_port_that_is_already_open_is_shut_only_for_a_new_kubelet_with_no_certificate() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).stopped("cp2").start();
        let new = lab.member("cp2");
        std::fs::remove_file(new.kubelet_pem()).unwrap();
        // An apiserver listens for seconds before it first answers.
        let _silent = (new.host).enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, API_PORT)));
        let is_open = || accepted(lab.client.connect(new.address(API_PORT)));
        let file = std::fs::File::open(&new.kubeconfig).unwrap();

        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let agent = new.agent().args(&["--gate"]).start();
        stays("the port is open", SECOND, is_open);
        file.set_modified(SystemTime::now()).unwrap();
        agent.restart();
        wait_until("the port to be shut", || !is_open());
    });
}

fn join(prepare: fn(&Member)) {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).stopped("cp2").start();
        let balancer = lab.balancer(Monitor::Tcp).start();
        balancer.wait_pool(&["cp1"]);
        let (old, new) = (lab.member("cp1"), lab.member("cp2"));
        let _old = old.agent().start();
        prepare(new);
        let agent = new.agent().args(&["--gate"]).start();
        agent.wait_status("a closed gate", |status| status["gate"]["closed"] == true);

        // A port that is open tells the gate's refusal from that of a closed one. The client's
        // host is no checker, and has never been seen.
        let listener = (new.host).enter(|| TcpListener::bind((Ipv4Addr::UNSPECIFIED, API_PORT)));
        assert!(!accepted(lab.client.connect(new.address(API_PORT))));
        let knows_its_peer = new.kubelet_pem().exists();
        assert_eq!(
            accepted(old.host.connect(new.address(API_PORT))),
            knows_its_peer
        );
        assert!(accepted(new.host.connect(new.address(API_PORT))));
        drop(listener.unwrap());

        let traffic = lab.traffic(20);
        new.apiserver.spawn(&[]);
        wait_until("the balancer to admit it", || balancer.pool().len() == 2);
        assert!(new.apiserver.is_ready());
        assert_none_failed(traffic);
    });
}
