//! A running `drainward measure --json`, as a process or in a Pod.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::Value;

use crate::{Cli, Host, WAIT_LIMIT, drainward, run, wait_until};

/// Half the default, so that the two paths together make the default load.
pub const LOAD: [&str; 2] = ["--rate=5", "--write-interval=1s"];
/// As in [`LOAD`].
pub const WRITE_INTERVAL: Duration = Duration::from_secs(1);
const PROGRESS: &str = " s  failed: ";

pub struct Measuring {
    /// The program itself, or `kubectl logs --follow`.
    output: Cli,
    delete_pod: Option<Command>,
}

impl Measuring {
    pub fn on(host: &Host, kubeconfig: &Path, args: &[&str]) -> Self {
        // Linux shares the cores between sessions, and each container has one. In the lab's own
        // session this would be starved, and count that as time-outs.
        let mut command = host.command("setsid");
        command.arg(drainward().get_program());
        let is_given = |flag: &str| {
            args.iter()
                .any(|arg| arg.split('=').next() == flag.split('=').next())
        };
        command
            .args(["measure", "--json"])
            .args(LOAD.iter().filter(|flag| !is_given(flag)))
            .arg("--kubeconfig");
        Self::follow(command.arg(kubeconfig).args(args), None)
    }

    pub fn in_pod(logs: &mut Command, delete: Command) -> Self {
        Self::follow(logs, Some(delete))
    }

    fn follow(command: &mut Command, delete_pod: Option<Command>) -> Self {
        let output = Cli::spawn(command);
        let measuring = Self { output, delete_pod };
        wait_until("the measurement to begin", || {
            measuring.output.assert_running();
            measuring.text().contains(PROGRESS)
        });
        measuring
    }

    /// A Pod's log has both streams in one.
    fn text(&self) -> String {
        self.output.log() + &self.output.stdout()
    }

    /// The failures so far, from a line such as `4 s  failed: new connections 0 of 40, ...`.
    pub fn failed(&self) -> u64 {
        let text = self.text();
        let line = text.rsplit(PROGRESS).next().unwrap().lines().next();
        let words: Vec<_> = line.unwrap_or_default().split(' ').collect();
        let counts = words.windows(2).filter(|pair| pair[1] == "of");
        counts.map(|pair| pair[0].parse::<u64>().unwrap()).sum()
    }

    /// Stops it, and returns its report.
    pub fn finish(mut self) -> Value {
        match &mut self.delete_pod {
            Some(delete) => drop(run(delete)),
            None => self.output.terminate(),
        }
        self.output.wait_exit(WAIT_LIMIT);
        let text = self.text();
        let start = text
            .find("\n{")
            .unwrap_or_else(|| panic!("no report in: {text}"));
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter();
        values.next().unwrap().unwrap()
    }
}
