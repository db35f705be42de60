//! The clients that no monitor protects: Pods, proxies on each node, a floating address, streams.
//! The benchmark `paths` has more cases.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use crate::lab::{self, API_PORT, Floating, Lab, Process, Protected, VIP, stays, wait_until};
use crate::support::{SECOND, accepted, assert_has, lone, open_connection, serving, works};

const SIGNALLED: &str = "sending the apiserver SIGTERM";
const LIGHT: [&str; 2] = ["--rate=3", "--clients=6"];

#[test]
fn pods_and_the_clients_of_a_nodes_nginx_lose_nothing_though_the_apiserver_restarts() {
    lab::isolated(|| {
        let builder = Lab::builder().members(2).endpoint(Ipv4Addr::LOCALHOST);
        let flags = [
            "--gate",
            "--node-proxies",
            "--check-interval=500ms",
            "--check-timeout=1s",
        ];
        let site = Protected::start(builder, &flags);
        let [cp1, cp2] = [0, 1].map(|index| site.members[index].address(API_PORT));
        let _nginx = lab::node_proxy(&site.worker, &[cp1, cp2]);
        site.wait_whole();
        site.relay.set_lag(2 * SECOND);
        let measuring = [site.clients(&site.worker, &LIGHT), site.pods(&LIGHT)];

        let first = site.members[0].apiserver.pid();
        site.drain(0, || false);
        assert!(!site.is_listed(0));
        let apiserver = &site.members[0].apiserver;
        wait_until("the next apiserver", || {
            apiserver.is_ready() && apiserver.pid() != first
        });
        assert!(!accepted(site.worker.connect(cp1)), "nginx can reach it");
        wait_until("its listing to be refused", || {
            apiserver
                .log()
                .contains("drainward keeps a withdrawn member out")
        });
        // Its lease in etcd outlives both it and its Node, and its peer lists what has a lease.
        site.power_off(0);
        stays("it is out of the Service", 13 * SECOND, || {
            !site.is_listed(0)
        });
        for report in measuring.map(lab::rolling_update::Measuring::finish) {
            let failed = lab::Replacement::KINDS.map(|kind| &report[kind]["failed"]);
            assert_eq!(failed, [0; 3], "{}", report["errors"]);
            assert!(
                report["watches"]["total"].as_u64() > Some(6),
                "no watch was moved"
            );
        }
    });
}

#[test]
fn keepalived_moves_the_address_first_and_no_client_is_left_hanging() {
    lab::isolated(|| {
        let (hold, cut_off) = Floating::start(2, false).retire_holder();
        assert!(!hold.released_in_pool, "{hold}");
        // The benchmark has the tight bound. With no help, a silent client hangs for 45 s.
        assert!(
            cut_off.busy.max(cut_off.silent) < 10 * SECOND,
            "{cut_off:?}"
        );
    });
}

#[test]
fn the_holder_of_the_address_hands_off_only_once_it_has_moved_and_a_stream_delays_no_exit() {
    lab::isolated(|| {
        let lab = Lab::builder().endpoint(VIP).patched().start();
        let member = lab.member("cp1");
        let address = format!("{VIP}/32 dev eth0");
        member
            .host
            .run("sh", &["-c", &format!("ip address add {address}")]);
        let agent = serving(lone(member));
        let mut client = open_connection(&lab, lab.client.connect((VIP, API_PORT)));
        // A request that never ends, as a stream does not.
        let tls =
            rustls::ClientConnection::new(member.apiserver.admin(), "cp1".try_into().unwrap());
        let tcp = TcpStream::connect(member.address(API_PORT)).unwrap();
        let mut stream = rustls::StreamOwned::new(tls.unwrap(), tcp);
        let endless = b"POST /api/v1/namespaces/default/configmaps?timeout=5m HTTP/1.1\r\n\
                        Host: a\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{";
        std::io::Write::write_all(&mut stream, endless).unwrap();

        let waiting = agent.spawn_cli(&["drain", "--wait"]);
        agent.wait_phase("withdrawing");
        stays("the holder serves", 5 * SECOND, || {
            agent.phase() == "withdrawing" && works(&mut client)
        });
        assert!(!agent.log().contains(SIGNALLED));

        // In kube-vip's place: at SIGTERM it gives the address up.
        let script = lab::scratch("kube-vip-files").join("kube-vip");
        let text = format!(
            "#!/bin/sh\ntrap 'ip address del {address}; exit' TERM\nwhile sleep 0.1; do :; done\n"
        );
        fs::write(&script, text).unwrap();
        lab::run(lab::program("chmod").arg("+x").arg(&script));
        let _kube_vip = Process::spawn("kube-vip", &mut member.host.command(script));
        agent.wait_log(SIGNALLED);
        assert!(
            !member
                .host
                .run("ip", &["address"])
                .contains(&VIP.to_string())
        );
        // By itself the apiserver would wait a minute for that request.
        member.apiserver.wait_exit(35 * SECOND);
        waiting.wait().ok();
        assert_has(&agent.log(), &["reset the streams"]);
    });
}
