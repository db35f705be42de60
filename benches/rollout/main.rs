//! What clients lose in a whole rollout behind each balancer, without drainward and with it.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod options;
mod table;

use std::process::{self, Command};
use std::time::Duration;
use std::{env, fs};

use clap::Parser;
use drainward_lab as lab;
use lab::Provider;
use lab::rolling_update::{Cluster, KubeadmNodes, Processes, RollingUpdate};
use options::{Members, Options, Row};
use table::Cells;

/// A lab lasts as long as its process, so each balancer gets a process. This names its balancer.
const BALANCER: &str = "LAB_BALANCER";

/// The file through which that process returns its rows.
const RESULTS: &str = "LAB_RESULTS";

/// Runs one balancer's rows on one cluster.
fn run_rows(options: &Options, balancer_name: &str, provider: Provider) {
    let (timing, members) = (options.monitor.timing(), options.members(provider));
    let balancer = provider.start(timing);
    let cluster: Box<dyn Cluster> = match members {
        Members::Bare => Box::new(Processes::start(&*balancer)),
        Members::Processes => Box::new(Processes::start_in_full(&*balancer)),
        Members::Kubeadm => Box::new(KubeadmNodes::start_with_proxy(&*balancer, &options.proxy)),
    };
    let mut update = RollingUpdate::new(balancer, cluster, timing);
    update.reload = options.reload();
    update.logs = (options.logs.as_ref()).map(|folder| folder.join(balancer_name));
    let mut results = Vec::new();
    for row in options.rows(balancer_name) {
        let name = format!("{balancer_name}/{row}");
        if row == Row::Gate {
            update.install(&options.agent_flags(provider));
        }
        let replace = |number| {
            let outcome = update.replace_oldest();
            eprintln!("{name}, replacement {number}: {}", table::details(&outcome));
            outcome
        };
        let outcomes: Vec<_> = (1..=options.replacements(row)).map(replace).collect();
        results.push(Cells::of(&name, &outcomes));
        // Saved after each row, so that a later failure does not cost this one.
        let json = serde_json::to_string(&results).unwrap();
        fs::write(env::var_os(RESULTS).unwrap(), json).unwrap();
    }
}

fn main() {
    let options = Options::parse();
    let balancers = options.balancers();
    if let Ok(name) = env::var(BALANCER) {
        let (_, provider) = *balancers.iter().find(|one| one.0 == name).unwrap();
        let (limit, body) = (Duration::from_hours(2), || {
            run_rows(&options, &name, provider);
        });
        return match options.members(provider) {
            Members::Bare | Members::Processes => lab::isolated_main(limit, body),
            Members::Kubeadm => lab::isolated_main_as_root(limit, body),
        };
    }
    let (mut results, mut failed) = (Vec::<Cells>::new(), Vec::new());
    let file = format!(
        "{}/rollout-{}.json",
        env!("CARGO_TARGET_TMPDIR"),
        process::id()
    );
    for (name, _) in balancers {
        fs::write(&file, "[]").unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(env::args_os().skip(1));
        child.env(BALANCER, name).env(RESULTS, &file);
        if !child.status().unwrap().success() {
            failed.push(name);
        }
        let json = fs::read(&file).unwrap();
        results.extend(serde_json::from_slice::<Vec<Cells>>(&json).unwrap());
    }
    fs::remove_file(file).unwrap();
    table::print(&results);
    assert!(failed.is_empty(), "the lab failed behind {failed:?}");
}
