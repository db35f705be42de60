//! The agent finds out by itself what a real HAProxy does. No test here tells it of the monitor or
//! of its address. The simulation has the many other cases.

use std::time::Instant;

use serde_json::Value;

use crate::lab::{self, API_PORT, Agent, Balancer, Lab, Monitor, Timing, Traffic, wait_until};
use crate::support::{SECOND, assert_has, assert_none_failed, wait_all_in, wait_checkers};

/// It fails a member far later than an agent would assume.
const SLOW_TO_FALL: Timing = Timing {
    fall: 12,
    ..Timing::SHORT
};

fn untold_agents(lab: &Lab, args: &[&str]) -> Vec<Agent> {
    let members = lab.members.iter();
    let agents: Vec<_> = members
        .map(|member| member.agent().without_timing().args(args).start())
        .collect();
    wait_all_in(&agents);
    agents
}

fn wait_proxy(agent: &Agent) {
    agent.wait_status("a proxy", |status| status["balancer"]["kind"] == "proxy");
}

fn resume(agents: &[Agent], balancer: &Balancer) {
    agents[0].cli(&["resume"]).ok();
    balancer.wait_pool(&["cp1", "cp2"]);
    wait_all_in(agents);
}

fn finding(agent: &Agent, check: &str) -> Value {
    let report: Value = serde_json::from_str(&agent.cli(&["doctor", "--json"]).stdout).unwrap();
    let mut findings = report["findings"].as_array().unwrap().iter();
    findings
        .find(|finding| finding["check"] == check)
        .unwrap()
        .clone()
}

#[test]
fn a_drain_ends_when_the_balancer_is_seen_to_let_go_and_is_assumed_when_it_cannot_be_reached() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let balancer = lab.balancer(Monitor::Http).timing(SLOW_TO_FALL).start();
        let (agents, cp1) = (untold_agents(&lab, &["--handoff=reset"]), lab.member("cp1"));

        // A scraper dials the member itself all the while, and a reload restarts the count.
        let scraper = Traffic::start(&lab.client, cp1.address(API_PORT), cp1.apiserver.admin(), 5);
        let drain = agents[0].spawn_cli(&["drain", "--wait"]);
        wait_until("a few failed checks", || {
            balancer.server("cp1")["status"].starts_with("UP 8/")
        });
        balancer.reload();
        let outcome = drain.wait();
        assert_eq!(balancer.pool(), ["cp2"], "{outcome:?}");
        assert!(
            outcome.success() && !outcome.stderr.contains("assumed"),
            "{outcome:?}"
        );
        assert_eq!(agents[0].status()["let_go"], "seen");
        assert_eq!(
            agents[0].metric(r#"drainward_let_go{how="seen"}"#),
            Some(1.0)
        );
        assert_none_failed(scraper);

        // The balancer takes it back, and sends it clients.
        let traffic = lab.traffic(20);
        balancer.command("disable health api/cp1; set server api/cp1 health up");
        agents[0].wait_phase("withdrawing");
        drop(traffic);
        balancer.command("enable health api/cp1");
        resume(&agents, &balancer);

        balancer.reload_with(&lab.balancer(Monitor::Http).config());
        let endpoint = lab.balancer_address().ip();
        cp1.host.nft(&format!(
            "add table inet wall
             add chain inet wall out {{ type filter hook output priority 0; }}
             add rule inet wall out ip daddr {endpoint} tcp dport {API_PORT} drop"
        ));
        let outcome = agents[0].cli(&["drain", "--wait"]);
        assert!(
            outcome.success() && outcome.stderr.contains("assumed"),
            "{outcome:?}"
        );
        assert_eq!(agents[0].status()["let_go"], "assumed");
        balancer.wait_pool(&["cp2"]);
    });
}

#[test]
fn a_drain_fails_early_when_the_balancer_does_not_check_the_agent() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let balancer = lab.balancer(Monitor::Tcp).start();
        let agents = untold_agents(&lab, &[]);

        let started = Instant::now();
        let outcome = agents[0].cli(&["drain", "--wait", "--timeout=5m"]);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert!(started.elapsed() < 45 * SECOND);
        assert_has(&outcome.stderr, &["does not check the agent", "--gate"]);
        assert_eq!(balancer.pool(), ["cp1", "cp2"]);
        assert_eq!(agents[0].phase(), "withdrawing");
        assert_eq!(finding(&agents[0], "balancer")["level"], "fault");
    });
}

#[test]
fn the_gate_learns_tls_checks_and_source_hashing_is_no_fault() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        // The monitor of kubeadm's own example.
        let balancer = lab.balancer(Monitor::Readyz).timing(Timing::FAST).start();
        let agents = untold_agents(&lab, &["--gate"]);
        wait_proxy(&agents[0]);
        wait_checkers(&agents[0], &["192.0.2.1/32"]);

        let traffic = lab.traffic(10);
        agents[0].cli(&["drain", "--wait"]).ok();
        assert_eq!(balancer.pool(), ["cp2"]);
        assert_none_failed(traffic);
        resume(&agents, &balancer);

        let hashing = lab
            .balancer(Monitor::Tcp)
            .timing(Timing::FAST)
            .balance("source");
        balancer.reload_with(&hashing.config());
        agents[0].cli(&["drain", "--wait"]).ok();
        balancer.wait_pool(&["cp2"]);
        assert_eq!(finding(&agents[0], "balancer")["level"], "ok");
    });
}
