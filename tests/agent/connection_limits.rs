//! Far more connections than the agent keeps, and far fewer descriptors than it would like.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::lab::{self, AGENT_PORT, Agent, Ca, Lab, Member, Monitor, WAIT_LIMIT, hoard, http};
use crate::support::{SECOND, accepted, lone, serving, wait_marks, wait_well};

const BEGINNINGS: [&[u8]; 5] = [
    b"",
    b"GET /healthz HTTP/1.1\r\nHost: a",
    b"PROXY TCP4 192.0",
    b"\x16\x03\x01\x02\0\x01",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
];

/// From the balancer's own address.
fn half_sent(member: &Member, port: u16, number: usize) -> OwnedFd {
    let mut tcp = TcpStream::connect(member.address(port)).unwrap();
    // The TCP port may have closed it already.
    let _ = tcp.write_all(BEGINNINGS[number % BEGINNINGS.len()]);
    tcp.into()
}

#[track_caller]
fn every_dialect_says(member: &Member, passing: bool) {
    let (code, _) = http::get(member.address(AGENT_PORT), "/healthz").unwrap();
    assert_eq!(code == 200, passing);
    assert_eq!(accepted(TcpStream::connect(member.address(6441))), passing);
    let mut line = String::new();
    let mut tcp = TcpStream::connect(member.address(6442)).unwrap();
    tcp.read_to_string(&mut line).unwrap();
    assert_eq!(line, if passing { "ready\n" } else { "drain\n" });
}

fn ten_thousand_on_each_listener(lab: &Lab, member: &Member, agent: &Agent) {
    let balancer = lab.balancer(Monitor::Http).start();
    balancer.wait_pool(&["cp1"]);
    let (log, control) = (agent.log(), agent.state_dir.join("control.sock"));
    let _crowd = hoard(10_000, |number| {
        if number % 250 == 0 {
            every_dialect_says(member, true);
        }
        let ports = [AGENT_PORT, 6441, 6442].map(|port| half_sent(member, port, number));
        let silent = UnixStream::connect(&control).unwrap();
        ports.into_iter().chain([silent.into()]).collect()
    });
    assert_eq!(balancer.server("cp1")["chkdown"], "0");
    assert_eq!(agent.log(), log);
    let [descriptors, resident] = ["open_fds", "resident_memory_bytes"]
        .map(|name| agent.metric(&format!("drainward_process_{name}")).unwrap());
    println!(
        "{descriptors} descriptors, {:.1} MiB",
        resident / 1_048_576.0
    );
    assert!(descriptors < 3.0 * 256.0 + 40.0);

    // The command returns when the mark is published, so there is nothing to wait for.
    agent.cli(&["drain"]).ok();
    every_dialect_says(member, false);
    agent.cli(&["resume"]).ok();
    member.api().cordon("cp1");
    wait_marks(agent, &["cordon"]);
    member.api().uncordon("cp1");
    wait_marks(agent, &[]);
}

fn a_hold_outlasts_a_crowd(member: &Member, agent: &Agent) {
    // The connection keeps the member from being drained.
    let open = TcpStream::connect(member.address(lab::API_PORT)).unwrap();
    let waiting = agent.spawn_cli(&["drain", "--wait"]);
    let holds = agent.wait_status("a hold", |now| now["holds"] != serde_json::json!({}));
    let control = agent.state_dir.join("control.sock");
    let _crowd = hoard(600, |_| vec![UnixStream::connect(&control).unwrap().into()]);
    let names = |status: &serde_json::Value| {
        let holds = status["holds"].as_object().unwrap();
        holds.keys().cloned().collect::<Vec<_>>()
    };
    assert_eq!(names(&agent.status()), names(&holds));

    // A count that fails for a moment is not a count of none.
    agent.wait_phase("handing-off");
    limit_descriptors(agent, 0);
    agent.wait_log("cannot count connections");
    limit_descriptors(agent, 1280);
    assert_eq!(agent.phase(), "handing-off");
    drop(open);
    waiting.wait().ok();
    agent.cli(&["resume"]).ok();
}

fn limit_descriptors(agent: &Agent, most: u64) {
    let limit = Rlimit {
        current: Some(most),
        maximum: rustix::process::getrlimit(Resource::Nofile).maximum,
    };
    let pid = Pid::from_raw(agent.pid().cast_signed());
    prlimit(pid, Resource::Nofile, limit).unwrap();
}

fn running_out_of_descriptors(member: &Member, agent: &Agent) {
    // Whole HTTP/2 openings, which no time-out ends while the test waits.
    let crowd = || hoard(400, |_| vec![half_sent(member, AGENT_PORT, 4)]);
    limit_descriptors(agent, 64);
    let _crowd = crowd();
    every_dialect_says(member, true);

    limit_descriptors(agent, 0);
    agent.wait_log("Too many open files");
    member.api().cordon("cp1");
    limit_descriptors(agent, 1024);
    wait_marks(agent, &["cordon"]);
    member.api().uncordon("cp1");
    wait_well(agent);
    every_dialect_says(member, true);
}

#[test]
fn crowds_of_idle_connections_keep_no_check_or_mark_out() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        (Ca::new("health").server("health", &["health"])).write(&member.dir, "health");
        let builder = lone(member)
            .args(&["--tcp-listen=6441", "--agent-check-listen=6442"])
            .args(&["--tls-cert=health.crt", "--tls-key=health.key"])
            .args(&["--checker=192.0.2.1", "--handoff=none"]);
        let agent = serving(builder.clone().through(&["prlimit", "--nofile=1280:"]));
        ten_thousand_on_each_listener(&lab, member, &agent);
        a_hold_outlasts_a_crowd(member, &agent);
        running_out_of_descriptors(member, &agent);

        let opened = Instant::now();
        let mut silent = TcpStream::connect(member.address(AGENT_PORT)).unwrap();
        silent.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
        assert_eq!(silent.read(&mut [0]).unwrap(), 0);
        assert!(opened.elapsed() > 9 * SECOND);

        // Under a limit that it knows from the start, it leaves itself enough.
        drop(agent);
        let agent = serving(builder.through(&["prlimit", "--nofile=64:"]));
        let _crowd = hoard(400, |_| vec![half_sent(member, AGENT_PORT, 4)]);
        assert!(agent.metric("drainward_process_open_fds").unwrap() < 48.0);
        assert!(!agent.log().contains("Too many open files"));
    });
}

#[test]
fn new_connections_are_seen_again_after_a_moment_without_descriptors() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        let agent = serving(lone(member).args(&["--quiet-time=2s", "--check-interval=60s"]));
        agent.cli(&["drain"]).ok();
        limit_descriptors(&agent, 0);
        agent.wait_log("cannot see whether new connections still arrive");
        limit_descriptors(&agent, 1024);
        agent.wait_status("an arrival", |status| {
            let mut tcp = TcpStream::connect(member.address(lab::API_PORT)).unwrap();
            tcp.write_all(b"\x16").unwrap();
            status["reasons"]
                .to_string()
                .contains("new connections still arrive")
                && status["notices"]["arrivals"].is_null()
        });
    });
}
