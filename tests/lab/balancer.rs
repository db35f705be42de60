//! HAProxy on the bridge, set up as an Octavia amphora sets it up.

use std::collections::HashMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::ops::Deref;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use super::{
    AGENT_PORT, API_PORT, Member, PATIENCE, PoolRecorder, Process, Timing, program, scratch,
    wait_until,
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
        Self {
            servers: members.iter().map(server).collect(),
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

    fn config(&self) -> String {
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
  log global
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

/// One line of HAProxy's `show stat`, by column name.
pub type Stat = HashMap<String, String>;

/// Signals and the log are those of its [`Process`]. "The pool" is the first backend.
pub struct Balancer {
    socket: PathBuf,
    process: Process,
}

impl Balancer {
    /// Starts HAProxy with any configuration, to which the lab adds a stats socket and a log.
    /// Returns when every server has been checked once, since until then all of them count as up.
    pub fn from_config(config: &str) -> Self {
        let dir = scratch("balancer");
        let (socket, file) = (dir.join("stats"), dir.join("haproxy.cfg"));
        let global = format!(
            "global
  nbthread 1
  maxconn 450
  log stdout format rfc5424 local0 notice
  stats socket {} level admin",
            socket.display()
        );
        fs::write(&file, format!("{global}\n{config}\n")).unwrap();
        let process = Process::spawn("haproxy", program("haproxy").args(["-db", "-f"]).arg(file));
        let balancer = Self { socket, process };
        wait_until("HAProxy to check every server", || {
            balancer.assert_running();
            let checked = |stat: &Stat| !stat["check_status"].ends_with("INI");
            balancer.try_command("show info").is_ok() && balancer.stats().iter().all(checked)
        });
        balancer
    }

    /// Sends a command to the stats socket.
    pub fn command(&self, command: &str) -> String {
        self.try_command(command).unwrap()
    }

    fn try_command(&self, command: &str) -> io::Result<String> {
        let mut socket = UnixStream::connect(&self.socket)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.write_all(format!("{command}\n").as_bytes())?;
        io::read_to_string(socket)
    }

    /// Every frontend, server and backend.
    pub fn stats(&self) -> Vec<Stat> {
        let table = self.command("show stat");
        let mut lines = table.trim_start_matches("# ").trim_end().lines();
        let columns = lines.next().unwrap().split(',').map(String::from);
        lines
            .map(|line| {
                columns
                    .clone()
                    .zip(line.split(',').map(String::from))
                    .collect()
            })
            .collect()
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
        const SERVER: &str = "2";
        let in_use = |stat: &Stat| {
            let up = stat["status"].starts_with("UP") || stat["status"] == "no check";
            stat["pxname"] == backend && stat["type"] == SERVER && up
        };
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
