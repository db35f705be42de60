//! Compares defences and loads over single stops behind HAProxy: replacements, and restarts in
//! place. Only the stop is measured; the benchmark `rollout` measures every step.
//!
//! Arguments name the cases to run. With none, all run, which takes over an hour.
//! `DRAINWARD_TEST_LOAD` replaces their flags for `drainward measure`.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::time::Duration;

use drainward_lab as lab;
use lab::{Defence, Lab, LabBuilder, Process, Replacement, Rollout, Timing, wait_for};

const SLOW: Timing = Timing {
    interval: Duration::from_secs(30),
    rise: 1,
    timeout: Duration::from_secs(5),
    ..Timing::USUAL
};
/// Multiples of the default load.
const TENFOLD: &[&str] = &["--rate=100", "--clients=120"];
const TWENTYFOLD: &[&str] = &["--rate=200", "--clients=240"];
/// With these savings in the apiservers and etcd, two cores can just carry the larger.
const LEAN_FLAGS: [&str; 3] = [
    "--enable-priority-and-fairness=false",
    "--max-requests-inflight=0",
    "--max-mutating-requests-inflight=0",
];
const LEAN_ENV: [(&str, &str); 5] = [
    ("GOMAXPROCS", "1"),
    ("GOGC", "600"),
    ("GODEBUG", "madvdontneed=0"),
    ("ETCD_UNSAFE_NO_FSYNC", "true"),
    ("ETCD_BACKEND_BATCH_INTERVAL", "1s"),
];

/// Each with its name, its number of runs and its load.
const CASES: [(&str, Defence, Timing, usize, &[&str]); 8] = [
    ("tcp", Defence::Tcp, Timing::USUAL, 1, &[]),
    ("readyz", Defence::Readyz, Timing::USUAL, 1, &[]),
    (
        "shutdown-flags",
        Defence::ShutdownFlags,
        Timing::USUAL,
        1,
        &[],
    ),
    ("side-port", Defence::SidePort, Timing::USUAL, 10, &[]),
    ("gate", Defence::Gate, Timing::USUAL, 10, &[]),
    ("slow-monitor", Defence::Gate, SLOW, 1, &[]),
    ("tenfold", Defence::SidePort, Timing::USUAL, 1, TENFOLD),
    (
        "twentyfold",
        Defence::SidePort,
        Timing::USUAL,
        1,
        TWENTYFOLD,
    ),
];

const LEADER: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager";

/// It exits if it loses its leader lease.
fn controller_manager(rollout: &Rollout) -> Process {
    let lab = &rollout.lab;
    let mut command = lab.client.command("kube-controller-manager");
    command.args(["--controllers=namespace", "--secure-port=0", "--kubeconfig"]);
    let process = Process::spawn(
        "controller-manager",
        command.arg(lab.admin_kubeconfig(lab.balancer_address())),
    );
    wait_for("a leader", Duration::from_mins(3), || lab.api.find(LEADER));
    process
}

/// The busy and the whole time of all cores, in ticks.
fn ticks() -> [u64; 2] {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let fields = stat.split_whitespace().skip(1).take(8);
    let fields: Vec<u64> = fields.map(|field| field.parse().unwrap()).collect();
    let whole = fields.iter().sum();
    [whole - fields[3] - fields[4], whole]
}

/// A rollout says nothing on a machine that cannot carry the load without one.
fn carries(rollout: &Rollout, load: &[&str]) {
    let measuring = lab::measure(&rollout.lab, load);
    let before = ticks();
    std::thread::sleep(Duration::from_secs(15));
    let after = ticks();
    let (report, code) = lab::stop_measuring(measuring);
    let seconds = &report["timeline"].as_array().unwrap()[5..15];
    let counts = ["new_connections", "writes"].map(|kind| {
        let made = seconds.iter().map(|second| &second[kind]["total"]);
        let made: u64 = made.map(|count| count.as_u64().unwrap()).sum();
        format!("{} {kind} a second, {}", made / 10, report[kind])
    });
    let busy = (after[0] - before[0]) * 100 / (after[1] - before[1]);
    println!("with no rollout, {busy}% busy: {}", counts.join("; "));
    assert_eq!(code, Some(0), "this machine is too small for the load");
}

fn row(name: &str, steps: &[Replacement]) {
    let sum = |kind: &str, field: &str| -> u64 {
        steps
            .iter()
            .map(|step| step.report[kind][field].as_u64().unwrap())
            .sum()
    };
    let [new, writes, watches] =
        Replacement::KINDS.map(|kind| format!("{} of {}", sum(kind, "failed"), sum(kind, "total")));
    let retried: u64 = Replacement::KINDS
        .iter()
        .map(|kind| sum(kind, "retried"))
        .sum();
    let held = steps
        .iter()
        .map(|step| step.held)
        .max()
        .unwrap()
        .as_secs_f64();
    println!(
        "| {name} | {} | {new} | {writes} | {watches} | {retried} | {held:.1} s |",
        steps.len()
    );
}

/// A lab lasts as long as its process, so each case has its own.
fn run_each(wanted: &[String]) {
    for name in wanted {
        assert!(CASES.iter().any(|case| case.0 == name), "no case {name}");
    }
    println!("| case | stops | new connections | writes | watches | retried | longest hold |");
    for (name, .., load) in CASES {
        if wanted.is_empty() || wanted.iter().any(|one| one == name) {
            let mut case = std::process::Command::new(std::env::current_exe().unwrap());
            if load == TWENTYFOLD {
                case.envs(LEAN_ENV);
            }
            assert!(case.args(["--case", name]).status().unwrap().success());
        }
    }
}

fn main() {
    let (flags, wanted): (Vec<_>, Vec<_>) = std::env::args()
        .skip(1)
        .partition(|arg| arg.starts_with("--"));
    if flags != ["--case"] {
        return run_each(&wanted);
    }
    let case = CASES.into_iter().find(|case| case.0 == wanted[0]);
    let (name, defence, timing, runs, load) = case.unwrap();
    let mut builder = Lab::builder();
    if load == TWENTYFOLD {
        builder = LEAN_FLAGS
            .into_iter()
            .fold(builder, LabBuilder::apiserver_flag);
    }
    let other = std::env::var("DRAINWARD_TEST_LOAD").ok();
    let other: Option<Vec<_>> = other.as_ref().map(|flags| flags.split(' ').collect());
    let load = other.as_deref().unwrap_or(load);
    lab::isolated_main(Duration::from_hours(1), || {
        let mut rollout = Rollout::untold(builder, defence, timing, load);
        let leader = controller_manager(&rollout);
        if !load.is_empty() {
            carries(&rollout, load);
        }
        let picture = format!("{}/{name}.svg", env!("CARGO_TARGET_TMPDIR"));
        let (mut replaced, mut restarted) = (Vec::new(), Vec::new());
        for run in 0..runs {
            rollout.load.extend(["--svg".into(), picture.clone()]);
            replaced.extend((0..3).map(|member| rollout.replace(member)));
            rollout.load.truncate(load.len());
            restarted.push(rollout.restart(run % 3));
            eprintln!("{name}: run {} of {runs} is done", run + 1);
        }
        row(&format!("{name}, replaced"), &replaced);
        row(&format!("{name}, restarted"), &restarted);
        let kept = if leader.is_running() { "kept" } else { "lost" };
        println!("{name}: kube-controller-manager {kept} its lease; one timeline is in {picture}");
        if matches!(defence, Defence::SidePort | Defence::Gate) {
            assert!(leader.is_running());
            for step in replaced.iter().chain(&restarted) {
                assert_eq!(step.failed(), [0, 0, 0], "{}", step.report["errors"]);
                assert!(
                    step.held <= step.allowed,
                    "held for {:?}, not {:?}",
                    step.held,
                    step.allowed
                );
            }
        }
    });
}
