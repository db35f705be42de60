//! Promise 1: a member withdraws only while another one is in the pool.

use serde_json::json;

use crate::lab::{self, Agent, Api, Lab, Monitor, Timing, wait_until};
use crate::support::{
    SECOND, all_agents, assert_has, assert_none_failed, balancer_with_fallback, causes,
    haproxy_recipe, keeps_passing, passes, peers_in, serving, transitions, wait_all_in,
    wait_notice,
};

#[track_caller]
fn wait_deferred(agent: &Agent, why: &str) {
    agent.wait_status(why, |status| {
        status["deferred"] == true && status["deferral"] == why
    });
    assert!(passes(agent));
}

/// Cordons all members at once, until `staying` are left; then uncordons them.
fn cordon_all(lab: &Lab, agents: &[Agent], staying: usize, check: impl Fn()) {
    std::thread::scope(|scope| {
        for member in &lab.members {
            let (api, name) = (member.api(), member.name.as_str());
            scope.spawn(move || api.cordon(name));
        }
    });
    wait_until("all to be drained that may be", || {
        let all: Vec<_> = agents.iter().map(Agent::status).collect();
        let drained = all
            .iter()
            .filter(|status| status["phase"] == "drained")
            .count();
        let deferred = all
            .iter()
            .filter(|status| status["deferred"] == true)
            .count();
        assert!(drained <= agents.len() - staying, "{all:#?}");
        (drained, deferred) == (agents.len() - staying, staying)
    });
    check();
    for member in &lab.members {
        lab.api.uncordon(&member.name);
    }
    wait_all_in(agents);
}

#[test]
fn simultaneous_cordons_of_all_members_never_empty_the_pool() {
    let rounds = std::env::var("DRAINWARD_TEST_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    lab::isolated_for((240 + 20 * rounds) * SECOND, || {
        let lab = Lab::builder().members(3).start();
        let agents = all_agents(&lab, &[]);
        let balancer = lab.balancer(Monitor::Http).start();
        let (record, traffic) = (balancer.record(), lab.traffic(20));
        for _ in 0..rounds {
            cordon_all(&lab, &agents, 1, || assert_eq!(balancer.pool().len(), 1));
        }
        record.assert_never_empty();
        println!("{rounds} rounds, and the pool was never empty");
        assert_none_failed(traffic);

        drop(agents);
        let agents = all_agents(&lab, &["--min-peers", "2"]);
        cordon_all(&lab, &agents, 2, || assert_eq!(balancer.pool().len(), 2));
    });
}

#[test]
fn a_sole_member_is_deferred_until_a_new_one_has_been_admitted() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).stopped("cp2").start();
        // Admission takes longer than detection, as with the monitor that Cluster API makes.
        let timing = Timing {
            rise: 14,
            ..Timing::SHORT
        };
        let start = |name| lab.member(name).agent().timing(timing).start();
        let (old, new) = (start("cp1"), start("cp2"));
        old.wait_phase("serving");
        let balancer = lab.balancer(Monitor::Http).timing(timing).start();
        balancer.wait_pool(&["cp1"]);
        let (record, traffic) = (balancer.record(), lab.traffic(20));

        lab.api.cordon("cp1");
        wait_deferred(&old, "too-few-peers");
        assert_has(
            &old.get("/").1,
            &["serving", "deferred", "this is the only member"],
        );
        assert_eq!(
            old.metric("drainward_deferred{reason=\"too-few-peers\"}"),
            Some(1.0)
        );
        let events = "/api/v1/events?fieldSelector=reason=MemberDeferred";
        wait_until("an Event", || {
            lab.api.get(events)["items"][0]["type"] == "Warning"
        });
        let late = old.cli(&["drain", "--wait", "--timeout", "3s"]);
        assert_eq!(late.code, Some(1));
        assert_has(&late.stdout, &["waiting for 1 other member"]);
        assert_has(&late.stderr, &["deadline", "--force"]);
        old.cli(&["resume"]).ok();
        let admin = lab.member("cp1").apiserver.admin();
        Api::new(&lab.client, &[lab.balancer_address()], admin).uncordon("cp1");
        old.wait_status("no mark", |status| causes(status).is_empty());

        lab.member("cp2").apiserver.start();
        new.wait_phase("serving");
        lab.api.cordon("cp1");
        old.wait_status("the reason", |status| {
            status["reasons"]
                .to_string()
                .contains("cp2 has not passed its check for long enough")
        });
        old.wait_phase("drained");
        assert_eq!(balancer.pool(), ["cp2"]);
        record.assert_never_empty();
        assert_none_failed(traffic);

        new.cli(&["drain", "--force", "--wait"]).ok();
        assert!(!passes(&new));
    });
}

#[test]
fn a_peer_without_an_agent_is_judged_by_its_apiserver() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let (member, other) = (lab.member("cp1"), lab.member("cp2"));
        let agent = serving(member.agent());
        let balancer = balancer_with_fallback(&[]);
        let (record, traffic) = (balancer.record(), lab.traffic(20));
        lab.api.cordon("cp1");

        // No agent passes now, so HAProxy says `DOWN` and still sends clients through its backup.
        agent.wait_status("a stuck drain", |status| status["stuck"].is_string());
        assert_eq!(transitions(&agent), ["serving", "withdrawing"]);
        let by_apiserver = "cp2 192.0.2.12:6443 check-ssl verify none";
        balancer.reload_with(
            &haproxy_recipe(&[]).replace("cp2 192.0.2.12:6443 port 6440", by_apiserver),
        );
        agent.wait_phase("drained");
        assert_eq!(
            agent.status()["peers"][0],
            json!({
                "address": "192.0.2.12:6440", "member": null, "lacks_agent": true,
                "pool": "in", "stage": "staying",
            })
        );
        record.assert_never_empty();
        assert_none_failed(traffic);
        lab.api.uncordon("cp1");
        agent.wait_phase("serving");

        other.apiserver.kill();
        agent.wait_status("a failed peer", |status| {
            status["peers"][0]["pool"] == "out"
        });
        lab.api.cordon("cp1");
        wait_deferred(&agent, "too-few-peers");
        other.apiserver.start();
        agent.wait_phase("withdrawing");

        // A peer whose agent answered the balancer has left the pool with that agent.
        lab.api.uncordon("cp1");
        let others = other.agent().start();
        agent.wait_status("the peer's agent", |status| {
            status["peers"][0]["member"] == "cp2"
        });
        others.kill();
        agent.wait_status("a failed peer", |status| {
            status["peers"][0]["pool"] == "out"
        });
        lab.api.cordon("cp1");
        wait_deferred(&agent, "too-few-peers");
    });
}

#[test]
fn with_peers_unknown_planned_marks_are_deferred_and_final_ones_obeyed() {
    lab::isolated(|| {
        let lab = Lab::builder().members(3).start();
        let agents = all_agents(&lab, &[]);
        let balancer = lab.balancer(Monitor::Http).start();
        let (record, traffic) = (balancer.record(), lab.traffic(20));
        for member in &lab.members {
            member.host.nft(
                "table inet filter { chain in { type filter hook input priority 0; \
                 ip saddr 192.0.2.11-192.0.2.13 tcp dport 6440 drop; }; }",
            );
        }
        for agent in &agents {
            agent.wait_status("unknown peers", |status| {
                peers_in(status) == 0 && status["pool"] == "in"
            });
        }
        for (member, agent) in lab.members.iter().zip(&agents) {
            lab.api.cordon(&member.name);
            wait_deferred(agent, "peers-unknown");
        }
        keeps_passing(&agents[0], 3 * SECOND);
        assert_eq!(balancer.pool().len(), 3);
        lab.member("cp1").delete_node();
        agents[0].wait_phase("drained");
        assert_eq!(balancer.pool(), ["cp2", "cp3"]);
        record.assert_never_empty();
        assert_none_failed(traffic);
        drop(agents);

        // A credential that may not read the Endpoints.
        let member = lab.member("cp2");
        member.host.nft("flush ruleset");
        let _other = serving(lab.member("cp3").agent().args(&["--mark-cordon=false"]));
        lab.member("cp3").host.nft("flush ruleset");
        member.rotate_kubelet_certificate(&lab.ca.client("nobody", "nobody"));
        let remembering = member.agent().start();
        wait_notice(&remembering, "peers", "403");
        remembering.wait_phase("drained");
        drop(remembering);
        for (args, withdraws) in [
            (&[][..], false),
            (&["--peer", "192.0.2.12,192.0.2.13"], true),
        ] {
            std::fs::remove_dir_all(member.dir.join("state")).unwrap();
            let agent = member.agent().args(args).start();
            agent.cli(&["drain"]).ok();
            if withdraws {
                assert_eq!(
                    agent.wait_phase("drained")["peers"]
                        .as_array()
                        .unwrap()
                        .len(),
                    1
                );
            } else {
                wait_deferred(&agent, "peers-unknown");
            }
        }
    });
}

#[test]
fn endpoints_that_name_the_balancer_are_not_taken_for_peers() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        member.apiserver.restart(&["--advertise-address=192.0.2.1"]);
        wait_until("the balancer's address", || {
            lab.api.endpoints() == ["192.0.2.1"]
        });
        let _balancer = lab.balancer(Monitor::Tcp).start();
        // It reads the Endpoints before it is ready, and so cannot yet miss itself in them.
        member.host.nft(
            "table inet wall { chain in { type filter hook input priority 0;
                ip daddr 127.0.0.1 tcp dport 6443 reject with tcp reset; }; }",
        );
        let agent = member.agent().start();
        agent.wait_status("a peer", |status| status["peers"][0].is_object());
        member.host.nft("delete table inet wall");
        let status = agent.wait_status("no peer", |status| status["peers"].is_null());
        assert!(status["notices"]["peers"].is_null(), "it was kept for long");
        agent.wait_phase("serving");
        agent.cli(&["drain"]).ok();
        keeps_passing(&agent, 5 * SECOND);
        wait_notice(&agent, "peers", "name them with --peer");
        wait_deferred(&agent, "peers-unknown");
    });
}
