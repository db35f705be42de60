//! The gate: fails a TCP monitor on the API port by refusing its checkers' new connections.

mod keeper;
mod nfnetlink;
mod rule;
mod table;

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use keeper::Keeper;
pub use table::Table;

use crate::agent::Parts;

/// How long the gate stays closed with nobody to renew it: enough for an agent to restart.
pub const LEASE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error(
        "--gate needs CAP_NET_ADMIN in the apiserver's network namespace; \
         add NET_ADMIN to the container's capabilities, or run as root"
    )]
    Capability,
    #[error("--gate needs nftables, which this kernel does not offer ({0}); load nf_tables")]
    Kernel(io::Error),
}

pub struct Gate {
    table: Table,
    /// An earlier agent left it closed, and its lease still runs.
    pub was_closed: bool,
}

impl Gate {
    pub fn find(port: u16) -> Result<Self, GateError> {
        let found = Table::open(port).and_then(|mut table| {
            let was_closed = table.is_closed()?;
            Ok(Self { table, was_closed })
        });
        found.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => GateError::Capability,
            _ => GateError::Kernel(error),
        })
    }

    pub fn remove(mut self) -> Result<(), GateError> {
        self.table.remove().map_err(GateError::Kernel)
    }

    /// Keeps the table on a thread, since a commit waits for any other, such as kube-proxy's.
    pub(in crate::agent) fn start(self, parts: &'static Parts) -> io::Result<&'static KeptGate> {
        let keeper = Keeper::new(parts, self.table, self.was_closed);
        let is_exiting = Arc::new(AtomicBool::new(false));
        let (thread, flag) = (
            std::thread::Builder::new().name("gate".into()),
            is_exiting.clone(),
        );
        let thread = thread.spawn(move || keeper.run(&flag))?;
        Ok(Box::leak(Box::new(KeptGate { thread, is_exiting })))
    }
}

pub(in crate::agent) struct KeptGate {
    thread: JoinHandle<()>,
    is_exiting: Arc<AtomicBool>,
}

impl KeptGate {
    /// Wakes the thread for each new order. Returns if it has ended.
    pub async fn follow(&self, parts: &Parts) {
        while !self.thread.is_finished() {
            self.thread.thread().unpark();
            parts.decision.changed(|now| now.orders.gate.clone()).await;
        }
    }

    /// Removes an open gate's table, since no agent may follow. A closed one stays: the next agent
    /// takes it over, or its lease runs out.
    pub async fn finish(&self) {
        self.is_exiting.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
        let deadline = Instant::now() + Duration::from_secs(1);
        while !self.thread.is_finished() && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
