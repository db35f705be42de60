//! Bad input and faults. docs/internals/architecture.md states what is tried here.

mod addresses;
mod answers;
mod certificates;
mod cluster;
mod dns;
mod files;
mod folder;
mod host;
mod promises;
mod recipe;
mod saved;
pub mod stand_in;
mod text;

use std::path::Path;
use std::process::Command;

use crate::lab::{self, Agent, AgentBuilder, Cli, Lab, drainward, program, run};

/// Past either, the kernel ends the program.
const CAPPED: [&str; 3] = ["prlimit", "--data=50331648", "--cpu=5"];

/// Starts a command under [`CAPPED`]. `{}` in `line` stands for `file`.
fn capped(line: &str, file: &Path) -> Cli {
    Cli::spawn(&mut capped_command(line, file))
}

fn capped_command(line: &str, file: &Path) -> Command {
    let mut command = program(CAPPED[0]);
    command.args(&CAPPED[1..]).arg(drainward().get_program());
    let file = file.to_str().unwrap();
    command.args(line.split(' ').map(|word| word.replace("{}", file)));
    command
}

/// Starts the agent, and waits until it serves, whatever its notices.
#[track_caller]
fn passing(builder: AgentBuilder) -> Agent {
    let agent = builder.start();
    agent.wait_phase("serving");
    agent
}

pub fn without_apiserver() -> Lab {
    Lab::builder().stopped("cp1").without_nodes().start()
}

fn make_fifo(path: &Path) {
    run(program("mkfifo").arg(path));
}

const TOKEN: &str = "0123456789abcdef";

/// A webhook's command line, with good files.
pub fn webhook(lab: &Lab, port: u16) -> String {
    let folder = lab::scratch("webhook");
    let pair = lab.ca.server("webhook", &["webhook"]).combined();
    std::fs::write(folder.join("pair"), pair).unwrap();
    std::fs::write(folder.join("token"), TOKEN).unwrap();
    let folder = folder.display();
    format!("webhook --listen {port} --tls-cert {folder}/pair --token-file {folder}/token")
}

/// The cases that need a real apiserver share one.
#[test]
fn kubeconfigs_read_alike_however_they_are_saved_and_text_stays_text() {
    lab::isolated(|| {
        let lab = Lab::start();
        saved::every_command_reads_a_kubeconfig_alike(&lab);
        text::reasons_stay_text(&lab);
    });
}
