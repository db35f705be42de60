//! What ten cordons and ten held stops cost behind HAProxy's defaults, with `--gate` and no other
//! setting: a TCP check every 2 s, three retries, and no redispatch. The apiservers are stand-ins,
//! and the cases run side by side.
//!
//! Arguments name the cases to run. One case alone prints its figures as JSON.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::stand_in::{Requests, Served, StandIn, StandIns, knows_a_checker};
use lab::{API_PORT, Agent, BALANCER_V4, Balancer, Targets, wait_until};
use serde_json::{Value, json};

/// With `unreachable`, the members cannot connect to the balancer, so no canary gets through.
const CASES: [&str; 8] = [
    "roundrobin",
    "roundrobin-unreachable",
    "leastconn",
    "leastconn-unreachable",
    "source",
    "source-unreachable",
    "retries-0",
    "retries-0-no-agent",
];
const ROUNDS: usize = 10;
/// Eight cases share the machine with the polling.
const POLL: Duration = Duration::from_millis(200);
const RATE: u32 = 150;
/// A member that is still in the pool this long after a cordon has chosen to stay.
const CORDON: Duration = Duration::from_secs(10);

struct Run {
    balancer: Balancer,
    /// Empty in the case with no agent.
    agents: Vec<Agent>,
    old_logs: String,
}

impl Run {
    fn has(&self, member: &StandIn) -> bool {
        self.balancer.pool().contains(&member.name)
    }

    /// Waits until the pool is whole, and this member's agent has found the monitor.
    fn prepare(&self, index: usize) {
        wait_until("a whole pool and a checker", || {
            sleep(POLL);
            let knows = |agent: &Agent| agent.status()["gate"]["checkers"] != json!([]);
            self.balancer.pool().len() == 3 && self.agents.get(index).is_none_or(knows)
        });
    }

    /// Says whether the member left the pool.
    fn cordon(&self, index: usize, member: &StandIn) -> bool {
        self.prepare(index);
        let end = Instant::now() + CORDON;
        member.set_cordon(true);
        while self.has(member) && Instant::now() < end {
            sleep(POLL);
        }
        let has_left = !self.has(member);
        member.set_cordon(false);
        has_left
    }

    /// Replaces the member as Cluster API does, and says how long its guard held the stop.
    fn stop(&mut self, index: usize, member: &StandIn) -> Duration {
        self.prepare(index);
        let began = Instant::now();
        if let Some(agent) = self.agents.get(index) {
            member.evict_guard(agent, &[]).wait().ok();
            agent.kill();
            self.old_logs += &agent.log();
        }
        let held = began.elapsed();
        member.power_off();
        wait_until("HAProxy to drop the member", || !self.has(member));
        member.power_on();
        if let Some(agent) = self.agents.get_mut(index) {
            *agent = member.agent().args(&["--gate"]).start();
        }
        held
    }

    /// Ends the requests once the last member is back, and shows what led to the first failure.
    fn count(&self, requests: Requests) -> Value {
        self.prepare(2);
        let all = requests.finish();
        let failed: Vec<&Served> = all.iter().filter(|one| one.by.is_err()).collect();
        if let Some(first) = failed.first() {
            let at = jiff::Timestamp::now() - first.began.elapsed();
            eprintln!("the first failure began at {at}: {:?}", first.by);
            let logs =
                (self.agents.iter()).fold(self.old_logs.clone(), |all, one| all + &one.log());
            let near = (at - CORDON).to_string()..(at + CORDON).to_string();
            let mut lines: Vec<_> = logs.lines().map(String::from).collect();
            lines.retain(|line| near.contains(line));
            lines.sort();
            eprintln!("{}", lines.join("\n"));
        }
        json!({"failed": failed.len(), "sent": all.len()})
    }
}

fn run(case: &str) -> Value {
    let lab = StandIns::start(3);
    lab.set_reach(!case.ends_with("-unreachable"));
    let setting = match case.split('-').next().unwrap() {
        "retries" => "retries 0".to_owned(),
        algorithm => format!("balance {algorithm}"),
    };
    let has_agents = !case.ends_with("-no-agent");
    let mut run = Run {
        old_logs: String::new(),
        agents: if has_agents {
            lab.agents(&["--gate"])
        } else {
            Vec::new()
        },
        balancer: Balancer::from_config(&lab.haproxy(&format!("{setting}\ndefault-server check"))),
    };
    for agent in &run.agents {
        wait_until("an agent to settle", || {
            sleep(POLL);
            knows_a_checker(&agent.status())
        });
    }
    let clients = Requests::crowd();
    let requests = || Requests::start(&clients, (BALANCER_V4, API_PORT), RATE);
    // cp3 stays, so that no round waits for the member of the last one to be counted on again.
    let members = || lab.members[..2].iter().enumerate().cycle().take(ROUNDS);

    let during = requests();
    let cordoned = members().filter(|(index, member)| has_agents && run.cordon(*index, member));
    let (left, cordons) = (cordoned.count(), run.count(during));

    let during = requests();
    let holds = members().map(|(index, member)| run.stop(index, member));
    let (hold, stops) = (holds.max().unwrap(), run.count(during));
    json!({"cordons": cordons, "left": left, "stops": stops, "hold": hold.as_secs_f64()})
}

fn main() {
    let wants = lab::wanted_cases(&CASES);
    if let [case] = &lab::case_names().collect::<Vec<_>>()[..] {
        return lab::isolated_main(Duration::from_mins(12), || println!("{}", run(case)));
    }
    let cases = CASES.into_iter().filter(|case| wants(case));
    let cases: Vec<_> = cases.map(String::from).collect();
    let results = lab::side_by_side(&cases, cases.len());
    let rows = || cases.iter().zip(&results);

    println!("| case | lost in cordons | left the pool | lost in stops | longest hold |");
    println!("|---|---|---|---|---|");
    for (case, result) in rows() {
        let lost = |kind: &str| format!("{} of {}", result[kind]["failed"], result[kind]["sent"]);
        let (cordons, stops, left) = (lost("cordons"), lost("stops"), &result["left"]);
        let hold = result["hold"].as_f64().unwrap_or_default();
        println!("| {case} | {cordons} | {left} of {ROUNDS} | {stops} | {hold:.1} s |");
    }
    let targets = Targets::default();
    let lost = |result: &Value| result["stops"]["failed"].as_u64();
    let unaided = rows().find(|(case, _)| case.ends_with("-no-agent"));
    for (case, result) in rows().filter(|(case, _)| !case.ends_with("-no-agent")) {
        let cordons = format!("{case}: cordons lose nothing");
        targets.judge(&cordons, result["cordons"]["failed"] == 0);
        if case != "retries-0" {
            targets.judge(
                &format!("{case}: stops lose nothing"),
                lost(result) == Some(0),
            );
        } else if let Some((_, unaided)) = unaided {
            let is_less = lost(result).is_some() && lost(result) < lost(unaided);
            targets.judge(
                &format!("{case}: stops lose less than with no agent"),
                is_less,
            );
        }
    }
    targets.conclude();
}
