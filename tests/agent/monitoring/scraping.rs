//! The rules and the dashboard, on what the real programs report.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, TcpStream};

use serde_json::{Value, json};

use super::prometheus::Prometheus;
use super::{FOLDER, alerts, items};
use crate::cluster_api::stage::{Management, VERSIONS};
use crate::kubelet;
use crate::lab::http::{self, Connection};
use crate::lab::{self, API_PORT, BALANCER_V4, Lab, Monitor, Process, drainward, feed, program};
use crate::support::serving;

/// Does a kubelet's part for the Pod of a file in deploy/: it is running, at this address.
fn report_pod(lab: &Lab, file: &str, name: &str, ip: IpAddr) {
    let text = fs::read_to_string(format!("{}/deploy/{file}", env!("CARGO_MANIFEST_DIR")));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&text.unwrap()).unwrap();
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment");
    let mut pod = deployment
        .map_or(&objects[0], |one| &one["spec"]["template"])
        .clone();
    pod["metadata"]["name"] = name.into();
    pod["spec"]["nodeName"] = "cp1".into();
    let account = pod["spec"]["serviceAccountName"]
        .as_str()
        .unwrap_or("default");
    lab.api.service_account_token("kube-system", account);
    let pods = "/api/v1/namespaces/kube-system/pods";
    lab.api.create(pods, &pod);
    let status = json!({"status": {"phase": "Running", "podIP": ip}});
    lab.api.patch(&format!("{pods}/{name}/status"), &status);
}

/// The cluster has no Machines, so the controller leads and cannot serve.
fn start_controller_and_webhook(lab: &Lab) -> [Process; 2] {
    let kubeconfig = lab.admin_kubeconfig(lab.members[0].address(API_PORT));
    let folder = lab::scratch("webhook");
    fs::write(
        folder.join("tls.pem"),
        lab.ca.server("webhook", &["webhook"]).combined(),
    )
    .unwrap();
    fs::write(folder.join("token"), "0123456789abcdef0123456789abcdef").unwrap();
    [
        &["controller"][..],
        &["webhook", "--tls-cert=tls.pem", "--token-file=token"],
    ]
    .map(|args| {
        let name = args[0];
        report_pod(lab, &format!("{name}.yaml"), name, BALANCER_V4.into());
        let mut command = drainward();
        command.args(args).arg("--kubeconfig").arg(&kubeconfig);
        Process::spawn(name, command.current_dir(&folder))
    })
}

/// Each metric that an alert names, alone, and with each value that it looks for in a label.
fn selectors(expression: &str) -> Vec<String> {
    let mut selectors = Vec::new();
    for (start, _) in expression.match_indices("drainward_") {
        let rest = &expression[start..];
        let (name, rest) = rest.split_at(
            rest.find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap(),
        );
        selectors.push(name.to_owned());
        let matchers = rest
            .strip_prefix('{')
            .and_then(|rest| rest.split('}').next());
        for matcher in matchers.into_iter().flat_map(|all| all.split(", ")) {
            let label = matcher.split(['=', '!']).next().unwrap();
            let values = matcher.split('"').nth(1).unwrap().split('|');
            selectors.extend(values.map(|value| format!("{name}{{{label}=\"{value}\"}}")));
        }
    }
    selectors
}

/// As Grafana sends them with every member selected.
fn dashboard_queries() -> Vec<String> {
    let dashboard = fs::read_to_string(format!("{FOLDER}/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let panels = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    let variables = items(&dashboard["templating"]["list"]).filter_map(|variable| {
        let call = variable["query"].as_str()?.strip_prefix("label_values(")?;
        let (series, label) = call.strip_suffix(')')?.rsplit_once(", ")?;
        Some(format!("{series} and on ({label}) {{{label}!=\"\"}}"))
    });
    let fill = |query: String| {
        let query = query.replace("$namespace", ".*").replace("$instance", ".*");
        query.replace("$__rate_interval", "1m")
    };
    panels.chain(variables).map(fill).collect()
}

#[test]
fn prometheus_finds_every_part_fires_an_alert_and_fills_the_dashboard() {
    lab::isolated(|| {
        let lab = Lab::start();
        let member = lab.member("cp1");
        report_pod(&lab, "static-pod.yaml", "drainward-cp1", member.ip);
        kubelet::mirror(&lab, member, kubelet::without_hook);
        let _others = start_controller_and_webhook(&lab);
        let agent = member.agent().args(&["--gate", "--checker=192.0.2.1"]);
        let _balancer = lab.balancer(Monitor::Http).start();
        let agent = serving(agent);
        let prometheus = Prometheus::start(&lab, false);
        prometheus.wait("sum(up) == 3 and count(up) == 3");
        prometheus.wait(r#"drainward_holds_expired_total{job="drainward", instance="cp1"} == 0"#);
        prometheus.wait(r#"ALERTS{alertname="DrainwardControllerDown"}"#);
        assert_eq!(
            prometheus.query(r#"ALERTS{alertstate="firing"}"#),
            [] as [Value; 0]
        );

        // The last member defers, so its hold can only end at the deadline.
        assert_eq!(
            agent.cli(&["drain", "--wait", "--timeout=1s"]).code,
            Some(1)
        );
        let fired =
            prometheus.wait(r#"ALERTS{alertname="DrainwardHoldExpired", alertstate="firing"}"#);
        assert_eq!(fired[0]["instance"], "cp1");
        lab::wait_until(
            "these alerts, and no other, to be pending or firing",
            || {
                let active = prometheus.query("ALERTS");
                let names: BTreeSet<_> = active
                    .iter()
                    .filter_map(|one| one["alertname"].as_str())
                    .collect();
                names
                    == [
                        "DrainwardControllerDown",
                        "DrainwardDeferred",
                        "DrainwardGuardMissing",
                        "DrainwardHoldExpired",
                        "DrainwardHookLost",
                    ]
                    .into()
            },
        );

        // Some series exist only for a Cluster with the label.
        let management = Management {
            api: lab.api.clone(),
            version: "v1beta2",
            namespace: "default".into(),
        };
        management.serve(&VERSIONS);
        management.kubeadm_cluster("one", &Management::admin(&lab), &["cp1"]);
        management.label("one", Some("true"));

        let alerts = alerts();
        let named = alerts
            .iter()
            .flat_map(|alert| selectors(alert["expr"].as_str().unwrap()));
        let (named, shown): (Vec<_>, _) = (named.collect(), dashboard_queries());
        assert!(named.len() > 20 && shown.len() > 20, "{named:?} {shown:?}");
        for query in named.iter().chain(&shown) {
            prometheus.wait(query);
        }

        let tcp = TcpStream::connect((BALANCER_V4, 8443)).unwrap();
        let webhook = Connection::tls(tcp, lab.ca.tls(None), "webhook")
            .unwrap()
            .get("/metrics");
        let controller = http::get((BALANCER_V4, 8080), "/metrics");
        for (_, metrics) in [agent.get("/metrics"), controller.unwrap(), webhook.unwrap()] {
            assert!(metrics.starts_with("# HELP drainward_"), "{metrics}");
            feed(program("promtool").args(["check", "metrics"]), &metrics);
        }
    });
}

#[test]
fn a_vanished_agent_a_missing_guard_and_a_forgotten_drain_fire_and_absent_parts_do_not() {
    lab::isolated(|| {
        let lab = Lab::builder().members(2).start();
        let _balancer = lab.balancer(Monitor::Http).start();
        let mut agents = crate::support::all_agents(&lab, &[]);
        report_pod(&lab, "static-pod.yaml", "drainward-cp1", lab.members[0].ip);
        let prometheus = Prometheus::start(&lab, true);
        let firing = |name: &str| {
            format!(r#"ALERTS{{alertname=~"Drainward({name})", alertstate="firing"}}"#)
        };
        prometheus.wait(&firing("GuardMissing"));
        let others = firing("AgentDown|LeftDrained|ControllerDown|WebhookDown");
        assert_eq!(prometheus.query(&others), [] as [Value; 0]);

        agents[0].cli(&["drain"]).ok();
        assert_eq!(
            prometheus.wait(&firing("LeftDrained"))[0]["instance"],
            "cp1"
        );
        agents[0].cli(&["resume"]).ok();
        agents.pop();
        prometheus.wait(&firing("AgentDown"));
    });
}
