//! Each fault that the doctor knows, planted on a member that is otherwise well.

use std::net::TcpListener;
use std::time::{Instant, SystemTime};

use serde_json::{Value, json};

use crate::hosted::kubectl::Kubectl;
use crate::kubelet::{PODS, mirror, show, without_hook};
use crate::lab::{
    self, AGENT_PORT, Agent, AgentBuilder, Key, Lab, Member, Monitor, WAIT_LIMIT, drainward, run,
};
use crate::support::{SECOND, assert_has};

const GRACE: &str = "--shutdown-watch-termination-grace-period=5s";
const DELAY: &str = "--shutdown-delay-duration=1s";
const RIGHT: &str =
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/drainward-leave:cp1";

/// Waits until the findings above `unknown` are exactly these, each with words of its own.
#[track_caller]
fn finds(agent: &Agent, wanted: &[(&str, &str, &str)]) {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > WAIT_LIMIT;
        let outcome = agent.cli(&["doctor", "--json"]);
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        let named = |finding: &&Value| {
            finding["level"] != "ok" && (finding["level"] != "unknown" || wanted.is_empty())
        };
        let found: Vec<_> = findings.filter(named).collect();
        let is = |(found, (check, level, words)): (&&Value, &(&str, &str, &str))| {
            found["check"] == *check
                && found["level"] == *level
                && found.to_string().contains(words)
                && found["fix"].is_string()
        };
        if found.len() == wanted.len() && found.iter().zip(wanted).all(is) {
            let code = match wanted {
                [("agent", "fault", words), ..] if *words != "shadow mode" => 3,
                _ => i32::from(wanted.iter().any(|(_, level, _)| *level == "fault")),
            };
            return assert_eq!(outcome.code, Some(code));
        }
        assert!(!late, "the doctor never found just {wanted:?}: {report:#}");
        std::thread::sleep(SECOND / 4);
    }
}

fn faults_of_access(lab: &Lab, member: &Member, good: &AgentBuilder) {
    let with = |args: &[&str]| good.clone().args(args).start();
    finds(
        &with(&["--node-name=cp2"]),
        &[
            ("node-name", "fault", "cp1's kubelet"),
            ("rights", "fault", "watch nodes cp2"),
        ],
    );
    finds(
        &with(&["--apiserver-name=elsewhere"]),
        &[("tls-name", "fault", "not valid for name")],
    );

    let admin = lab.admin_kubeconfig(lab.balancer_address());
    let admin = |name| {
        good.clone()
            .flag("--kubeconfig", &admin)
            .flag("--node-name", name)
            .start()
    };
    let too_much = ("credential", "warning", "may do anything");
    let unheld = ("hold", "warning", "no preStop hook");
    finds(
        &admin("typo"),
        &[
            too_much,
            ("node-name", "fault", "no Node named typo"),
            unheld,
        ],
    );
    finds(
        &admin("cp2"),
        &[too_much, ("node-name", "fault", "not this host"), unheld],
    );

    let agent = with(&[]);
    let kubelet = |user: &str, group, hours: i32| {
        let (now, time) = (SystemTime::now(), hours.unsigned_abs() * 3600 * SECOND);
        let expiry = if hours < 0 { now - time } else { now + time };
        member.rotate_kubelet_certificate(&lab.ca.client_with(user, group, Key::Ec, expiry));
    };
    kubelet("system:node:cp1", "system:nodes", 24);
    finds(&agent, &[("credential", "warning", "expires in 23 hours")]);
    kubelet("system:node:cp1", "system:nodes", -1);
    finds(
        &agent,
        &[
            ("credential", "fault", "has expired"),
            ("peers", "fault", "401"),
        ],
    );
    kubelet("system:node:cp1", "nobody", 999);
    finds(
        &agent,
        &[
            (
                "rights",
                "fault",
                "patch nodes cp1, create events, get endpoints",
            ),
            ("peers", "fault", "403"),
            ("service", "fault", "Pods are unprotected"),
        ],
    );
    kubelet("system:node:cp1", "system:nodes", 999);
}

fn faults_of_holds(lab: &Lab, member: &Member, agent: &Agent) {
    mirror(lab, member, |spec| {
        spec["terminationGracePeriodSeconds"] = json!(30);
    });
    finds(
        agent,
        &[("hold-time", "fault", "its Pod's grace period is 30s")],
    );
    let hook = "/containers/0/lifecycle/preStop/exec/command";
    mirror(lab, member, |spec| {
        spec.pointer_mut(hook).unwrap()[2] = json!("--grace-period=3s");
    });
    finds(
        agent,
        &[(
            "hold-time",
            "fault",
            "needs 2.5s to let go, but the preStop hook waits at most 2s",
        )],
    );
    mirror(lab, member, without_hook);
    finds(agent, &[("hold", "fault", "no preStop hook")]);
    mirror(lab, member, |spec| {
        without_hook(spec);
        spec["securityContext"] = json!({"runAsUser": 1000});
    });
    finds(agent, &[("hold", "warning", "drain -- COMMAND")]);
    assert_eq!(agent.cli(&["doctor", "--strict"]).code, Some(1));
    mirror(lab, member, |_| {});
    std::fs::remove_file(agent.state_dir.join("bin/drainward")).unwrap();
    finds(agent, &[("hold", "fault", "bin/drainward is missing")]);
    run(drainward().arg("copy-to").arg(agent.state_dir.join("bin")));

    show(lab, member, "drainward-guard");
    let guard = format!("{PODS}/drainward-guard-cp1");
    let unready =
        json!({"name": "main", "ready": false, "restartCount": 0, "image": "a", "imageID": ""});
    let status = json!({"status": {"containerStatuses": [unready]}});
    lab.api.patch(&format!("{guard}/status"), &status);
    finds(agent, &[("hold", "fault", "has not reached the agent")]);
    lab.api.delete(&format!("{guard}?gracePeriodSeconds=0"));
}

#[test]
fn the_doctor_names_each_planted_fault_and_none_on_a_good_member() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).apiserver_flag(GRACE);
        let lab = lab.apiserver_flag(DELAY).start();
        let (member, peer) = (lab.member("cp1"), lab.member("cp2"));
        let good = member.agent().args(&["--service-margin=1s"]);
        let peers_agent = peer.agent().start();
        let with = |args: &[&str]| good.clone().args(args).start();
        let balancer = lab.balancer(Monitor::Http).start();
        run(drainward().arg("copy-to").arg(member.dir.join("state/bin")));
        mirror(&lab, member, |_| {});

        let agent = with(&[]);
        finds(&agent, &[("service", "fault", "has no Service policy")]);
        Kubectl::of(&lab).apply_manifest(&["service-policy"]);
        finds(&agent, &[]);
        assert_has(
            &agent.cli(&["doctor", "--strict"]).ok(),
            &["ok       balancer        192.0.2.1 checks every 0."],
        );
        faults_of_holds(&lab, member, &agent);
        let wall = "table inet wall { chain in { type filter hook input priority 0;
            ip saddr 192.0.2.11 tcp dport 6440 drop; }; }";
        peer.host.nft(wall);
        finds(
            &agent,
            &[("peers", "fault", "open port 6440 between the members")],
        );
        peer.host.nft("delete table inet wall");

        // Its own port is no second fault.
        agent.freeze();
        finds(&agent, &[("agent", "fault", "stopped or stuck")]);
        agent.kill();
        finds(&agent, &[("agent", "fault", "none is running")]);
        let squatter = member
            .host
            .enter(|| TcpListener::bind(("0.0.0.0", AGENT_PORT)).unwrap());
        finds(
            &agent,
            &[
                ("agent", "fault", "none is running"),
                ("port", "fault", "6440 is taken"),
            ],
        );
        drop(squatter);

        faults_of_access(&lab, member, &good);
        finds(
            &with(&["--min-peers=2"]),
            &[("peers", "warning", "1 of 1 others")],
        );
        finds(
            &with(&["--hold-timeout=2s"]),
            &[("hold-time", "fault", "--hold-timeout is 2s")],
        );
        let hasty = ["--check-interval=200ms", "--check-timeout=100ms"];
        finds(
            &with(&hasty),
            &[("balancer", "fault", "holds end too early")],
        );
        finds(
            &with(&["--handoff=reset"]),
            &[("service", "fault", "set handoff to restart")],
        );
        finds(&with(&["--shadow"]), &[("agent", "fault", "shadow mode")]);
        let unheard = ("balancer", "fault", "no check has been seen");
        let hidden = [
            ("port", "fault", "no peer or balancer can reach"),
            ("peers", "fault", "loopback"),
            unheard,
        ];
        finds(&with(&["--listen=127.0.0.1:6440"]), &hidden);
        finds(
            &with(&["--apiserver=https://127.0.0.1:6444"]),
            &[("port", "fault", "connection refused")],
        );
        let powerless =
            good.clone()
                .through(&["setpriv", "--bounding-set=-all", "--inh-caps=-all"]);
        finds(
            &powerless.start(),
            &[("capabilities", "fault", "without CAP_NET_ADMIN")],
        );

        let agent = member.agent().start();
        finds(&agent, &[("service", "warning", "may not remove")]);
        lab.allow_leaving(member);
        member.apiserver.restart(&[
            "--shutdown-watch-termination-grace-period=0s",
            "--shutdown-delay-duration=0s",
        ]);
        finds(&agent, &[("shutdown-flags", "warning", "resets its")]);
        lab.api.delete(RIGHT);
        let breaks = ("shutdown-flags", "fault", "its watches break");
        let abrupt = ("service", "fault", "without --shutdown-delay-duration");
        finds(&agent, &[breaks, abrupt]);
        drop(peers_agent);
        let agentless = ("peers", "warning", "no agent answers at 192.0.2.12");
        finds(&agent, &[agentless, breaks, abrupt]);
        drop(balancer);
        peer.apiserver.kill();
        let alone = ("peers", "warning", "a mark would be deferred");
        finds(&agent, &[alone, breaks, unheard, abrupt]);
    });
}
