//! The webhook, installed as its page says and run as its Deployment says.

use std::fs;
use std::net::{IpAddr, TcpStream};
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::kubectl::{Kubectl, object_in};
use super::workload::Workload;
use crate::lab::http::{Answer, Connection};
use crate::lab::{self, API_PORT, Ca, Host, Lab, Outcome, Process, program, run, wait_until};
use crate::support::assert_has;

pub const PROBE: &str = "drainward.io/finalizer-probe";
pub const SECRET: &str = "/run/secrets/drainward";
pub const NAME: &str = "drainward-webhook.drainward.svc";
const ACCOUNT: &str = "/run/secrets/kubernetes.io/serviceaccount";

/// Runs the commands of docs/hosted.md.
pub fn install(kubectl: &Kubectl) {
    let script = lab::block("docs/hosted.md", "openssl rand");
    let mut shell = program("sh");
    shell.args(["-eu", "-c", &script]);
    run(kubectl.aim(shell.env("TMPDIR", lab::scratch("keys"))));
}

pub struct Rig {
    pub webhook: Process,
    pub kubectl: Kubectl,
    pub workload: Workload,
    /// Where Pods have their address.
    pub pods: Host,
    pub service: IpAddr,
    pub lab: Lab,
}

impl Rig {
    /// Does a kubelet's and kube-proxy's part: the volumes, and the Service's address.
    pub fn start() -> Self {
        let (lab, pods) = (Lab::start(), Host::add(101));
        let kubectl = Kubectl::of(&lab);
        install(&kubectl);
        let own = |kind| format!("/api/v1/namespaces/drainward/{kind}/drainward-webhook");
        fs::create_dir_all(SECRET).unwrap();
        for (name, data) in lab.api.get(&own("secrets"))["data"].as_object().unwrap() {
            let data = BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap();
            fs::write(Path::new(SECRET).join(name), data).unwrap();
        }
        let token = (lab.api).service_account_token("drainward", "drainward-webhook");
        fs::create_dir_all(ACCOUNT).unwrap();
        fs::write(format!("{ACCOUNT}/token"), token).unwrap();
        fs::write(format!("{ACCOUNT}/ca.crt"), &lab.ca.cert).unwrap();
        let service = lab.api.get(&own("services"))["spec"]["clusterIP"].take();
        let service = service.as_str().unwrap();
        run(program("ip").args(["address", "add", service, "dev", "lo"]));

        let rig = Self {
            webhook: Process::new("webhook"),
            workload: Workload::start(&pods),
            service: service.parse().unwrap(),
            kubectl,
            pods,
            lab,
        };
        rig.busy_pod("canary");
        rig.restart(&[]);
        rig
    }

    /// `flags` replace the shipped ones of the same name.
    pub fn restart(&self, flags: &[&str]) {
        let shipped = object_in(include_str!("../../../deploy/webhook.yaml"), "Deployment");
        let args = &shipped["spec"]["template"]["spec"]["containers"][0]["args"];
        let args = args.as_array().unwrap().iter().filter_map(Value::as_str);
        let same = |a: &str, b: &str| a.split('=').next() == b.split('=').next();
        let mut command = lab::drainward();
        command.args(args.filter(|arg| !flags.iter().any(|flag| same(flag, arg))));
        command
            .args(flags)
            .arg(format!("--listen={}:443", self.service));
        command.env(
            "KUBERNETES_SERVICE_HOST",
            self.lab.member("cp1").ip.to_string(),
        );
        command.env("KUBERNETES_SERVICE_PORT", API_PORT.to_string());
        self.webhook.kill();
        self.webhook.start(&mut command);
        self.wait_holding(true);
    }

    /// Waits until the apiserver asks a webhook that works, or until it no longer does.
    #[track_caller]
    pub fn wait_holding(&self, holds: bool) {
        let path = format!("{}?gracePeriodSeconds=0&dryRun=All", path("canary"));
        wait_until(&format!("holding to be {holds}"), || {
            (self.lab.api.request("DELETE", &path, &Value::Null).0 == 403) == holds
        });
    }

    /// A running Pod that has opted in. `name` may be `NAMESPACE/NAME`.
    pub fn pod(&self, name: &str, ip: IpAddr, probe: &Value) {
        let (namespace, short) = name.split_once('/').unwrap_or(("default", name));
        let path = self.lab.member("cp1").create_pod(namespace, short);
        let metadata =
            json!({"labels": {PROBE: "true"}, "annotations": {PROBE: probe.to_string()}});
        self.lab.api.patch(&path, &json!({"metadata": metadata}));
        self.set_status(name, &json!({"podIP": ip}));
    }

    pub fn busy_pod(&self, name: &str) {
        self.pod(name, self.workload.ip, &self.workload.probe());
    }

    pub fn set_status(&self, name: &str, status: &Value) {
        (self.lab.api).patch(
            &format!("{}/status", path(name)),
            &json!({"status": status}),
        );
    }

    pub fn annotate(&self, name: &str, annotations: &Value) {
        (self.lab.api).patch(
            &path(name),
            &json!({"metadata": {"annotations": annotations}}),
        );
    }

    pub fn metadata(&self, name: &str) -> Value {
        self.lab.api.get(&path(name))["metadata"].take()
    }

    pub fn is_told(&self, name: &str) -> bool {
        self.metadata(name)["annotations"]["drainward.io/drain"].is_string()
    }

    pub fn force(&self, name: &str) -> Outcome {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        (self.kubectl).run(&format!("delete pod -n {namespace} {name} --force"))
    }

    /// Returns what kubectl said.
    #[track_caller]
    pub fn assert_denied(&self, name: &str, words: &[&str]) -> String {
        let outcome = self.force(name);
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        assert_has(&outcome.stderr, &[&["is still busy"], words].concat());
        assert_ne!(self.metadata(name)["deletionGracePeriodSeconds"], 0);
        outcome.stderr
    }

    /// `warning` has the words of the warning that must come with it.
    #[track_caller]
    pub fn assert_allowed(&self, name: &str, warning: &[&str]) {
        let outcome = self.force(name);
        assert!(outcome.success(), "{outcome:?}");
        assert_has(&outcome.stderr, warning);
        assert!(!outcome.stderr.contains("does not hold") || !warning.is_empty());
        assert_eq!(self.lab.api.find(&path(name)), None);
    }

    pub fn event_reasons(&self, name: &str) -> Vec<String> {
        let events = "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name";
        let events = self.lab.api.get(&format!("{events}={name}"));
        let events = events["items"].as_array().unwrap().iter();
        (events.map(|event| event["reason"].as_str().unwrap().to_owned())).collect()
    }

    #[track_caller]
    pub fn wait_event(&self, name: &str, reason: &str) {
        wait_until(reason, || self.event_reasons(name).contains(&reason.into()));
    }

    /// A request of the test's own, to a webhook whose certificate is from `ca`.
    pub fn ask(&self, ca: &Ca, method: &str, path: &str, body: &str) -> std::io::Result<Answer> {
        let tcp = TcpStream::connect((self.service, 443))?;
        Connection::tls(tcp, ca.tls(None), NAME)?.request(method, path, &[], body)
    }
}

pub fn path(pod: &str) -> String {
    let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}
