//! The agent's end of the control socket.

use std::collections::VecDeque;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::{Holder, Reply, Request, with_socket};
use crate::config::Span;
use crate::decision::{Drain, Observation, Snapshot};
use crate::hub::Hub;
use crate::signal::listener;
use crate::text::one_line;

const PATIENCE: Duration = Duration::from_secs(5);
const REQUEST_LIMIT: u64 = 4 << 10;
/// The most clients that are silent, and the most that wait. Checks need descriptors too.
const CLIENTS: usize = 64;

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

pub async fn serve(hub: Arc<Hub>, listener: UnixListener) {
    // Dropping a sender closes a client that has yet to send its request.
    let mut silent = VecDeque::<oneshot::Sender<()>>::new();
    let waiting = Arc::new(Semaphore::new(CLIENTS));
    for client in 1_u64.. {
        let Ok((mut stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        silent.retain(|client| !client.is_closed());
        if silent.len() >= CLIENTS {
            silent.pop_front();
        }
        let (hub, waiting, (kept, pushed_out)) = (hub.clone(), waiting.clone(), oneshot::channel());
        silent.push_back(kept);
        tokio::spawn(async move {
            let request = tokio::select! {
                request = timeout(PATIENCE, read(&mut stream)) => request.ok()?.ok()?,
                _ = pushed_out => return None,
            };
            let _place = match request {
                Request::Wait { .. } | Request::Examine => Some(waiting.try_acquire().ok()?),
                _ => None,
            };
            answer(&hub, request, stream, client).await.ok()
        });
        // Lets it be read before a burst of others could push it out.
        tokio::task::yield_now().await;
    }
}

async fn read(stream: &mut UnixStream) -> io::Result<Request> {
    let mut line = String::new();
    (BufReader::new(stream)
        .take(REQUEST_LIMIT)
        .read_line(&mut line))
    .await?;
    Ok(serde_json::from_str(&line)?)
}

async fn answer(
    hub: &Hub,
    request: Request,
    mut stream: UnixStream,
    client: u64,
) -> io::Result<()> {
    match request {
        Request::Status => {}
        Request::Examine => return examine(hub, &mut stream).await,
        Request::Drain(Drain { reason, force }) => {
            let reason = one_line(&reason);
            tracing::info!(reason, force, "drain was asked for");
            hub.apply(Observation::Drain(Drain { reason, force })).await;
        }
        Request::Resume { force } => {
            tracing::info!(force, "resume was asked for");
            hub.apply(Observation::Resume { force }).await;
        }
        Request::Wait { limit, holder } => {
            let id = format!("{holder:?}-{client}").to_lowercase();
            let until_let_go = holder == Holder::Prestop;
            if until_let_go {
                let listener = listener::current(hub).await;
                hub.apply(Observation::Prestop { listener }).await;
            }
            let limit = limit
                .unwrap_or(hub.config.hold_timeout.0)
                .min(Span::LONGEST);
            hub.apply(Observation::HoldOpened {
                id: id.clone(),
                limit,
                until_let_go,
            })
            .await;
            let ended = hold(hub, &mut stream, &id).await;
            hub.observe(Observation::HoldClosed { id });
            return ended;
        }
    }
    reply(hub, &mut stream, None).await.map(drop)
}

/// Replies at each change, and each second to show that the agent lives.
async fn hold(hub: &Hub, stream: &mut UnixStream, id: &str) -> io::Result<()> {
    let progress = |now: &Snapshot| {
        let release = now.holds.get(id).and_then(|hold| hold.release);
        (now.phase, now.deferral, now.connections, release)
    };
    loop {
        let before = progress(&hub.snapshot());
        if reply(hub, stream, Some(id.into()))
            .await?
            .release()
            .is_some()
        {
            return Ok(());
        }
        let change = hub.until(|now| progress(now) != before);
        tokio::select! {
            _ = timeout(Duration::from_secs(1), change) => {}
            // A client that has gone holds no stop.
            _ = stream.read_u8() => return Ok(()),
        }
    }
}

/// Replies each second to show that the agent lives, and then with the findings.
async fn examine(hub: &Hub, stream: &mut UnixStream) -> io::Result<()> {
    let mut examination = Box::pin(crate::doctor::examine(hub));
    loop {
        let findings = timeout(Duration::from_secs(1), &mut examination).await.ok();
        let (status, hold) = (hub.status(), None);
        if send(
            stream,
            Reply {
                status,
                hold,
                findings,
            },
        )
        .await?
        .findings
        .is_some()
        {
            return Ok(());
        }
    }
}

async fn reply(hub: &Hub, stream: &mut UnixStream, hold: Option<String>) -> io::Result<Reply> {
    let (status, findings) = (hub.status(), None);
    send(
        stream,
        Reply {
            status,
            hold,
            findings,
        },
    )
    .await
}

async fn send(stream: &mut UnixStream, reply: Reply) -> io::Result<Reply> {
    let line = serde_json::to_string(&reply)? + "\n";
    timeout(PATIENCE, stream.write_all(line.as_bytes())).await??;
    Ok(reply)
}
