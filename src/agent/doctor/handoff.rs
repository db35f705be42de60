//! Tries what a handoff needs, in ways that have no effect on the apiserver or its clients.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use super::{Check, Problem};
use crate::base::kernel::process::ApiserverProcess;
use crate::base::kernel::{self, listeners, sockets};
use crate::config::{Config, Handoff};

const CHECK: Check = Check::Capabilities;
const TIMEOUT: Duration = Duration::from_secs(1);
const GRANT: &str =
    "grant what it lacks, as `drainward manifest` does, or choose another --handoff";
const NEWER_KERNEL: &str =
    "boot a kernel that has it, as RHEL has from 8.9 and 9.3, and Flatcar from 4459.2.0";

pub async fn examine(config: &Config, is_ready: bool, apiserver: SocketAddr) -> Vec<Problem> {
    // A sidecar does no handoff: the kubelet signals its apiserver.
    if config.pod.is_some() || config.handoff == Handoff::None {
        return vec![CHECK.ok("it has those that its settings need")];
    }
    let mut found = Vec::new();
    if let Err(error) = kernel::ask(reset_own_connection).await {
        let (why, fix) = match error.kind() {
            ErrorKind::PermissionDenied => ("without CAP_NET_ADMIN".into(), GRANT),
            ErrorKind::Unsupported => (
                "on a kernel with no CONFIG_INET_DIAG_DESTROY".into(),
                NEWER_KERNEL,
            ),
            _ => (format!("({error})"), GRANT),
        };
        found.push(CHECK.fault(format!("it cannot reset connections {why}"), fix));
    }
    // An apiserver that is away has findings of its own.
    let is_away = kernel::ask(move || listeners::at(apiserver))
        .await
        .is_ok_and(|all| all.is_empty());
    let signals = config.handoff == Handoff::Restart && is_ready && !is_away;
    if signals && let Err(why) = kernel::ask(move || send_harmless_signals(apiserver)).await {
        found.push(CHECK.fault(
            format!("it cannot restart the apiserver, since {why}"),
            GRANT,
        ));
    }
    if found.is_empty() {
        let more = if signals {
            ", and signal the apiserver"
        } else {
            ""
        };
        found.push(CHECK.ok(format!("it can reset a connection{more}")));
    }
    found
}

fn reset_own_connection() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect_timeout(&listener.local_addr()?, TIMEOUT)?;
    let (own, server) = (client.local_addr()?, client.peer_addr()?);
    // Other connections may have the same local port.
    let mut all = sockets::established(own.port())?.into_iter();
    let socket = all.find(|one| SocketAddr::new(one.remote(), one.remote_port()) == server);
    socket.ok_or(ErrorKind::NotFound)?.reset()?;
    client.set_read_timeout(Some(TIMEOUT))?;
    match client.read(&mut [0]) {
        Err(error) if error.kind() == ErrorKind::ConnectionAborted => Ok(()),
        _ => Err(io::Error::other("a connection of its own outlived a reset")),
    }
}

fn send_harmless_signals(address: SocketAddr) -> io::Result<()> {
    let apiserver = ApiserverProcess::listening_on(address)?;
    apiserver.process.check_signallable()?;
    // With no sandbox, a second handoff signals the apiserver again.
    let refusal = (apiserver.sandbox().ok()).and_then(|one| one.check_signallable().err());
    refusal.map_or(Ok(()), |why| {
        Err(io::Error::other(format!(
            "a second handoff must signal its Pod's sandbox, and {why}"
        )))
    })
}
