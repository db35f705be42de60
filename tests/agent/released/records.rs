//! Takes the programs through their states, and compares what they show with the recordings.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::{Facts, record};
use crate::faults::stand_in::{Reply, StandIn};
use crate::faults::{webhook, without_apiserver};
use crate::lab::http::{self, Connection};
use crate::lab::{
    self, AGENT_PORT, API_PORT, Agent, Cli, Lab, Member, WAIT_LIMIT, drainward, wait_for,
    wait_until,
};
use crate::support::{causes, lone, wait_gate};

const ROUTES: &str =
    "/ /healthz /readyz /livez /upstream/readyz /deletable /status /standing /metrics /none";

/// Sends a line to the control socket as a released command does, and returns the last reply.
fn send(agent: &Agent, line: &str) -> String {
    let mut stream = UnixStream::connect(agent.state_dir.join("control.sock")).unwrap();
    stream.set_read_timeout(Some(WAIT_LIMIT)).unwrap();
    writeln!(stream, "{line}").unwrap();
    let replies = BufReader::new(stream).lines().map(Result::unwrap);
    replies.last().expect("a reply")
}

impl Facts {
    fn add_exchange(&mut self, agent: &Agent, state: &str, line: &str) {
        let mut reply: Value = serde_json::from_str(&send(agent, line)).unwrap();
        let hold = reply["status"]["holds"][reply["hold"].as_str().unwrap_or_default()].clone();
        // Version 0.2.0 sent some findings apart, and reads them in either place.
        if let Some(Value::Array(more)) = reply.as_object_mut().unwrap().remove("more_findings") {
            reply["findings"].as_array_mut().unwrap().extend(more);
        }
        // The status itself is recorded in each state.
        reply["status"] = json!({"marks": reply["status"]["marks"], "holds": {"own": hold}});
        self.add_json(&format!("{state}: {line} "), &reply);
    }

    fn add_exit(&mut self, agent: &Agent, state: &str, line: &str) {
        let code = agent.cli(&line.split(' ').collect::<Vec<_>>()).code;
        self.add(format!("{state}: `{line}` exits {}", code.unwrap()));
    }

    /// Everything that the agent shows in a state that lasts.
    fn add_state(&mut self, agent: &Agent, member: &Member, state: &str) {
        for route in ROUTES.split(' ') {
            let (code, _) = http::get(member.address(AGENT_PORT), route).unwrap();
            self.add(format!("{state}: GET {route} answers {code}"));
        }
        let word = agent.get("/healthz").1;
        self.add(format!(
            "{state}: /healthz says {}",
            word.lines().next().unwrap()
        ));
        let mut word = String::new();
        let mut agent_check = TcpStream::connect(member.address(6442)).unwrap();
        agent_check.read_to_string(&mut word).unwrap();
        self.add(format!("{state}: the agent check says {}", word.trim()));
        self.add_exit(agent, state, "check");

        let status = serde_json::from_str(&agent.cli(&["status", "--json"]).ok()).unwrap();
        self.add_json(&format!("{state}: status "), &status);
        send(agent, r#"{"command":"status"}"#);
        let standing = agent.get("/standing").1;
        self.add_json(
            &format!("{state}: /standing "),
            &serde_json::from_str(&standing).unwrap(),
        );

        let stored = wait_for("the state to be synced", WAIT_LIMIT, || {
            let is_synced = !agent.state_dir.join("state.json.staged").exists();
            fs::read_to_string(agent.state_dir.join("state.json"))
                .ok()
                .filter(|_| is_synced)
        });
        assert_eq!(
            serde_json::from_str::<Value>(&stored).unwrap()["version"],
            1
        );
        if state == "drained" {
            record("state-drained-0.2.0.json", &stored);
        }
    }
}

/// A Node with each kind of mark, or with none.
fn node(is_marked: bool) -> Value {
    let mut node = json!({"metadata": {"name": "cp1", "uid": "a"}});
    if is_marked {
        node["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        node["metadata"]["annotations"] =
            json!({"drainward.io/drain": "", "drainward.io/hold": "a"});
        let taint = json!({"key": "karpenter.sh/disrupted", "effect": "NoSchedule"});
        node["spec"] = json!({"unschedulable": true, "taints": [taint]});
    }
    node
}

#[test]
fn the_agent_offers_what_it_did() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let (member, apiserver) = (lab.member("cp1"), StandIn::apiserver(&lab));
        apiserver.set_nodes(&[node(false)]);
        apiserver.answer("PATCH", Reply::Whole(200, "{}".into()));
        apiserver.answer("POST", Reply::Whole(201, "{}".into()));
        let ports = ["--agent-check-listen", "6442", "--peer", "192.0.2.100"];
        let mut facts = Facts::default();

        let agent = member.agent().args(&ports).start();
        agent.wait_status("the pool", |now| now["pool"] == "in");
        facts.add_state(&agent, member, "serving");
        facts.add_exchange(&agent, "serving", r#"{"command":"examine"}"#);
        let report = serde_json::from_str(&agent.cli(&["doctor", "--json"]).stdout).unwrap();
        facts.add_json("doctor ", &report);
        facts.add_exchange(
            &agent,
            "serving",
            r#"{"command":"wait","limit":null,"holder":"guard"}"#,
        );
        facts.add_exit(&agent, "serving", "drain --wait --timeout 1s");
        agent.wait_status("a deferral", |now| now["deferred"] == true);
        facts.add_state(&agent, member, "deferred");
        let brief = r#"{"command":"wait","limit":{"secs":0,"nanos":1000000},"holder":"drain"}"#;
        facts.add_exchange(&agent, "deferred", brief);
        facts.add_exchange(&agent, "deferred", r#"{"command":"resume","force":true}"#);
        // An unready member that needs its peer passes again once that is seen to fail.
        drop(agent);
        let agent = lone(member).args(&ports).start();
        agent.wait_status("its peer to be asked", |now| {
            now["phase"] == "serving" && now["peers"][0]["pool"].is_string()
        });
        apiserver.answer("/readyz", Reply::Whole(500, "[-]shutdown failed".into()));
        agent.wait_phase("unready");
        facts.add_state(&agent, member, "unready");
        apiserver.set_ready(true);
        drop(agent);

        let gated = lone(member)
            .args(&ports)
            .args(&["--gate", "--checker", "192.0.2.1"]);
        let agent = gated.start();
        agent.wait_phase("serving");
        facts.add_exchange(
            &agent,
            "serving",
            r#"{"command":"drain","reason":"kernel","force":true}"#,
        );
        let prestop = r#"{"command":"wait","limit":{"secs":20,"nanos":0},"holder":"prestop"}"#;
        facts.add_exchange(&agent, "marked", prestop);
        apiserver.set_nodes(&[node(true)]);
        fs::write(agent.state_dir.join("drain"), "by file").unwrap();
        agent.wait_status("every mark", |now| {
            causes(now).len() == 7 && now["phase"] == "drained"
        });
        wait_gate(&agent, true);
        for line in ["drain --wait", "prestop", "status"] {
            facts.add_exit(&agent, "drained", line);
        }
        agent.wait_status("the annotation's hold alone", |now| {
            now["holds"].as_object().unwrap().len() == 1
        });
        facts.add_state(&agent, member, "drained");
        facts.add_metrics("agent", &agent.get("/metrics").1);

        fs::write(agent.state_dir.join("shadow"), "").unwrap();
        agent.wait_status("shadow mode", |now| {
            now["shadow"] == true && now["phase"] == "drained"
        });
        wait_gate(&agent, false);
        facts.add_state(&agent, member, "shadow");
        facts.add_exchange(&agent, "shadow", prestop);

        agent.terminate();
        facts.add(format!(
            "`run` exits {:?} at SIGTERM",
            agent.wait_exit(WAIT_LIMIT).code()
        ));
        for line in [
            "status",
            "check",
            "drain",
            "resume",
            "doctor",
            "drain --timeout 1s",
        ] {
            facts.add_exit(&agent, "stopped", line);
        }
        facts.assert_include("agent.txt");
    });
}

#[test]
fn the_other_programs_offer_what_they_did() {
    lab::isolated(|| {
        let lab = Lab::start();
        let kubeconfig = lab.admin_kubeconfig(lab.member("cp1").address(API_PORT));
        let start = |line: &str| {
            let mut command = drainward();
            Cli::spawn(
                command
                    .args(line.split(' '))
                    .arg("--kubeconfig")
                    .arg(&kubeconfig),
            )
        };
        let mut facts = Facts::default();
        let _servers = [
            start("controller --listen 8080"),
            start(&webhook(&lab, 8443)),
        ];
        for (program, routes) in [
            ("controller", "/livez /healthz /metrics"),
            ("webhook", "/livez /readyz /metrics"),
        ] {
            let get = |route| {
                if program == "controller" {
                    return http::get((Ipv4Addr::LOCALHOST, 8080), route);
                }
                let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, 8443))?;
                Connection::tls(tcp, lab.ca.tls(None), "webhook")?.get(route)
            };
            for route in routes.split(' ') {
                wait_until(route, || matches!(get(route), Ok((200, _))));
            }
            facts.add_metrics(program, &get("/metrics").unwrap().1);
        }
        let report = start("measure --json --duration 1s --clients 1")
            .wait()
            .ok();
        facts.add_json("measure ", &serde_json::from_str(&report).unwrap());
        let verdict = start("cluster --json --timeout 1s").wait().stdout;
        facts.add_json("cluster ", &serde_json::from_str(&verdict).unwrap());
        for line in [
            "wait-rollout deployment/none",
            "wait-rollout none",
            "measure --rate 0",
        ] {
            facts.add(format!(
                "`{line}` exits {}",
                start(line).wait().code.unwrap()
            ));
        }
        facts.assert_include("programs.txt");
    });
}
