//! How many new connections fail while HAProxy has yet to notice a closed gate, by algorithm.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

#[path = "../tests/lab/mod.rs"]
mod lab;

use std::time::Duration;

use lab::{Agent, Lab, Monitor, Timing};

const TIMING: Timing = Timing {
    rise: 1,
    ..Timing::USUAL
};

fn run(
    lab: &Lab,
    agents: &[Agent],
    (algorithm, redispatch): (&str, bool),
    drain: &[&str],
    count: usize,
) -> String {
    for agent in agents {
        agent.cli(&["resume"]).ok();
    }
    for agent in agents {
        agent.wait_status("a place in the pool", |status| status["pool"] == "in");
    }
    let builder = lab.balancer(Monitor::Tcp).timing(TIMING).balance(algorithm);
    let balancer = if redispatch {
        builder
    } else {
        builder.without_redispatch()
    }
    .start();
    // The member that the one client's first connection goes to, so that `source` meets its gate.
    lab.traffic(50).wait_more(1);
    let unused = |index: &usize| balancer.server(&lab.members[*index].name)["lbtot"] == "0";
    let mut order = [0, 1, 2];
    order.sort_by_key(unused);

    let traffic = lab.traffic(150);
    for index in &order[..count] {
        agents[*index].cli(drain).ok();
    }
    for index in &order[..count] {
        agents[*index].wait_phase("drained");
    }
    let tally = traffic.finish();
    format!("{} of {}", tally.failed, tally.sent)
}

fn main() {
    lab::isolated_main(Duration::from_mins(15), || {
        let lab = Lab::builder().members(3).start();
        let gated = ["--gate", "--checker", "192.0.2.1"];
        let start = |member: &lab::Member| member.agent().timing(TIMING).args(&gated).start();
        let agents: Vec<_> = lab.members.iter().map(start).collect();
        println!("| balance | one member | two at once | two in turn |\n|---|---|---|---|");
        for balancer in [
            ("roundrobin", true),
            ("leastconn", true),
            ("source", true),
            ("roundrobin", false),
        ] {
            let one = run(&lab, &agents, balancer, &["drain"], 1);
            let at_once = run(&lab, &agents, balancer, &["drain", "--force"], 2);
            let in_turn = run(&lab, &agents, balancer, &["drain"], 2);
            let (algorithm, but) = (balancer.0, if balancer.1 { "" } else { ", no redispatch" });
            println!("| {algorithm}{but} | {one} | {at_once} | {in_turn} |");
        }
    });
}
