//! Whether planned stops go on losing nothing, and an agent's memory and descriptors stay flat,
//! through marks, handoffs, reloads of the balancer, sick members, restarts of agents and new
//! certificates.
//!
//! It runs for an hour, or for `DRAINWARD_TEST_SOAK`, such as `10m`.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::fs;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::http::Connection;
use lab::rolling_update::Count;
use lab::{AGENT_PORT, Agent, Balancer, Key, Lab, Member, Protected, Replacement, wait_until};
use serde_json::json;

const AGENT_CHECK_PORT: u16 = 6442;
const CHECK_PAUSE: Duration = Duration::from_millis(100);
const LOAD: [&str; 2] = ["--rate=2", "--clients=4"];
/// In each round, before its stop.
const MARKS: usize = 4;
/// The allocator's own drift, between the second quarter of the run and the last.
const SLACK_KIB: usize = 256;

static LENGTH: LazyLock<Duration> = LazyLock::new(|| {
    let length = std::env::var("DRAINWARD_TEST_SOAK").unwrap_or("1h".into());
    humantime::parse_duration(&length).expect("DRAINWARD_TEST_SOAK is a time, such as 10m")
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
fn keep_checking(site: &Protected, checks: Arc<Checks>) -> std::thread::JoinHandle<()> {
    let (member, tls) = (&site.members[0], site.lab.ca.tls(None));
    let (health, agent_check) = (member.address(AGENT_PORT), member.address(AGENT_CHECK_PORT));
    // From the member itself, so that the agent does not take them for the balancer's.
    let host = member.host.clone();
    std::thread::spawn(move || {
        let connect = |address| host.connect(address).unwrap();
        let mut kept = Connection::plain(connect(health)).unwrap();
        while !checks.over.load(Relaxed) {
            let mut secure = Connection::tls(connect(health), tls.clone(), "cp1").unwrap();
            for answer in [
                Connection::plain(connect(health)).unwrap().get("/healthz"),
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

/// One mark that no stop waits for, of each kind in turn, with a reason that is new.
fn mark(site: &Protected, number: usize) {
    let (member, agent) = (&site.members[0], &site.agents[0]);
    let (api, reason) = (member.api(), format!("mark {number}"));
    let file = agent.state_dir.join("drain");
    let set = |on: bool| match (number % 4, on) {
        (0, true) => api.cordon(&member.name),
        (0, false) => api.uncordon(&member.name),
        (1, _) => {
            let annotations = json!({"drainward.io/drain": on.then_some(&reason)});
            let patch = json!({"metadata": {"annotations": annotations}});
            api.patch_node(&member.name, &patch);
        }
        (2, true) => drop(agent.cli(&["drain", "--reason", &reason]).ok()),
        (2, false) => drop(agent.cli(&["resume"]).ok()),
        (_, true) => fs::write(&file, &reason).unwrap(),
        (_, false) => fs::remove_file(&file).unwrap(),
    };
    set(true);
    agent.wait_phase("handing-off");
    set(false);
    site.wait_back(0);
}

/// Drains the first or the second member, while the balancer reloads, an agent restarts, or neither.
fn stop(site: &Protected, balancer: &Balancer, round: usize) {
    let index = round % 2;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // A different moment of the drain in each round.
            std::thread::sleep(Duration::from_millis(700) * u32::try_from(round % 11).unwrap());
            match round % 3 {
                0 => balancer.reload(),
                // The first agent is never restarted, since its growth is what is measured.
                1 => site.agents[1].restart(),
                _ => {}
            }
        });
        let name = &site.members[index].name;
        let hold = site.drain(index, || balancer.pool().contains(name));
        assert!(!hold.released_in_pool, "round {round}: {hold}");
    });
    site.uncordon(index);
    site.wait_whole();
}

/// Cuts a member off from etcd until the balancer has dropped it. That is no planned stop.
fn sicken(site: &Protected, balancer: &Balancer, index: usize) {
    let member = &site.members[index];
    member.host.nft(&format!(
        "table ip sick {{ chain out {{ type filter hook output priority 0; ip daddr {} drop; }}; }}",
        member.etcd.host.v4
    ));
    wait_until("the sick member to be dropped", || {
        !balancer.pool().contains(&member.name)
    });
    member.host.nft("delete table ip sick");
    site.wait_whole();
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
    lab::isolated_main(*LENGTH + Duration::from_mins(15), || {
        let mut site = Protected::start(Lab::builder().members(3), &["--gate"]);
        let member = site.members[0].clone();
        write_serving_certificate(&site.lab, &member);
        site.agents[0].kill();
        site.agents[0] = (member.agent().without_timing())
            .args(&["--gate", "--tls-cert", "health.pem"])
            .flag("--agent-check-listen", AGENT_CHECK_PORT.to_string())
            .start();
        let (site, balancer) = (&site, &Balancer::from_config(&site.recipe()));
        site.wait_whole();

        let checks = Arc::new(Checks::default());
        let checker = keep_checking(site, checks.clone());
        let (started, mut samples, mut counts) = (Instant::now(), Vec::new(), Vec::new());
        while started.elapsed() < *LENGTH && !checker.is_finished() {
            let round = samples.len();
            let measuring = [site.clients(&site.lab.client, &LOAD), site.pods(&LOAD)];
            (0..MARKS).for_each(|number| mark(site, round * MARKS + number));
            stop(site, balancer, round);
            rotate(&site.lab, &member, &site.agents[0]);
            for report in measuring.map(lab::rolling_update::Measuring::finish) {
                counts.extend(Replacement::KINDS.map(|kind| Count {
                    failed: report[kind]["failed"].as_u64().unwrap(),
                    total: report[kind]["total"].as_u64().unwrap(),
                }));
                if report["errors"] != json!({}) {
                    println!(
                        "round {round}: {} {}",
                        lab::losses(&report),
                        report["errors"]
                    );
                }
            }
            if round % 5 == 0 {
                sicken(site, balancer, round % 2);
            }
            samples.push(sample(&site.agents[0]));
        }
        checks.over.store(true, Relaxed);
        checker.join().expect("every check is answered");
        let (rounds, lost) = (samples.len(), counts.into_iter().sum::<Count>());
        println!(
            "{:.0?}: {rounds} stops and rotations, {} other marks, {} sick members, {} checks; \
             {lost} requests and watches failed",
            started.elapsed(),
            rounds * MARKS,
            rounds.div_ceil(5),
            checks.answered.load(Relaxed)
        );
        judge(&samples);
        assert_eq!(lost.failed, 0);
    });
}
