//! `scripts/demo`: replaces a member without drainward and then with it, and prints what each cost.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

use std::env;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use drainward_lab as lab;
use lab::{Defence, Lab, Replacement, Rollout, Timing};

/// Names the row that this process prints.
const ROW: &str = "DRAINWARD_DEMO_ROW";

fn main() -> ExitCode {
    if let Ok(row) = env::var(ROW) {
        lab::isolated_main(Duration::from_mins(5), || replace_a_member(&row));
        return ExitCode::SUCCESS;
    }
    println!("Three kube-apiservers run behind HAProxy, under load. One is drained, leaves etcd");
    println!("and is powered off. These requests failed:\n");
    print_row(
        "",
        ["new connections", "writes", "watches", "the stop waited"],
    );
    // A lab takes over its process, so each has its own. They mostly wait, so both run at once.
    let labs = ["without", "with"].map(|row| {
        let mut lab = Command::new(env::current_exe().unwrap());
        lab.env(ROW, row).stdout(Stdio::piped()).spawn().unwrap()
    });
    let have_run = labs.map(|lab| {
        let output = lab.wait_with_output().unwrap();
        print!("{}", String::from_utf8_lossy(&output.stdout));
        output.status.success()
    });
    ExitCode::from(u8::from(have_run.contains(&false)))
}

fn replace_a_member(row: &str) {
    let has_agents = row == "with";
    let defence = if has_agents {
        Defence::SidePort
    } else {
        Defence::Readyz
    };
    let step = Rollout::untold(Lab::builder(), defence, Timing::FAST, &[]).retire(0);
    let [connections, writes, watches] = Replacement::KINDS.map(|kind| {
        let tally = &step.report[kind];
        format!("{} of {}", tally["failed"], tally["total"])
    });
    let held = format!("{:.1} s", step.held.as_secs_f64());
    print_row(
        &format!("{row} drainward"),
        [&connections, &writes, &watches, &held],
    );
    let has_lost_nothing = step.failed() == [0; 3];
    assert_eq!(has_lost_nothing, has_agents, "{}", step.report["errors"]);
}

fn print_row(name: &str, [connections, writes, watches, held]: [&str; 4]) {
    println!("{name:17}  {connections:>15}  {writes:>10}  {watches:>8}  {held:>15}");
}
