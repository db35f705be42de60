//! The agent's end of the control socket.

use std::fs::{self, Permissions};
use std::io;
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::agent::Parts;
use crate::agent::signal::listener;
use crate::agent::{doctor, report};
use crate::base::text::one_line;
use crate::config::Span;
use crate::decision::{Drain, HoldKind, Observation, Snapshot};
use crate::protocol::Open;
use crate::protocol::control::{Reply, Request, with_socket};
use crate::protocol::holder::Holder;
use crate::protocol::problem::Problem;
use crate::service::ConnectionLimit;

const TIMEOUT: Duration = Duration::from_secs(5);
/// The clients that may wait at once. Checks need descriptors too.
static WAITING: Semaphore = Semaphore::const_new(64);
/// Numbers the clients across sockets, since a hold outlives the socket that it came by.
static NEXT_CLIENT: AtomicU64 = AtomicU64::new(1);

/// The caller has the state folder's lock, so a socket that is there is a dead agent's.
pub fn bind(folder: &Path) -> io::Result<UnixListener> {
    with_socket(folder, |path| {
        let _ = fs::remove_file(&path);
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(&path)?)?;
        // Before it listens, so that nobody else is ever let in.
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        socket.listen(64)?;
        socket.set_nonblocking(true)?;
        UnixListener::from_std(socket.into())
    })
}

pub async fn serve(parts: &'static Parts, listener: UnixListener) {
    let mut silent = ConnectionLimit::default();
    loop {
        let (stream, _) = silent.next(|| listener.accept()).await;
        let client = NEXT_CLIENT.fetch_add(1, Ordering::Relaxed);
        silent.admit(read_request(parts, stream, client)).await;
    }
}

async fn read_request(
    parts: &'static Parts,
    mut stream: UnixStream,
    client: u64,
) -> io::Result<()> {
    let mut line = String::new();
    let mut reader = BufReader::new(&mut stream).take(4096);
    timeout(TIMEOUT, reader.read_line(&mut line)).await??;
    // It leaves the connection limit, under which a newer connection could end its hold.
    tokio::spawn(answer(parts, stream, client, serde_json::from_str(&line)?));
    Ok(())
}

async fn answer(
    parts: &'static Parts,
    mut stream: UnixStream,
    client: u64,
    request: Request,
) -> io::Result<()> {
    let decision = &parts.decision;
    let waits = matches!(request, Request::Wait { .. } | Request::Examine);
    let _place = (waits.then(|| WAITING.try_acquire()).transpose()).map_err(io::Error::other)?;
    match request {
        Request::Status { check: false } => {}
        Request::Status { check: true } => {
            parts
                .checks
                .answered("command", Ipv4Addr::LOCALHOST.into(), None);
        }
        Request::Examine => return examine(parts, &mut stream).await,
        Request::Drain(Drain { reason, force }) => {
            let reason = one_line(&reason);
            tracing::info!(reason, force, "drain was asked for");
            decision
                .apply(Observation::Drain(Drain { reason, force }))
                .await;
        }
        Request::Resume { force } => {
            tracing::info!(force, "resume was asked for");
            decision.apply(Observation::Resume { force }).await;
        }
        Request::Wait { limit, holder } => {
            let id = format!("{holder}-{client}");
            let kind = match holder {
                Open::Known(Holder::Drain) => HoldKind::Command,
                Open::Known(Holder::Guard) => HoldKind::Guard,
                Open::Known(Holder::Prestop) => HoldKind::Prestop {
                    listener: listener::current(&parts.local).await,
                },
                Open::Other(_) => HoldKind::Stop,
            };
            let limit = limit
                .unwrap_or(parts.config.hold_timeout.0)
                .min(Span::LONGEST);
            decision
                .apply(Observation::HoldOpened {
                    id: id.clone(),
                    limit,
                    kind,
                })
                .await;
            let ended = hold(parts, &mut stream, &id).await;
            decision.observe(Observation::HoldClosed { id });
            return ended;
        }
    }
    reply(parts, &mut stream, None, None).await.map(drop)
}

/// Replies at each change, and each second to show that the agent lives.
async fn hold(parts: &Parts, stream: &mut UnixStream, id: &str) -> io::Result<()> {
    let progress = |now: &Snapshot| {
        let release = now.holds.get(id).and_then(|hold| hold.release);
        (
            now.phase,
            now.deferral(),
            now.connections,
            now.stuck(),
            release,
        )
    };
    loop {
        let before = progress(&parts.decision.snapshot());
        let sent = reply(parts, stream, Some(id.into()), None).await?;
        if sent.release().is_some() {
            return Ok(());
        }
        let change = parts.decision.until(|now| progress(now) != before);
        tokio::select! {
            _ = timeout(Duration::from_secs(1), change) => {}
            // A client that has gone holds no stop.
            _ = stream.read_u8() => return Ok(()),
        }
    }
}

/// Replies each second to show that the agent lives, and then with the findings.
async fn examine(parts: &Parts, stream: &mut UnixStream) -> io::Result<()> {
    let mut examination = Box::pin(doctor::examine(parts));
    loop {
        let findings = timeout(Duration::from_secs(1), &mut examination).await.ok();
        let is_over = findings.is_some();
        let findings = findings.map(|examination| examination.findings);
        reply(parts, stream, None, findings).await?;
        if is_over {
            return Ok(());
        }
    }
}

async fn reply(
    parts: &Parts,
    stream: &mut UnixStream,
    hold: Option<String>,
    findings: Option<Vec<Problem>>,
) -> io::Result<Reply> {
    let reply = Reply::new(report::status(parts), hold, findings);
    let line = serde_json::to_string(&reply)? + "\n";
    timeout(TIMEOUT, stream.write_all(line.as_bytes())).await??;
    Ok(reply)
}
