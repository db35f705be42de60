//! How soon the autoscaler's taint becomes a 503, for the agent and for kube-proxy.
//!
//! A bare watch on the same apiserver marks the soonest that anything could know.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::mpsc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::http::Connection;
use crate::lab::{self, AGENT_PORT, API_PORT, Api, Member};
use crate::scene::{KUBE_PROXY_PORT, Scene, WORKER, quantile};

const ROUNDS: usize = 100;
const TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// Sends the time at which each tainted Node arrives.
fn bare_watch(member: &Member) -> mpsc::Receiver<Instant> {
    let tcp = (member.host.connect((Ipv4Addr::LOCALHOST, API_PORT))).unwrap();
    tcp.set_read_timeout(None).unwrap();
    let tls =
        rustls::ClientConnection::new(member.apiserver.admin(), "kubernetes".try_into().unwrap());
    let mut stream = rustls::StreamOwned::new(tls.unwrap(), tcp);
    let request =
        "GET /api/v1/nodes?watch=true&resourceVersion=0 HTTP/1.1\r\nHost: kubernetes\r\n\r\n";
    stream.write_all(request.as_bytes()).unwrap();
    let (times, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        for line in BufReader::new(stream).lines().map_while(Result::ok) {
            let at = Instant::now();
            if line.contains(TAINT) && times.send(at).is_err() {
                return;
            }
        }
    });
    receiver
}

struct Marker<'a> {
    member: &'a Member,
    api: Api,
    watch: mpsc::Receiver<Instant>,
}

impl Marker<'_> {
    /// The milliseconds to the 503 from the taint's request, and from the bare watch's event.
    fn mark(&self, node: &str, port: u16) -> [f64; 2] {
        let tcp = TcpStream::connect(self.member.address(port)).unwrap();
        let mut check = Connection::plain(tcp).unwrap();
        let mut wait_for = |code| {
            let start = Instant::now();
            while check.get("/healthz").unwrap().0 != code {
                assert!(start.elapsed() < lab::WAIT_LIMIT);
                sleep(Duration::from_micros(100));
            }
            Instant::now()
        };
        let api = &self.api;
        let taint = |taints| api.patch_node(node, &json!({"spec": {"taints": taints}}));
        // The agent's answer in the Node's annotations is an event too.
        self.watch.try_iter().for_each(drop);
        let sent = Instant::now();
        let failed = std::thread::scope(|scope| {
            scope.spawn(|| taint(json!([{"key": TAINT, "effect": "NoSchedule"}])));
            wait_for(503)
        });
        let event = self.watch.recv().unwrap();
        taint(json!([]));
        wait_for(200);
        // Spreads the rounds over the agent's watch cycles and disk syncs.
        sleep(Duration::from_millis(130));
        let after = |moment: Instant| (moment - sent).as_secs_f64() * 1000.0;
        [after(failed), after(failed) - after(event)]
    }
}

/// Prints a row, and returns the median from the request.
fn row(name: &str, times: &[[f64; 2]]) -> f64 {
    let [request, event] = [0, 1].map(|at| times.iter().map(|one| one[at]).collect::<Vec<_>>());
    let [median, p95, p99] = [50, 95, 99].map(|percent| quantile(&event, percent));
    let whole = quantile(&request, 50);
    println!(
        "    {name}: {whole:.2} ms from the request; from the event, \
         median {median:.2}, p95 {p95:.2}, p99 {p99:.2} ms"
    );
    whole
}

pub fn run(scene: &Scene) {
    let member = scene.member();
    let marker = Marker {
        member,
        api: member.api().keeping_its_connection(),
        watch: bare_watch(member),
    };
    for (title, args) in [
        ("with --min-peers 0", &["--min-peers=0"][..]),
        ("asking two peers", &[]),
    ] {
        scene.with_agent(args, |_| {
            let round = |_| {
                let ours = marker.mark("cp1", AGENT_PORT);
                (ours, marker.mark(WORKER, KUBE_PROXY_PORT))
            };
            let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
            println!("  {title}:");
            let ratio = row("drainward", &ours) / row("kube-proxy", &theirs);
            println!("    ratio from the request: {ratio:.2}");
        });
    }
}
