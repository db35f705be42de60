//! Checks on the agent's own host: its ports, its certificate's name and the apiserver's flags.

use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use tokio::time::timeout;

use super::{Check, Problem, hold_checks};
use crate::agent::Parts;
use crate::api::{Failure, dial};
use crate::base::kernel::process::{WATCH_GRACE_FLAG, ends_its_watches};
use crate::config::Config;
use crate::decision::{ServiceView, Snapshot};
use crate::protocol::status::Status;

/// The findings when no agent answers.
pub fn without_agent(error: &impl ToString, is_absent: bool) -> Vec<Problem> {
    let log = "see its log: `crictl logs` for a Pod, `journalctl -u drainward` for a service";
    let fix = if is_absent {
        format!(
            "run `drainward install`, since `kubeadm reset` removes the agent; if it is installed, {log}"
        )
    } else {
        log.into()
    };
    let port = Config::default().listen.port;
    let taken = is_absent
        && TcpListener::bind((Ipv4Addr::UNSPECIFIED, port))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse);
    let taken = taken.then(|| {
        let detail = format!("port {port} is taken, and an agent that cannot have its port exits");
        let fix = format!("`ss -ltnp sport = {port}` names the program; end it, or give the agent another --listen");
        Check::Port.fault(detail, &fix)
    });
    let agent = Check::Agent.fault(error.to_string(), &fix);
    std::iter::once(agent).chain(taken).collect()
}

/// Shadow mode, and the notices that no other check covers.
pub fn agent(status: &Status) -> Vec<Problem> {
    let (version, member, phase) = (&status.version, &status.member, &status.phase);
    let running = format!("drainward {version}: {member} is {phase}");
    let notices = (status.problems.values()).filter(|one| one.check == Check::Agent);
    let mut found: Vec<_> = notices.cloned().collect();
    if status.shadow {
        found.push(Check::Agent.fault(
            format!("{running}, in shadow mode, which protects nothing"),
            "end shadow mode when the rest is well",
        ));
    } else if found.is_empty() {
        found.push(Check::Agent.ok(running));
    }
    found
}

pub async fn ports_and_tls(parts: &Parts) -> [Problem; 2] {
    let (config, credential) = (&parts.config, parts.credentials.own());
    let target = parts.local.target();
    let (listen, server, name) = (config.listen, &target.server, &config.apiserver_name);
    let dialled = dial(&target, &credential, b"http/1.1");
    let dialled = timeout(Duration::from_secs(5), dialled).await;
    let mut port = if listen.ip.is_some_and(|ip| ip.is_loopback()) {
        Check::Port.fault(
            format!("it listens on {listen}, which no peer or balancer can reach"),
            "leave the address out of --listen",
        )
    } else {
        Check::Port.ok(format!("it listens on {listen}, and reaches {server}"))
    };
    let tls = match dialled.unwrap_or(Err(Failure::TimedOut)) {
        Ok(_) if credential.has_ca() => Check::TlsName.ok(format!("the apiserver's certificate covers {name}")),
        Ok(_) => Check::TlsName.unknown("there is no CA to verify the apiserver with", "mend the credential"),
        Err(failure @ Failure::Untrusted(_)) => Check::TlsName.fault(
            format!("{server}: {failure}"),
            "set --apiserver-name to a name in every member's certificate, and --ca-cert to their CA",
        ),
        Err(failure @ Failure::Unverifiable(_)) => Check::TlsName.fault(
            format!("{server}: {failure}"),
            "give the apiserver an ordinary certificate; until then the agent cannot read its Node",
        ),
        Err(failure) => {
            port = unreachable(format!("{server}: {failure}"), &parts.decision.snapshot());
            Check::TlsName.unknown("the apiserver cannot be reached", "mend the port").caused_by(Check::Port)
        }
    };
    [port, tls]
}

/// A drain restarts the apiserver, and no client comes meanwhile.
fn unreachable(detail: String, now: &Snapshot) -> Problem {
    if now.phase.is_withdrawn() && !now.shadow {
        let detail = "the member is withdrawn, and its apiserver is restarting or stopped";
        Check::Port.unknown(detail, "try again once that apiserver is back")
    } else {
        let fix = "start the apiserver, or set --apiserver to where it listens";
        Check::Port.fault(detail, fix)
    }
}

pub fn shutdown_flags(
    arguments: Option<&[String]>,
    service: ServiceView,
    is_static_pod: bool,
) -> Problem {
    let fix = hold_checks::fix_for_flag(&format!("{WATCH_GRACE_FLAG}=5s"), is_static_pod);
    match arguments {
        None => Check::ShutdownFlags.unknown(
            "neither the apiserver's process nor its Pod can be seen",
            &format!("see for yourself that it has {WATCH_GRACE_FLAG}=5s"),
        ),
        Some(arguments) if ends_its_watches(arguments) => {
            Check::ShutdownFlags.ok("the apiserver ends its watches when it stops")
        }
        Some(_) if service.leave.is_some() => Check::ShutdownFlags.warning(
            format!("the apiserver runs without {WATCH_GRACE_FLAG}, so a handoff waits 20 s and then resets its watches"),
            &fix,
        ),
        Some(_) => Check::ShutdownFlags.fault(
            format!(
                "the apiserver runs without {WATCH_GRACE_FLAG}, so its watches break when it stops"
            ),
            &fix,
        ),
    }
}
