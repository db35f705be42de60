//! HAProxy on the bridge, set up as an Octavia amphora sets it up.

use std::fmt::Write as _;
use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use super::stats::{self, Stat, StatsSocket};
use super::{
    AGENT_PORT, API_PORT, Member, PoolRecorder, Process, Timing, program, scratch, wait_until,
};

/// How the balancer checks its members.
#[derive(Clone, Debug)]
pub enum Monitor {
    /// Connects to the API port.
    Tcp,
    /// Asks the agent for `/`.
    Http,
    /// Asks the apiserver for `/readyz`.
    Readyz,
    /// Lines for the backend, and words for the end of each server line.
    Custom { backend: String, server: String },
}

pub struct BalancerBuilder {
    servers: Vec<(String, SocketAddr)>,
    monitor: Monitor,
    timing: Timing,
    algorithm: String,
    redispatch: bool,
}

impl BalancerBuilder {
    pub(super) fn new(members: &[Member], monitor: Monitor) -> Self {
        let server = |member: &Member| (member.name.clone(), member.address(API_PORT));
        Self::with_servers(members.iter().map(server).collect(), monitor)
    }

    pub(super) fn with_servers(servers: Vec<(String, SocketAddr)>, monitor: Monitor) -> Self {
        Self {
            servers,
            monitor,
            timing: Timing::SHORT,
            algorithm: "roundrobin".to_owned(),
            redispatch: true,
        }
    }

    pub fn timing(mut self, timing: Timing) -> Self {
        self.timing = timing;
        self
    }

    /// HAProxy's name of the algorithm: `roundrobin` unless set.
    pub fn balance(mut self, algorithm: &str) -> Self {
        algorithm.clone_into(&mut self.algorithm);
        self
    }

    pub fn without_redispatch(mut self) -> Self {
        self.redispatch = false;
        self
    }

    pub fn start(self) -> Balancer {
        Balancer::from_config(&self.config())
    }

    pub fn config(&self) -> String {
        let http = |path| format!("option httpchk GET {path}\n  http-check expect rstatus 200");
        let (monitor, server) = match self.monitor.clone() {
            Monitor::Tcp => (String::new(), String::new()),
            Monitor::Http => (http("/"), format!("port {AGENT_PORT}")),
            Monitor::Readyz => (http("/readyz"), "check-ssl verify none".to_owned()),
            Monitor::Custom { backend, server } => (backend, server),
        };
        let Timing { fall, rise, .. } = self.timing;
        let interval = self.timing.interval.as_millis();
        let timeout = self.timing.timeout.as_millis();
        let algorithm = &self.algorithm;
        let negation = if self.redispatch { "" } else { "no " };
        let mut config = format!(
            "defaults
  mode tcp
  load-server-state-from-file global
  retries 3
  {negation}option redispatch
  timeout connect 5s
  timeout client 50s
  timeout server 50s
frontend front
  bind :::{API_PORT} v4v6
  default_backend api
backend api
  balance {algorithm}
  timeout check {timeout}ms
  {monitor}
"
        );
        for (name, address) in &self.servers {
            let check = format!("check inter {interval}ms fall {fall} rise {rise}");
            writeln!(config, "  server {name} {address} {check} {server}").unwrap();
        }
        config
    }
}

/// Signals and the log are those of its [`Process`]. "The pool" is the first backend.
pub struct Balancer {
    dir: PathBuf,
    socket: StatsSocket,
    process: Process,
    /// The processes from before each reload, which go on serving their open connections.
    predecessors: Mutex<Vec<Process>>,
}

impl Balancer {
    /// Starts HAProxy with any configuration, to which the lab adds a stats socket and a log.
    /// Returns when every server has been checked once, since until then all of them count as up.
    pub fn from_config(config: &str) -> Self {
        let dir = scratch("balancer");
        fs::write(dir.join("state"), "1\n").unwrap();
        let balancer = Self {
            socket: StatsSocket::at(dir.join("stats")),
            dir,
            process: Process::new("haproxy"),
            predecessors: Mutex::default(),
        };
        balancer.process.start(&mut balancer.haproxy(config));
        wait_until("HAProxy to check every server", || {
            balancer.assert_running();
            let checked = |stat: &Stat| !stat["check_status"].ends_with("INI");
            balancer.socket.pid().is_some() && balancer.stats().iter().all(checked)
        });
        balancer
    }

    /// Writes the configuration, and returns the command that runs it.
    fn haproxy(&self, config: &str) -> Command {
        let (dir, file) = (self.dir.display(), self.dir.join("haproxy.cfg"));
        let global = format!(
            "global
  nbthread 1
  maxconn 450
  server-state-file {dir}/state
  stats socket {dir}/stats level admin expose-fd listeners"
        );
        fs::write(&file, format!("{global}\n{config}\n")).unwrap();
        // A session of its own gets it a share of the cores beside any number of containers.
        let mut command = program("setsid");
        command.arg(program("haproxy").get_program());
        command.args(["-db", "-f"]).arg(file);
        command
    }

    /// Without what the lab has added to it.
    pub fn config(&self) -> String {
        let file = fs::read_to_string(self.dir.join("haproxy.cfg")).unwrap();
        file.split_once("expose-fd listeners\n").unwrap().1.into()
    }

    /// Reloads with the same configuration.
    pub fn reload(&self) {
        self.reload_with(&self.config());
    }

    /// Saves the servers' states, and passes the listeners to a new process, so that no connection
    /// is refused or closed.
    pub fn reload_with(&self, config: &str) {
        fs::write(self.dir.join("state"), self.command("show servers state")).unwrap();
        let (old, mut command) = (self.pid(), self.haproxy(config));
        command.arg("-x").arg(self.dir.join("stats"));
        command.args(["-sf", &old.to_string()]);
        self.predecessors
            .lock()
            .unwrap()
            .push(self.process.detach());
        self.process.start(&mut command);
        self.socket.wait_for_successor(old);
    }

    /// Sends a command to the stats socket.
    pub fn command(&self, command: &str) -> String {
        self.socket.try_command(command).unwrap()
    }

    /// Every frontend, server and backend.
    pub fn stats(&self) -> Vec<Stat> {
        self.socket.stats()
    }

    /// The statistics of one of the pool's servers, or with `BACKEND` of the pool itself.
    #[track_caller]
    pub fn server(&self, name: &str) -> Stat {
        let mut stats = self.stats().into_iter();
        let found = stats.find(|stat| stat["svname"] == name);
        found.expect("the balancer has no such server")
    }

    /// The servers that get new connections, in the order of the configuration.
    pub fn pool(&self) -> Vec<String> {
        self.pool_of(&self.server("BACKEND")["pxname"])
    }

    pub fn pool_of(&self, backend: &str) -> Vec<String> {
        let in_use = |stat: &Stat| stat["pxname"] == backend && stats::is_up(stat);
        let servers = self.stats().into_iter().filter(in_use);
        servers.map(|stat| stat["svname"].clone()).collect()
    }

    /// Waits until the pool has exactly these servers.
    #[track_caller]
    pub fn wait_pool(&self, names: &[&str]) {
        wait_until(&format!("the pool to be {names:?}"), || {
            let pool = self.pool();
            pool.len() == names.len() && pool.iter().all(|name| names.contains(&name.as_str()))
        });
    }

    /// Notes every change of the pool from now on.
    pub fn record(&self) -> PoolRecorder<'_> {
        PoolRecorder::start(self)
    }
}

impl Deref for Balancer {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
