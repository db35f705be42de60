//! Lets the gate learn a monitor that checks the API port over TLS. Such a check looks like any
//! client on the wire, so this reports the balancer's short connections, and the decision finds
//! the regular ones among them.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use tokio::time::sleep;

use crate::agent::Parts;
use crate::base::kernel::{self, sockets::Endings};
use crate::decision::{CheckKind, Snapshot};

const INTERVAL: Duration = Duration::from_millis(100);
/// A handshake and one small request.
const LARGEST_CHECK: u64 = 8 << 10;
/// With more kinds of connection than this in one poll, the rest are skipped.
const MOST_REPORTS: usize = 8;

fn is_wanted(now: &Snapshot) -> bool {
    !now.balancer.tls_check_sources.is_empty()
}

pub async fn run(parts: &Parts) {
    loop {
        parts.decision.until(is_wanted).await;
        if let Err(error) = watch(parts).await {
            // The gate's own notice says that no checker is known, and what to do.
            tracing::debug!(%error, "cannot watch for TLS checks");
            parts.decision.until(|now| !is_wanted(now)).await;
        }
    }
}

async fn watch(parts: &Parts) -> io::Result<()> {
    let (mut endings, port) = (Endings::subscribe()?, parts.config.apiserver.port);
    while is_wanted(&parts.decision.snapshot()) {
        sleep(INTERVAL).await;
        let now = parts.decision.snapshot();
        let mut sizes = BTreeMap::<_, u32>::new();
        let ended;
        (ended, endings) = kernel::ask(move || Ok((endings.take(port)?.0, endings))).await?;
        for socket in ended {
            let (source, bytes) = (socket.remote(), socket.bytes_received);
            let is_balancers = now
                .balancer
                .tls_check_sources
                .iter()
                .any(|range| range.contains(&source));
            if is_balancers && socket.is_used && bytes <= LARGEST_CHECK {
                *sizes.entry((source, bytes)).or_default() += 1;
            }
        }
        for ((source, bytes), count) in sizes.into_iter().take(MOST_REPORTS) {
            // Two at once are reported as two, which shows that they are no monitor's.
            for _ in 0..count.min(2) {
                parts
                    .checks
                    .sighted(source, CheckKind::Tls { bytes }, Duration::ZERO);
            }
        }
    }
    Ok(())
}
