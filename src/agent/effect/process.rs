//! Obeys the orders about processes: it inspects the apiserver, and sends SIGTERM.

use std::io;

use crate::agent::Parts;
use crate::agent::signal::kube_vip;
use crate::base::kernel;
use crate::base::kernel::process::{ApiserverProcess, Process, ends_its_watches, shutdown_delay};
use crate::decision::{Inspection, Observation, ProcessOrder, Runs, Snapshot, Target};
use crate::service::Topic;

pub async fn obey(parts: &Parts) {
    loop {
        let order = parts.decision.next(|now| now.orders.process).await;
        let address = parts.local.address().await;
        let apiserver = move || ApiserverProcess::listening_on(address);
        let report = match order {
            ProcessOrder::Inspect => {
                let found = kernel::ask(move || apiserver().map(|one| inspect(&one))).await;
                Observation::Inspected(found.map_err(|error| error.to_string()))
            }
            ProcessOrder::Signal(target) => {
                let found = match target {
                    Target::Apiserver => kernel::ask(move || Ok(Some(apiserver()?.process))).await,
                    Target::Sandbox => kernel::ask(move || apiserver()?.sandbox().map(Some)).await,
                    Target::KubeVip => kube_vip::find(parts).await,
                };
                // Meanwhile the kubelet may have begun to stop it, and two signals would kill it.
                if parts.decision.snapshot().orders.process != Some(order) {
                    continue;
                }
                let sent = terminate(found, target).map_err(|error| error.to_string());
                Observation::Signalled(target, sent)
            }
        };
        parts.decision.apply(report).await;
    }
}

fn inspect(apiserver: &ApiserverProcess) -> Inspection {
    let runs = match apiserver.is_in_container {
        false => Runs::OnTheHost,
        true if apiserver.sandbox().is_ok() => Runs::BesideASandbox,
        true => Runs::WithNoSandbox,
    };
    Inspection {
        ends_watches: ends_its_watches(&apiserver.arguments),
        shutdown_delay: shutdown_delay(&apiserver.arguments),
        runs,
    }
}

fn terminate(found: io::Result<Option<Process>>, target: Target) -> io::Result<()> {
    let sent = found.and_then(|process| {
        process.map_or(Ok(()), |process| {
            process.check_signallable()?;
            tracing::info!("sending {target} SIGTERM, to move its clients");
            process.terminate()
        })
    });
    sent.inspect_err(|error| tracing::info!("cannot signal {target}: {error}"))
}

pub fn notice(now: &Snapshot) -> Option<String> {
    let why = now
        .no_restart
        .as_ref()
        .filter(|_| now.phase.is_withdrawn())?;
    let effect = match now.service.leave {
        Some(_) => "",
        None => ", which leaves it in the kubernetes Service",
    };
    Some(format!(
        "the apiserver is not restarted, since {why}; resetting its connections instead{effect}"
    ))
}

/// Keeps the handoff's notice current, and clears it when the withdrawal ends.
pub async fn report(parts: &Parts) {
    let state = |now: &Snapshot| (now.phase.is_withdrawn(), now.no_restart.clone());
    loop {
        parts
            .notices
            .set(Topic::Handoff, notice(&parts.decision.snapshot()));
        parts.decision.changed(state).await;
    }
}
