//! Installs and uninstalls drainward on three running kubeadm nodes at once, under load
//! through the balancer and from a Pod. It fails if a request does, or if the pool is ever empty.
//!
//! Arguments pick cases:
//! - `install`, run it again, do the daily work, and uninstall.
//! - `upgrade` from the last release, with one member drained, and uninstall. It is left out unless
//!   `DRAINWARD_TEST_RELEASED` names that release's static binary.
//! - `cut-off`: kill an install, and run it again.
//! - `side-port`: replace all agents while the balancer checks them, and have one replacement fail.
//! - `by-hand`, only if it is named: leave the nodes to a person, and count what their clients lose.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod daily;
mod haproxy;
mod site;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use drainward_lab as lab;
use lab::{LoadBalancer, block, wait_for};
use site::{Site, finish};

const APISERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const STATIC_POD: &str = "/etc/kubernetes/manifests/drainward.yaml";
const INSTALL_LIMIT: Duration = Duration::from_mins(5);
const BY_HAND_LIMIT: Duration = Duration::from_mins(40);

impl Site {
    fn install_and_uninstall(&self) {
        let original = self.read_all(APISERVER);
        let took = self.measure("install", || {
            self.on_all(&block("README.md", "chmod +x"));
            self.protect();
        });
        if took > INSTALL_LIMIT {
            self.miss("install: too slow".into());
        }
        assert_ne!(self.read_all(APISERVER), original);
        self.install_changes_nothing();
        self.do_the_daily_work();
        self.uninstall();
        assert_eq!(self.read_all(APISERVER), original);
    }

    fn install_changes_nothing(&self) {
        let trace = "stat -c '%n %i %y' /etc/kubernetes/{manifests,patches}/* /etc/drainward/* /usr/local/bin/*drainward; \
                     pgrep -x 'kube-apiserver|etcd'";
        let traces = || -> Vec<_> {
            (self.members.iter())
                .map(|one| self.on(one, trace).ok())
                .collect()
        };
        let before = traces();
        for said in self.on_all(&block("README.md", "chmod +x")) {
            assert!(said.contains("Nothing needs to change"));
        }
        assert_eq!(traces(), before);
        println!("a second run changed nothing");
    }

    fn uninstall(&self) {
        self.measure("uninstall", || {
            let said = self.on_all("drainward uninstall").remove(0);
            let lines = said
                .lines()
                .skip_while(|line| !line.contains("its objects:"));
            let lines = lines.skip(1).map(|line| line.split_once(" s ").unwrap().1);
            let deleted = self.on(&self.members[0], &lines.collect::<Vec<_>>().join("\n"));
            assert!(deleted.ok().contains("deleted"));
        });
    }

    fn upgrade(&self, released: &Path) {
        let original = self.read_all(APISERVER);
        let copy = format!("install '{}' ./released", released.display());
        self.on_all(&format!("{copy}; ./released install"));
        self.protect();
        let drained = &self.members[1];
        self.on(drained, "drainward drain --wait").ok();
        self.measure("upgrade", || {
            std::thread::scope(|scope| {
                let installs = scope.spawn(|| {
                    let lines = block("README.md", "chmod +x");
                    self.on(drained, &format!("exec <<<y\n{lines}")).ok();
                    self.on_all(&lines)
                });
                wait_for("the installs", 12 * lab::WAIT_LIMIT, || {
                    assert!(!self.haproxy.has_in_pool(&drained.name), "it came back");
                    installs.is_finished().then_some(())
                });
            });
            // The delay is short from now on, so Pods cannot wait for the next step.
            for member in &self.members {
                wait_for("the right to leave", 2 * lab::WAIT_LIMIT, || {
                    (member.agent_status()).filter(|status| status["service"]["may_leave"] == true)
                });
            }
            self.protect();
        });
        for member in &self.members {
            let status = member.agent_status().unwrap();
            assert_eq!(status["version"], env!("CARGO_PKG_VERSION"));
        }
        // The last apiserver to start has listed it in the Service again, along with itself.
        let began = Instant::now();
        wait_for("it to be drained by itself", lab::WAIT_LIMIT, || {
            (drained.agent_status()).filter(|status| status["phase"] == "drained")
        });
        println!("it was `drained` after {:.1?} more", began.elapsed());
        self.haproxy.wait_pool(&["cp1", "cp3"]);
        self.on(drained, "drainward resume --wait").ok();
        self.uninstall();
        assert_eq!(self.read_all(APISERVER), original);
    }

    /// One run is killed with the turn, just after it has replaced the apiserver's manifest.
    fn cut_off(&self) {
        self.measure("install, cut off", || {
            let killed = format!(
                "chmod +x drainward-*; ./drainward-* install --yes &
                 until grep -q drainward {APISERVER}; do kill -0 $!; sleep 0.1; done; kill -KILL $!"
            );
            eprintln!("{}", self.on(&self.members[0], &killed).ok());
        });
        self.measure("install, again", || {
            let said = self.on_all(&block("README.md", "chmod +x"));
            assert!(said[0].contains("finish the apiserver's restart"));
        });
        self.install_changes_nothing();
    }

    fn replace_agents_on_the_side_port(&self) {
        self.on_all(&block("README.md", "chmod +x"));
        self.haproxy.check_the_side_port();
        self.measure("new settings, on the side port", || {
            self.on_all("drainward install --gate=false");
        });
        let before = self.read_all(STATIC_POD);
        self.measure("an agent that cannot start", || {
            let install = "drainward install --yes --listen=192.0.2.99:6440";
            let failing = self.spawn(&self.members[0], install);
            self.haproxy.wait_pool(&["cp2", "cp3"]);
            let failed = finish(failing);
            assert!(failed.stderr.contains("undid the change"), "{failed:#?}");
            self.haproxy.wait_pool(&["cp1", "cp2", "cp3"]);
        });
        assert_eq!(self.read_all(STATIC_POD), before);
    }

    fn leave_to_a_person(&self) {
        let flag = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("by-hand");
        fs::write(&flag, "").unwrap();
        self.measure("by hand", || {
            for member in &self.members {
                let enter = self.cluster.node(member).system.entrance();
                println!(
                    "{}: {enter} env BASH_ENV=/etc/lab-profile bash --rcfile /etc/lab-profile",
                    member.name
                );
            }
            println!("When you are done, remove {}", flag.display());
            let began = Instant::now();
            wait_for("the end", 2 * BY_HAND_LIMIT, || {
                (!flag.exists() || began.elapsed() > BY_HAND_LIMIT).then_some(())
            });
        });
    }
}

fn main() {
    let wants = lab::wanted_cases(&["install", "upgrade", "cut-off", "side-port", "by-hand"]);
    lab::isolated_main_as_root(Duration::from_hours(1), || {
        let site = Site::start();
        if lab::case_names().any(|name| name == "by-hand") {
            return site.leave_to_a_person();
        }
        if wants("install") {
            site.install_and_uninstall();
        }
        if let Some(released) = std::env::var_os("DRAINWARD_TEST_RELEASED")
            && wants("upgrade")
        {
            site.upgrade(released.as_ref());
        }
        if wants("cut-off") {
            site.cut_off();
        }
        if wants("side-port") {
            site.replace_agents_on_the_side_port();
        }
        assert_eq!(*site.misses.lock().unwrap(), [""; 0]);
    });
}
