//! `drainward doctor`: whether a member is wired as it must be.
//!
//! The agent does the looking, since only it has its credential, its capabilities and its view
//! of the network. Nothing here changes anything.

mod access;
mod balancer;
mod handoff;
mod hold_checks;
mod host;
mod joining;
mod peers;
pub(super) mod periodic;
mod quorum;
mod service;
pub(super) mod unheld_drain;

use super::{report, signal};
use crate::agent::Parts;
use crate::base::kernel::{self, process::ApiserverProcess};
use crate::protocol::installer::Installer;
use crate::protocol::problem::{Check, Problem};
use crate::protocol::report::StopsHeld;
pub(super) use access::guards;
pub use host::without_agent;

#[derive(Clone)]
pub struct Examination {
    pub findings: Vec<Problem>,
    pub held: StopsHeld,
    pub lacks_guard: bool,
    /// The question that was on the Node when it began.
    pub answers: Option<String>,
}

pub(super) async fn examine(parts: &Parts) -> Examination {
    let (config, status) = (&parts.config, report::status(parts));
    let address = parts.local.address().await;
    let ((mut findings, pods), reach, peers, was_asked, floating, process, handoff) = tokio::join!(
        access::examine(parts, &status),
        host::ports_and_tls(parts),
        peers::examine(config, &status),
        // The policy may have been applied a moment ago.
        signal::service::refresh(parts),
        balancer::floating(parts),
        kernel::ask(move || ApiserverProcess::listening_on(address)),
        handoff::examine(config, status.ready, address),
    );
    let (now, pods) = (parts.decision.snapshot(), pods.as_deref());
    findings.extend(reach);
    findings.push(peers);
    findings.extend(handoff);
    findings.extend(quorum::examine(&now));

    let declared = || Some(hold_checks::command_line(hold_checks::apiserver(pods?)?.1));
    let arguments = process.ok().map(|found| found.arguments).or_else(declared);
    let arguments = arguments.as_deref();
    let detection = hold_checks::detection_time(config, now.paths.timing);
    let (holds, held) = hold_checks::examine(config, &status, detection, pods);
    let installer = pods.map(Installer::of).unwrap_or_default();
    // Under the controller, the apiserver's manifest is Cluster API's.
    let is_static_pod = held.restart.is_some() && installer != Installer::Controller;
    findings.extend(holds);
    findings.push(host::shutdown_flags(arguments, now.service, is_static_pod));
    let service = service::examine(config, (now.service, was_asked), arguments, is_static_pod);
    findings.extend(service);

    let quiet = parts.checks.quiet_for();
    findings.push(balancer::examine(config, &now, quiet, &floating));
    findings.extend(joining::examine(&now.paths, pods.unwrap_or_default()));
    findings.extend(host::agent(&status));
    for finding in &mut findings {
        installer.fit(finding);
    }
    findings.sort_by(|a, b| a.check.cmp(&b.check));
    Examination {
        findings,
        held,
        lacks_guard: held.drain == Some(false) && parts.node_notes.borrow().needs_guard,
        answers: None,
    }
}
