//! How many new connections fail while HAProxy has yet to notice a closed gate, by algorithm.
//!
//! Arguments name the rows to run: `roundrobin`, `leastconn`, `source` and `no-redispatch`.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::fs;
use std::time::Duration;

use drainward_lab as lab;
use lab::{Agent, BalancerBuilder, Lab, Member, Monitor, Timing, has_settled};

const ROWS: [&str; 4] = ["roundrobin", "leastconn", "source", "no-redispatch"];

fn balancer(lab: &Lab, row: &str) -> BalancerBuilder {
    let builder = lab.balancer(Monitor::Tcp).timing(Timing::USUAL);
    match row {
        "no-redispatch" => builder.without_redispatch(),
        algorithm => builder.balance(algorithm),
    }
}

/// Under Cluster API a member withdraws only once, so no agent may profit from an earlier drain.
fn new_agent(member: &Member) -> Agent {
    member.agent().without_timing().args(&["--gate"]).start()
}

fn remove(agent: &Agent) {
    agent.cli(&["resume"]).ok();
    agent.wait_status("an open gate", |status| status["gate"]["closed"] == false);
    agent.kill();
    fs::remove_dir_all(&agent.state_dir).unwrap();
}

fn run(lab: &Lab, row: &str, drain: &[&str], count: usize) -> String {
    let balancer = balancer(lab, row).start();
    // The member that the one client's first connection goes to, so that `source` meets its gate.
    // No agent runs yet, since its canaries would be counted too.
    lab.traffic(50).wait_more(1);
    let unused = |index: &usize| balancer.server(&lab.members[*index].name)["lbtot"] == "0";
    let mut order = [0, 1, 2];
    order.sort_by_key(unused);
    let agents: Vec<_> = lab.members.iter().map(new_agent).collect();
    for agent in &agents {
        agent.wait_status("that it has found the balancer", has_settled);
    }

    let traffic = lab.traffic(150);
    for index in &order[..count] {
        agents[*index].cli(drain).ok();
    }
    for index in &order[..count] {
        agents[*index].wait_phase("drained");
        let name = &lab.members[*index].name;
        assert!(!balancer.pool().contains(name), "{name} is in the pool");
    }
    let tally = traffic.finish();
    if let Some(error) = tally.errors.first() {
        eprintln!("{row}, {count} x {drain:?}: first failure at {error}");
    }
    agents.iter().for_each(remove);
    format!("{} of {}", tally.failed, tally.sent)
}

fn main() {
    let wants = lab::wanted_cases(&ROWS);
    lab::isolated_main(Duration::from_mins(20), || {
        let lab = Lab::builder().members(3).start();
        println!("| balance | one member | two at once | two in turn |\n|---|---|---|---|");
        for row in ROWS.into_iter().filter(|row| wants(row)) {
            let one = run(&lab, row, &["drain"], 1);
            let at_once = run(&lab, row, &["drain", "--force"], 2);
            let in_turn = run(&lab, row, &["drain"], 2);
            println!("| {row} | {one} | {at_once} | {in_turn} |");
        }
    });
}
