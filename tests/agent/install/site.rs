//! A kubeadm node behind HAProxy, with a second member, on which the manual's steps are run.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::lab::{
    self, AGENT_PORT, Balancer, Cli, Host, Kubeadm, Outcome, WAIT_LIMIT, block, drainward, http,
    run, scratch, wait_for, wait_until,
};
use crate::support::assert_has;

pub const APISERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

pub fn edit_manifest(label: &str) {
    let manifest = fs::read_to_string(APISERVER).unwrap();
    let edited = manifest.replacen(
        "  labels:\n",
        &format!("  labels:\n    {label}: edited\n"),
        1,
    );
    assert_ne!(edited, manifest);
    fs::write("/etc/kubernetes/edited", edited).unwrap();
    fs::rename("/etc/kubernetes/edited", APISERVER).unwrap();
}

#[track_caller]
pub fn finish(running: Cli) -> Outcome {
    running.wait_within(3 * WAIT_LIMIT)
}

pub struct Site {
    pub node: Kubeadm,
    pub balancer: Balancer,
    /// The variables of root's shell.
    pub settings: Vec<(&'static str, &'static str)>,
    client: Host,
    /// Where the static binary was copied to.
    home: PathBuf,
}

impl Drop for Site {
    /// The agent's log does not show its table of paths.
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the last status: {}", self.status().unwrap_or_default());
        }
    }
}

impl Site {
    pub fn prepare(has_gate: bool, more: &[(&'static str, &'static str)]) -> Self {
        let mut settings = vec![
            ("DRAINWARD_CHECK_INTERVAL", "1s"),
            ("DRAINWARD_CHECK_FALL", "3"),
            ("DRAINWARD_CHECK_RISE", "2"),
            ("DRAINWARD_CHECK_TIMEOUT", "2s"),
            ("DRAINWARD_GATE", if has_gate { "true" } else { "false" }),
        ];
        settings.extend(more);
        let (node, home) = (Kubeadm::prepare(), scratch("home"));
        run(lab::program("ctr")
            .args(["-n", "k8s.io", "images", "rm"])
            .arg(concat!("localhost/drainward:", env!("CARGO_PKG_VERSION"))));
        // As a download, it is not executable yet.
        let binary = Kubeadm::static_binary();
        fs::write(
            home.join(binary.file_name().unwrap()),
            fs::read(&binary).unwrap(),
        )
        .unwrap();
        let mut haproxy = drainward();
        haproxy.args(["manifest", "haproxy", "--peer=192.0.2.11,192.0.2.12"]);
        let balancer = Balancer::from_config(&run(haproxy.envs(settings.iter().copied())));
        Self {
            node,
            balancer,
            settings,
            client: Host::add(100),
            home,
        }
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = self.node.command("bash");
        command
            .args(["-e", "-o", "pipefail", "-c", script])
            .current_dir(&self.home);
        let path = format!("/usr/local/bin:{}", std::env::var("PATH").unwrap());
        command
            .env("PATH", path)
            .envs(self.settings.iter().copied());
        command
    }

    pub fn spawn(&self, script: &str) -> Cli {
        Cli::spawn(&mut self.shell(script))
    }

    /// Starts a block of the manual, and gives this answer to its question. Root has no kubeconfig
    /// until the manual gives it one.
    pub fn answering(&self, answer: &str, block: &str) -> Cli {
        self.spawn(&format!("unset KUBECONFIG\nexec <<<'{answer}'\n{block}"))
    }

    /// Runs the README's lines for a member.
    #[track_caller]
    pub fn install(&self) -> String {
        let said = finish(self.answering("y", &block("README.md", "chmod +x"))).ok();
        println!("{said}");
        said
    }

    /// A second run must find nothing to do, and restart nothing.
    #[track_caller]
    pub fn install_changes_nothing(&self) -> String {
        let trace = "stat -c '%n %i %y' /etc/kubernetes/{manifests,patches}/* /etc/drainward/* /usr/local/bin/*drainward";
        let (before, said) = (self.attempt(trace).ok(), self.install());
        assert_has(&said, &["Nothing needs to change"]);
        assert_eq!(self.attempt(trace).ok(), before);
        said
    }

    /// Runs it on the node, as root's shell.
    #[track_caller]
    pub fn attempt(&self, script: &str) -> Outcome {
        finish(self.spawn(script))
    }

    /// The agent's status, if it runs.
    pub fn status(&self) -> Option<Value> {
        let (_, body) = http::get((self.node.host.v4, AGENT_PORT), "/status").ok()?;
        serde_json::from_str(&body).ok()
    }

    #[track_caller]
    pub fn wait_status(&self, what: &str, wanted: impl Fn(&Value) -> bool) {
        wait_for(what, 2 * WAIT_LIMIT, || self.status().filter(&wanted));
    }

    /// Both members serve, and the balancer and the node's agent know it.
    #[track_caller]
    pub fn wait_whole(&self) {
        self.wait_status("both members to serve", |status| {
            status["pool"] == "in" && status["peers"][0]["pool"] == "in"
        });
        wait_until("a whole pool", || {
            self.in_pool("cp1") && self.in_pool("cp2")
        });
    }

    pub fn in_pool(&self, member: &str) -> bool {
        self.balancer.pool().iter().any(|name| name == member)
    }

    /// The process that has the node's API port.
    pub fn apiserver(&self) -> Option<String> {
        self.listener(lab::API_PORT)
    }

    pub fn listener(&self, port: u16) -> Option<String> {
        let listener = (self.node.host).run("ss", &["-Hltnp", &format!("sport = {port}")]);
        Some(listener.split("pid=").nth(1)?.split(',').next()?.to_owned())
    }

    pub fn agent_log(&self) -> String {
        self.attempt("cat /var/log/pods/*_drainward-cp1_*/drainward/*.log")
            .ok()
    }

    /// Runs `drainward measure` through the balancer around `change`, which must cost nothing.
    #[track_caller]
    pub fn loses_nothing(&self, what: &str, change: impl FnOnce()) {
        self.wait_whole();
        let mut command = self.client.command(drainward().get_program());
        command.args([
            "measure",
            "--json",
            "--kubeconfig=/etc/kubernetes/admin.conf",
        ]);
        let measuring = Cli::spawn(command.args(["--rate=4", "--clients=4"]));
        measuring.wait_log(" s  failed: ");
        assert_ne!(self.balancer.server("cp1-h2")["scur"], "0");
        change();
        let (mut report, code) = lab::stop_measuring(measuring);
        report["timeline"].take();
        println!("{what}: {report}");
        assert_eq!(code, Some(0), "{what}: {report}");
    }

    /// The README's lines for the cluster, after which the doctor must find nothing.
    #[track_caller]
    pub fn guard_and_examine(&self) {
        self.wait_whole();
        let lines = block("README.md", "manifest cluster") + "kubectl drainward";
        let outcome = finish(self.answering("", &lines));
        // kubectl warns of an object that `install` made, unless that looks applied.
        assert!(!outcome.stderr.contains("last-applied"), "{outcome:?}");
        println!("{}", outcome.ok());
        wait_until("the doctor to find nothing", || {
            let outcome = self.attempt("drainward doctor --strict");
            outcome.success() && outcome.stdout.contains("the preStop hook and the guard")
        });
    }
}
