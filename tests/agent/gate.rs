//! The gate: whom it refuses, when, and what happens to it without its agent.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};

use crate::lab::http::Connection;
use crate::lab::{
    self, API_PORT, Host, Lab, Monitor, Timing, WAIT_LIMIT, program, run, stays, wait_for,
};
use crate::support::{
    SECOND, accepted, all_agents, assert_has, assert_none_failed, lone, serving, wait_all_in,
    wait_checkers, wait_gate, wait_notice,
};

/// Does what HAProxy's TCP check does: a reset in place of the handshake's last step.
fn connect_and_reset(from: &Host, to: SocketAddr) {
    let socket = from.enter(|| Socket::new(Domain::for_address(to), Type::STREAM, None).unwrap());
    socket.set_tcp_quickack(false).unwrap();
    socket.set_linger(Some(Duration::ZERO)).unwrap();
    socket.connect(&to.into()).unwrap();
}

/// Does what OVN's check does: a SYN with no options. The kernel resets the answer, as OVN does.
fn bare_syn(from: &Host, to: Ipv4Addr, port: u16) {
    let mut words = [port, API_PORT, 0, 1, 0, 0, 0x5002, 0xffff, 0, 0];
    let addresses = [from.v4, to].map(u32::from);
    let sum = addresses
        .iter()
        .map(|ip| (ip >> 16) + (ip & 0xffff))
        .sum::<u32>()
        + 6
        + 20;
    let sum = sum + words.iter().copied().map(u32::from).sum::<u32>();
    words[8] = !u16::try_from(sum % 0xffff).unwrap();
    let raw = from.enter(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::TCP)).unwrap());
    let segment = words.map(u16::to_be_bytes);
    raw.send_to(segment.as_flattened(), &SocketAddr::from((to, 0)).into())
        .unwrap();
}

/// Repeats `act` at the monitor's interval, for twice as long as learning takes.
fn at_intervals(mut act: impl FnMut()) {
    let start = Instant::now();
    for beat in 1..=8 {
        act();
        std::thread::sleep((Timing::SHORT.interval * beat).saturating_sub(start.elapsed()));
    }
}

#[test]
fn checkers_are_learnt_from_their_interval_kept_while_closed_and_followed_when_they_move() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let api = member.address(API_PORT);
        let agent = lone(member).args(&["--gate"]).start();
        wait_notice(&agent, "gate", "no checker is known");
        assert_has(
            &agent.cli(&["drain", "--wait"]).stderr,
            &["the gate does nothing"],
        );
        assert_eq!(agent.status()["gate"]["closed"], false);
        assert!(accepted(TcpStream::connect(api)));
        agent.cli(&["resume"]).ok();

        // The kernel answers an abandoned dial's SYN-ACK with a reset, as this rule does.
        let (quitter, burster) = (Host::add(101), Host::add(102));
        quitter.nft(
            "table inet quit { chain in { type filter hook input priority 0; \
             tcp sport 6443 counter reject with tcp reset; }; }",
        );
        (0..20).for_each(|_| connect_and_reset(&burster, api));
        at_intervals(|| {
            let dial = || TcpStream::connect_timeout(&api, Duration::from_millis(20));
            quitter.enter(dial).unwrap_err();
            connect_and_reset(&member.host, api);
        });
        assert!(!quitter.nft("list ruleset").contains("packets 0 "));
        assert_eq!(agent.status()["gate"]["checkers"], json!([]));

        let ovn = Host::add(103);
        lab::wait_until("OVN's checker to be learnt", || {
            at_intervals(|| bare_syn(&ovn, member.host.v4, 40_000));
            agent.status()["gate"]["checkers"] == json!(["192.0.2.103/32"])
        });

        let balancer = lab.balancer(Monitor::Tcp).start();
        wait_checkers(&agent, &["192.0.2.1/32"]);
        agent.cli(&["drain", "--wait"]).ok();
        balancer.wait_pool(&[]);
        agent.restart();
        // Closed, it keeps a checker for longer than the ten intervals that it would when open.
        balancer.freeze();
        stays("it is drained", 7 * SECOND, || agent.phase() == "drained");
        // Only once, since many connections from this address would be the balancer's clients.
        assert!(!accepted(TcpStream::connect(api)));
        balancer.thaw();
        agent.cli(&["resume"]).ok();
        balancer.wait_pool(&["cp1"]);

        let route = ["route", "add", "192.0.2.11", "dev"];
        let device = run(program("ip").args(["-o", "route", "get", "192.0.2.11"]));
        let device = device.split(' ').nth(2).unwrap();
        run(program("ip").args(["address", "add", "192.0.2.2/32", "dev", device]));
        run(program("ip").args(route).args([device, "src", "192.0.2.2"]));
        wait_checkers(&agent, &["192.0.2.2/32"]);
        agent.cli(&["drain", "--wait"]).ok();
        balancer.wait_pool(&[]);
    });
}

#[test]
fn with_no_canary_to_show_it_ovn_is_taken_to_let_go_once_its_checks_have_been_refused_long_enough()
{
    lab::isolated(|| {
        let lab = Lab::start();
        let (member, ovn) = (lab.member("cp1"), Host::add(103));
        let agent = lone(member).args(&["--gate"]).start();
        let check_until = |what: &str, holds: &dyn Fn(Value) -> bool| {
            lab::wait_until(what, || {
                at_intervals(|| bare_syn(&ovn, member.host.v4, 40_000));
                holds(agent.status())
            });
        };
        check_until("OVN's checker to be learnt", &|status| {
            status["gate"]["checkers"] == json!(["192.0.2.103/32"])
        });
        agent.cli(&["drain"]).ok();
        check_until("OVN to let go", &|status| status["let_go"] == "assumed");
    });
}

#[test]
fn a_closed_gate_refuses_only_new_connections_from_checkers_and_repairs_itself() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let (peer, outsider) = (Host::add(12), Host::add(101));
        let gated = lone(member).args(&["--gate", "--peer", "192.0.2.12"]);
        let gated = gated.flag("--peer", peer.v6.to_string());
        let agent = serving(gated.args(&["--checker", "192.0.2.0/28,2001:db8::/122,127.0.0.0/8"]));
        let (v4, v6) = ((member.host.v4, API_PORT), (member.host.v6, API_PORT));
        let tcp = TcpStream::connect(v4).unwrap();
        let mut established = Connection::tls(tcp, lab.ca.tls(None), "kubernetes").unwrap();
        assert_eq!(established.get("/readyz").unwrap().0, 200);

        agent.cli(&["drain"]).ok();
        wait_gate(&agent, true);
        let refused = || !accepted(TcpStream::connect(v4)) && !accepted(TcpStream::connect(v6));
        // The checker's time begins with its first refusal.
        assert!(refused());
        agent.wait_phase("handing-off");
        assert!(refused());
        assert_eq!(established.get("/readyz").unwrap().0, 200);
        assert!(accepted(TcpStream::connect(
            member.address(lab::AGENT_PORT)
        )));
        assert!(accepted(
            member.host.connect((Ipv4Addr::LOCALHOST, API_PORT))
        ));
        for host in [&member.host, &peer, &outsider] {
            assert!(accepted(host.connect(v4)) && accepted(host.connect(v6)));
        }

        for (repairs, damage) in [
            (1.0, "flush ruleset"),
            (2.0, "flush chain inet drainward_6443 input"),
            (3.0, "flush set inet drainward_6443 lease"),
        ] {
            member.host.nft(damage);
            let repaired = || agent.metric("drainward_gate_repairs_total") == Some(repairs);
            wait_for("the repair", 5 * SECOND, || repaired().then_some(()));
            assert!(refused());
        }
        // A check may have passed meanwhile, so the detection time starts again.
        agent.wait_log("from=\"handing-off\" to=\"withdrawing\"");

        // No connection gets in while one agent takes over from another.
        std::thread::scope(|scope| {
            let restarts = scope.spawn(|| (0..5).for_each(|_| agent.restart()));
            while !restarts.is_finished() {
                assert!(refused());
                std::thread::sleep(Duration::from_micros(200));
            }
        });
        agent.cli(&["resume"]).ok();
        wait_gate(&agent, false);
        assert!(accepted(TcpStream::connect(v4)));
        drop(agent);

        let powerless = [
            "setpriv",
            "--bounding-set=-net_admin",
            "--inh-caps=-net_admin",
        ];
        let agent = lone(member).args(&["--gate"]).through(&powerless).spawn();
        assert_eq!(agent.wait_exit(WAIT_LIMIT).code(), Some(1));
        assert_has(
            &agent.log(),
            &["--gate needs CAP_NET_ADMIN", "capabilities"],
        );
    });
}

#[test]
fn with_its_agent_killed_or_frozen_the_balancer_behaves_as_if_there_were_no_gate() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        let agents = all_agents(&lab, &["--gate", "--checker", "192.0.2.1"]);
        let balancer = lab.balancer(Monitor::Tcp).start();
        let (record, traffic) = (balancer.record(), lab.traffic(20));
        for name in ["cp1", "cp2"] {
            lab.api.cordon(name);
        }
        agents[0].wait_phase("drained");
        agents[1].wait_phase("drained");
        // A live agent renews its lease.
        stays("only cp3 is in the pool", 22 * SECOND, || {
            balancer.pool() == ["cp3"]
        });

        agents[0].kill();
        agents[1].freeze();
        agents[2].kill();
        let died = Instant::now();
        let all = || (balancer.pool() == ["cp1", "cp2", "cp3"]).then_some(());
        wait_for("both gates to lapse", 30 * SECOND, all);
        println!("both members were back after {:.1?}", died.elapsed());

        // They must ask their peers again, and wait for the balancer again.
        agents[2].restart();
        agents[1].thaw();
        agents[1].wait_log("the gate's lease ran out");
        agents[0].restart();
        assert_ne!(agents[0].phase(), "drained");
        balancer.wait_pool(&["cp3"]);
        record.assert_never_empty();
        assert_none_failed(traffic);
    });
}

#[test]
fn members_take_turns_to_close_and_trouble_that_hits_all_closes_no_gate() {
    lab::isolated(|| {
        let lab = Lab::builder()
            .members(3)
            .apiserver_flag("--shutdown-delay-duration=90s")
            .start();
        let agents = all_agents(
            &lab,
            &["--gate", "--checker=192.0.2.1", "--check-timeout=4s"],
        );
        let balancer = lab.balancer(Monitor::Tcp).balance("leastconn").start();
        let traffic = lab.traffic(50);
        let leaving = |agent: &lab::Agent| agent.phase() == "withdrawing";

        lab.api.cordon("cp1");
        agents[0].wait_phase("withdrawing");
        lab.api.cordon("cp2");
        agents[1].wait_status("its turn to come", |status| {
            status["deferral"] == "awaiting-turn"
        });
        agents[1].wait_phase("withdrawing");
        assert!(!leaving(&agents[0]));
        balancer.wait_pool(&["cp3"]);
        assert_none_failed(traffic);

        // A deadline that the wait would miss forbids it.
        lab.api.uncordon("cp1");
        lab.api.uncordon("cp2");
        wait_all_in(&agents);
        agents[0].cli(&["drain"]).ok();
        agents[0].wait_phase("withdrawing");
        let hurried = agents[1].spawn_cli(&["drain", "--wait", "--timeout", "7s"]);
        agents[1].wait_phase("withdrawing");
        assert!(leaving(&agents[0]));
        hurried.wait();
        for agent in &agents {
            agent.cli(&["resume"]).ok();
        }
        wait_all_in(&agents);
        balancer.wait_pool(&["cp1", "cp2", "cp3"]);

        let record = balancer.record();
        let closings = || {
            agents
                .iter()
                .map(|agent| agent.log().matches("closed=true").count())
                .sum::<usize>()
        };
        let before = closings();
        lab.member("cp1").etcd.freeze();
        for agent in &agents {
            agent.wait_phase("unready");
        }
        stays("no gate has closed", 3 * SECOND, || closings() == before);
        assert_eq!(record.read().smallest, 3);
        lab.member("cp1").etcd.thaw();
        wait_all_in(&agents);

        // Trouble on one member gives the TCP monitor the sense of /readyz.
        lab.member("cp3").apiserver.terminate();
        balancer.wait_pool(&["cp1", "cp2"]);
        assert_eq!(agents[2].phase(), "unready");
        assert!(accepted(
            lab.client.connect(lab.member("cp3").address(API_PORT))
        ));
        lab.member("cp3").apiserver.kill();
        agents[2].kill();
        std::fs::remove_dir_all(&agents[2].state_dir).unwrap();
        lab.member("cp3").host.nft("flush ruleset");
        agents[2].restart();
        wait_gate(&agents[2], true);
        assert_eq!(agents[2].phase(), "starting");
        lab.member("cp3").apiserver.start();
        balancer.wait_pool(&["cp1", "cp2", "cp3"]);
    });
}

#[test]
fn a_trial_shows_what_the_proxy_does_with_a_refused_connection_and_costs_no_client() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        let config = lab.balancer(Monitor::Tcp).config();
        let balancer = lab::Balancer::from_config(&config);
        let agents = all_agents(&lab, &["--gate"]);
        let same_member = config.replace("option redispatch", "no option redispatch");
        let no_retries = config.replace("retries 3", "retries 0");
        for (config, retry) in [
            (&same_member, "later"),
            (&no_retries, "never"),
            (&config, "elsewhere"),
        ] {
            balancer.reload_with(config);
            wait_checkers(&agents[0], &["192.0.2.1/32"]);
            let traffic = lab.traffic(50);
            lab.api.cordon("cp1");
            let status =
                agents[0].wait_status("a trial", |status| status["paths"][0]["retry"].is_string());
            let path = &status["paths"][0];
            assert_eq!(path["retry"], retry, "{status}");
            assert_eq!(path["path"], "192.0.2.1");
            assert_eq!(path["others"], json!(["cp2", "cp3"]));
            if retry == "elsewhere" {
                balancer.wait_pool(&["cp2", "cp3"]);
            }
            assert_none_failed(traffic);
            lab.api.uncordon("cp1");
            agents[0].wait_phase("serving");
            wait_all_in(&agents);
        }
    });
}
