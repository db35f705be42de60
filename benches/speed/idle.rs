//! What the agent costs when idle.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::lab::Process;
use crate::scene::{Scene, cpu_time};

const WINDOW: Duration = Duration::from_mins(1);

fn cost(scene: &Scene, agent: &Process, when: &str) {
    let all: [(_, &Process); 3] = [
        ("drainward", agent),
        ("nginx", &scene.nginx),
        ("kube-proxy", &scene.kube_proxy),
    ];
    let (before, start) = (all.map(|(_, process)| cpu_time(process)), Instant::now());
    sleep(WINDOW);
    for ((name, process), before) in all.into_iter().zip(before) {
        let percent = (cpu_time(process) - before) / start.elapsed().as_secs_f64() * 100.0;
        let [resident, own] = ["VmRSS", "RssAnon"].map(|field| process.mebibytes(field));
        println!("  {name}: {resident:.1} MiB, {own:.1} of it anonymous; {percent:.3}% of a core");
        if name == "drainward" {
            let targets = &scene.targets;
            targets.at_most(&format!("anonymous {when}"), own, 2.0, " MiB");
            targets.at_most(&format!("resident {when}"), resident, 12.0, " MiB");
            targets.at_most(&format!("share of a core {when}"), percent, 0.25, "%");
        }
    }
}

pub fn run(scene: &Scene) {
    cost(scene, &scene.agent, "when idle");
    scene.with_agent(&["--gate"], |agent| {
        cost(scene, agent, "with the gate");
    });
}
