//! Stand-ins for any number of workload clusters, behind one port. Each stores what it is sent, and
//! plays its `DaemonSet` controller, its kubelets and its agents, all of which act at once.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{PHASE, kubeconfig};
use crate::lab::{Lab, stand_in};

pub const NODES: [&str; 3] = ["cp1", "cp2", "cp3"];
pub const DAEMON_SET: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/drainward-agent";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

#[derive(Default)]
pub struct Tenant {
    /// By path.
    pub objects: BTreeMap<String, Value>,
    /// Each request that was not a read, as `METHOD PATH`.
    pub writes: Vec<String>,
    /// What every agent finds.
    pub findings: Vec<Value>,
    /// The Nodes whose agent is not the controller's.
    pub other_agents: Vec<&'static str>,
    /// An image that cannot be pulled here.
    pub missing_image: Option<&'static str>,
    /// Why a policy refuses the agent's Pod.
    pub refusal: Option<&'static str>,
    /// The `DaemonSet` does not finish rolling.
    pub is_slow: bool,
    started: Timestamp,
}

#[derive(Clone)]
pub struct Tenants {
    all: Arc<Mutex<BTreeMap<String, Tenant>>>,
    kubeconfig: Value,
}

fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else {
        return target.clone_from(patch);
    };
    for (key, value) in fields {
        match target.as_object_mut() {
            Some(target) if value.is_null() => drop(target.remove(key)),
            _ if value.is_null() => {}
            _ => merge(&mut target[key], value),
        }
    }
}

/// The report of an agent that has answered its Node's question.
pub fn report(node: &Value, findings: &[Value]) -> String {
    let answers = &node["metadata"]["annotations"]["drainward.io/ask"];
    let report = json!({
        "version": "0.3.0", "phase": "serving", "pool": "in", "findings": findings, "answers": answers,
    });
    report.to_string()
}

impl Tenant {
    pub fn node(&mut self, name: &str) -> &mut Value {
        self.objects
            .get_mut(&format!("/api/v1/nodes/{name}"))
            .unwrap()
    }

    pub fn add_node(&mut self, name: &str) {
        // A real Node is about 10 kB, most of it images.
        let images = vec![json!({"names": ["x".repeat(120), "y".repeat(60)], "sizeBytes": 1}); 50];
        let metadata =
            json!({"name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"});
        let node = json!({"metadata": metadata, "status": {"images": images}});
        self.objects.insert(format!("/api/v1/nodes/{name}"), node);
    }

    /// The members' rights are the last that a new cluster is given.
    pub fn has_every_right(&self) -> bool {
        self.objects
            .keys()
            .any(|path| path.ends_with("drainward-leave:cp3"))
    }

    pub fn pod_spec(&self) -> &Value {
        (self.objects.get(DAEMON_SET)).map_or(&Value::Null, |one| &one["spec"]["template"]["spec"])
    }

    pub fn image(&self) -> Option<String> {
        self.pod_spec()["containers"][0]["image"]
            .as_str()
            .map(Into::into)
    }

    /// The agents' Pods. Those that run also answer.
    fn pods(&mut self) -> Vec<Value> {
        let (image, mut pods) = (self.image(), Vec::new());
        let nodes = self.objects.iter_mut();
        for (_, node) in nodes.filter(|(path, _)| path.starts_with("/api/v1/nodes/")) {
            let name = node["metadata"]["name"].clone();
            let is_selected = node["metadata"]["labels"]["drainward.io/agent"] == "managed";
            let owner = match () {
                () if self.other_agents.iter().any(|other| name == *other) => "the site",
                () if is_selected && image.is_some() && self.refusal.is_none() => {
                    "drainward-controller"
                }
                () => continue,
            };
            let state = if image.is_some() && image.as_deref() == self.missing_image {
                // A kubelet's message differs from one attempt to the next.
                json!({"waiting": {"reason": "ErrImagePull", "message": Timestamp::now()}})
            } else {
                node["metadata"]["annotations"]["drainward.io/report"] =
                    report(node, &self.findings).into();
                node["metadata"]["annotations"][PHASE] = "serving".into();
                json!({"running": {"startedAt": self.started}})
            };
            pods.push(json!({
                "metadata": {"labels": {MANAGED_BY: owner}},
                "spec": {"nodeName": name, "containers": []},
                "status": {"containerStatuses": [{"state": state}]},
            }));
        }
        pods
    }

    fn answer(&mut self, method: &str, target: &str, body: &Value) -> Option<Value> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let only = query.split_once("metadata.name%3D").map(|(_, name)| name);
        let pods = self.pods();
        if method != "GET" {
            self.writes.push(format!("{method} {path}"));
        }
        let within = format!("{path}/{}", only.unwrap_or_default());
        let last = path.rsplit('/').next()?;
        match method {
            "DELETE" => self.objects.remove(path),
            "PATCH" => {
                if path == DAEMON_SET && body["spec"]["template"].is_object() {
                    self.started = Timestamp::now();
                }
                let object = self.objects.entry(path.into()).or_default();
                merge(object, body);
                Some(object.clone())
            }
            _ if last == "pods" => Some(json!({"items": pods})),
            _ if last == "events" => {
                let event = |why| json!({"metadata": {}, "involvedObject": {}, "message": why});
                Some(json!({"items": Vec::from_iter(self.refusal.map(event))}))
            }
            _ if ["nodes", "roles", "rolebindings", "clusterrolebindings"].contains(&last) => {
                let items = self
                    .objects
                    .iter()
                    .filter(|(path, _)| path.starts_with(&within));
                Some(json!({"items": items.map(|(_, object)| object).collect::<Vec<_>>()}))
            }
            _ if path == DAEMON_SET => {
                let mut found = self.objects.get(path)?.clone();
                let is_done = !self.is_slow && self.image().as_deref() != self.missing_image;
                found["metadata"]["uid"] = "1".into();
                found["metadata"]["creationTimestamp"] = json!(self.started);
                found["status"] = json!({
                    "desiredNumberScheduled": 3,
                    "numberAvailable": 3,
                    "updatedNumberScheduled": if is_done { 3 } else { 1 },
                });
                Some(found)
            }
            _ => self.objects.get(path).cloned(),
        }
    }
}

impl Tenants {
    /// Listens on the client's host, where the controller runs.
    pub fn start(lab: &Lab) -> Self {
        let listener = (lab.client).enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let admin = lab.ca.client("admin", "system:masters");
        let tenants = Self {
            all: Arc::default(),
            kubeconfig: kubeconfig(listener.local_addr().unwrap(), &lab.ca, &admin),
        };
        let tls = stand_in::tls(&lab.ca.server("tenants", &["127.0.0.1"]));
        let server = tenants.clone();
        std::thread::spawn(move || {
            for tcp in listener.incoming().map_while(Result::ok) {
                let (server, tls) = (server.clone(), tls.clone());
                std::thread::spawn(move || server.serve(tls, tcp));
            }
        });
        tenants
    }

    /// Adds a cluster with the Nodes [`NODES`], and returns its kubeconfig.
    pub fn add(&self, name: &str) -> Value {
        let mut tenant = Tenant::default();
        for node in NODES {
            tenant.add_node(node);
        }
        self.all.lock().unwrap().insert(name.into(), tenant);
        let mut kubeconfig = self.kubeconfig.clone();
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        *server = format!("{}/{name}", server.as_str().unwrap()).into();
        kubeconfig
    }

    pub fn with<T>(&self, name: &str, body: impl FnOnce(&mut Tenant) -> T) -> T {
        body(self.all.lock().unwrap().get_mut(name).unwrap())
    }

    /// How many writes all the clusters have had.
    pub fn writes(&self) -> usize {
        let all = self.all.lock().unwrap();
        all.values().map(|tenant| tenant.writes.len()).sum()
    }

    fn serve(&self, tls: Arc<ServerConfig>, tcp: TcpStream) -> io::Result<()> {
        tcp.set_nodelay(true)?;
        let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), tcp));
        loop {
            let lines = (&mut stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let first = head.first().ok_or(io::ErrorKind::UnexpectedEof)?;
            let length =
                (head.iter()).find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let mut body = vec![0; length.unwrap_or(0)];
            stream.read_exact(&mut body)?;
            let body = serde_json::from_slice(&body).unwrap_or_default();
            let words: Vec<_> = first.split(' ').collect();
            let (name, path) = words[1][1..].split_once('/').unwrap();
            let answer = self.with(name, |one| one.answer(words[0], &format!("/{path}"), &body));
            let (code, body) = answer.map_or((404, String::new()), |one| (200, one.to_string()));
            let head = format!("HTTP/1.1 {code} \r\nContent-Length: {}", body.len());
            stream
                .get_mut()
                .write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
            stream.get_mut().flush()?;
        }
    }
}
