//! The manual's commands for an installed cluster, judged by HAProxy's own pool.

use crate::STATIC_POD;
use crate::lab::rolling_update::Machine;
use crate::lab::{LoadBalancer, block, wait_until};
use crate::site::Site;

const TROUBLE: &str = "docs/troubleshooting.md";
const AS_ADMIN: &str = "export KUBECONFIG=/etc/kubernetes/admin.conf;";
const ALL: [&str; 3] = ["cp1", "cp2", "cp3"];

impl Site {
    pub fn do_the_daily_work(&self) {
        let [first, _, last] = &self.members[..] else {
            panic!("there are three members");
        };
        self.measure("a drain, and one from another host", || {
            self.drain_and_resume(last, "");
            self.drain_and_resume(first, "--node cp3");
        });
        self.on(last, &block(TROUBLE, "drainward doctor")).ok();
        let answers = self.on(last, &block(TROUBLE, "curl")).ok();
        assert!(answers.contains(r#""passing":true"#), "{answers}");
        self.bring_a_member_back_by_hand(last);
        self.find_and_mend_the_fault(first, last);
        self.change_settings(last);
    }

    /// The README's two lines, for cp3.
    fn drain_and_resume(&self, on: &Machine, flags: &str) {
        let lines = block("README.md", "drain --wait");
        let lines = lines.replace("--wait", &format!("--wait {flags}"));
        for (line, is_in) in lines.lines().zip([false, true]) {
            self.on(on, &format!("{AS_ADMIN} {line}")).ok();
            assert_eq!(self.haproxy.has_in_pool("cp3"), is_in, "after {line}");
        }
    }

    /// The steps for an empty pool. They leave the member with a mark, and with no agent.
    fn bring_a_member_back_by_hand(&self, member: &Machine) {
        self.on(member, "drainward drain --wait").ok();
        self.on(member, "touch /var/lib/drainward/shadow").ok();
        self.haproxy.wait_pool(&ALL);
        self.on(member, "rm /var/lib/drainward/shadow").ok();
        self.haproxy.wait_pool(&["cp1", "cp2"]);
        self.on(member, "drainward drain --wait").ok();
        self.on(member, &format!("mv {STATIC_POD} .")).ok();
        wait_until("the agent to stop", || member.agent_status().is_none());
        let has_gate = || {
            self.on(member, "nft list tables")
                .ok()
                .contains("drainward")
        };
        assert!(has_gate());
        self.on(member, "drainward remove-gate").ok();
        assert!(!has_gate());
        self.haproxy.wait_pool(&ALL);
    }

    fn find_and_mend_the_fault(&self, on: &Machine, faulty: &Machine) {
        let found = self.on(on, &format!("{AS_ADMIN} drainward cluster"));
        println!("{}", found.stdout);
        assert_eq!(found.code, Some(1));
        assert!(found.stdout.contains("FAULT    cp3: "));
        let fix = "drainward install --yes && drainward resume --wait";
        self.on(faulty, fix).ok();
        self.on(on, &format!("{AS_ADMIN} drainward cluster --wait"))
            .ok();
    }

    fn change_settings(&self, member: &Machine) {
        for (flags, is_on) in [
            ("--shadow --node-proxies", true),
            ("--shadow=false --node-proxies=false", false),
        ] {
            self.on(member, &format!("drainward install --yes {flags}"))
                .ok();
            let settings = member.agent_status().unwrap()["settings"].take();
            assert_eq!([&settings["shadow"], &settings["node-proxies"]], [is_on; 2]);
        }
    }
}
