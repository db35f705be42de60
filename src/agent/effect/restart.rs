//! Restarts the apiserver for a handoff, in a way that has it back within seconds. Its own kubelet
//! has no other, and its Node goes `NotReady` without it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::agent::handle::DecisionHandle;
use crate::agent::local_apiserver::LocalApiserver;
use crate::base::kernel::process::{ApiserverProcess, WATCH_GRACE_FLAG, ends_its_watches};
use crate::base::kernel::sockets::Socket;
use crate::base::kernel::{self, listeners};
use crate::config::{Config, Handoff};
use crate::decision::{Observation, Probe, Restart, Snapshot};

/// How long requests get to end once the port has closed. The apiserver takes 5 s for its watches.
const LAST_REQUESTS: Duration = Duration::from_secs(6);

/// Does nothing yet if a kubelet would still back off. The error says why it cannot be done.
pub async fn restart(local: &LocalApiserver, decision: &DecisionHandle) -> io::Result<()> {
    let address = local.address().await;
    let apiserver = kernel::ask(move || ApiserverProcess::listening_on(address)).await?;
    if !ends_its_watches(&apiserver.arguments) {
        return Err(io::Error::other(format!(
            "it runs without {WATCH_GRACE_FLAG}=5s"
        )));
    }
    let backs_off = |why: &str| io::Error::other(format!("its kubelet would back off{why}"));
    let (process, what) = match (decision.snapshot().restart, apiserver.is_in_container) {
        (Restart::TooOften, _) => {
            return Err(io::Error::other("it has been three times in this drain"));
        }
        (Restart::Allowed, _) | (_, false) => (apiserver.process, "the apiserver"),
        (Restart::Soon, true) => {
            let is_over = decision.until(|now| now.restart != Restart::Soon);
            let _ = timeout(Duration::from_secs(1), is_over).await;
            return Ok(());
        }
        (Restart::MuchLater, true) => return Err(backs_off("")),
        // A kubelet stops and starts a Pod whose sandbox has ended, all in one step. It then
        // counts its back-off from the exit before, and that is over.
        (Restart::ByKubelet, true) => {
            let sandbox = kernel::ask(move || apiserver.sandbox()).await;
            let sandbox = sandbox.map_err(|error| backs_off(&format!(", and {error}")))?;
            (sandbox, "the apiserver's sandbox")
        }
    };
    process.check_signallable()?;
    // Store this first, or a restarted agent would send a second signal, which kills it.
    if decision.snapshot().hand_off {
        decision.apply(Observation::Signalling).await;
        let now = decision.snapshot();
        let kubelet_signals = (now.marks.iter()).any(|mark| mark.cause.is_signalled_by_kubelet());
        if now.memory.signalled && !kubelet_signals {
            tracing::info!("sending {what} SIGTERM, to move its clients");
            process.terminate()?;
        }
    }
    Ok(())
}

/// A stopping apiserver waits a minute for a stream such as `kubectl logs -f`, with its port
/// closed. A stream cannot be moved and breaks anyway, so this breaks it sooner.
pub async fn end_streams(config: Arc<Config>, local: LocalApiserver, decision: DecisionHandle) {
    let may_reset = config.handoff != Handoff::None && config.pod.is_none();
    let is_closed = |now: &Snapshot| {
        may_reset
            && now.phase.is_withdrawn()
            && !now.shadow
            && now.last_probe == Some(Probe::Refused)
    };
    loop {
        decision.until(is_closed).await;
        let reopened = || decision.until(|now| !is_closed(now));
        if timeout(LAST_REQUESTS, reopened()).await.is_err() {
            let address = local.address().await;
            match kernel::ask(move || reset_leftovers(address)).await {
                Ok(0) => {}
                Ok(count) => {
                    tracing::info!(count, "reset the streams that delayed the apiserver's exit");
                }
                Err(error) => {
                    tracing::warn!("cannot reset the stopping apiserver's streams: {error}");
                }
            }
            reopened().await;
        }
    }
}

fn reset_leftovers(address: SocketAddr) -> io::Result<usize> {
    let open = listeners::connections(address)?;
    // The next apiserver may have started since the last probe.
    if !listeners::at(address)?.is_empty() {
        return Ok(0);
    }
    open.iter().try_for_each(Socket::reset)?;
    Ok(open.len())
}
