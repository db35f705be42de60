//! 500 labelled Clusters of three Machines, 50 of which cannot be reached. The management cluster is
//! a real apiserver, and the workload clusters are stand-ins.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

#[path = "../tests/agent/cluster_api/stage/mod.rs"]
#[allow(unused_imports, reason = "the tests use more of it")]
mod stage;

use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::{API_PORT, Host, Lab, Targets, drainward, stays, wait_for};
use serde_json::Value;
use stage::tenants::{NODES, Tenants};
use stage::{Controller, Management, VERSIONS, kubeconfig};

const CLUSTERS: usize = 500;
const UNREACHABLE: usize = 50;
/// `drainward fleet` is first timed with so many.
const FEW: usize = 5;
/// Long enough for every periodic read, the slowest of which comes each 5 minutes.
const QUIET: Duration = Duration::from_secs(340);
const LIMIT: Duration = Duration::from_mins(5);

/// By the apiserver's own count, so that a write which changes nothing is seen too.
fn management_writes(lab: &Lab) -> u64 {
    let (_, metrics) = lab.api.request("GET", "/metrics", &Value::Null);
    let lines = metrics
        .lines()
        .filter(|line| line.starts_with("apiserver_request_total{"));
    let has = |line: &str, label, values: &[&str]| {
        (values.iter()).any(|value| line.contains(&format!("{label}=\"{value}\"")))
    };
    let kinds = [
        "clusters",
        "machines",
        "events",
        "serviceaccounts",
        "clusterroles",
    ];
    let writes = lines.filter(|line| {
        has(line, "resource", &kinds) && !has(line, "verb", &["GET", "LIST", "WATCH"])
    });
    writes
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum()
}

fn cpu_seconds(controller: &Controller) -> f64 {
    controller
        .metric("process_cpu_seconds_total")
        .parse()
        .unwrap()
}

/// Prints the median of nine runs of `drainward fleet`.
fn time_the_command(lab: &Lab, clusters: usize) {
    let kubeconfig = lab.admin_kubeconfig(lab.members[0].address(API_PORT));
    let mut times = [(); 9].map(|()| {
        let (mut command, began) = (drainward(), Instant::now());
        let output = command.arg("fleet").env("KUBECONFIG", &kubeconfig).output();
        let lines = String::from_utf8(output.unwrap().stdout).unwrap();
        assert!(lines.contains(&format!("c{} ", clusters - 1)), "{lines}");
        began.elapsed()
    });
    times.sort();
    println!("`fleet` on {clusters} Clusters: {:.1?}", times[4]);
}

fn main() {
    lab::isolated_main(Duration::from_mins(30), run);
}

fn run() {
    let lab = Lab::start();
    let management = Management::of(&lab).connected(&lab);
    management.serve(&VERSIONS);
    let (tenants, dark) = (Tenants::start(&lab), Host::add(98));
    dark.disconnect();
    let admin = lab.ca.client("admin", "system:masters");
    let nowhere = kubeconfig((dark.v4, API_PORT).into(), &lab.ca, &admin);
    for number in 0..CLUSTERS {
        let name = format!("c{number}");
        let way = if number < UNREACHABLE {
            nowhere.clone()
        } else {
            tenants.add(&name)
        };
        management.kubeadm_cluster(&name, &way, &NODES);
        management.label(&name, Some("true"));
        if number + 1 == FEW {
            time_the_command(&lab, FEW);
        }
    }

    let (targets, started) = (Targets::default(), Instant::now());
    let controller = Controller::start(&lab, lab.members[0].address(API_PORT), &[]);
    let count = |reason: &str| -> usize {
        controller
            .metric(&format!("clusters{{reason=\"{reason}\"}}"))
            .parse()
            .unwrap()
    };
    let wait = |what: &str, holds: &dyn Fn() -> bool| {
        wait_for(what, LIMIT, || holds().then_some(()));
        targets.at_most(what, started.elapsed().as_secs_f64(), 60.0, "s");
    };
    wait("every Cluster is reported", &|| {
        count("Starting") + count("Protected") + count("Unreachable") == CLUSTERS
    });
    wait("every Cluster has its last reason", &|| {
        [count("Protected"), count("Unreachable")] == [CLUSTERS - UNREACHABLE, UNREACHABLE]
    });
    let has_rights = |number| tenants.with(&format!("c{number}"), |one| one.has_every_right());
    wait_for("every right", LIMIT, || {
        (UNREACHABLE..CLUSTERS).all(has_rights).then_some(())
    });

    time_the_command(&lab, CLUSTERS);

    let (before, cpu) = (
        (management_writes(&lab), tenants.writes()),
        cpu_seconds(&controller),
    );
    println!("writes until then, to the management cluster and to the others: {before:?}");
    stays("no write to a workload cluster", QUIET, || {
        tenants.writes() == before.1
    });
    let writes = management_writes(&lab) - before.0;
    targets.judge(
        &format!("no write while nothing changes: {writes} in {QUIET:?}"),
        writes == 0,
    );
    let share = (cpu_seconds(&controller) - cpu) / QUIET.as_secs_f64();
    println!("meanwhile it used {:.1} % of a core", 100.0 * share);
    targets.at_most("peak memory", controller.mebibytes("VmHWM"), 64.0, "MiB");
    targets.conclude();
}
