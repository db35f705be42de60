//! `drainward controller`: how soon it reports on, and marks a member in, a large fleet, in how much memory, and
//! what clients lose in a whole rollout.
//!
//! Arguments name the cases to run. With none, all run.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

#[path = "machines/fleet.rs"]
mod fleet;
#[path = "machines/labels.rs"]
mod labels;
#[path = "../tests/agent/cluster_api/stage/mod.rs"]
#[allow(unused_imports, reason = "the tests use more of it")]
mod stage;

use std::time::Duration;

use drainward_lab as lab;
use lab::{Defence, Replacement, Timing};
use stage::{PRE_DRAIN, PRE_TERMINATE, Replacer};

const ROLLOUTS: [(&str, Defence, &[&str]); 4] = [
    ("side-port", Defence::SidePort, &[PRE_TERMINATE]),
    ("gate", Defence::Gate, &[PRE_TERMINATE]),
    ("gate-pre-drain", Defence::Gate, &[PRE_DRAIN]),
    ("no-hook", Defence::Gate, &[]),
];

fn rollout(name: &str, defence: Defence, hooks: &[&str]) {
    let cluster = Replacer::start(defence, Timing::USUAL, [hooks; 3]);
    let steps = [0, 1, 2].map(|index| {
        let step = cluster.retire(index);
        cluster.succeed(index);
        step
    });
    let sum = |kind: &str, field: &str| -> u64 {
        let counts = steps.iter().map(|step| &step.report[kind][field]);
        counts.map(|count| count.as_u64().unwrap()).sum()
    };
    let counts = Replacement::KINDS
        .map(|kind| format!("{kind} {} of {}", sum(kind, "failed"), sum(kind, "total")));
    let held = steps.iter().map(|step| step.held).max().unwrap();
    println!(
        "{name}: failed {}; longest hold {held:.1?}",
        counts.join(", ")
    );
    let lost = steps.iter().any(|step| step.failed() != [0; 3]);
    let errors = steps.each_ref().map(|step| &step.report["errors"]);
    assert_eq!(lost, hooks.is_empty(), "{errors:?}");
}

fn main() {
    lab::isolated_main(Duration::from_mins(30), || {
        let names = std::env::args().skip(1).filter(|arg| !arg.starts_with('-'));
        let names: Vec<_> = names.collect();
        let cases = [&["fleet", "labels"][..], &ROLLOUTS.map(|case| case.0)].concat();
        for name in &names {
            assert!(cases.contains(&name.as_str()), "the cases are {cases:?}");
        }
        let wanted = |case: &str| names.is_empty() || names.iter().any(|name| name == case);
        if wanted("fleet") {
            fleet::run();
        }
        if wanted("labels") {
            labels::run();
        }
        for (name, defence, hooks) in ROLLOUTS.into_iter().filter(|case| wanted(case.0)) {
            rollout(name, defence, hooks);
        }
    });
}
