//! Balancers as users have them: real HAProxy, nginx and agents, in front of stand-in apiservers.
//! What is lost, and who is in a pool, is judged by the clients and the balancer alone.

mod drained;
mod ending;
mod losses;

use std::net::Ipv4Addr;
use std::thread::sleep;
use std::time::Instant;

use serde_json::Value;

use crate::lab::stand_in::{Requests, StandIns, knows_a_checker};
use crate::lab::{API_PORT, Agent, BALANCER_V4, Balancer, Host};
use crate::support::{SECOND, wait_all_in};

const ENDPOINT: (Ipv4Addr, u16) = (BALANCER_V4, API_PORT);
const TCP: &str = "default-server check inter 500ms";
const SIDE_PORT: &str = "option httpchk GET /\ndefault-server check port 6440 inter 500ms";
/// With no check to measure, an agent would wait as long as the slowest usual monitor takes.
const HURRIED_GATE: &[&str] = &["--gate", "--check-interval=500ms", "--check-timeout=1s"];
const ALL: [&str; 3] = ["cp1", "cp2", "cp3"];

/// Three members with agents, behind HAProxy on the bridge.
struct Scene {
    lab: StandIns,
    agents: Vec<Agent>,
    balancer: Balancer,
    clients: Host,
}

impl Scene {
    /// Returns once the agents have had five checks, 500 ms apart.
    fn start(flags: &[&str], backend: &str) -> Self {
        let lab = StandIns::start(3);
        let config = lab.haproxy(backend);
        Self::with(lab, flags, &config)
    }

    fn with(lab: StandIns, flags: &[&str], config: &str) -> Self {
        let (agents, balancer) = (lab.agents(flags), Balancer::from_config(config));
        // Nothing shows that an agent has looked and found no checker.
        sleep(3 * SECOND);
        Self {
            lab,
            agents,
            balancer,
            clients: Requests::crowd(),
        }
    }

    /// Waits until each agent counts on every member, and knows a checker.
    fn settled(self) -> Self {
        for agent in &self.agents {
            agent.wait_status("a checker", knows_a_checker);
        }
        wait_all_in(&self.agents);
        self
    }

    fn requests(&self, rate: u32) -> Requests {
        Requests::start(&self.clients, ENDPOINT, rate)
    }

    fn has(&self, member: &str) -> bool {
        self.balancer.pool().iter().any(|name| name == member)
    }
}

/// The drain must succeed. Returns when it did.
#[track_caller]
fn drain(agent: &Agent) -> Instant {
    agent.cli(&["drain", "--wait", "--timeout=30s"]).ok();
    Instant::now()
}

/// What the doctor says of the balancer.
fn finding(agent: &Agent) -> Value {
    let report: Value = serde_json::from_str(&agent.cli(&["doctor", "--json"]).stdout).unwrap();
    let mut findings = report["findings"].as_array().unwrap().iter();
    findings
        .find(|one| one["check"] == "balancer")
        .unwrap()
        .clone()
}
