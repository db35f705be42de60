//! Counts the clients' connections to the API port, as the decision orders.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::time::timeout;

use crate::agent::Parts;
use crate::agent::effect::process;
use crate::base::kernel::sockets::{Cookie, Socket};
use crate::base::kernel::{self, listeners};
use crate::decision::{Count, Observation, Sources};
use crate::service::Topic;

/// The connections of the last count.
pub type Counted = Arc<HashSet<Cookie>>;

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

pub async fn run(parts: &Parts) {
    loop {
        parts.decision.until(|now| now.orders.count.is_some()).await;
        follow_orders(parts).await;
        parts.counted.send_replace(Counted::default());
    }
}

async fn follow_orders(parts: &Parts) {
    let decision = &parts.decision;
    let (mut ignores_new, mut has_failed) = (false, false);
    while let Some(order) = decision.snapshot().orders.count.clone() {
        let outcome = count(parts, &order, ignores_new && order.ignores_new).await;
        if decision.snapshot().orders.count.as_ref() != Some(&order) {
            continue;
        }
        ignores_new = order.ignores_new && (ignores_new || outcome.is_ok());
        if let Err(error) = &outcome {
            let notice =
                format!("cannot count connections, so after 5s none is waited for: {error}");
            parts.notices.set(Topic::Handoff, Some(notice));
        } else if has_failed {
            (parts.notices).set(Topic::Handoff, process::notice(&decision.snapshot()));
        }
        has_failed = outcome.is_err();
        (decision.apply(Observation::Connections(outcome.ok()))).await;
        let changed = decision.until(|now| now.orders.count.as_ref() != Some(&order));
        let _ = timeout(order.interval, changed).await;
    }
}

/// There may be tens of thousands, so nothing looks at each one on the agent's loop.
async fn count(parts: &Parts, order: &Count, only_known: bool) -> io::Result<usize> {
    let (address, sources) = (parts.local.address().await, order.sources.clone());
    let known = parts.counted.borrow().clone();
    let counted = kernel::ask(move || {
        let all = from_sources(address, &sources)?;
        let all = all.iter().map(Socket::cookie);
        Ok(all
            .filter(|cookie| !only_known || known.contains(cookie))
            .collect::<HashSet<_>>())
    });
    let counted = counted.await?;
    let count = counted.len();
    parts.counted.send_replace(Arc::new(counted));
    Ok(count)
}
