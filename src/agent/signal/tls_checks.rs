//! Lets the gate learn a monitor that checks the API port over TLS. Such a check looks like any
//! client on the wire, so this reports the balancer's short connections, and the decision finds
//! the regular ones among them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::checks::CheckRecorder;
use crate::agent::handle::DecisionHandle;
use crate::base::kernel::{self, sockets::Endings};
use crate::decision::{CheckKind, Snapshot};

const INTERVAL: Duration = Duration::from_millis(100);
/// A handshake and one small request.
const LARGEST_CHECK: u64 = 8 << 10;
/// With more kinds of connection than this in one poll, the rest are skipped.
const MOST_REPORTS: usize = 8;

pub struct TlsCheckWatcher {
    pub port: u16,
    pub decision: DecisionHandle,
    pub checks: Arc<CheckRecorder>,
}

fn is_wanted(now: &Snapshot) -> bool {
    !now.balancer.tls_check_sources.is_empty()
}

impl TlsCheckWatcher {
    pub async fn run(self) {
        loop {
            self.decision.until(is_wanted).await;
            if let Err(error) = self.watch().await {
                // The gate's own notice says that no checker is known, and what to do.
                tracing::debug!(%error, "cannot watch for TLS checks");
                self.decision.until(|now| !is_wanted(now)).await;
            }
        }
    }

    async fn watch(&self) -> io::Result<()> {
        let (mut endings, port) = (Endings::subscribe()?, self.port);
        while is_wanted(&self.decision.snapshot()) {
            sleep(INTERVAL).await;
            let now = self.decision.snapshot();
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
                    self.checks
                        .sighted(source, CheckKind::Tls { bytes }, Duration::ZERO);
                }
            }
        }
        Ok(())
    }
}
