//! 500 Clusters of three Machines. One apiserver is the management cluster and every workload
//! cluster that can be reached; the benchmark answers in the agents' place.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::lab::{API_PORT, Host, Lab, wait_until};
use crate::stage::{Controller, DRAIN, Machine, Management, PRE_TERMINATE, VERSIONS, kubeconfig};

pub const CLUSTERS: usize = 500;
pub const UNREACHABLE: usize = 50;
const PACE: Duration = Duration::from_millis(100);
/// How many holds wait for an answer at a time, beside those of the unreachable clusters.
const HELD: usize = 100;

type Marks = Arc<Mutex<HashMap<String, Instant>>>;

/// When a bare watch first saw each Node marked.
fn watch_marks(lab: &Lab) -> Marks {
    let member = &lab.members[0];
    let tcp = lab.client.connect(member.address(API_PORT)).unwrap();
    let name = "kubernetes".try_into().unwrap();
    let tls = rustls::ClientConnection::new(member.apiserver.admin(), name).unwrap();
    let mut stream = rustls::StreamOwned::new(tls, tcp);
    // HTTP/1.0, so that the events come without chunks around them.
    write!(
        stream,
        "GET /api/v1/nodes?watch=true&resourceVersion=0 HTTP/1.0\r\n\r\n"
    )
    .unwrap();
    let marks = Marks::default();
    let seen = marks.clone();
    std::thread::spawn(move || {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            let now = Instant::now();
            let event: Value = serde_json::from_str(&line).unwrap_or_default();
            let metadata = &event["object"]["metadata"];
            if metadata["annotations"].get(DRAIN).is_some() {
                let node = metadata["name"].as_str().unwrap().to_owned();
                seen.lock().unwrap().entry(node).or_insert(now);
            }
        }
    });
    marks
}

/// Prints the times from sending each deletion to seeing its mark, and returns the longest.
fn report(title: &str, deleted: &[(&Machine, Instant)], marks: &Marks) -> Duration {
    let marked = |machine: &Machine| marks.lock().unwrap().get(&machine.node).copied();
    wait_until("every mark", || {
        deleted.iter().all(|(one, _)| marked(one).is_some())
    });
    let times = deleted
        .iter()
        .map(|(one, sent)| marked(one).unwrap() - *sent);
    let mut times: Vec<_> = times.collect();
    times.sort();
    let [median, p99, longest] = [50, 99, 100].map(|rank| times[times.len() * rank / 100 - 1]);
    let (count, took) = (times.len(), deleted[times.len() - 1].1 - deleted[0].1);
    println!(
        "{title}, {count} deletions in {took:.1?}: \
         marked after median {median:.0?}, p99 {p99:.0?}, longest {longest:.0?}"
    );
    longest
}

pub fn peak_mebibytes(controller: &Controller, when: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let peak: f64 = peak.unwrap().trim_end_matches("kB").trim().parse().unwrap();
    let (peak, holds) = (peak / 1024.0, controller.metric("holds"));
    println!("{when}: {holds} holds, peak resident {peak:.1} MiB");
    peak
}

pub fn run() {
    let lab = Lab::start();
    let management = Management::of(&lab).connected(&lab);
    management.serve(&VERSIONS);
    let dark = Host::add(99);
    dark.disconnect();
    let admin = lab.ca.client("admin", "system:masters");
    let nowhere = kubeconfig((dark.v4, API_PORT).into(), &lab.ca, &admin);
    let reachable = Management::admin(&lab);
    let fleet: Vec<_> = (0..CLUSTERS)
        .map(|number| {
            let cluster = format!("c{number}");
            let way = if number < UNREACHABLE {
                &nowhere
            } else {
                &reachable
            };
            management.cluster(&cluster, way);
            [0, 1, 2].map(|member| {
                let name = format!("{cluster}-{member}");
                management.node(&name);
                Machine::new(&management, &cluster, &name, &[PRE_TERMINATE]).on(&name)
            })
        })
        .collect();
    let (unreachable, reachable) = fleet.split_at(UNREACHABLE);
    let marks = watch_marks(&lab);

    let started = Instant::now();
    // The unreachable clusters are to be a burden throughout.
    let flags = ["--answer-timeout=1h", "--hold-timeout=1h"];
    let controller = Controller::start(&lab, lab.members[0].address(API_PORT), &flags);
    let machines = controller.metric("machines");
    println!(
        "watching {machines} Machines after {:.1?}",
        started.elapsed()
    );
    peak_mebibytes(&controller, "idle");
    for [machine, ..] in unreachable {
        machine.delete_up_to_the_hook();
    }

    let mut deleted = Vec::new();
    for (number, [machine, ..]) in reachable.iter().enumerate() {
        let sent = Instant::now();
        machine.delete_up_to_the_hook();
        deleted.push((machine, sent));
        if let Some(earlier) = number.checked_sub(HELD) {
            reachable[earlier][0].answer_drained();
        }
        std::thread::sleep(PACE.saturating_sub(sent.elapsed()));
    }
    let longest = report("in turn", &deleted, &marks);
    peak_mebibytes(&controller, "after those");
    for [machine, ..] in &reachable[reachable.len() - HELD..] {
        machine.answer_drained();
    }
    wait_until("every release", || {
        controller.metric("releases_total{reason=\"Drained\"}") == reachable.len().to_string()
    });

    let burst = reachable.iter().map(|[_, machine, _]| {
        let sent = Instant::now();
        machine.delete();
        (machine, sent)
    });
    report("at once", &burst.collect::<Vec<_>>(), &marks);
    let peak = peak_mebibytes(&controller, "after those");
    assert!(longest < Duration::from_secs(1), "the target is 1 s");
    assert!(peak < 100.0, "the target is 100 MiB");
}
