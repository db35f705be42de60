//! Three kubeadm nodes with no drainward, a shell on each, and clients that count what they lose.

use std::sync::Mutex;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::haproxy::Haproxy;
use crate::lab::rolling_update::{Cluster, KubeadmNodes, Machine, Measuring};
use crate::lab::{self, Cli, Host, Kubeadm, LoadBalancer, Outcome, WAIT_LIMIT, block, run};

pub struct Site {
    pub cluster: KubeadmNodes,
    pub members: Vec<Machine>,
    pub haproxy: Haproxy,
    client: Host,
    pub misses: Mutex<Vec<String>>,
}

impl Site {
    pub fn start() -> Self {
        let haproxy = Haproxy::start();
        let cluster = KubeadmNodes::start_bare(&haproxy);
        haproxy.wait_pool(&["cp1", "cp2", "cp3"]);
        let site = Self {
            members: cluster.members(),
            cluster,
            haproxy,
            client: Host::add(102),
            misses: Mutex::default(),
        };
        let (binary, path) = (Kubeadm::static_binary(), std::env::var("PATH").unwrap());
        // Each node gets a home of its own, which must not hide the lab's programs.
        let home = if binary.starts_with("/root") {
            "/var/home"
        } else {
            "/root"
        };
        for member in &site.members {
            let copy = format!(
                "mkdir -p {home} && mount -n -t tmpfs lab {home} && install -m 644 '{}' {home}",
                binary.display()
            );
            let system = &site.cluster.node(member).system;
            run(system.command("sh").args(["-c", &copy]));
            let profile =
                format!("export PATH='/usr/local/bin:{path}' HOME={home}\nunset KUBECONFIG\ncd\n");
            system.write("/etc/lab-profile", &profile);
        }
        site
    }

    pub fn spawn(&self, member: &Machine, script: &str) -> Cli {
        // In a session of its own, as over SSH, it gets its share of the cores.
        let mut shell = self.cluster.node(member).system.command("setsid");
        let script = format!("source /etc/lab-profile\n{script}");
        Cli::spawn(shell.args(["--wait", "bash", "-e", "-o", "pipefail", "-c", &script]))
    }

    pub fn on(&self, member: &Machine, script: &str) -> Outcome {
        finish(self.spawn(member, script))
    }

    /// Runs it on all members at once, and answers its question with yes. Returns what each said.
    pub fn on_all(&self, script: &str) -> Vec<String> {
        const WITH_SECONDS: &str = r#"while IFS= read -r line; do echo "$SECONDS s $line"; done"#;
        let script = format!("exec <<<y\n{{\n{script}\n}} | {WITH_SECONDS}");
        let all: Vec<_> = (self.members.iter())
            .map(|one| self.spawn(one, &script))
            .collect();
        let ended: Vec<_> = all.into_iter().map(finish).collect();
        for (member, outcome) in self.members.iter().zip(&ended) {
            for line in outcome.stdout.lines().chain(outcome.stderr.lines()) {
                eprintln!("    {}: {line}", member.name);
            }
        }
        ended.into_iter().map(Outcome::ok).collect()
    }

    /// The README's lines for the cluster.
    pub fn protect(&self) {
        let lines = block("README.md", "manifest cluster");
        eprintln!("{}", self.on(&self.members[0], &lines).ok());
    }

    pub fn read_all(&self, path: &str) -> Vec<String> {
        let read = |member| self.cluster.node(member).read(path);
        self.members.iter().map(read).collect()
    }

    pub fn miss(&self, what: String) {
        self.misses.lock().unwrap().push(what);
    }

    pub fn measure(&self, what: &str, act: impl FnOnce()) -> Duration {
        // Not through the first member, which is down when `cut-off` ends its first measurement.
        let pods = self.cluster.measure_from_the_worker(&self.members[2]);
        let outside = Measuring::on(&self.client, self.cluster.kubeconfig(), &[]);
        let (pool, began) = (self.haproxy.balancer.record(), Instant::now());
        act();
        let (took, pool) = (began.elapsed(), pool.read());
        // Time for the clients to show what they do afterwards.
        sleep(Duration::from_secs(3));
        println!(
            "{what}: {took:.0?}; the pool had at least {}",
            pool.smallest
        );
        if pool.emptied > 0 || pool.smallest == 0 {
            self.miss(format!("{what}: the pool was empty"));
        }
        for (path, report) in [("the balancer", outside.finish()), ("a Pod", pods.finish())] {
            println!(
                "  from {path}: {}; no leader for {} s; NotReady: {}; {}",
                lab::losses(&report),
                report["longest_leaderless_seconds"],
                report["not_ready_nodes"],
                report["errors"]
            );
            if report["longest_leaderless_seconds"].as_f64() > Some(6.0) {
                self.miss(format!("{what}: no leader worked for over 6 s"));
            }
            // An apiserver that lacks the patch cannot end its watches cleanly.
            let kinds = lab::Replacement::KINDS.into_iter();
            let mut kinds = kinds.filter(|kind| !what.starts_with("install") || *kind != "watches");
            if kinds.any(|kind| report[kind]["failed"] != 0) {
                self.miss(format!("{what}: requests from {path} failed"));
            }
        }
        took
    }
}

pub fn finish(running: Cli) -> Outcome {
    running.wait_within(12 * WAIT_LIMIT)
}
