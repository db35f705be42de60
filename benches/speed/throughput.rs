//! Checks a second, by `wrk -t1 -c32`.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::lab::{self, AGENT_PORT, API_PORT, program};
use crate::scene::{KUBE_PROXY_PORT, NGINX_PORT, Scene, quantile};

/// The servers take turns, so that a change in the machine's speed reaches all alike.
const ROUNDS: usize = 7;

fn wrk(url: &str, keep: bool, seconds: u32) -> f64 {
    let mut command = program("wrk");
    command.args(["-t1", "-c32", &format!("-d{seconds}s"), url]);
    if !keep {
        command.args(["-H", "Connection: close"]);
    }
    let report = lab::run(&mut command);
    assert!(!report.contains("Non-2xx"), "{report}");
    let rate = report.split("Requests/sec:").nth(1).unwrap();
    rate.split_whitespace().next().unwrap().parse().unwrap()
}

/// By the apiserver's own count, of the kinds that an agent makes.
fn upstream_requests(scene: &Scene) -> f64 {
    let api = scene.member().api();
    let (_, metrics) = api.request("GET", "/metrics", &serde_json::Value::Null);
    let kinds = [r#"subresource="/readyz""#, r#"resource="nodes""#];
    let counts = (metrics.lines())
        .filter(|line| line.starts_with("apiserver_request_total{"))
        .filter(|line| kinds.iter().any(|kind| line.contains(kind)));
    let count = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
    counts.map(count).sum()
}

pub fn run(scene: &Scene) {
    let url = |scheme, port, path| format!("{scheme}://{}{path}", scene.member().address(port));
    let ours = url("http", AGENT_PORT, "/healthz");
    let nginx = url("http", NGINX_PORT, "/healthz");
    let others = [
        ("kube-proxy", url("http", KUBE_PROXY_PORT, "/healthz")),
        ("kube-apiserver", url("https", API_PORT, "/readyz")),
    ];
    for (kind, keep) in [("kept connections", true), ("new connections", false)] {
        let rounds = [(); ROUNDS].map(|()| (wrk(&ours, keep, 2), wrk(&nginx, keep, 2)));
        let ratios = rounds.map(|(ours, nginx)| ours / nginx);
        let [least, ratio, most] = [1, 50, 100].map(|percent| quantile(&ratios, percent));
        println!(
            "  {kind}: drainward {:.0}/s, nginx {:.0}/s; ratio {ratio:.2} ({least:.2} to {most:.2})",
            quantile(&rounds.map(|round| round.0), 50),
            quantile(&rounds.map(|round| round.1), 50),
        );
        scene.targets.judge(
            &format!("0.9 x nginx on {kind}: {ratio:.2} x"),
            ratio >= 0.9,
        );
        for (name, url) in &others {
            println!("    {name}: {:.0}/s", wrk(url, keep, 3));
        }
    }

    let rate = |meanwhile: &dyn Fn()| {
        let (before, start) = (upstream_requests(scene), Instant::now());
        meanwhile();
        (upstream_requests(scene) - before) / start.elapsed().as_secs_f64()
    };
    let quiet = rate(&|| sleep(Duration::from_secs(10)));
    let loaded = rate(&|| assert!(wrk(&ours, true, 10) > 1000.0));
    println!("  requests to the apiserver: {quiet:.1}/s when idle, {loaded:.1}/s under load");
    scene.targets.judge(
        "no more upstream requests",
        quiet > 0.5 && loaded < quiet + 0.5,
    );

    let peak = scene.agent.mebibytes("VmHWM");
    println!("  resident at most: {peak:.1} MiB");
    scene.targets.judge("16 MiB under load", peak <= 16.0);
}
