//! The program under test, run as a user runs it.

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use serde_json::Value;

use super::folders::in_build;
use super::http::{self, Answer};
use super::{
    AGENT_PORT, Cli, Host, Member, Outcome, Process, Timing, WAIT_LIMIT, program, wait_until,
};

/// The binary that cargo built, unless `DRAINWARD_TEST_BINARY` names an installed one.
fn binary() -> PathBuf {
    env::var_os("DRAINWARD_TEST_BINARY").map_or_else(|| in_build("drainward"), PathBuf::from)
}

/// A command for the binary, with none of the user's own settings.
pub fn drainward() -> Command {
    without_settings(program(binary()))
}

fn without_settings(mut command: Command) -> Command {
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("DRAINWARD_") {
            command.env_remove(name);
        }
    }
    command
}

/// Whether a status is that of an agent in the pool whose gate, if it has one, knows a checker.
pub fn has_settled(status: &Value) -> bool {
    let checkers = status["gate"]["checkers"].as_array();
    status["pool"] == "in" && checkers.is_none_or(|checkers| !checkers.is_empty())
}

#[derive(Clone)]
pub struct AgentBuilder {
    name: String,
    host: Host,
    dir: PathBuf,
    state_dir: PathBuf,
    address: SocketAddr,
    defaults: Vec<(&'static str, OsString)>,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    wrapper: Vec<String>,
}

impl AgentBuilder {
    pub(super) fn new(member: &Member) -> Self {
        let kubeconfig = member.kubeconfig.clone();
        Self::on(&member.name, &member.host, &member.dir, kubeconfig)
    }

    pub(super) fn on(name: &str, host: &Host, dir: &Path, kubeconfig: PathBuf) -> Self {
        let state_dir = dir.join("state");
        fs::create_dir_all(&state_dir).unwrap();
        let builder = Self {
            name: name.to_owned(),
            host: host.clone(),
            dir: dir.to_owned(),
            address: (Ipv4Addr::LOCALHOST, AGENT_PORT).into(),
            defaults: vec![
                ("--kubeconfig", kubeconfig.into()),
                ("--state-dir", state_dir.clone().into()),
            ],
            state_dir,
            args: Vec::new(),
            env: Vec::new(),
            wrapper: Vec::new(),
        };
        builder.timing(Timing::SHORT)
    }

    /// Adds arguments after the lab's own, which they therefore override.
    pub fn args(mut self, args: &[&str]) -> Self {
        self.args.extend(args.iter().map(OsString::from));
        self
    }

    /// Adds a flag with its value, such as a path.
    pub fn flag(mut self, flag: &str, value: impl AsRef<OsStr>) -> Self {
        self.args.extend([flag.into(), value.as_ref().into()]);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Tells the agent about another monitor than [`Timing::SHORT`].
    pub fn timing(mut self, timing: Timing) -> Self {
        let millis = |duration: Duration| format!("{}ms", duration.as_millis()).into();
        self = self.without_timing();
        self.defaults.extend([
            ("--check-interval", millis(timing.interval)),
            ("--check-fall", timing.fall.to_string().into()),
            ("--check-rise", timing.rise.to_string().into()),
            ("--check-timeout", millis(timing.timeout)),
        ]);
        self
    }

    /// Tells the agent nothing about the monitor.
    pub fn without_timing(mut self) -> Self {
        self.defaults
            .retain(|(flag, _)| !flag.starts_with("--check-"));
        self
    }

    /// Leaves out one of the lab's own flags.
    pub fn without(mut self, flag: &str) -> Self {
        self.defaults.retain(|(default, _)| *default != flag);
        self
    }

    /// Leaves out all the lab's own flags. The test must then name the state folder, `state` in
    /// the member's folder, which is also the agent's working directory.
    pub fn bare(mut self) -> Self {
        self.defaults.clear();
        self
    }

    /// Starts the binary through a command that execs it, such as `setpriv` and its arguments.
    pub fn through(mut self, wrapper: &[&str]) -> Self {
        self.wrapper = wrapper.iter().map(ToString::to_string).collect();
        self
    }

    /// Starts the agent and waits until it answers, in whatever phase.
    #[track_caller]
    pub fn start(self) -> Agent {
        let agent = self.spawn();
        agent.wait_live();
        agent
    }

    /// Starts the agent and returns at once, for when it is meant to fail.
    pub fn spawn(self) -> Agent {
        Agent {
            process: Process::spawn(&format!("{}-agent", self.name), &mut self.command()),
            state_dir: self.state_dir.clone(),
            builder: self,
        }
    }

    fn command(&self) -> Command {
        let mut command = without_settings(match self.wrapper.split_first() {
            None => self.host.command(binary()),
            Some((wrapper, args)) => {
                let mut command = self.host.command(wrapper);
                command.args(args).arg(binary());
                command
            }
        });
        command.arg("run").current_dir(&self.dir);
        for (flag, value) in &self.defaults {
            command.arg(flag).arg(value);
        }
        command.args(&self.args).envs(self.env.iter().cloned());
        command
    }
}

/// Signals, the process id and the log are those of its [`Process`].
pub struct Agent {
    /// The same for every agent of one member.
    pub state_dir: PathBuf,
    builder: AgentBuilder,
    process: Process,
}

impl Agent {
    /// Kills it if it runs, starts it as before, and waits until it answers.
    #[track_caller]
    pub fn restart(&self) {
        self.kill();
        self.process.start(&mut self.builder.command());
        self.wait_live();
    }

    /// Asks over its host's loopback, so that the request is not taken for a balancer's check.
    pub fn try_get(&self, path: &str) -> io::Result<Answer> {
        let AgentBuilder { host, address, .. } = &self.builder;
        host.enter(|| http::get(*address, path))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        match self.try_get(path) {
            Ok(answer) => answer,
            Err(error) => panic!("{} did not answer GET {path}: {error}", self.process),
        }
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        let (code, body) = self.get("/status");
        assert_eq!(code, 200, "/status: {body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub fn phase(&self) -> String {
        self.status()["phase"].as_str().unwrap().to_owned()
    }

    /// The value of a series, written as /metrics writes it: `name` or `name{label="value"}`.
    #[track_caller]
    pub fn metric(&self, series: &str) -> Option<f64> {
        let (_, metrics) = self.get("/metrics");
        let mut lines = metrics.lines();
        let value = lines.find_map(|line| line.strip_prefix(series)?.strip_prefix(' '))?;
        Some(value.parse().unwrap())
    }

    #[track_caller]
    pub fn wait_phase(&self, phase: &str) -> Value {
        self.wait_status(&format!("phase {phase}"), |status| status["phase"] == phase)
    }

    /// Waits for a status that `wanted` accepts, and returns it.
    #[track_caller]
    pub fn wait_status(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let start = std::time::Instant::now();
        loop {
            let late = start.elapsed() > WAIT_LIMIT;
            let status = self.status();
            if wanted(&status) {
                return status;
            }
            assert!(!late, "{} never showed {what}: {status:#}", self.process);
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Runs a command such as `drain --wait` against this agent, to its end.
    #[track_caller]
    pub fn cli(&self, args: &[&str]) -> Outcome {
        self.spawn_cli(args).wait()
    }

    pub fn spawn_cli(&self, args: &[&str]) -> Cli {
        let mut command = without_settings(self.builder.host.command(binary()));
        command.args(args).arg("--state-dir").arg(&self.state_dir);
        Cli::spawn(&mut command)
    }

    #[track_caller]
    fn wait_live(&self) {
        wait_until(&format!("{} to answer", self.process), || {
            self.assert_running();
            matches!(self.try_get("/livez"), Ok((200, _)))
        });
    }
}

impl Deref for Agent {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
