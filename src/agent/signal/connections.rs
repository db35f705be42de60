//! Counts the clients' connections to the API port, as the decision orders.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::agent::effect::process;
use crate::agent::handle::DecisionHandle;
use crate::agent::local_apiserver::LocalApiserver;
use crate::base::kernel::sockets::{Cookie, Socket};
use crate::base::kernel::{self, listeners};
use crate::decision::{Count, Observation, Sources};
use crate::service::{Notices, Topic};

/// The connections of the last count.
pub type Counted = Arc<HashSet<Cookie>>;

pub struct ConnectionCounter {
    pub local: LocalApiserver,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
    pub counted: watch::Sender<Counted>,
}

/// It blocks.
pub fn own_addresses() -> io::Result<Vec<IpAddr>> {
    let interfaces = if_addrs::get_if_addrs()?;
    Ok(interfaces.iter().map(if_addrs::Interface::ip).collect())
}

/// It blocks.
pub fn from_sources(apiserver: SocketAddr, sources: &Sources) -> io::Result<Vec<Socket>> {
    let (mut all, own) = (listeners::connections(apiserver)?, own_addresses()?);
    all.retain(|socket| sources.picks(socket.remote(), &own));
    Ok(all)
}

impl ConnectionCounter {
    pub async fn run(self) {
        loop {
            self.decision.until(|now| now.orders.count.is_some()).await;
            self.follow_orders().await;
            self.counted.send_replace(Counted::default());
        }
    }

    async fn follow_orders(&self) {
        let (mut ignores_new, mut has_failed) = (false, false);
        while let Some(order) = self.decision.snapshot().orders.count.clone() {
            let outcome = self.count(&order, ignores_new && order.ignores_new).await;
            if self.decision.snapshot().orders.count.as_ref() != Some(&order) {
                continue;
            }
            ignores_new = order.ignores_new && (ignores_new || outcome.is_ok());
            if let Err(error) = &outcome {
                let notice =
                    format!("cannot count connections, so after 5s none is waited for: {error}");
                self.notices.set(Topic::Handoff, Some(notice));
            } else if has_failed {
                (self.notices).set(Topic::Handoff, process::notice(&self.decision.snapshot()));
            }
            has_failed = outcome.is_err();
            (self.decision.apply(Observation::Connections(outcome.ok()))).await;
            let changed = self
                .decision
                .until(|now| now.orders.count.as_ref() != Some(&order));
            let _ = timeout(order.interval, changed).await;
        }
    }

    /// There may be tens of thousands, so nothing looks at each one on the agent's loop.
    async fn count(&self, order: &Count, only_known: bool) -> io::Result<usize> {
        let (address, sources) = (self.local.address().await, order.sources.clone());
        let known = self.counted.borrow().clone();
        let counted = kernel::ask(move || {
            let all = from_sources(address, &sources)?;
            let all = all.iter().map(Socket::cookie);
            Ok(all
                .filter(|cookie| !only_known || known.contains(cookie))
                .collect::<HashSet<_>>())
        });
        let counted = counted.await?;
        let count = counted.len();
        self.counted.send_replace(Arc::new(counted));
        Ok(count)
    }
}
