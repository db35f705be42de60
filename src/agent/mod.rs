//! `drainward run`: starts the parts, and runs them until a signal.

mod apiservers;
mod control;
mod deadlines;
pub mod doctor;
mod driver;
pub mod effect;
mod folder;
mod handle;
mod local_apiserver;
mod parts;
mod ports;
mod remount;
mod report;
mod respond;
mod signal;
mod stop;
mod tasks;

use std::io;
use std::sync::Arc;

use crate::api::Credentials;
use crate::base::runtime::Signals;
use crate::config::{Config, Handoff};
use crate::decision::{
    BalancerPolicy, HandoffPolicy, Memory, Method, Policy, Seen, Snapshot, Stage, Timeouts,
};
use crate::service::{ListenError, Notices, Topic, log};

pub use driver::Driver;
use effect::events::{self, Events};
use effect::gate::{self, Gate, GateError};
use effect::journal;
use effect::store::Store;
use folder::{FolderError, StateFolder};
pub use handle::DecisionHandle;
use local_apiserver::LocalApiserver;
use parts::Parts;
use ports::Ports;
use report::Metrics;
use signal::checks::CheckRecorder;
pub use signal::node::marks as marks_of_node;
use signal::peers::Identity;
pub use signal::peers::poll as poll_peer;
use tokio::sync::watch;

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Gate(#[from] GateError),
    #[error("--tls-cert: {0}")]
    Certificate(String),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
    #[error("a bug in drainward: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a bug in drainward: one of its tasks ended")]
    TaskEnded,
}

pub fn run(config: Config) -> Result<(), AgentError> {
    let _log = log::start(config.log_format, config.log_level);
    for warning in config.warnings() {
        tracing::warn!("{warning}");
    }
    crate::base::runtime::run(serve(config))?
}

async fn serve(config: Config) -> Result<(), AgentError> {
    let signals = Signals::of_a_server()?;
    let (config, notices) = (Arc::new(config), Arc::new(Notices::default()));
    let (folder, control_sockets) = StateFolder::claim(&config.state_dir, notices.clone())?;
    let bound = Ports::bind(&config, control_sockets)?;
    let gate = config.gate.then(|| Gate::find(config.apiserver.port));
    let gate = gate.transpose()?;
    let mut memory = folder.load().unwrap_or_default();
    if config.pod.is_none() {
        // Nothing would ever end the marks of a Pod that is no longer watched.
        memory.pod = Seen::default();
    }
    memory.logind &= config.logind;
    let credentials = Credentials::new(&config);
    credentials.refresh(&notices);
    let (files, problem) = signal::files::read(&folder.path, &folder.store.lock().context.files());
    notices.set(Topic::Files, problem);
    folder.store.lock().context.set_files(&files);
    let policy = policy(&config, &credentials);
    let gate_closed = gate.as_ref().is_some_and(|gate| gate.was_closed);
    let (driver, decision) = Driver::new(policy, memory, files.clone(), gate_closed);
    let first = decision.snapshot();
    let (member, phase, listen) = (&first.standing.member, first.phase.name(), config.listen);
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(version, member, phase, %listen, shadow = first.shadow, "started");

    let mut store = Store::start(folder.path.clone(), folder.store.clone(), notices.clone())?;
    let (metrics, (events, queue)) = (Metrics::new()?, Events::new());
    let parts: &Parts = Box::leak(Box::new(Parts {
        certificate: bound.certificate.clone(),
        local: LocalApiserver::new(config.clone()),
        identity: Identity::new(folder.store.clone()),
        checks: CheckRecorder::new(config.clone(), decision.clone(), metrics.checks.clone()),
        counted: watch::Sender::default(),
        gate_status: watch::Sender::default(),
        node_notes: watch::Sender::default(),
        sole_endpoint: watch::Sender::default(),
        endpoint_name: watch::Sender::new(config.apiserver_name.clone()),
        config,
        decision,
        credentials,
        folder,
        notices,
        metrics,
        events,
    }));
    // Read before the thread that reloads them starts, since that may hang on a disk.
    let remount = remount::wait(parts, parts.credentials.files());
    let polling = signal::files::start(parts, files)?;
    let mut tasks = tasks::start(parts, bound);
    tasks.spawn(events::post_all(parts, queue));
    let gate = gate.map(|gate| gate.start(parts)).transpose()?;
    if let Some(gate) = gate {
        tasks.spawn(gate.follow(parts));
    }
    let record = async |memory: Memory, before: &Snapshot, now: &Snapshot| {
        // An announcement promises nothing, and the peers usually answer within milliseconds.
        // Storing only the outcome saves one write, and so the disk's delay.
        if now.standing.stage != Stage::Announced || !store.has_command(memory.command.as_ref()) {
            store.save(memory).await;
        }
        if now != before {
            journal::record(parts, before, now);
        }
    };
    let outcome = tokio::select! {
        never = driver.run(record) => never,
        error = polling => Err(error.map_or(AgentError::TaskEnded, Into::into)),
        // A half-dead agent would mislead the balancer; a dead one is restarted.
        _ = tasks.join_next() => Err(AgentError::TaskEnded),
        () = remount => Ok(()),
        () = stop::wait(signals, &parts.config, &parts.decision) => Ok(()),
    };
    tracing::info!("stopping");
    // The ports close first, so that the next agent can have them once it has the lock.
    tasks.shutdown().await;
    if let Some(gate) = gate {
        gate.finish().await;
    }
    store.close();
    parts.folder.release();
    outcome
}

fn policy(config: &Config, credentials: &Credentials) -> Policy {
    /// Room for an apiserver to start. It bounds the harm of an agent that probes the wrong address.
    const BOOTSTRAP: std::time::Duration = std::time::Duration::from_mins(1);
    let pod = config.pod.as_ref().map(|pod| pod.name.clone());
    let name = pod.or_else(|| credentials.objects().node_name(config));
    Policy {
        member: name.map(|name| name.0).unwrap_or_default(),
        min_peers: config.min_peers,
        balancer: BalancerPolicy {
            monitor: config.monitor(),
            checkers: config.checker_ranges(),
            passthrough: config.passthrough,
            may_miss_checks: config.tcp_listen.is_some(),
            node_proxies: config.node_proxies,
        },
        handoff: HandoffPolicy {
            method: match config.handoff {
                Handoff::Restart => Method::Restart,
                Handoff::Reset => Method::Reset,
                Handoff::None => Method::None,
            },
            is_sidecar: config.pod.is_some(),
            service_margin: config.service_margin.0,
            sheds: config.shed_when_sick,
        },
        has_node: credentials.objects().node_name(config).is_some(),
        shares_host: config.pod.is_none(),
        bootstrap: credentials.is_bootstrapping().then_some(BOOTSTRAP),
        hold_timeout: config.hold_timeout.0,
        gate_lease: config.gate.then_some(gate::LEASE),
        shadow: config.shadow,
        timeouts: Timeouts::default(),
    }
}
