//! A stand-in's life: it starts, stops and is started again as an apiserver under a kubelet is.
//!
//! Threads of the test serve its port. An idle process named kube-apiserver holds the port too, so
//! that the agent finds one to signal. Under a real kubelet, that process is a container's.

use std::collections::HashMap;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rustls::ServerConfig;
use socket2::SockRef;

use super::container::Containers;
use super::objects::Objects;
use super::serve;
use super::workers::at_once;
use crate::{API_PORT, Host, Identity, program, scratch};

const TICK: Duration = Duration::from_millis(50);
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);
/// For the requests in flight when the port closes.
const LAST_REQUESTS: Duration = Duration::from_millis(200);
/// How long the Endpoints list a member that has lost power.
const LEASE: Duration = Duration::from_secs(25);
/// A kubelet waits this long before a container's second restart, and twice as long each time.
const FIRST_BACK_OFF: Duration = Duration::from_secs(10);

/// How every start but the first goes.
#[derive(Clone, Copy, Default)]
pub struct Startup {
    /// Until it listens.
    pub silent: Duration,
    /// For this long after that, it answers 403.
    pub forbids: Duration,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    #[default]
    Starting,
    Forbidding,
    Running,
    /// It has had SIGTERM, and serves until its shutdown delay is over.
    Delaying,
    Closing,
    Off,
}

#[derive(Default)]
pub(super) struct Life {
    pub stage: Stage,
    pub readyz_fails: bool,
    stage_ends: Option<Instant>,
    startup: Startup,
    /// The restarts that the kubelet remembers. `None` while it replaces the Pod.
    restarts: Option<u32>,
    listener: Option<Arc<TcpListener>>,
    process: Option<Child>,
    /// With these, the starts and the back-off are a real kubelet's.
    containers: Option<Containers>,
    connections: HashMap<RawFd, Arc<TcpStream>>,
}

pub(super) struct Server {
    pub name: String,
    pub host: Host,
    pub tls: Arc<ServerConfig>,
    pub objects: Arc<Objects>,
    program: PathBuf,
    life: Mutex<Life>,
}

pub struct StandInApiserver(Arc<Server>);

impl StandInApiserver {
    pub(super) fn start(name: &str, host: &Host, identity: &Identity, all: &Arc<Objects>) -> Self {
        let path = scratch("stand-in").join("kube-apiserver");
        symlink(program("sh").get_program(), &path).unwrap();
        let server = Arc::new(Server {
            name: name.to_owned(),
            host: host.clone(),
            tls: serve::tls(identity),
            objects: all.clone(),
            program: path,
            life: Mutex::default(),
        });
        let this = Self(server);
        this.power_on();
        this.0.advance();
        let server = Arc::downgrade(&this.0);
        thread::spawn(move || {
            while let Some(pause) = server.upgrade().map(|server| server.advance()) {
                thread::sleep(pause);
            }
        });
        this
    }

    pub fn set_startup(&self, startup: Startup) {
        self.0.life().startup = startup;
    }

    /// Whether /readyz fails, while it goes on serving.
    pub fn fail_readyz(&self, fails: bool) {
        self.0.life().readyz_fails = fails;
    }

    /// What a kubelet does when the manifest changes: SIGTERM, and then a start with no back-off.
    pub fn replace_pod(&self) {
        let mut life = self.0.life();
        match life.stage {
            Stage::Starting | Stage::Off => {}
            // A second signal ends it at once.
            Stage::Delaying | Stage::Closing => {
                life.restarts = None;
                life.exit();
            }
            Stage::Forbidding | Stage::Running => {
                life.restarts = None;
                self.0.begin_shutdown(&mut life);
            }
        }
    }

    /// It dies, and is started again.
    pub fn crash(&self) {
        let mut life = self.0.life();
        if !matches!(life.stage, Stage::Starting | Stage::Off) {
            life.exit();
        }
    }

    pub(super) fn follow_containers(&self) {
        let mut life = self.0.life();
        self.0.objects.set_listed(self.0.host.v4, false);
        life.containers = Some(Containers::on(&self.0.host));
        life.exit();
    }

    pub(super) fn power_off(&self) {
        let mut life = self.0.life();
        life.exit();
        life.enter(Stage::Off, Some(LEASE));
    }

    pub(super) fn power_on(&self) {
        let mut life = self.0.life();
        life.restarts = None;
        life.exit();
    }
}

impl Drop for StandInApiserver {
    fn drop(&mut self) {
        self.power_off();
    }
}

impl Life {
    fn enter(&mut self, stage: Stage, length: Option<Duration>) {
        (self.stage, self.stage_ends) = (stage, length.map(|length| Instant::now() + length));
    }

    fn close_port(&mut self) {
        if let Some(listener) = self.listener.take() {
            // This also wakes the thread that accepts.
            SockRef::from(&*listener).shutdown(Shutdown::Both).unwrap();
        }
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            process.wait().unwrap();
        }
    }

    fn exit(&mut self) {
        self.close_port();
        for (_, connection) in self.connections.drain() {
            let _ = connection.shutdown(Shutdown::Both);
        }
        if let Some(containers) = &mut self.containers {
            containers.exit();
            self.restarts = None;
        }
        let doublings = self.restarts.and_then(|restarts| restarts.checked_sub(1));
        let back_off = doublings.map_or(Duration::ZERO, |n| FIRST_BACK_OFF * (1 << n.min(5)));
        self.restarts = Some(self.restarts.map_or(0, |restarts| restarts + 1));
        self.enter(Stage::Starting, Some(back_off + self.startup.silent));
    }
}

impl Server {
    pub fn life(&self) -> MutexGuard<'_, Life> {
        self.life.lock().unwrap()
    }

    /// Returns how soon it must be called again.
    fn advance(self: &Arc<Self>) -> Duration {
        let life = &mut *self.life();
        let has_exited = |process: &mut Child| process.try_wait().unwrap().is_some();
        if life.process.take_if(has_exited).is_some() && life.stage != Stage::Delaying {
            self.begin_shutdown(life);
        }
        if life.stage == Stage::Running
            && life
                .containers
                .as_ref()
                .is_some_and(Containers::is_signalled)
        {
            self.begin_shutdown(life);
        }
        while life
            .stage_ends
            .take_if(|end| *end <= Instant::now())
            .is_some()
        {
            match life.stage {
                Stage::Starting => {
                    if life
                        .containers
                        .as_mut()
                        .is_some_and(|all| !all.has_started_one())
                    {
                        life.enter(Stage::Starting, Some(TICK));
                        break;
                    }
                    self.listen(life);
                    life.enter(Stage::Forbidding, Some(life.startup.forbids));
                }
                Stage::Forbidding | Stage::Running => {
                    self.objects.set_listed(self.host.v4, true);
                    life.enter(Stage::Running, None);
                }
                Stage::Delaying => {
                    life.close_port();
                    life.enter(Stage::Closing, Some(LAST_REQUESTS));
                }
                Stage::Closing => {
                    life.exit();
                    // The port is closed for as long as after a crash.
                    life.stage_ends =
                        (life.stage_ends).and_then(|end| end.checked_sub(LAST_REQUESTS));
                }
                Stage::Off => self.objects.set_listed(self.host.v4, false),
            }
        }
        let left = |end: Instant| end.saturating_duration_since(Instant::now());
        life.stage_ends.map_or(TICK, left).min(TICK)
    }

    fn begin_shutdown(&self, life: &mut Life) {
        self.objects.set_listed(self.host.v4, false);
        life.enter(Stage::Delaying, Some(SHUTDOWN_DELAY));
    }

    fn idle_process(&self, listener: &TcpListener) -> Child {
        let mut command = program(&self.program);
        command.args([
            "-c",
            "read never",
            "--shutdown-delay-duration=5s",
            "--shutdown-watch-termination-grace-period=10s",
        ]);
        let port = OwnedFd::from(listener.try_clone().unwrap());
        command.stdin(Stdio::piped()).stdout(port);
        self.host.enter(|| command.spawn().unwrap())
    }

    fn listen(self: &Arc<Self>, life: &mut Life) {
        let bind = || TcpListener::bind((Ipv4Addr::UNSPECIFIED, API_PORT)).unwrap();
        let listener = Arc::new(self.host.enter(bind));
        life.process = life
            .containers
            .is_none()
            .then(|| self.idle_process(&listener));
        life.listener = Some(listener.clone());
        let server = self.clone();
        thread::spawn(move || {
            let accepted = listener.incoming().map_while(Result::ok).map(Arc::new);
            at_once(accepted, |tcp| {
                let id = tcp.as_raw_fd();
                server.life().connections.insert(id, tcp.clone());
                // A client may leave at any point.
                let _ = serve::connection(&server, &tcp);
                server.life().connections.remove(&id);
            });
        });
    }
}
