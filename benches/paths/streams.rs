//! `kubectl drain` of kubeadm nodes, with and without streams through the member's apiserver.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::lab::rolling_update::{Cluster, KubeadmNodes, Machine, Measuring};
use crate::lab::{
    self, API_PORT, Cli, Host, LoadBalancer, Provider, Targets, Timing, WAIT_LIMIT, feed,
    has_settled, wait_for, wait_until,
};

const IMAGE: &str = "lab.local/sleep:1";

struct Scene {
    cluster: KubeadmNodes,
    balancer: Box<dyn LoadBalancer>,
    client: Host,
    /// It is never drained, and has the Pod that the streams lead to.
    staying: Machine,
}

impl Scene {
    fn start() -> Self {
        let balancer = Provider::Haproxy.start(Timing::USUAL);
        let mut cluster = KubeadmNodes::start(&*balancer);
        cluster.install(&["--gate".into()]);
        let staying = cluster.members().remove(2);
        cluster.node(&staying).runtime.pack(IMAGE, "sleep");
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "sleep"}, "spec": {
            "nodeName": staying.name, "hostNetwork": true,
            "containers": [{"name": "sleep", "image": IMAGE, "args": ["3600"]}],
        }});
        let mut apply = cluster.kubectl(&staying);
        feed(apply.args(["apply", "--filename=-"]), &pod.to_string());
        let scene = Self {
            cluster,
            balancer,
            client: Host::add(102),
            staying,
        };
        scene.kubectl("wait --for=condition=Ready --timeout=2m pod/sleep");
        scene
    }

    fn kubectl(&self, words: &str) {
        lab::run(self.cluster.kubectl(&self.staying).args(words.split(' ')));
    }

    fn wait_whole(&self) {
        self.balancer.wait_pool(&["cp1", "cp2", "cp3"]);
        self.kubectl("rollout status --namespace=kube-system --timeout=3m deploy/drainward-guard");
        for member in self.cluster.members() {
            wait_for("an agent to settle", 4 * WAIT_LIMIT, || {
                member.agent_status().filter(has_settled)
            });
        }
    }

    /// Three from another host, and one from the member itself, which no handoff counts.
    fn open_streams(&self, member: &Machine) -> Vec<Cli> {
        let remote = || {
            let mut kubectl = self.client.command("kubectl");
            kubectl.args(self.cluster.kubectl(member).get_args().skip(2));
            kubectl
        };
        let open = |mut kubectl: Command, words: &str| {
            let stream = Cli::spawn(kubectl.arg("-v=6").args(words.split(' ')));
            let path = words
                .split([' ', '-'])
                .next()
                .unwrap()
                .trim_end_matches('s');
            wait_until("a stream to open", || {
                stream.assert_running();
                stream.log().contains(&format!("pods/sleep/{path}"))
            });
            stream
        };
        vec![
            open(remote(), "logs --follow sleep"),
            open(remote(), "exec sleep -- sleep 600"),
            open(remote(), "port-forward sleep :80"),
            open(self.cluster.kubectl(member), "logs --follow sleep"),
        ]
    }

    /// The seconds that the drain takes.
    fn drain(&mut self, member: &Machine, has_streams: bool) -> f64 {
        self.wait_whole();
        let streams = has_streams.then(|| self.open_streams(member));
        let (began, staying) = (Instant::now(), self.staying.clone());
        let drain = self.cluster.drain(member, &staying).unwrap();
        let (mut took, mut closed, mut reopened) = (None, None, None);
        wait_for("the drain and the restart", 6 * WAIT_LIMIT, || {
            sleep(Duration::from_millis(100));
            took = took.or((!drain.is_running()).then(|| began.elapsed()));
            let is_open = member.host.connect((member.host.v4, API_PORT)).is_ok();
            closed = closed.or((!is_open).then(Instant::now));
            reopened = reopened.or(closed.filter(|_| is_open).map(|at| at.elapsed()));
            took.and(reopened)
        });
        drain.wait().ok();
        let (took, reopened) = (took.unwrap(), reopened.unwrap());
        println!(
            "{}, with {} streams: drained in {took:.1?}, and the port was closed for {reopened:.1?}",
            member.name,
            streams.map_or(0, |streams| streams.len()),
        );
        self.kubectl(&format!("uncordon {}", member.name));
        took.as_secs_f64()
    }
}

pub fn run(targets: &Targets) {
    let mut scene = Scene::start();
    let members = scene.cluster.members();
    let load = ["--rate=1", "--clients=3"];
    let clients = Measuring::on(&scene.client, scene.cluster.kubeconfig(), &load);
    let plain = scene.drain(&members[0], false);
    let more = scene.drain(&members[1], true) - plain;
    targets.at_most("streams lengthen a drain", more, 24.0, " s");
    println!("each member's second handoff in ten minutes:");
    let plain = scene.drain(&members[0], false);
    let more = scene.drain(&members[1], true) - plain;
    targets.at_most("streams lengthen such a drain", more, 24.0, " s");
    scene.wait_whole();
    let report = clients.finish();
    let not_ready = &report["not_ready_nodes"];
    targets.judge(
        &format!("no Node went NotReady: {not_ready}"),
        *not_ready == json!([]),
    );
    targets.none_failed("the balancer's clients", &report);
}
