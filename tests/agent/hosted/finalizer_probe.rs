//! A forced delete is denied while the probe fails, and the webhook is safe to run.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::webhook::{NAME, PROBE, Rig, SECRET, path};
use super::workload::{PRIVATE, Workload};
use crate::lab::{self, AGENT_PORT, API_PORT, Ca, Cli, WAIT_LIMIT, wait_until, write_atomically};
use crate::support::{assert_has, lone, open_connection, serving, wait_marks};

const CONFIGURATION: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/drainward-webhook";

#[test]
fn a_forced_delete_is_denied_and_then_allowed_for_each_kind_of_probe() {
    lab::isolated(|| {
        let rig = Rig::start();
        http_get(&rig);
        tcp_socket(&rig);
        grpc(&rig);
        the_agents_deletable(&rig);
        only_the_pod_is_asked_and_nothing_of_its_answer_is_repeated(&rig);
        let ca = the_certificate_and_the_token_reload(&rig);
        a_forged_review_aims_no_probe(&rig, &ca);

        rig.webhook.terminate();
        wait_until("it to be unready", || {
            rig.ask(&ca, "GET", "/readyz", "").unwrap().0 == 503
        });
        rig.assert_denied("canary", &[]);
        assert_eq!(rig.webhook.wait_exit(WAIT_LIMIT).code(), Some(0));
    });
}

fn http_get(rig: &Rig) {
    let workload = Workload::start(&rig.pods);
    let mut probe = workload.probe();
    probe["httpGet"]["httpHeaders"] = json!([{"name": "Host", "value": "app.example"}]);
    rig.pod("http", workload.ip, &probe);
    let help = "kubectl annotate --namespace default pod http drainward.io/allow-delete=true";
    rig.assert_denied("http", &["status 500", "at most it may go", help]);
    assert_has(
        &workload.requests()[0],
        &["GET /idle ", "host: app.example"],
    );
    assert!(rig.is_told("http"));
    rig.wait_event("http", "DeletionHeld");

    // An ordinary delete is left alone, and forcing it afterwards is not.
    rig.kubectl.run("delete pod http --wait=false").ok();
    assert!(rig.metadata("http")["deletionTimestamp"].is_string());
    rig.assert_denied("http", &[]);
    workload.answer(Some(200));
    rig.assert_allowed("http", &[]);

    let https = |path| json!({"httpGet": {"scheme": "HTTPS", "port": API_PORT, "path": path}, "timeoutSeconds": 5});
    rig.pod("https", rig.lab.member("cp1").ip, &https("/api"));
    rig.assert_denied("https", &["status 403"]);
    rig.annotate("https", &json!({PROBE: https("/livez").to_string()}));
    rig.assert_allowed("https", &[]);
}

fn tcp_socket(rig: &Rig) {
    rig.pod(
        "tcp",
        rig.pods.v6.into(),
        &json!({"tcpSocket": {"port": 7000}}),
    );
    rig.assert_denied("tcp", &["tcpSocket on port 7000: connection refused"]);
    let _idle = (rig.pods.enter(|| TcpListener::bind((rig.pods.v6, 7000)))).unwrap();
    rig.assert_allowed("tcp", &[]);
}

fn grpc(rig: &Rig) {
    let member = rig.lab.member("cp1");
    let probe =
        |port, service| json!({"grpc": {"port": port, "service": service}, "timeoutSeconds": 5});
    let agent = serving(lone(member));
    agent.cli(&["drain"]).ok();
    wait_marks(&agent, &["command"]);
    rig.pod("grpc", member.ip, &probe(AGENT_PORT, ""));
    rig.assert_denied("grpc", &["grpc on port 6440: NOT_SERVING"]);
    agent.cli(&["resume"]).ok();
    rig.assert_allowed("grpc", &[]);

    // etcd has Go's implementation.
    rig.pod("go", member.etcd.host.v4.into(), &probe(2379, "other"));
    rig.assert_denied("go", &["NotFound"]);
    rig.annotate("go", &json!({PROBE: probe(2379, "").to_string()}));
    rig.assert_allowed("go", &[]);
}

/// The denial alone withdraws the member and moves its connections.
fn the_agents_deletable(rig: &Rig) {
    let member = rig.lab.member("cp1");
    let probe = json!({"httpGet": {"path": "/deletable", "port": AGENT_PORT}, "timeoutSeconds": 5});
    rig.pod("api", member.ip, &probe);
    let flags = [
        "--pod=default/api",
        "--handoff=reset",
        "--checker=192.0.2.1",
    ];
    let agent = serving(lone(member).args(&flags));
    // Nothing is assumed of a checker that brings clients until a check has failed.
    let _balancer = rig.lab.balancer(lab::Monitor::Http).start();
    let _open = open_connection(&rig.lab, TcpStream::connect(member.address(API_PORT)));
    rig.assert_denied("api", &["status 500"]);
    wait_marks(&agent, &["pod-drain"]);
    agent.wait_phase("drained");
    rig.assert_allowed("api", &[]);
}

fn only_the_pod_is_asked_and_nothing_of_its_answer_is_repeated(rig: &Rig) {
    let workload = Workload::start(&rig.pods);
    workload.answer(Some(302));
    rig.pod("moved", workload.ip, &workload.probe());
    let said = rig.assert_denied("moved", &["status 302, and redirects are not followed"]);
    for text in [said, workload.requests().concat(), rig.webhook.log()] {
        assert!(!text.contains(PRIVATE), "{text}");
    }

    let elsewhere = json!({"httpGet": {"host": workload.ip, "port": workload.port}});
    rig.pod("elsewhere", rig.lab.client.v4.into(), &elsewhere);
    rig.assert_allowed("elsewhere", &["remove `host`"]);
    assert_eq!(workload.requests(), [""; 0]);
}

/// Returns the new certificate's authority.
fn the_certificate_and_the_token_reload(rig: &Rig) -> Ca {
    let (ca, token_file) = (Ca::new("webhook"), Path::new(SECRET).join("token"));
    let (old, new) = (fs::read_to_string(&token_file).unwrap(), "n".repeat(32));
    let status = |token: &str| {
        let answer = rig.ask(&ca, "POST", &format!("/admit/{}", token.trim()), "{}");
        answer.ok().map(|answer| answer.0)
    };
    ca.server("webhook", &[NAME])
        .write(Path::new(SECRET), "tls");
    wait_until("the new certificate", || status(&new) == Some(404));
    write_atomically(&token_file, format!("{old}{new}\r\n"));
    wait_until("the new token", || status(&new) == Some(400));
    assert_eq!(status(&old), Some(400));
    write_atomically(&token_file, &new);
    wait_until("the old token's end", || status(&old) == Some(404));
    rig.wait_holding(false);

    let mut webhooks = rig.lab.api.get(CONFIGURATION)["webhooks"].take();
    let client = &mut webhooks[0]["clientConfig"];
    client["caBundle"] = BASE64_STANDARD.encode(&ca.cert).into();
    client["service"]["path"] = format!("/admit/{new}").into();
    (rig.lab.api).patch(CONFIGURATION, &json!({"webhooks": webhooks}));
    rig.wait_holding(true);

    write_atomically(&token_file, "");
    write_atomically(&Path::new(SECRET).join("tls.crt"), "");
    rig.webhook.wait_log("the last good tokens stay in use");
    rig.webhook.wait_log("holds no complete PEM certificate");
    assert_eq!(status(&new), Some(400));
    let (_, metrics) = rig.ask(&ca, "GET", "/metrics", "").unwrap();
    assert_has(
        &metrics,
        &[
            "drainward_webhook_reviews_total{outcome=\"passed\"} 6",
            "drainward_webhook_reviews_total{outcome=\"error\"} 0",
            "drainward_certificate_expiry_timestamp_seconds{certificate=\"serving\"}",
            "\nprocess_open_fds ",
            "\ndrainward_process_open_fds ",
        ],
    );
    for text in [metrics, rig.webhook.log()] {
        assert!(!text.contains(old.trim()) && !text.contains(&new), "{text}");
    }
    ca
}

fn a_forged_review_aims_no_probe(rig: &Rig, ca: &Ca) {
    let other = Workload::start(&rig.pods);
    let mut pod = rig.lab.api.get(&path("canary"));
    pod["metadata"]["annotations"][PROBE] = other.probe().to_string().into();
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "DELETE", "namespace": "default", "userInfo": {}, "dryRun": true,
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "oldObject": pod, "options": {"gracePeriodSeconds": 0},
    }});
    let route = format!("/admit/{}", "n".repeat(32));
    let (_, answer) = rig.ask(ca, "POST", &route, &review.to_string()).unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["response"]["allowed"], false, "{answer}");
    assert_eq!(other.requests(), [""; 0]);
}

#[test]
fn a_webhook_that_could_hold_nothing_does_not_start() {
    lab::isolated(|| {
        let folder = lab::scratch("files");
        Ca::new("webhook")
            .server("webhook", &[NAME])
            .write(&folder, "tls");
        for (token, cert, words) in [
            (
                "a",
                "tls.key",
                "--tls-cert: tls.key holds no complete PEM certificate",
            ),
            ("\n", "tls.crt", "--token-file: token holds no token"),
            ("a/b", "tls.crt", "cannot be part of a URL"),
            ("a", "tls.crt", "error: cannot read missing.conf"),
        ] {
            fs::write(folder.join("token"), token).unwrap();
            let mut command = lab::drainward();
            command.args(["webhook", "--tls-cert", cert, "--tls-key=tls.key"]);
            command.args(["--token-file=token", "--kubeconfig=missing.conf"]);
            let outcome = Cli::spawn(command.current_dir(&folder)).wait();
            assert_eq!(outcome.code, Some(1));
            assert_has(&outcome.stderr, &[words]);
        }
    });
}
