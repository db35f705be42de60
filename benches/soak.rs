//! Whether an agent's memory and descriptors stay flat through marks, apiserver restarts and
//! certificate rotation, under steady checks.
//!
//! It runs for 20 minutes, or for `DRAINWARD_TEST_SOAK`, such as `90s`.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::fs;
use std::io::Read;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use lab::http::{self, Connection};
use lab::{AGENT_PORT, Agent, Key, Lab, Member, wait_until};
use serde_json::json;

const AGENT_CHECK_PORT: u16 = 6442;
const CHECK_PAUSE: Duration = Duration::from_millis(100);
const RESTARTS: u32 = 10;
/// Starting an apiserver takes a good part of this.
const SHORTEST_RESTART_INTERVAL: Duration = Duration::from_secs(25);
/// The allocator's own drift, between the second quarter of the run and the last.
const SLACK_KIB: usize = 256;

static LENGTH: LazyLock<Duration> = LazyLock::new(|| {
    let length = std::env::var("DRAINWARD_TEST_SOAK").unwrap_or("20m".into());
    humantime::parse_duration(&length).expect("DRAINWARD_TEST_SOAK is a time, such as 90s")
});

struct Sample {
    resident_kib: usize,
    /// The part that is not the program's own file, which the kernel pages in and out at will.
    anonymous_kib: usize,
    descriptors: usize,
}

impl Sample {
    fn of(agent: &Agent) -> Self {
        let process = format!("/proc/{}", agent.pid());
        let memory = fs::read_to_string(format!("{process}/smaps_rollup")).unwrap();
        let kib = |name| {
            let rest = memory.lines().find_map(|line| line.strip_prefix(name));
            let number = rest.unwrap().split_whitespace().next();
            number.unwrap().parse().unwrap()
        };
        Self {
            resident_kib: kib("Rss:"),
            anonymous_kib: kib("Anonymous:"),
            descriptors: fs::read_dir(format!("{process}/fd")).unwrap().count(),
        }
    }
}

#[derive(Default)]
struct Checks {
    answered: AtomicU64,
    over: AtomicBool,
}

/// Each dialect in turn. A check that is not answered ends the thread, and so the run.
fn keep_checking(lab: &Lab, checks: Arc<Checks>) -> std::thread::JoinHandle<()> {
    let (member, tls) = (lab.member("cp1"), lab.ca.tls(None));
    let (health, agent_check) = (member.address(AGENT_PORT), member.address(AGENT_CHECK_PORT));
    std::thread::spawn(move || {
        let connect = |address| TcpStream::connect(address).unwrap();
        let mut kept = Connection::plain(connect(health)).unwrap();
        while !checks.over.load(Relaxed) {
            let mut secure = Connection::tls(connect(health), tls.clone(), "cp1").unwrap();
            for answer in [
                http::get(health, "/healthz"),
                kept.get("/healthz"),
                secure.get("/healthz"),
            ] {
                assert!(matches!(answer, Ok((200 | 503, _))), "{answer:?}");
            }
            let mut line = String::new();
            connect(agent_check).read_to_string(&mut line).unwrap();
            assert!(["ready\n", "drain\n"].contains(&line.as_str()), "{line:?}");
            if checks.answered.fetch_add(4, Relaxed).is_multiple_of(40) {
                assert_eq!(kept.get("/metrics").unwrap().0, 200);
            }
            std::thread::sleep(CHECK_PAUSE);
        }
    })
}

fn wait_well(agent: &Agent) {
    agent.wait_status("serving, in the pool, with no notice", |status| {
        status["phase"] == "serving" && status["pool"] == "in" && status["notices"] == json!({})
    });
}

/// One mark to its end, of each kind in turn, and with a reason that was never seen before.
fn mark(member: &Member, agent: &Agent, round: usize) {
    let (api, reason) = (member.api(), format!("round {round}"));
    let file = agent.state_dir.join("drain");
    let set = |on: bool| match (round % 4, on) {
        (0, true) => api.cordon(&member.name),
        (0, false) => api.uncordon(&member.name),
        (1, _) => {
            let asked = on.then_some(&reason);
            let annotations = json!({"drainward.io/drain": asked, "drainward.io/hold": asked});
            let patch = json!({"metadata": {"annotations": annotations}});
            api.patch_node(&member.name, &patch);
        }
        (2, true) => drop(agent.cli(&["drain", "--wait", "--reason", &reason]).ok()),
        (2, false) => drop(agent.cli(&["resume"]).ok()),
        (_, true) => fs::write(&file, &reason).unwrap(),
        (_, false) => fs::remove_file(&file).unwrap(),
    };
    set(true);
    agent.wait_phase("drained");
    set(false);
    wait_well(agent);
}

/// Replaces the client and the serving certificate, and waits until both are in use.
fn rotate(lab: &Lab, member: &Member, agent: &Agent) {
    let expiries = || {
        ["client", "serving"].map(|which| {
            let name = "drainward_certificate_expiry_timestamp_seconds";
            agent.metric(&format!("{name}{{certificate=\"{which}\"}}"))
        })
    };
    let before = expiries();
    member.rotate_kubelet_certificate(&member.kubelet_certificate(&lab.ca, Key::EcPkcs8));
    write_serving_certificate(lab, member);
    wait_until("both certificates to be reloaded", || {
        (expiries().iter().zip(&before)).all(|(now, then)| now > then)
    });
}

fn write_serving_certificate(lab: &Lab, member: &Member) {
    let pair = lab.ca.server("health", &["cp1"]).combined();
    lab::write_atomically(&member.dir.join("health.pem"), pair);
}

fn judge(samples: &[Sample]) {
    assert!(samples.len() >= 8, "too few rounds; run it for longer");
    let quarter = |n: usize| &samples[samples.len() * n / 4..samples.len() * (n + 1) / 4];
    let median = |samples: &[Sample], field: fn(&Sample) -> usize| {
        let mut values: Vec<_> = samples.iter().map(field).collect();
        values.sort_unstable();
        values[values.len() / 2]
    };
    println!("quarter  resident KiB  anonymous KiB  descriptors");
    let [_, early, _, late] = [0, 1, 2, 3].map(|n| {
        let resident = median(quarter(n), |sample| sample.resident_kib);
        let anonymous = median(quarter(n), |sample| sample.anonymous_kib);
        // Requests under way add a few. A leak lifts the fewest.
        let descriptors = quarter(n).iter().map(|sample| sample.descriptors).min();
        let descriptors = descriptors.unwrap();
        println!(
            "{:7}  {resident:12}  {anonymous:13}  {descriptors:11}",
            n + 1
        );
        (anonymous, descriptors)
    });
    let (memory, descriptors) = (late.0 > early.0 + SLACK_KIB, late.1 > early.1);
    assert!(
        !memory && !descriptors,
        "memory grows: {memory}; descriptors grow: {descriptors}"
    );
}

/// The fewest descriptors in a moment, so that a check which is under way is not counted.
fn sample(agent: &Agent) -> Sample {
    let samples = (0..10).map(|_| {
        std::thread::sleep(Duration::from_millis(30));
        Sample::of(agent)
    });
    samples.min_by_key(|sample| sample.descriptors).unwrap()
}

fn main() {
    lab::isolated_main(*LENGTH + Duration::from_mins(5), || {
        let lab = Lab::builder().members(2).start();
        let member = lab.member("cp1");
        write_serving_certificate(&lab, member);
        let _peer = lab.member("cp2").agent().start();
        let agent = (member.agent())
            .args(&["--tls-cert", "health.pem", "--handoff", "reset"])
            .args(&["--gate", "--checker", "192.0.2.1"])
            .flag("--agent-check-listen", AGENT_CHECK_PORT.to_string())
            .start();
        wait_well(&agent);

        let checks = Arc::new(Checks::default());
        let checker = keep_checking(&lab, checks.clone());
        let restart_interval = (*LENGTH / RESTARTS).max(SHORTEST_RESTART_INTERVAL);
        let (started, mut restarts, mut samples) = (Instant::now(), 0, Vec::new());
        while started.elapsed() < *LENGTH && !checker.is_finished() {
            // The first is at once, so that what a restart allocates once is in every sample.
            if started.elapsed() >= restart_interval * restarts {
                member.apiserver.kill();
                agent.wait_phase("unready");
                member.apiserver.start();
                wait_well(&agent);
                restarts += 1;
            }
            mark(member, &agent, samples.len());
            rotate(&lab, member, &agent);
            samples.push(sample(&agent));
        }
        checks.over.store(true, Relaxed);
        checker.join().expect("every check is answered");
        println!(
            "{:.0?}: {} marks and rotations, {restarts} apiserver restarts, {} checks",
            started.elapsed(),
            samples.len(),
            checks.answered.load(Relaxed)
        );
        judge(&samples);
    });
}
