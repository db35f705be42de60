//! Times each everyday command and each route, on 3 members and on 5 among 5,000 Nodes. It fails if
//! one takes ten times as long on the larger.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::{Lab, Protected, Provider, Targets, Timing, VIP, drainward};
use serde_json::json;

const ROUTES: &str =
    "/healthz /readyz /livez /upstream/readyz /deletable /status /standing /metrics";
const QUICK: &str =
    "status, status --json, check, doctor, cluster, manifest cluster, config schema, --help";
const WAITING: &str =
    "drain --wait, resume --wait, drain --wait --node cp1, resume --wait --node cp1";
const REPEATS: usize = 9;

/// In milliseconds.
fn time(act: impl FnOnce()) -> f64 {
    let began = Instant::now();
    act();
    began.elapsed().as_secs_f64() * 1000.0
}

fn median(act: impl Fn()) -> f64 {
    let mut times = [(); REPEATS].map(|()| time(&act));
    times.sort_by(f64::total_cmp);
    times[REPEATS / 2]
}

fn measure(members: u8, nodes: usize) -> BTreeMap<&'static str, f64> {
    let balancer = Provider::Haproxy.start(Timing::USUAL);
    let site = Protected::start(Lab::builder().members(members).endpoint(VIP), &["--gate"]);
    let api = site.members[1].api().keeping_its_connection();
    for number in 0..nodes {
        let node = json!({"metadata": {"name": format!("node-{number}")}});
        api.create("/api/v1/nodes", &node);
    }
    for member in &site.members {
        balancer.add(&member.name, &member.host);
    }
    balancer.wait_pool(&site.names());
    site.wait_checkers();
    site.wait_whole();

    let agent = &site.agents[0];
    let kubeconfig = site
        .lab
        .admin_kubeconfig(site.members[1].address(lab::API_PORT));
    let run = |line: &str| {
        let mut command = drainward();
        command
            .env("KUBECONFIG", &kubeconfig)
            .env("DRAINWARD_STATE_DIR", &agent.state_dir);
        let output = command.args(line.split(' ')).output().unwrap();
        // With no kubelet there is no guard, so these two exit 1 for a finding.
        let has_findings = ["doctor", "cluster"].contains(&line) && !output.stdout.is_empty();
        assert!(
            output.status.success() || has_findings,
            "{line}: {output:?}"
        );
    };
    let mut times = BTreeMap::new();
    for route in ROUTES.split(' ') {
        times.insert(route, median(|| drop(agent.get(route))));
    }
    for line in QUICK.split(", ") {
        times.insert(line, median(|| run(line)));
    }
    for line in WAITING.split(", ") {
        times.insert(line, time(|| run(line)));
    }
    times
}

fn main() {
    if let Some(size) = lab::case_names().next() {
        return lab::isolated_main(Duration::from_mins(15), || {
            let (members, nodes) = if size == "small" { (3, 0) } else { (5, 5000) };
            println!("{}", json!(measure(members, nodes)));
        });
    }
    let results = lab::side_by_side(&["small".into(), "large".into()], 1);
    let targets = Targets::default();
    for (name, small) in results[0].as_object().expect("the small lab failed") {
        let [small, large] = [small, &results[1][name]].map(|time| time.as_f64().unwrap());
        let what = format!("{name}: {small:.1} ms, and {large:.1} ms on the larger; their ratio");
        targets.at_most(&what, large / small, 10.0, "");
    }
    targets.conclude();
}
