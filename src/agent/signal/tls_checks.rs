//! Finds the checks of the API port that finish their TCP handshake, which the gate's rules cannot
//! see. One that sends nothing is a TCP check. A TLS check looks like any client, so this reports
//! the short connections, and the decision finds the regular ones among them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::time::Duration;

use tokio::time::sleep;

use super::connections::own_addresses;
use crate::agent::Parts;
use crate::base::kernel::{self, sockets::Endings};
use crate::decision::CheckKind;
use crate::protocol::LARGEST_CHECK;

/// The least time between two polls.
const INTERVAL: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(10);
/// With more kinds of connection than this in one poll, the rest are skipped.
const MOST_REPORTS: usize = 8;

pub async fn run(parts: &Parts) {
    loop {
        let Err(error) = watch(parts).await;
        // The gate's own notice says that no checker is known, and what to do.
        tracing::debug!(%error, "cannot watch for TLS checks");
        sleep(RETRY).await;
    }
}

async fn watch(parts: &Parts) -> io::Result<Infallible> {
    let (mut endings, port) = (Endings::subscribe()?, parts.config.apiserver.port);
    loop {
        sleep(INTERVAL).await;
        endings.wait().await?;
        let poll = move || {
            let mut ended = endings.take(port)?.0;
            ended.retain(|socket| {
                socket.bytes_received as usize <= LARGEST_CHECK
                    && socket.remote_port() != 0
                    && !socket.remote().is_loopback()
            });
            let own = if ended.is_empty() {
                Vec::new()
            } else {
                own_addresses()?
            };
            Ok((ended, own, endings))
        };
        let (ended, own);
        (ended, own, endings) = kernel::ask(poll).await?;
        let (now, mut sizes) = (parts.decision.snapshot(), BTreeMap::<_, u32>::new());
        for socket in ended {
            let source = socket.remote();
            // The kubelet probes the apiserver, and so do the peers.
            if !own.contains(&source) && now.peer_agents().all(|agent| agent.ip() != source) {
                // The kernel counts a FIN as a byte.
                let bytes = u64::from(socket.bytes_received) * u64::from(socket.is_used);
                *sizes.entry((bytes, source)).or_default() += 1;
            }
        }
        for ((bytes, source), count) in sizes.into_iter().take(MOST_REPORTS) {
            // Two at once are reported as two, which shows that they are no monitor's.
            for _ in 0..count.min(2) {
                (parts.checks).sighted(source, CheckKind::Tls { bytes }, Duration::ZERO);
            }
        }
    }
}
