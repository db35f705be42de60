//! Octavia's API, worker and amphora agent, and the HAProxy that they configure.
//!
//! `cloud.py` stands in for Nova and Neutron, and the programs in `image` for the amphora's
//! operating system. So there is one amphora, and no failover.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::{LoadBalancer, installation};
use crate::http::{Answer, Connection};
use crate::stats::{self, StatsSocket};
use crate::{API_PORT, Host, Process, Timing, VIP, WAIT_LIMIT, feed, program, run, turn, wait_for};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/provider/amphora");
/// The stand-ins and `octavia.conf` name this folder and port too.
const DIR: &str = "/run/octavia";
const OCTAVIA_PORT: u16 = 9876;
const SUBNET_ID: &str = "00000000-0000-4000-8000-000000000002";

pub struct Amphora {
    pool_path: String,
    /// Octavia's id for each name. HAProxy knows only the ids.
    members: Mutex<BTreeMap<String, String>>,
    haproxy: StatsSocket,
    _octavia: Process,
}

impl Amphora {
    pub fn start(timing: Timing) -> Self {
        let _turn = turn::to_start();
        let octavia = start_octavia();
        let balancer = json!({"project_id": "lab", "vip_subnet_id": SUBNET_ID});
        let balancer = create("", "loadbalancer", &balancer);
        let listener =
            json!({"loadbalancer_id": balancer, "protocol": "TCP", "protocol_port": API_PORT});
        let listener = create("", "listener", &listener);
        let pool =
            json!({"listener_id": listener, "protocol": "TCP", "lb_algorithm": "ROUND_ROBIN"});
        let pool = create("", "pool", &pool);
        let monitor = json!({
            "pool_id": pool, "type": "TCP",
            "delay": timing.interval.as_secs(), "timeout": timing.timeout.as_secs(),
            "max_retries": timing.rise, "max_retries_down": timing.fall,
        });
        create("", "healthmonitor", &monitor);
        Self {
            pool_path: format!("/pools/{pool}"),
            members: Mutex::default(),
            haproxy: StatsSocket::at(format!("{DIR}/amphora/lib/{balancer}.sock").into()),
            _octavia: octavia,
        }
    }

    /// Octavia calls a change done once it has signalled HAProxy, so this also waits for the new
    /// process.
    fn reloading<T>(&self, change: impl FnOnce() -> T) -> T {
        let old = wait_for("HAProxy to answer", WAIT_LIMIT, || self.haproxy.pid());
        let result = change();
        self.haproxy.wait_for_successor(old);
        result
    }
}

impl LoadBalancer for Amphora {
    fn add(&self, name: &str, host: &Host) {
        let member = json!({"name": name, "address": host.v4, "protocol_port": API_PORT});
        let id = self.reloading(|| create(&self.pool_path, "member", &member));
        self.members.lock().unwrap().insert(name.to_owned(), id);
    }

    fn remove(&self, name: &str) {
        let id = self.members.lock().unwrap()[name].clone();
        let path = format!("{}/members/{id}", self.pool_path);
        self.reloading(|| change("DELETE", &path, &Value::Null));
    }

    /// From HAProxy itself, since Octavia's API only learns it from a later heartbeat.
    fn pool(&self) -> Vec<String> {
        let servers = self.haproxy.stats();
        let is_up = |id: &str| {
            servers
                .iter()
                .any(|one| one["svname"] == id && stats::is_up(one))
        };
        let members = self.members.lock().unwrap();
        let up = members.iter().filter(|(_, id)| is_up(id));
        up.map(|(name, _)| name.clone()).collect()
    }

    fn reload(&self) {
        let pool = json!({"pool": {"description": "reloaded"}});
        self.reloading(|| change("PUT", &self.pool_path, &pool));
    }
}

fn start_octavia() -> Process {
    // The amphora agent finds the port by its MAC address, and moves it into that namespace.
    feed(
        program("ip").args(["-batch", "-"]),
        "link add amphora up master lab0 type veth peer name vip address 02:00:00:00:00:fb
         netns add amphora-haproxy\n",
    );
    run(program("ip").args(["-n", "amphora-haproxy", "link", "set", "lo", "up"]));

    fs::create_dir(DIR).unwrap();
    // One certificate is the authority for both directions, and the controller's own.
    let request = "req -x509 -newkey rsa:2048 -noenc -days 30 -subj /CN=lab -keyout ca.key \
                   -out ca.pem -addext keyUsage=keyCertSign,digitalSignature";
    run(program("openssl").args(request.split(' ')).current_dir(DIR));
    let dir = Path::new(DIR);
    let both = ["ca.pem", "ca.key"].map(|name| fs::read_to_string(dir.join(name)).unwrap());
    fs::write(dir.join("client.pem"), both.concat()).unwrap();

    let mut python = program(installation("DRAINWARD_TEST_OCTAVIA").join("bin/python"));
    python.args(["-B", "-u", "-c", "import cloud; cloud.main()"]);
    python.env("PYTHONPATH", SOURCES).env("XDG_CACHE_HOME", DIR);
    let octavia = Process::spawn("octavia", python.env("VIP", VIP.to_string()));
    wait_for("Octavia's API", 3 * WAIT_LIMIT, || {
        octavia.assert_running();
        try_request("GET", "/loadbalancers", &Value::Null).ok()
    });
    octavia
}

/// Returns the new object's id.
fn create(parent: &str, kind: &str, fields: &Value) -> String {
    let created = change("POST", &format!("{parent}/{kind}s"), &json!({kind: fields}));
    created[kind]["id"].as_str().unwrap().to_owned()
}

/// Makes a request, and waits until the worker has carried it out.
fn change(method: &str, path: &str, body: &Value) -> Value {
    let answer = request(method, path, body);
    wait_for("the load balancer to be ACTIVE", 3 * WAIT_LIMIT, || {
        let balancers = request("GET", "/loadbalancers", &Value::Null);
        let status = &balancers["loadbalancers"][0]["provisioning_status"];
        assert_ne!(status, "ERROR", "after {method} {path}");
        (status == "ACTIVE").then_some(())
    });
    answer
}

fn request(method: &str, path: &str, body: &Value) -> Value {
    let (code, text) = try_request(method, path, body).unwrap();
    assert!((200..300).contains(&code), "{method} {path}: {code} {text}");
    serde_json::from_str(&text).unwrap_or_default()
}

fn try_request(method: &str, path: &str, body: &Value) -> io::Result<Answer> {
    let tcp = TcpStream::connect((Ipv4Addr::LOCALHOST, OCTAVIA_PORT))?;
    let timeouts = tcp.try_clone()?;
    let mut connection = Connection::plain(tcp)?;
    // The first request of each kind imports much of Octavia.
    timeouts.set_read_timeout(Some(WAIT_LIMIT))?;
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let headers = ["Content-Type: application/json"];
    connection.request(method, &format!("/v2/lbaas{path}"), &headers, &body)
}
