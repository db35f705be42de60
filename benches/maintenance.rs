//! Runs the commands of docs/maintenance.md on three kubeadm nodes under load, and fails if the
//! balancer's clients lose a request, or a new Pod waits long. Arguments pick from [`JOBS`].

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
    Cli, Host, Kubeadm, LoadBalancer, Outcome, Provider, Replacement, Scheduling, Targets, Timing,
    WAIT_LIMIT, block, program, run, wait_for,
};

const PAGE: &str = "docs/maintenance.md";
const JOBS: [&str; 6] = [
    "leaders",
    "upgrade",
    "certificates",
    "reboot",
    "reset",
    "quorum",
];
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
    targets: Targets,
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
            targets: Targets::default(),
        }
    }

    /// Runs the page's block that has these words, as root on the member.
    fn follow(&self, member: &Machine, words: &str) {
        self.run(member, &block(PAGE, words)).ok();
    }

    fn run(&self, member: &Machine, script: &str) -> Outcome {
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
        running.wait_within(10 * WAIT_LIMIT)
    }

    /// Runs `act` under load, on a member that leads etcd, since that is the one whose stop costs most.
    fn job(&self, what: &str, member: &Machine, act: impl FnOnce()) {
        let members = self.cluster.members();
        let etcd = |one| EtcdMember::on(&self.cluster, one);
        if let Some(leader) = members.iter().find(|one| etcd(one).is_leader()) {
            etcd(leader).pass_leadership_to(&etcd(member));
        }
        let kubeconfig = self.cluster.kubeconfig();
        let load = ["--rate=10", "--write-interval=500ms"];
        let measuring = Measuring::on(&self.client, kubeconfig, &load);
        let (scheduling, began) = (Scheduling::start(&self.client, kubeconfig), Instant::now());
        act();
        let took = began.elapsed();
        assert!(self.balancer.has_in_pool(&member.name), "it is not back");
        // Time for the clients to show what they do afterwards.
        sleep(Duration::from_secs(3));
        let (waited, report) = (scheduling.finish(), measuring.finish());

        let logs = |one| self.cluster.node(one).system.path("/var/log/pods");
        let moves = lab::moves_of_etcds_leader(&members.iter().map(logs).collect::<Vec<_>>());
        let dropped = lab::dropped_writes(&report, &moves);
        println!(
            "{what} on {}: {took:.0?}; {}; writes in a move of etcd's leader {dropped}; NotReady: {}; {}",
            member.name,
            lab::losses(&report),
            report["not_ready_nodes"],
            report["errors"]
        );
        let failed = Replacement::KINDS.map(|kind| report[kind]["failed"].as_u64().unwrap());
        (self.targets).judge("nothing else fails", failed.iter().sum::<u64>() == dropped);
        (self.targets).at_most("a Pod is made and bound", waited.as_secs_f64(), 6.0, " s");
    }

    /// The member whose controller-manager leads.
    fn leader(&self) -> Machine {
        let members = self.cluster.members();
        let mut kubectl = self.cluster.kubectl(&members[0]);
        kubectl.args([
            "get",
            "--namespace=kube-system",
            "lease/kube-controller-manager",
        ]);
        let holder = run(kubectl.arg("--output=jsonpath={.spec.holderIdentity}"));
        let holds = |one: &Machine| holder.starts_with(&format!("{}_", one.name));
        members.into_iter().find(holds).unwrap()
    }

    fn reset_and_rejoin(&self, member: &Machine) {
        let first = &self.cluster.members()[0];
        self.follow(member, "kubeadm reset");
        run((self.cluster.kubectl(first)).args(["delete", "node", &member.name]));
        (self.cluster).prepare_to_join(member, "/etc/kubernetes/join.yaml");
        self.follow(member, "kubeadm join");
    }

    /// Powers one member off, and at once asks to stop each of the others in turn.
    fn risk_the_quorum(&mut self) {
        let members = self.cluster.members();
        self.cluster.power_off(&members[2]);
        for member in [0, 1, 0].map(|index| &members[index]) {
            let drain = self.run(member, "drainward drain --wait --timeout=20s");
            let what = format!(
                "a drain of {} is refused: {}",
                member.name,
                drain.stderr.trim()
            );
            (self.targets).judge(&what, !drain.success() && drain.stderr.contains("quorum"));
            self.run(member, "drainward resume --wait").ok();
        }
    }

    fn upgrade(&self, member: &Machine, words: &str) {
        // The lab has one version of each program, so a patch is what changes the manifests.
        let components = ["etcd", "kube-apiserver"];
        for name in components {
            let path = format!("{PATCHES}/{name}-upgraded+strategic.yaml");
            (self.cluster.node(member).system)
                .write(&path, "metadata: {annotations: {lab: upgraded}}\n");
        }
        self.job("upgrade", member, || self.follow(member, words));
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

    fn renew(&self, member: &Machine) {
        let certificate = |site: &Self| {
            site.cluster
                .node(member)
                .read("/etc/kubernetes/pki/etcd/server.crt")
        };
        let before = certificate(self);
        self.job("certificate renewal", member, || {
            self.follow(member, "certs renew");
        });
        assert_ne!(certificate(self), before);
    }
}

fn main() {
    let wants = lab::wanted_cases(&JOBS);
    lab::isolated_main_as_root(Duration::from_hours(1), || {
        let mut site = Site::start();
        let members = site.cluster.members();
        let last = &members[2];
        if wants("leaders") {
            for _ in 0..4 {
                let leader = site.leader();
                site.job("a drain of the leaders", &leader, || {
                    site.run(&leader, "drainward drain -- true").ok();
                });
            }
        }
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
            site.job("reboot", last, || {
                site.follow(last, "systemctl reboot");
                site.follow(last, "# once it is up");
            });
        }
        if wants("reset") {
            for member in [1, 2, 1].map(|index| &members[index]) {
                site.job("reset and rejoin", member, || site.reset_and_rejoin(member));
            }
        }
        if wants("quorum") {
            site.risk_the_quorum();
        }
        site.targets.conclude();
    });
}
