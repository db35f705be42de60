//! drainward under Cluster API's own controllers, on kubeadm nodes behind HAProxy with the monitor
//! of the provider for OpenStack. `DRAINWARD_TEST_CLUSTER_API` names the folder of the managers.
//!
//! Arguments pick cases from [`cases::ALL`]. They run in the order given, on one cluster, and each
//! first brings that into the state which it needs. With `keep`, the lab then stays up, and runs
//! the cases that are written to the file `next`. The case `by-hand` runs only if it is named.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod by_hand;
mod cases;
mod controller;
mod load;
mod released;
mod site;
mod timeline;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use drainward_lab as lab;
use lab::cluster_api::Cloud;
use site::Site;

const MANAGERS: &str = "DRAINWARD_TEST_CLUSTER_API";
/// Set for the process that runs one case.
const CASE: &str = "LAB_CASE";

fn main() {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cluster-api");
    if let Ok(name) = env::var(CASE) {
        let (_, case) = (cases::ALL.iter().find(|case| case.0 == name)).expect("no such case");
        return Site::run(&name, &folder, *case);
    }
    let all = cases::ALL.map(|(name, _)| name);
    let _ = lab::wanted_cases(&[&all[..], &["keep"]].concat());
    let mut names: Vec<_> = lab::case_names().collect();
    if names.is_empty() {
        names = all.map(String::from).into();
        names.retain(|name| name != "by-hand");
    }
    let Some(managers) = env::var_os(MANAGERS).map(PathBuf::from) else {
        eprintln!(
            "{MANAGERS} must name a folder with Cluster API's managers: see docs/internals/lab.md"
        );
        process::exit(2);
    };
    lab::isolated_main_as_root(Duration::from_hours(4), || {
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        println!("The logs and reports are in {}", folder.display());
        // Read now, since it names no file once cargo has built this program again.
        let program = env::current_exe().unwrap();
        let cloud: &Cloud = Box::leak(Box::new(Cloud::start(&managers, &folder)));
        let provider = thread::spawn(|| cloud.serve());

        // Each case is a process, so that one which fails leaves the lab to the others.
        let mut failed = Vec::new();
        let mut run = |name: &str| {
            assert!(!provider.is_finished(), "the provider has failed");
            println!("\n{name}");
            let status = lab::beside(&program).env(CASE, name).status().unwrap();
            println!(
                "{name}: {}",
                if status.success() { "passed" } else { "FAILED" }
            );
            failed.extend((!status.success()).then(|| name.to_owned()));
        };
        for name in &names {
            match name.as_str() {
                "keep" => follow_orders(&folder.join("next"), &mut run),
                name => run(name),
            }
        }
        assert!(failed.is_empty(), "these cases fell short: {failed:?}");
    });
}

fn follow_orders(file: &Path, mut run: impl FnMut(&str)) {
    println!(
        "\nAppend the names of cases to {}, or `end`",
        file.display()
    );
    for index in 0.. {
        let name = lab::wait_for("the name of a case", Duration::from_hours(1), || {
            let names = fs::read_to_string(file).ok()?;
            names.split_whitespace().nth(index).map(String::from)
        });
        if name == "end" {
            return;
        }
        run(&name);
    }
}
