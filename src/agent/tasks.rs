//! Starts the agent's tasks.

use k8s_openapi::api::core::v1::{Node, Pod};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::doctor::{periodic, unheld_drain};
use super::effect::{annotations, guard, leaders, leaving, logind, process, resetter, unlisting};
use super::ports::Ports;
use super::report::publisher;
use super::{Parts, signal};
use crate::decision::Component;

pub fn start(parts: &'static Parts, bound: Ports) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    let (warmup, warm) = mpsc::channel(1);
    tasks.spawn(signal::locator::run(parts));
    tasks.spawn(signal::readyz::run(parts, warmup.clone()));
    tasks.spawn(signal::watch::follow::<Node>(parts, warmup.clone()));
    tasks.spawn(signal::watch::follow::<Pod>(parts, warmup));
    tasks.spawn(signal::roster::run(parts));
    tasks.spawn(signal::floating::follow(parts));
    // A sidecar's state is about its Pod, and another Pod has another UID.
    if parts.config.pod.is_none() {
        tasks.spawn(signal::service::follow(parts));
        tasks.spawn(signal::cluster::run(parts));
        tasks.spawn(signal::etcd::run(parts));
    }
    tasks.spawn(signal::peers::run(parts));
    tasks.spawn(signal::well_peers::run(parts));
    tasks.spawn(signal::listener::follow(parts));
    tasks.spawn(signal::arrivals::run(parts));
    tasks.spawn(signal::canary::run(parts));
    if parts.config.gate {
        tasks.spawn(signal::tls_checks::run(parts));
    }
    tasks.spawn(signal::kubelets::follow(&parts.decision));
    tasks.spawn(signal::connections::run(parts));

    tasks.spawn(process::obey(parts));
    tasks.spawn(process::report(parts));
    tasks.spawn(leaders::obey(parts, Component::ControllerManager));
    tasks.spawn(leaders::obey(parts, Component::Scheduler));
    tasks.spawn(unlisting::run(parts));
    tasks.spawn(leaving::run(parts));
    tasks.spawn(guard::run(parts));
    tasks.spawn(resetter::run(parts));
    tasks.spawn(annotations::run(parts));
    if parts.config.logind {
        tasks.spawn(logind::run(parts));
    }

    tasks.spawn(periodic::run(parts));
    tasks.spawn(publisher::run(parts));
    tasks.spawn(unheld_drain::follow(parts));
    tasks.spawn(bound.answer(parts, warm));
    tasks
}
