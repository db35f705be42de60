//! Two members with agents, and a user who has nothing but a kubeconfig.

use std::time::Instant;

use serde_json::Value;

use crate::hosted::kubectl::Kubectl;
use crate::kubelet;
use crate::lab::{Agent, Cli, Lab, Outcome, WAIT_LIMIT, drainward, run};
use crate::support::{SECOND, all_agents};

pub struct Scene {
    pub agents: Vec<Agent>,
    pub kubectl: Kubectl,
    pub lab: Lab,
}

impl Scene {
    /// The members are as `drainward install` leaves them. There is no balancer, and the cluster's
    /// objects are not applied.
    pub fn start() -> Self {
        let lab = (Lab::builder().members(2))
            .apiserver_flag("--shutdown-watch-termination-grace-period=5s")
            .apiserver_flag("--shutdown-delay-duration=1s")
            .start();
        let agents = all_agents(&lab, &[]);
        for member in &lab.members {
            run(drainward().arg("copy-to").arg(member.dir.join("state/bin")));
            lab.allow_leaving(member);
            kubelet::mirror(&lab, member, |_| {});
            kubelet::show(&lab, member, "drainward");
        }
        let kubectl = Kubectl::of(&lab);
        Self {
            agents,
            kubectl,
            lab,
        }
    }

    pub fn spawn(&self, args: &[&str]) -> Cli {
        Cli::spawn(self.kubectl.aim(drainward().arg("cluster").args(args)))
    }

    pub fn cluster(&self, args: &[&str]) -> Outcome {
        self.spawn(args).wait()
    }

    /// Waits until the symptoms are exactly these, each a check, its Nodes and some of its words.
    /// Returns the verdict.
    #[track_caller]
    pub fn names(&self, args: &[&str], code: i32, wanted: &[(&str, &str, &str)]) -> Value {
        let start = Instant::now();
        loop {
            let late = start.elapsed() > WAIT_LIMIT;
            let outcome = self.cluster(&[&["--json", "--timeout=4s"], args].concat());
            let verdict: Value = serde_json::from_str(&outcome.stdout).unwrap_or_default();
            let problems = items(&verdict["problems"]);
            let found: Vec<_> = problems.flat_map(|one| items(&one["symptoms"])).collect();
            let is = |(found, (check, nodes, words)): (&&Value, &(&str, &str, &str))| {
                found["check"] == *check
                    && items(&found["nodes"]).eq(nodes.split_whitespace())
                    && found["detail"].as_str().unwrap().contains(words)
            };
            let is_wanted = found.len() == wanted.len() && found.iter().zip(wanted).all(is);
            if is_wanted && outcome.code == Some(code) {
                assert_eq!(verdict["protected"], code == 0);
                return verdict;
            }
            let Outcome { code, stderr, .. } = outcome;
            assert!(
                !late,
                "never just {wanted:?}: {code:?} {stderr} {verdict:#}"
            );
            std::thread::sleep(SECOND / 4);
        }
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
