//! Clients through the balancer and in a Pod on the worker, and the verdict on what they lost.

use std::fs::{self, File};
use std::io::Read;
use std::thread::sleep;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::controller::publish;
use crate::lab::cluster_api::{note, note_at};
use crate::lab::rolling_update::Measuring;
use crate::lab::{Scheduling, Targets, dropped_writes, feed, losses, moves_of_etcds_leader, run};
use crate::site::{self, Site};
use crate::timeline::POOL;

const LOAD: [&str; 4] = [
    "--rate=5",
    "--clients=6",
    "--write-interval=500ms",
    "--duration=1h",
];
const POD: &str = "drainward-measure";
/// A request that hangs is only counted after 10 s.
const AFTERMATH: Duration = Duration::from_secs(13);
/// The most failures that are printed for one path. The report has more.
const PRINTED: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Allowed {
    Nothing,
    /// Watches may break, but must run again within 2 s.
    BrokenWatches,
    /// The losses are only printed.
    Anything,
}

/// Runs `act` under load.
pub fn measure(site: &Site, targets: &Targets, allowed: Allowed, act: impl FnOnce()) {
    let pod = PodLog::start(site);
    let outside = Measuring::on(&site.client, site.workload_kubeconfig(), &LOAD);
    let began = Timestamp::now();
    note("the load is on");
    let scheduling = Scheduling::start(&site.client, site.workload_kubeconfig());
    act();
    sleep(AFTERMATH);
    let waited = scheduling.finish();
    let reports = [("balancer", outside.finish()), ("pod", pod.finish(site))];

    let nodes = site.folder.join("nodes").read_dir().unwrap();
    let nodes: Vec<_> = nodes.map(|node| node.unwrap().path()).collect();
    let moves = moves_of_etcds_leader(&nodes);
    for time in moves.iter().filter(|time| **time > began) {
        note_at(*time, "etcd's leader was asked to move");
    }
    println!("  a new ReplicaSet waited up to {waited:.1?} for a bound Pod");
    for (path, report) in &reports {
        let file = format!("{}-{path}-{}.json", site.case, began.strftime("%H%M%S"));
        fs::write(site.folder.join(file), report.to_string()).unwrap();
        judge(targets, allowed, path, report, &moves);
    }
    if allowed != Allowed::Anything {
        let was_empty = site.timeline.has_seen(began, POOL, str::is_empty);
        targets.judge("the pool is never empty", !was_empty);
    }
}

fn judge(targets: &Targets, allowed: Allowed, path: &str, report: &Value, moves: &[Timestamp]) {
    let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    let failures = site::items(&report["failures"]);
    let dropped = dropped_writes(report, moves);
    let gap = report["longest_watch_gap_seconds"].as_f64().unwrap();
    println!(
        "  {path}: {}; writes in a move of etcd's leader {dropped}; longest with no watch {gap} s",
        losses(report),
    );
    for failure in failures.iter().take(PRINTED) {
        let (began, kind, error) = (time(&failure["began"]), &failure["kind"], &failure["error"]);
        let took = time(&failure["ended"]).duration_since(began).as_secs_f64();
        note_at(
            began,
            format_args!("  {kind} failed after {took:.1} s: {error}"),
        );
    }
    if !(1..=PRINTED).contains(&failures.len()) && report["errors"] != serde_json::json!({}) {
        println!("    {}", report["errors"]);
    }
    if allowed == Allowed::Anything {
        return;
    }
    let failed = |kind: &str| report[kind]["failed"].as_u64().unwrap();
    let lost = failed("new_connections") + failed("writes") - dropped;
    targets.judge(&format!("{path}: no request fails"), lost == 0);
    if allowed == Allowed::Nothing {
        targets.judge(&format!("{path}: no watch breaks"), failed("watches") == 0);
    } else {
        let what = format!("{path}: a watch runs again");
        targets.at_most(&what, gap, 2.0, " s");
    }
}

/// The measuring Pod's log on the worker's disk, since every apiserver may be replaced meanwhile.
/// An open file can still be read once the kubelet has deleted it.
struct PodLog {
    file: File,
    raw: String,
}

impl PodLog {
    fn start(site: &Site) -> Self {
        // A case that failed may have left one.
        run(site
            .kubectl()
            .args(["delete", "pod", POD, "--ignore-not-found"]));
        let image = format!("localhost/drainward:{}", env!("CARGO_PKG_VERSION"));
        let manifest = include_str!("../../deploy/measure.yaml")
            .replace("--duration=2h", &LOAD.join(", "))
            .replace(&image, &publish(site, ""));
        feed(site.kubectl().args(["apply", "--filename=-"]), &manifest);
        let pod = (site.workload()).get(&format!("/api/v1/namespaces/default/pods/{POD}"));
        let uid = pod["metadata"]["uid"].as_str().unwrap();
        let path = (site.folder).join(format!("nodes/worker/default_{POD}_{uid}/measure/0.log"));
        Site::wait("the Pod to start", || path.exists());
        let mut log = Self {
            file: File::open(path).unwrap(),
            raw: String::new(),
        };
        Site::wait("the Pod to measure", || {
            log.read("stderr").contains(" s  failed: ")
        });
        log
    }

    /// A line is `TIME STREAM F TEXT`, with `P` in place of `F` if the next continues it.
    fn read(&mut self, stream: &str) -> String {
        self.file.read_to_string(&mut self.raw).unwrap();
        let text = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            [_, name, "P", text] if name == stream => text.to_owned(),
            [_, name, _, text] if name == stream => format!("{text}\n"),
            _ => String::new(),
        };
        self.raw.lines().map(text).collect()
    }

    fn finish(mut self, site: &Site) -> Value {
        run(site.kubectl().args(["delete", "pod", POD]));
        let report = serde_json::from_str(&self.read("stdout"));
        report.unwrap_or_else(|_| panic!("no report in: {}", self.raw))
    }
}
