//! Knowing when the balancer has let go, and moving the connections that remain.

use std::net::TcpStream;
use std::time::Instant;

use crate::lab::{self, AGENT_PORT, API_PORT, Lab, Monitor, WAIT_LIMIT, http, stays, wait_until};
use crate::support::{
    SECOND, assert_has, keeps_failing, lone, open_connection, serving, wait_notice, works,
};

const GRACE: &str = "--shutdown-watch-termination-grace-period=5s";
const SIGNALLED: &str = "sending the apiserver SIGTERM";

#[test]
fn only_a_configured_checker_can_show_that_the_balancer_has_let_go() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        // With this timeout, only evidence ends the wait within the test.
        let slow = || lone(member).args(&["--check-timeout", "1h"]);
        let agent = serving(slow().args(&["--checker", "192.0.2.100"]));
        let balancer = lab.balancer(Monitor::Http).start();
        agent.cli(&["drain"]).ok();
        balancer.wait_pool(&[]);
        stays("a stranger's checks count for nothing", 2 * SECOND, || {
            agent.phase() == "withdrawing"
        });
        assert!(agent.metric("drainward_let_go_seconds") > Some(3000.0));
        agent.cli(&["resume"]).ok();
        drop((agent, balancer));

        let send_state = Monitor::Custom {
            backend: "option httpchk\n http-check send-state".into(),
            server: format!("port {AGENT_PORT}"),
        };
        // The second agent is told of a fall that the balancer never reaches.
        for (monitor, fall) in [(Monitor::Http, "3"), (send_state, "100")] {
            let agent = serving(slow().args(&["--checker", "192.0.2.1", "--check-fall", fall]));
            let balancer = lab.balancer(monitor).start();
            agent.cli(&["drain", "--wait", "--timeout", "20s"]).ok();
            assert!(balancer.pool().is_empty());
            assert_eq!(
                http::get(member.address(AGENT_PORT), "/deletable")
                    .unwrap()
                    .0,
                200
            );
            agent.cli(&["resume"]).ok();
        }
    });
}

#[test]
fn restart_signals_once_and_only_for_a_stop_that_the_kubelet_will_not_signal() {
    lab::isolated(|| {
        let lab = Lab::builder().apiserver_flag(GRACE).start();
        let member = lab.member("cp1");
        let agent = serving(lone(member));
        let connect = || open_connection(&lab, lab.client.connect(member.address(API_PORT)));

        // A bare cordon disturbs nothing.
        let mut connection = connect();
        lab.api.cordon("cp1");
        assert_eq!(agent.wait_phase("handing-off")["connections"], 1);
        assert_eq!(agent.metric("drainward_connections"), Some(1.0));
        stays("the connection works", 2 * SECOND, || {
            works(&mut connection)
        });

        assert_has(
            &agent.cli(&["drain", "--wait"]).ok(),
            &["connections left: 1", "drained"],
        );
        assert!(member.apiserver.wait_exit(WAIT_LIMIT).success());
        member.apiserver.start();
        agent.wait_status("a ready apiserver", |status| status["ready"] == true);
        keeps_failing(&agent, SECOND);
        agent.cli(&["resume"]).ok();
        lab.api.uncordon("cp1");
        agent.wait_phase("serving");

        // A deleted Node needs no hold. The second signal of a drain would kill, so it is
        // never sent, though the agent restarts and the connection stays.
        let _connection = connect();
        member.delete_node();
        agent.wait_phase("withdrawing");
        member.apiserver.freeze();
        wait_until("a second drain's signal", || {
            agent.log().matches(SIGNALLED).count() == 2
        });
        agent.restart();
        let signals = agent.log().matches(SIGNALLED).count();
        stays("no more signals", 2 * SECOND, || {
            agent.log().matches(SIGNALLED).count() == signals
        });
        assert_eq!(agent.phase(), "handing-off");
        member.apiserver.thaw();
        assert!(member.apiserver.wait_exit(WAIT_LIMIT).success());
        member.apiserver.start();
        member.create_node();
        agent.wait_phase("serving");

        let mut connection = connect();
        agent.cli(&["prestop"]).ok();
        assert_eq!(
            agent.cli(&["drain", "--wait", "--timeout", "2s"]).code,
            Some(1)
        );
        assert!(works(&mut connection));
    });
}

#[test]
fn reset_closes_the_balancers_connections_one_by_one_and_none_waits_for_them() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let api = member.address(API_PORT);
        let proxied = || lone(member).args(&["--checker", "192.0.2.1"]);
        let balancers = || open_connection(&lab, TcpStream::connect(api));
        // As a Pod's, which does not come through the balancer.
        let pods = || open_connection(&lab, lab.client.connect(api));
        let mut direct = pods();
        // A balancer that keeps connections has let go only once a check of its own has failed.
        let _balancer = lab.balancer(lab::Monitor::Http).start();

        // The default is `restart`, and this apiserver lacks the flag for it.
        let agent = serving(proxied());
        let mut idle: Vec<_> = (0..9).map(|_| balancers()).collect();
        // A request that has not been answered.
        let mut busy = TcpStream::connect(api).unwrap();
        let mut unfinished =
            rustls::ClientConnection::new(lab.ca.tls(None), "kubernetes".try_into().unwrap())
                .unwrap();
        let mut stream = rustls::Stream::new(&mut unfinished, &mut busy);
        std::io::Write::write_all(&mut stream, b"GET /livez").unwrap();
        let (began, waiting) = (Instant::now(), agent.spawn_cli(&["drain", "--wait"]));
        assert_eq!(agent.wait_phase("withdrawing")["passing"], false);
        std::io::Write::write_all(&mut stream, b" HTTP/1.1\r\n").unwrap();
        agent.wait_phase("handing-off");
        agent.wait_status("only the busy one", |status| status["connections"] == 1);
        let spread = began
            .elapsed()
            .saturating_sub(lab::Timing::SHORT.detection());
        assert!(spread > SECOND / 2, "they were not spread");
        stays("it is left alone", 13 * SECOND, || {
            agent.status()["connections"] == 1
        });
        std::io::Write::write_all(&mut stream, b"Host: a\r\n\r\n").unwrap();
        let mut answer = [0; 12];
        std::io::Read::read_exact(&mut stream, &mut answer).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 200");
        let outcome = waiting.wait();
        assert_has(
            &outcome.stderr,
            &[
                "runs without --shutdown-watch-termination-grace-period",
                "resetting",
            ],
        );
        assert!(outcome.success() && !idle.iter_mut().any(works) && !works(&mut direct));
        agent.cli(&["resume"]).ok();
        drop(agent);

        let agent = serving(proxied().args(&["--handoff", "none"]));
        let (mut connection, mut direct) = (balancers(), pods());
        let late = agent.cli(&["drain", "--wait", "--timeout", "4s"]);
        assert_has(
            &late.stderr,
            &["not drained by the deadline", "handing-off"],
        );
        assert!(works(&mut connection));
        let _later = pods();
        drop(connection);
        agent.cli(&["drain", "--wait"]).ok();
        agent.cli(&["resume"]).ok();
        drop(agent);

        let powerless = [
            "setpriv",
            "--bounding-set=-net_admin",
            "--inh-caps=-net_admin",
        ];
        let passthrough = proxied().args(&["--handoff", "reset", "--passthrough"]);
        let agent = serving(passthrough.clone().through(&powerless));
        let waiting = agent.spawn_cli(&["drain", "--wait"]);
        wait_notice(&agent, "handoff", "CAP_NET_ADMIN");
        drop(agent);
        let _agent = passthrough.start();
        waiting.wait().ok();
        assert!(!works(&mut direct));
    });
}
