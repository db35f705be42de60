//! A drain that can work begins and ends. Of one that cannot, the doctor warns beforehand.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::thread::sleep;

use super::{ALL, ENDPOINT, HURRIED_GATE, SIDE_PORT, Scene, TCP, drain, finding};
use crate::lab::stand_in::{StandIns, Watches};
use crate::lab::{self, BALANCER_V4, Balancer, Host, stream_proxy, wait_for, wait_until};
use crate::support::{SECOND, assert_has, wait_all_in};

fn drain_twice(scene: &Scene) {
    drain(&scene.agents[0]);
    scene.agents[0].cli(&["resume", "--wait"]).ok();
    scene.balancer.wait_pool(&ALL);
    drain(&scene.agents[0]);
    assert!(!scene.has("cp1"));
}

#[test]
fn a_member_drains_twice_under_least_connections() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        // With this weight, 150 clients tilt the balancer as 600 would.
        let servers = [(0, "weight 5"), (1, ""), (2, "")];
        let config = lab.haproxy_for(servers, &format!("balance leastconn\n{SIDE_PORT}"));
        let scene = Scene::with(lab, &["--handoff=reset"], &config).settled();
        let watches = Watches::start(&scene.clients, ENDPOINT, 150, None);
        wait_until("the clients to connect", || watches.on("cp1") > 40);
        drain_twice(&scene);
    });
}

#[test]
fn the_only_active_member_drains_twice_onto_backups() {
    lab::isolated(|| {
        let lab = StandIns::start(3);
        let servers = [(0, ""), (1, "backup"), (2, "backup")];
        let config = lab.haproxy_for(servers, &format!("option allbackups\n{SIDE_PORT}"));
        let scene = Scene::with(lab, &["--check-interval=500ms"], &config);
        let requests = scene.requests(20);
        drain_twice(&scene);
        requests.assert_none_failed();
    });
}

/// With one certificate, only the member's own sockets tell where a canary landed.
#[test]
fn a_direct_client_that_has_sent_as_much_as_a_canary_is_not_taken_for_a_proxy() {
    lab::isolated(|| {
        let lab = StandIns::with_one_certificate(3);
        let config = lab.haproxy(SIDE_PORT);
        let scene = Scene::with(lab, &["--handoff=reset"], &config).settled();
        let (direct, cp1) = (Host::add(21), scene.lab.members[0].address());
        let connect = |size: usize| {
            let mut tcp = direct.connect(cp1).unwrap();
            tcp.write_all(&b"x\n".repeat(size)[..size]).unwrap();
            // Each line is answered with `cp1` and a newline.
            tcp.read_exact(&mut vec![0; size / 2 * 4]).unwrap();
            tcp
        };
        let _clients: Vec<_> = (4200..5200).step_by(8).map(connect).collect();
        drain(&scene.agents[0]);
        let paths = scene.agents[0].status()["paths"].to_string();
        assert!(
            paths.contains("192.0.2.1\"") && !paths.contains("192.0.2.21"),
            "{paths}"
        );
    });
}

#[test]
fn a_dead_second_address_of_the_endpoint_is_not_blamed_on_the_balancer() {
    lab::isolated(|| {
        let dead = Host::add(21);
        dead.disconnect();
        let lab = StandIns::behind(3, &[BALANCER_V4, dead.v4]);
        let config = lab.haproxy(&format!("option redispatch\n{TCP}"));
        let scene = Scene::with(lab, &["--gate"], &config).settled();
        let requests = scene.requests(30);
        drain(&scene.agents[0]);
        assert!(!scene.has("cp1"));
        scene.agents[0].cli(&["resume", "--wait"]).ok();
        let finding = finding(&scene.agents[0]);
        assert_ne!(finding["level"], "fault", "{finding}");
        requests.assert_none_failed();
    });
}

#[test]
fn with_haproxy_on_the_members_the_doctor_names_the_side_port() {
    lab::isolated(|| {
        let (lab, address) = (StandIns::start(3), Ipv4Addr::new(192, 0, 2, 250));
        let holder = &lab.members[1].host;
        holder.run(
            "ip",
            &["address", "add", &format!("{address}/32"), "dev", "eth0"],
        );
        let backend = "option httpchk GET /readyz
            default-server check check-ssl verify none inter 500ms";
        let config = lab.haproxy(backend).replace("bind :6443", "bind :8443");
        let _balancers: Vec<_> = (lab.members.iter())
            .map(|member| member.host.enter(|| Balancer::from_config(&config)))
            .collect();
        let endpoint = format!("--endpoint=https://{address}:8443");
        let agents = lab.agents(&[HURRIED_GATE, &[&endpoint]].concat());
        // Its canaries come through another member's HAProxy, and the holder's through its own.
        for agent in &agents[..2] {
            let fault = wait_for("a fault that has the cause", 40 * SECOND, || {
                sleep(SECOND);
                Some(finding(agent)).filter(|one| one.to_string().contains("on a member"))
            });
            assert_eq!(fault["level"], "fault");
            assert_has(fault["fix"].as_str().unwrap(), &["agent's port"]);
        }
    });
}

#[test]
fn one_central_nginx_is_no_fault() {
    lab::isolated(|| {
        let host = Host::add(21);
        let lab = StandIns::behind(3, &[host.v4]);
        let _nginx = stream_proxy(&host, (host.v4, ENDPOINT.1).into(), &lab.addresses());
        let agents = lab.agents(HURRIED_GATE);
        wait_all_in(&agents);
        wait_for("the doctor's ok", 20 * SECOND, || {
            sleep(SECOND);
            (finding(&agents[0])["level"] == "ok").then_some(())
        });
        drain(&agents[0]);
    });
}
