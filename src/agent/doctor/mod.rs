//! `drainward doctor`: whether a member is wired as it must be.
//!
//! The agent does the looking, since only it has its credential, its capabilities and its view
//! of the network. Nothing here changes anything.

mod access;
mod balancer;
mod hold_checks;
mod host;
mod peers;
mod periodic;
mod service;
pub(super) mod unheld_drain;

use std::sync::Arc;

use super::apiservers::Apiservers;
use super::report::StatusReporter;
use crate::base::kernel::{self, process::ApiserverProcess};
use crate::config::Config;
use crate::protocol::problem::{Check, Problem};
use crate::protocol::report::StopsHeld;
pub use host::without_agent;
pub(super) use periodic::Examiner;

#[derive(Clone)]
pub struct Doctor {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub reporter: StatusReporter,
}

#[derive(Clone)]
pub struct Examination {
    pub findings: Vec<Problem>,
    pub held: StopsHeld,
    /// The question that was on the Node when it began.
    pub answers: Option<String>,
}

impl Doctor {
    pub async fn examine(&self) -> Examination {
        let (config, status) = (&self.config, self.reporter.status());
        let (before, address) = (
            self.reporter.decision.snapshot(),
            self.api.local.address().await,
        );
        let ((mut findings, pods), ports, peers, has_policy, floating, process) = tokio::join!(
            access::examine(config, &self.api, &status),
            host::ports_and_tls(config, &self.api),
            peers::examine(config, &status),
            service::has_policy(config, &self.api, &before),
            balancer::floating(self),
            kernel::ask(move || ApiserverProcess::listening_on(address)),
        );
        let (now, pods) = (self.reporter.decision.snapshot(), pods.as_deref());
        findings.extend(ports);
        findings.push(peers);
        findings.push(host::check_capabilities(config, &status, process.as_ref()));

        let declared = || Some(hold_checks::command_line(hold_checks::apiserver(pods?)?.1));
        let arguments = process.ok().map(|found| found.arguments).or_else(declared);
        let arguments = arguments.as_deref();
        let detection = hold_checks::detection_time(config, now.balancer.timing);
        let (holds, held) = hold_checks::examine(config, &status, detection, pods);
        let is_static_pod = held.restart.is_some();
        findings.extend(holds);
        findings.push(host::shutdown_flags(arguments, is_static_pod));
        findings.extend(service::examine(
            config,
            has_policy,
            arguments,
            is_static_pod,
        ));

        let quiet = self.reporter.checks.quiet_for();
        findings.push(balancer::examine(config, &now, quiet, floating));
        findings.extend(host::agent(&status));
        findings.sort_by(|a, b| a.check.cmp(&b.check));
        Examination {
            findings,
            held,
            answers: None,
        }
    }
}
