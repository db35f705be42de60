//! Starts the agent's tasks, and gives each one the handles that it uses.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use super::AgentError;
use super::apiservers::Apiservers;
use super::control::ControlServer;
use super::doctor::{Doctor, Examiner, unheld_drain};
use super::effect::annotations::Annotator;
use super::effect::events::{EventPoster, Events};
use super::effect::gate::{self, Gate, GateHandles};
use super::effect::journal::Journal;
use super::effect::logind::ShutdownInhibitor;
use super::effect::process;
use super::effect::resetter::Resetter;
use super::effect::store::StoreHandle;
use super::effect::unlisting::Unlister;
use super::folder::StateFolder;
use super::handle::DecisionHandle;
use super::ports::Ports;
use super::report::{Metrics, ReportPublisher, StatusReporter};
use super::respond::Routes;
use super::signal::arrivals::ArrivalReporter;
use super::signal::canary::CanarySender;
use super::signal::checks::CheckRecorder;
use super::signal::cluster::ClusterChecker;
use super::signal::connections::ConnectionCounter;
use super::signal::files::FilePoller;
use super::signal::locator::Locator;
use super::signal::node::NodeNotes;
use super::signal::peers::{Identity, PeerPoller};
use super::signal::readyz::ReadinessPoller;
use super::signal::roster::RosterPoller;
use super::signal::tls_checks::TlsCheckWatcher;
use super::signal::watch::{ObjectWatcher, follow};
use super::signal::well_peers::PeerVerifier;
use super::signal::{Warmup, floating, listener, service};
use crate::api::Credentials;
use crate::config::Config;
use crate::protocol::status::GateStatus;
use crate::service::Notices;

/// Every handle there is. It lives only until the tasks have started, and no task gets all of it.
pub struct Parts {
    config: Arc<Config>,
    decision: DecisionHandle,
    credentials: Arc<Credentials>,
    api: Apiservers,
    notices: Arc<Notices>,
    metrics: Arc<Metrics>,
    checks: Arc<CheckRecorder>,
    identity: Arc<Identity>,
    gate_status: watch::Sender<Option<GateStatus>>,
    node_notes: watch::Sender<NodeNotes>,
}

impl Parts {
    pub fn new(
        config: Arc<Config>,
        decision: DecisionHandle,
        credentials: Arc<Credentials>,
        notices: Arc<Notices>,
    ) -> prometheus::Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let checks = CheckRecorder::new(config.clone(), decision.clone(), metrics.checks.clone());
        Ok(Self {
            api: Apiservers::new(config.clone(), decision.clone(), credentials.clone()),
            checks: Arc::new(checks),
            identity: Arc::new(Identity::random()),
            gate_status: watch::Sender::default(),
            node_notes: watch::Sender::default(),
            config,
            decision,
            credentials,
            notices,
            metrics,
        })
    }

    pub fn file_poller(&self, folder: Arc<StateFolder>, ports: &Ports) -> FilePoller {
        FilePoller {
            folder,
            credentials: self.credentials.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            certificate: ports.certificate.clone(),
        }
    }

    pub fn start(
        self,
        ports: Ports,
        gate: Option<Gate>,
        store: StoreHandle,
    ) -> Result<(JoinSet<()>, Journal), AgentError> {
        let mut tasks = JoinSet::new();
        let (warmup, warm) = mpsc::channel(1);
        self.start_signals(&mut tasks, warmup);
        let journal = self.start_effects(&mut tasks, gate)?;
        self.start_reporting(&mut tasks, journal.events.clone());
        let checker = ClusterChecker {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            store,
        };
        tasks.spawn(checker.run());
        self.start_responders(&mut tasks, ports, warm);
        Ok((tasks, journal))
    }

    fn start_signals(&self, tasks: &mut JoinSet<()>, warmup: Warmup) {
        let locator = Locator {
            config: self.config.clone(),
            local: self.api.local.clone(),
            credentials: self.credentials.clone(),
            decision: self.decision.clone(),
        };
        tasks.spawn(locator.run());
        let readiness = ReadinessPoller {
            local: self.api.local.clone(),
            credentials: self.credentials.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            metrics: self.metrics.clone(),
        };
        tasks.spawn(readiness.run(warmup.clone()));
        let watcher = ObjectWatcher {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            metrics: self.metrics.clone(),
            node_notes: self.node_notes.clone(),
        };
        tasks.spawn(follow::<Node>(watcher.clone(), warmup.clone()));
        tasks.spawn(follow::<Pod>(watcher, warmup));
        let roster = RosterPoller {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            identity: self.identity.clone(),
        };
        tasks.spawn(roster.run());
        tasks.spawn(floating::follow(self.api.clone(), self.decision.clone()));
        if self.config.pod.is_none() {
            tasks.spawn(service::follow(self.api.clone(), self.decision.clone()));
        }
        let peers = PeerPoller {
            config: self.config.clone(),
            credentials: self.credentials.clone(),
            decision: self.decision.clone(),
            identity: self.identity.clone(),
        };
        tasks.spawn(peers.run());
        let verifier = PeerVerifier {
            config: self.config.clone(),
            credentials: self.credentials.clone(),
            decision: self.decision.clone(),
        };
        tasks.spawn(verifier.run());
        tasks.spawn(listener::follow(
            self.api.local.clone(),
            self.decision.clone(),
        ));
        let arrivals = ArrivalReporter {
            local: self.api.local.clone(),
            config: self.config.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
        };
        tasks.spawn(arrivals.run());
        let canaries = CanarySender {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            refusals: gate::refusals,
        };
        tasks.spawn(canaries.run());
        let tls_checks = TlsCheckWatcher {
            port: self.config.apiserver.port,
            decision: self.decision.clone(),
            checks: self.checks.clone(),
        };
        tasks.spawn(tls_checks.run());
    }

    fn start_effects(
        &self,
        tasks: &mut JoinSet<()>,
        gate: Option<Gate>,
    ) -> Result<Journal, AgentError> {
        tasks.spawn(process::obey(self.api.local.clone(), self.decision.clone()));
        tasks.spawn(process::report(self.decision.clone(), self.notices.clone()));
        let counter = ConnectionCounter {
            local: self.api.local.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            counted: watch::Sender::default(),
        };
        let unlister = Unlister {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
        };
        tasks.spawn(unlister.run());
        let resetter = Resetter {
            local: self.api.local.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            metrics: self.metrics.clone(),
            counted: counter.counted.subscribe(),
        };
        tasks.spawn(counter.run());
        tasks.spawn(resetter.run());
        let annotator = Annotator {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
        };
        tasks.spawn(annotator.run());
        if self.config.logind {
            let inhibitor = ShutdownInhibitor {
                config: self.config.clone(),
                decision: self.decision.clone(),
                notices: self.notices.clone(),
            };
            tasks.spawn(inhibitor.run());
        }
        if let Some(gate) = gate {
            tasks.spawn(gate.start(GateHandles {
                config: self.config.clone(),
                decision: self.decision.clone(),
                notices: self.notices.clone(),
                metrics: self.metrics.clone(),
                checks: self.checks.clone(),
                status: self.gate_status.clone(),
            })?);
        }
        let (events, poster) = Events::new(EventPoster {
            config: self.config.clone(),
            api: self.api.clone(),
            decision: self.decision.clone(),
            notices: self.notices.clone(),
        });
        tasks.spawn(poster);
        let metrics = self.metrics.clone();
        Ok(Journal { metrics, events })
    }

    fn doctor(&self) -> Doctor {
        let reporter = StatusReporter {
            decision: self.decision.clone(),
            notices: self.notices.clone(),
            checks: self.checks.clone(),
            gate: self.gate_status.subscribe(),
            config: self.config.clone(),
        };
        Doctor {
            config: self.config.clone(),
            api: self.api.clone(),
            reporter,
        }
    }

    fn start_reporting(&self, tasks: &mut JoinSet<()>, events: Events) {
        let latest = &self.metrics.examination;
        let examiner = Examiner {
            doctor: self.doctor(),
            node: self.node_notes.subscribe(),
            latest: latest.clone(),
        };
        tasks.spawn(examiner.run());
        let publisher = ReportPublisher {
            api: self.api.clone(),
            decision: self.decision.clone(),
            node: self.node_notes.subscribe(),
            examinations: latest.subscribe(),
        };
        tasks.spawn(publisher.run());
        tasks.spawn(unheld_drain::follow(
            self.doctor(),
            latest.subscribe(),
            events,
        ));
    }

    fn start_responders(self, tasks: &mut JoinSet<()>, ports: Ports, warm: mpsc::Receiver<()>) {
        let doctor = self.doctor();
        let reporter = doctor.reporter.clone();
        let control = ControlServer {
            local: self.api.local.clone(),
            config: self.config.clone(),
            decision: self.decision.clone(),
            reporter: reporter.clone(),
            doctor,
        };
        let routes = Routes {
            config: self.config,
            credentials: self.credentials,
            decision: self.decision,
            checks: self.checks,
            metrics: self.metrics,
            identity: self.identity,
            certificate: ports.certificate.clone(),
            reporter,
        };
        tasks.spawn(ports.answer(routes, control, self.notices, warm));
    }
}
