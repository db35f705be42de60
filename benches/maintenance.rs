//! Runs the commands of docs/maintenance.md on three kubeadm nodes under load, and fails if the
//! balancer's clients lose a request. Arguments pick jobs: upgrade, certificates, reboot, reset.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::rolling_update::{Cluster, EtcdMember, KubeadmNodes, Machine, Measuring};
use lab::{
    Cli, Host, Kubeadm, LoadBalancer, Provider, Replacement, Timing, WAIT_LIMIT, block, program,
    run, wait_for,
};

const PAGE: &str = "docs/maintenance.md";
const PATCHES: &str = "/etc/kubernetes/patches";

/// The nodes have no systemd. A reboot kills the kubelet and every container, which start again.
const SYSTEMCTL: &str = "#!/bin/sh
case $1 in
is-active) echo active ;;
stop) rm -f /var/lib/kubelet/config.yaml; pkill -x kubelet ;;
restart) pkill -x kubelet ;;
reboot)
    pkill -9 -x kubelet
    ctr -n k8s.io tasks list -q | xargs -n 1 ctr -n k8s.io tasks kill --signal 9 ;;
esac
exit 0
";

struct Site {
    cluster: KubeadmNodes,
    balancer: Box<dyn LoadBalancer>,
    client: Host,
    lossy_jobs: Vec<String>,
}

impl Site {
    fn start() -> Self {
        let balancer = Provider::Haproxy.start(Timing::USUAL);
        let mut cluster = KubeadmNodes::start(&*balancer);
        cluster.install(&["--gate".into()]);
        // kubeadm's preflight checks want a real machine.
        let kubeadm = format!(
            "#!/bin/sh\ncase $1 in upgrade | reset) set -- \"$@\" --ignore-preflight-errors=all ;; esac\nexec '{}' \"$@\"\n",
            program("kubeadm").get_program().display()
        );
        for member in cluster.members() {
            let system = &cluster.node(&member).system;
            for (name, script) in [("systemctl", SYSTEMCTL), ("kubeadm", &kubeadm)] {
                let path = format!("/usr/local/bin/{name}");
                system.write(&path, script);
                fs::set_permissions(system.path(&path), Permissions::from_mode(0o755)).unwrap();
            }
            fs::copy(
                Kubeadm::static_binary(),
                system.path("/usr/local/bin/drainward"),
            )
            .unwrap();
            wait_for("an agent to find the balancer", 4 * WAIT_LIMIT, || {
                member.agent_status().filter(lab::has_settled)
            });
        }
        Self {
            cluster,
            balancer,
            client: Host::add(102),
            lossy_jobs: Vec::new(),
        }
    }

    /// Runs the page's block that has these words, as root on the member.
    fn follow(&self, member: &Machine, words: &str) {
        self.run(member, &block(PAGE, words));
    }

    fn run(&self, member: &Machine, script: &str) {
        let mut shell = self.cluster.node(member).system.command("bash");
        shell.args(["-e", "-o", "pipefail", "-c", script]);
        shell.env(
            "PATH",
            format!("/usr/local/bin:{}", std::env::var("PATH").unwrap()),
        );
        shell
            .env("KUBECONFIG", "/etc/kubernetes/admin.conf")
            .env("HOME", "/run/home");
        shell.env(
            "VERSION",
            run(program("kubeadm").args(["version", "-o", "short"])).trim(),
        );
        let running = Cli::spawn(&mut shell);
        running.wait_exit(10 * WAIT_LIMIT);
        running.wait().ok();
    }

    /// Returns whether a request failed.
    fn measure(&self, what: &str, member: &Machine, act: impl FnOnce()) -> bool {
        let members = self.cluster.members();
        let other = members.iter().find(|one| one.name != member.name).unwrap();
        let term = || EtcdMember::on(&self.cluster, other).term();
        let measuring = Measuring::on(
            &self.client,
            self.cluster.kubeconfig(),
            &["--rate=10", "--write-interval=500ms"],
        );
        let (began, before) = (Instant::now(), term());
        act();
        let took = began.elapsed();
        // Time for the clients to show what they do afterwards.
        sleep(Duration::from_secs(3));
        let report = measuring.finish();
        println!(
            "{what} on {}: {}; {took:.0?}; elections: {}; NotReady: {}; {}",
            member.name,
            lab::losses(&report),
            term() - before,
            report["not_ready_nodes"],
            report["errors"]
        );
        Replacement::KINDS
            .iter()
            .any(|kind| report[kind]["failed"] != 0)
    }

    /// The change of etcd's leader is measured apart, and may lose writes.
    fn job(&mut self, what: &str, member: &Machine, act: impl FnOnce(&Self)) {
        if EtcdMember::on(&self.cluster, member).is_leader() {
            self.measure("moving etcd's leader", member, || {
                self.run(member, "drainward drain -- true");
            });
            assert!(!EtcdMember::on(&self.cluster, member).is_leader());
        }
        let has_lost = self.measure(what, member, || {
            act(self);
            assert!(
                self.balancer.has_in_pool(&member.name),
                "{} is not back",
                member.name
            );
        });
        self.lossy_jobs
            .extend(has_lost.then(|| format!("{what} on {}", member.name)));
    }

    fn upgrade(&mut self, member: &Machine, words: &str) {
        // The lab has one version of each program, so a patch is what changes the manifests.
        let components = ["etcd", "kube-apiserver"];
        for name in components {
            let path = format!("{PATCHES}/{name}-upgraded+strategic.yaml");
            (self.cluster.node(member).system)
                .write(&path, "metadata: {annotations: {lab: upgraded}}\n");
        }
        self.job("upgrade", member, |site| site.follow(member, words));
        for name in components {
            let manifest = self
                .cluster
                .node(member)
                .read(&format!("/etc/kubernetes/manifests/{name}.yaml"));
            assert!(
                manifest.contains("lab: upgraded"),
                "{name} was not upgraded"
            );
        }
    }

    fn renew(&mut self, member: &Machine) {
        let certificate = |site: &Self| {
            site.cluster
                .node(member)
                .read("/etc/kubernetes/pki/etcd/server.crt")
        };
        let before = certificate(self);
        self.job("certificate renewal", member, |site| {
            site.follow(member, "certs renew");
        });
        assert_ne!(certificate(self), before);
    }
}

fn main() {
    let wants = lab::wanted_cases(&["upgrade", "certificates", "reboot", "reset"]);
    lab::isolated_main_as_root(Duration::from_hours(1), || {
        let mut site = Site::start();
        let members = site.cluster.members();
        let last = &members[2];
        if wants("upgrade") {
            site.upgrade(&members[0], "upgrade apply");
            members[1..]
                .iter()
                .for_each(|member| site.upgrade(member, "upgrade node"));
        }
        if wants("certificates") {
            for member in &members {
                site.renew(member);
            }
        }
        if wants("reboot") {
            site.job("reboot", last, |site| {
                site.follow(last, "systemctl reboot");
                site.follow(last, "# once it is up");
            });
        }
        if wants("reset") {
            site.job("reset and rejoin", last, |site| {
                site.follow(last, "kubeadm reset");
                run(site
                    .cluster
                    .kubectl(&members[0])
                    .args(["delete", "node", &last.name]));
                site.cluster
                    .prepare_to_join(last, "/etc/kubernetes/join.yaml");
                site.follow(last, "kubeadm join");
            });
        }
        assert_eq!(site.lossy_jobs, [""; 0]);
    });
}
