//! What the agent costs when idle, in a large cluster, and while it counts many connections.

use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::http::Connection;
use crate::lab::{AGENT_PORT, API_PORT, Process, hoard};
use crate::scene::{Scene, cpu_time, memory, quantile};

const WINDOW: Duration = Duration::from_mins(1);
const NODES: usize = 5_000;
const CONNECTIONS: usize = 50_000;

/// Calls `meanwhile` again and again.
fn cost(scene: &Scene, agent: &Process, when: &str, mut meanwhile: impl FnMut()) {
    let all: [(_, &Process); 3] = [
        ("drainward", agent),
        ("nginx", &scene.nginx),
        ("kube-proxy", &scene.kube_proxy),
    ];
    let (before, start) = (all.map(|(_, process)| cpu_time(process)), Instant::now());
    while start.elapsed() < WINDOW {
        meanwhile();
    }
    for ((name, process), before) in all.into_iter().zip(before) {
        let percent = (cpu_time(process) - before) / start.elapsed().as_secs_f64() * 100.0;
        let [resident, own] = ["VmRSS", "RssAnon"].map(|field| memory(process, field));
        println!("  {name}: {resident:.1} MiB, {own:.1} of it anonymous; {percent:.3}% of a core");
        if name == "drainward" {
            let targets = &scene.targets;
            targets.at_most(&format!("anonymous {when}"), own, 2.0, " MiB");
            targets.at_most(&format!("resident {when}"), resident, 12.0, " MiB");
            targets.at_most(&format!("share of a core {when}"), percent, 0.25, "%");
        }
    }
}

pub fn idle(scene: &Scene) {
    cost(scene, &scene.agent, "when idle", || sleep(WINDOW));
    scene.with_agent(&["--gate"], |agent| {
        cost(scene, agent, "with the gate", || sleep(WINDOW));
    });
}

pub fn nodes(scene: &Scene) {
    let api = scene.member().api().keeping_its_connection();
    for number in 0..NODES {
        let node = json!({"metadata": {"name": format!("node-{number}")}});
        api.create("/api/v1/nodes", &node);
    }
    scene.with_agent(&[], |_| {});
    let mut changes = 0;
    // That many kubelets each report their Node's status every five minutes.
    cost(scene, &scene.agent, "among 5,000 Nodes", || {
        let change = json!({"metadata": {"labels": {"beat": changes.to_string()}}});
        api.patch_node(&format!("node-{}", changes % NODES), &change);
        changes += 1;
        sleep(Duration::from_millis(50));
    });
    println!("  {NODES} other Nodes, which changed {changes} times");
}

/// The 99th percentile and the longest of checks a millisecond apart, in milliseconds.
fn check_times(scene: &Scene) -> [f64; 2] {
    let tcp = TcpStream::connect(scene.member().address(AGENT_PORT)).unwrap();
    let mut connection = Connection::plain(tcp).unwrap();
    let check = |_| {
        sleep(Duration::from_millis(1));
        let start = Instant::now();
        connection.get("/healthz").unwrap();
        start.elapsed().as_secs_f64() * 1000.0
    };
    let times: Vec<_> = (0..8000).map(check).collect();
    [99, 100].map(|percent| quantile(&times, percent))
}

pub fn connections(scene: &Scene) {
    let member = scene.member();
    // The connections go to a bare listener, which leaves the two cores to the agent.
    member.apiserver.restart(&["--bind-address=127.0.0.1"]);
    let listener = (member.host).enter(|| TcpListener::bind(member.address(API_PORT)).unwrap());
    scene.with_agent(&["--handoff=none"], |agent| {
        let [p99, longest] = check_times(scene);
        println!("  checks with nothing to count: p99 {p99:.2} ms, longest {longest:.1} ms");
        let pair = |_| {
            let client = TcpStream::connect(member.address(API_PORT)).unwrap();
            vec![client.into(), listener.accept().unwrap().0.into()]
        };
        // One address has too few ports.
        let hosts = [&scene.lab.client, &scene.lab.members[1].host, &scene.lab.members[2].host];
        let _open = hosts.map(|host| host.enter(|| hoard(CONNECTIONS.div_ceil(3), pair)));
        let wait = json!({"drainward.io/drain": "a benchmark", "drainward.io/hold": "1"});
        scene.lab.members[1].api().patch_node("cp1", &json!({"metadata": {"annotations": wait}}));
        agent.wait_status("the count", |status| {
            status["phase"] == "handing-off" && status["connections"].as_u64() >= Some(CONNECTIONS as u64)
        });
        let [p99, longest] = check_times(scene);
        println!(
            "  counting {CONNECTIONS} for a hold: p99 {p99:.2} ms, longest {longest:.1} ms, {:.1} MiB",
            memory(agent, "VmHWM")
        );
        scene.targets.judge("no check delayed by counting", p99 < 2.0);
        scene.targets.judge("16 MiB while counting", memory(agent, "VmHWM") <= 16.0);
        let over = json!({"drainward.io/drain": null, "drainward.io/hold": null});
        scene.lab.members[1].api().patch_node("cp1", &json!({"metadata": {"annotations": over}}));
        agent.wait_phase("serving");
    });
    drop(listener);
    member.apiserver.restart(&["--bind-address=0.0.0.0"]);
}
