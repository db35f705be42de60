//! The gate: fails a TCP monitor on the API port by refusing its checkers' new connections.

mod keeper;
mod nfnetlink;
mod rule;
mod table;

use std::io::{self, ErrorKind};
use std::time::Duration;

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
    /// The table is left at exit: the next agent takes it over, or its lease runs out.
    pub(in crate::agent) fn start(
        self,
        parts: &'static Parts,
    ) -> io::Result<impl Future<Output = ()>> {
        let keeper = Keeper::new(parts, self.table, self.was_closed);
        let thread = std::thread::Builder::new().name("gate".into());
        let thread = thread.spawn(move || keeper.run())?;
        Ok(async move {
            while !thread.is_finished() {
                thread.thread().unpark();
                parts.decision.changed(|now| now.orders.gate.clone()).await;
            }
        })
    }
}
