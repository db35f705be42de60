//! Checks as balancers really send them.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use socket2::SockRef;

use crate::lab::http::Connection;
use crate::lab::{self, AGENT_PORT, Ca, Lab, Monitor, WAIT_LIMIT, wait_until};
use crate::support::{SECOND, accepted, keeps_passing, lone, serving, wait_notice};

const PROXY_V1: &[u8] = b"PROXY TCP4 192.0.2.77 192.0.2.11 1 6440\r\n";
const PROXY_V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";
const PROXY_V2_TLV: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x11\xc0\0\x02\x4d\xc0\0\x02\x0b\0\x01\x19\x28\xea\0\x02ab";

/// Sends `request` in pieces of `step` bytes, closes its own side, and returns all that came.
fn exchange(to: SocketAddr, request: &[u8], step: usize) -> String {
    let mut tcp = TcpStream::connect(to).unwrap();
    tcp.set_nodelay(true).unwrap();
    tcp.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    for piece in request.chunks(step) {
        // A request that is refused may be cut short.
        let _ = tcp.write_all(piece);
        std::thread::sleep(Duration::from_micros(200));
    }
    let _ = tcp.shutdown(Shutdown::Write);
    let mut answer = Vec::new();
    let _ = tcp.read_to_end(&mut answer);
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn http_in_every_form_gets_the_same_answer_on_both_ip_families() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent =
            serving(lone(member).args(&["--checker", "192.0.2.77", "--tcp-listen", "6441"]));
        for (command, code) in [("resume", " 200 "), ("drain", " 503 "), ("resume", " 200 ")] {
            agent.cli(&[command]).ok();
            for ip in [member.host.v4.into(), member.host.v6.into()] {
                let to = SocketAddr::new(ip, AGENT_PORT);
                for request in [
                    "OPTIONS / HTTP/1.0\r\n\r\n",
                    "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n",
                    "HEAD /healthz HTTP/1.1\r\n\r\n",
                    "GET /readyz?verbose&exclude=etcd HTTP/1.0\n\n",
                    "GET http://api.example/healthz HTTP/1.1\r\nHost: b\r\nConnection: close\r\n\r\n",
                ] {
                    for header in [
                        b"",
                        PROXY_V1,
                        b"PROXY UNKNOWN\r\n",
                        PROXY_V2_LOCAL,
                        PROXY_V2_TLV,
                    ] {
                        for step in [1, 1000] {
                            let answer = exchange(to, &[header, request.as_bytes()].concat(), step);
                            assert!(
                                answer.get(8..).is_some_and(|rest| rest.starts_with(code)),
                                "{header:?} {request:?}: {answer}"
                            );
                            assert_eq!(answer.ends_with("\r\n\r\n"), request.starts_with("HEAD"));
                        }
                    }
                }
                assert_eq!(
                    accepted(TcpStream::connect((ip, 6441))),
                    command == "resume"
                );
            }
        }
        // Every PROXY header named the checker, and none came from it.
        assert!(agent.status()["seconds_since_check"].is_null());

        let (to, log) = (member.address(AGENT_PORT), agent.log());
        for request in [&b""[..], b"GET / HTTP/1.0\r\n\r\n", b"GET /"] {
            let mut tcp = TcpStream::connect(to).unwrap();
            tcp.write_all(request).unwrap();
            SockRef::from(&tcp)
                .set_linger(Some(Duration::ZERO))
                .unwrap();
        }
        let oversized = format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(100_000));
        for junk in [
            oversized.as_bytes(),
            b"PROXY nonsense\r\nGET / HTTP/1.0\r\n\r\n",
            b"\x16\x03\x01\0\0",
            &[0xff; 64],
        ] {
            assert!(!exchange(to, junk, 1 << 20).contains(" 200 "));
        }
        assert_eq!(agent.log(), log, "checks are not logged");
    });
}

#[test]
fn no_request_to_a_health_port_changes_any_state() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent =
            serving(
                member
                    .agent()
                    .args(&["--tcp-listen", "6441", "--agent-check-listen", "6442"]),
            );
        let routes = [
            "/",
            "/healthz",
            "/readyz",
            "/livez",
            "/upstream/readyz",
            "/deletable",
            "/status",
            "/metrics",
            "/standing",
            "/grpc.health.v1.Health/Check",
            "/drain",
            "/resume",
            "/quit",
        ];
        let methods = [
            "GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE", "TRACE", "CONNECT",
        ];
        let state = || {
            let mut status = agent.status();
            status["seconds_since_check"].take();
            status["seconds_since_side_port_check"].take();
            // On a slow machine these requests come as regularly as checks, and are learnt as such.
            status["balancer"]["checkers"].take();
            status["paths"].take();
            let stored = std::fs::read(agent.state_dir.join("state.json")).unwrap();
            let mut stored: serde_json::Value = serde_json::from_slice(&stored).unwrap();
            for learnt in ["check_interval_ms", "paths"] {
                stored[learnt] = serde_json::Value::Null;
            }
            (status, stored)
        };
        let settled = |phase: &str, deferred: bool| {
            agent.wait_status(phase, |now| {
                now["phase"] == phase && now["deferred"] == deferred && now["pool"] != "unproven"
            });
            wait_until("the state to be synced", || {
                !agent.state_dir.join("state.json.staged").exists()
            });
        };
        for (command, phase, deferred) in [
            (&["status"][..], "serving", false),
            (&["drain"], "serving", true),
            (&["drain", "--force"], "drained", false),
        ] {
            agent.cli(command).ok();
            settled(phase, deferred);
            let before = state();
            for body in [
                r#"{"command":"drain","reason":"","force":true}"#,
                r#"{"command":"resume","force":true}"#,
            ] {
                for (route, method) in routes
                    .iter()
                    .flat_map(|route| methods.map(|method| (route, method)))
                {
                    let request = format!(
                        "{method} {route}?drain=1&force=true HTTP/1.1\r\nContent-Length: {}\r\n\
                         X-Haproxy-Server-State: DOWN; scur=0/0\r\n\r\n{body}",
                        body.len()
                    );
                    let answer = exchange(member.address(AGENT_PORT), request.as_bytes(), 1000);
                    assert!(
                        answer.starts_with("HTTP/1.1 "),
                        "{method} {route}: {answer}"
                    );
                    let reads = methods[..3].contains(&method) || route.starts_with("/grpc");
                    assert!(
                        reads || answer.starts_with("HTTP/1.1 40"),
                        "{method} {route}: {answer}"
                    );
                }
                exchange(member.address(6442), format!("{body}\n").as_bytes(), 1000);
                if phase == "serving" {
                    exchange(member.address(6441), format!("{body}\n").as_bytes(), 1000);
                }
            }
            assert_eq!(state(), before);
        }
    });
}

#[test]
fn https_follows_its_certificate_and_keeps_the_last_good_pair() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let (old, new) = (Ca::new("old"), Ca::new("new"));
        old.server("health", &["health"])
            .write(&member.dir, "health");
        let agent =
            serving(lone(member).args(&["--tls-cert", "health.crt", "--tls-key", "health.key"]));
        let works = |ca: &Ca| {
            let mut tcp = TcpStream::connect(member.address(AGENT_PORT)).unwrap();
            tcp.write_all(PROXY_V2_LOCAL).unwrap();
            let answer = Connection::tls(tcp, ca.tls(None), "health")
                .unwrap()
                .get("/");
            answer.is_ok_and(|(code, _)| code == 200)
        };
        assert!(works(&old) && !works(&new));

        let pair = new.server("health", &["health"]);
        std::fs::write(member.dir.join("health.crt"), &pair.cert).unwrap();
        wait_notice(&agent, "tls", "is not that of");
        assert!(works(&old));
        std::fs::write(member.dir.join("health.key"), &pair.key).unwrap();
        wait_until("the new certificate", || works(&new));
        keeps_passing(&agent, SECOND);
    });
}

#[test]
fn haproxy_drains_by_404_and_by_agent_check_without_cutting_a_connection() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member).args(&[
            "--withdrawn-status",
            "404",
            "--agent-check-listen",
            "6442",
        ]));
        let agent_check = "agent-check agent-port 6442 agent-inter 200ms agent-send hello";
        for (backend, server, drained) in [
            (
                "option httpchk\n http-check disable-on-404",
                "port 6440 check-send-proxy",
                "NOLB",
            ),
            ("", agent_check, "DRAIN"),
        ] {
            let (backend, server) = (
                backend.into(),
                format!("{server} on-marked-down shutdown-sessions"),
            );
            let balancer = lab.balancer(Monitor::Custom { backend, server }).start();
            let status_is = |wanted: &str| {
                wait_until(wanted, || {
                    balancer.server("cp1")["status"].starts_with(wanted)
                });
            };
            status_is("UP");
            let tcp = lab.client.connect(lab.balancer_address()).unwrap();
            let mut open = Connection::tls(tcp, lab.ca.tls(None), "kubernetes").unwrap();
            assert_eq!(open.get("/readyz").unwrap().0, 200);
            agent.cli(&["drain"]).ok();
            agent.wait_phase("handing-off");
            status_is(drained);
            assert_eq!(open.get("/readyz").unwrap().0, 200);
            agent.cli(&["resume"]).ok();
            status_is("UP");
        }

        agent.cli(&["drain"]).ok();
        member.apiserver.kill();
        wait_until("503 for a dead apiserver", || agent.get("/").0 == 503);
        assert_eq!(exchange(member.address(6442), b"", 1), "drain\n");
    });
}
