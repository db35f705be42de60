//! Obeys the orders to reset connections. Nothing else in the agent resets one.

use std::collections::HashSet;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::agent::Parts;
use crate::agent::signal::connections::from_sources;
use crate::base::kernel::sockets::{self, Cookie, Socket};
use crate::base::kernel::{self, listeners, tickle};
use crate::decision::{Observation, Pace, Reset};
use crate::service::Topic;

/// A connection that has been answered, and silent for this long, has no request in flight.
const IDLE: Duration = Duration::from_millis(40);
/// A tickle works only once another member has the address, so they are sent for 5 s.
const TICKLES: u32 = 20;
const TICKLE_PAUSE: Duration = Duration::from_millis(250);

pub async fn run(parts: &Parts) {
    let decision = &parts.decision;
    let clear_notice = async {
        loop {
            (decision.changed(|now| now.orders.polls.peers_apiservers)).await;
            parts.notices.set(Topic::Shedding, None);
        }
    };
    let obey = async {
        loop {
            let order = decision.next(|now| now.orders.reset.clone()).await;
            let outcome = carry_out(parts, &order).await;
            if outcome.unwrap_or_else(|error| give_up(parts, &order, &error)) {
                decision.apply(Observation::ResetEnded(order)).await;
                sleep(Pace::TICK).await;
            }
        }
    };
    tokio::join!(clear_notice, obey);
}

fn give_up(parts: &Parts, order: &Reset, error: &io::Error) -> bool {
    let (topic, effect) = match order {
        Reset::Counted { .. } => (Topic::Handoff, "they are waited for"),
        Reset::Shed(..) => (Topic::Shedding, "clients stay on this member"),
        Reset::Streams => (Topic::Handoff, "streams delay the apiserver's exit"),
        Reset::Stranded(_) => (Topic::Handoff, "the floating address's clients may hang"),
    };
    let notice = format!(
        "cannot reset connections ({error}), so {effect}; that needs CAP_NET_ADMIN, and a \
         kernel with CONFIG_INET_DIAG_DESTROY"
    );
    parts.notices.set(topic, Some(notice));
    true
}

/// Says whether it got to the end before the order was taken back.
async fn carry_out(parts: &Parts, order: &Reset) -> io::Result<bool> {
    let decision = &parts.decision;
    let found = find(parts, order).await?;
    if found.is_empty() {
        return Ok(true);
    }
    decision.apply(Observation::Resetting(order.clone())).await;
    match order {
        Reset::Streams => {
            let count = found.len();
            tracing::info!(count, "reset the streams that delay the apiserver's exit");
        }
        Reset::Stranded(address) => drop(tokio::spawn(tickle_clients(*address, &found))),
        Reset::Counted { .. } | Reset::Shed(..) => {}
    }
    let pace = order.pace(found.len());
    let mut left: HashSet<Cookie> = found.iter().map(Socket::cookie).collect();
    let mut open = found;
    while decision.snapshot().orders.reset.as_ref() == Some(order) {
        let count;
        (count, left) = kernel::ask(move || reset_some(open, &left, pace)).await?;
        if matches!(order, Reset::Shed(..)) {
            parts.metrics.shed_connections.inc_by(count as u64);
        }
        if left.is_empty() {
            return Ok(true);
        }
        sleep(Pace::TICK).await;
        open = find(parts, order).await?;
    }
    Ok(false)
}

/// There may be tens of thousands, so nothing looks at each one on the agent's loop.
async fn find(parts: &Parts, order: &Reset) -> io::Result<Vec<Socket>> {
    let (address, order) = (parts.local.address().await, order.clone());
    let counted = parts.counted.borrow().clone();
    kernel::ask(move || match order {
        Reset::Counted { .. } => {
            let mut all = listeners::connections(address)?;
            all.retain(|socket| counted.contains(&socket.cookie()));
            Ok(all)
        }
        Reset::Shed(_, sources) => from_sources(address, &sources),
        Reset::Streams => {
            let all = listeners::connections(address)?;
            // The next apiserver may have started since the last probe.
            Ok(if listeners::at(address)?.is_empty() {
                all
            } else {
                Vec::new()
            })
        }
        // Programs on this host, such as its kubelet, also dial from the address.
        Reset::Stranded(address) => {
            let mut all = sockets::established(0)?;
            all.retain(|socket| {
                let ends = [socket.local_port(), socket.remote_port()];
                socket.local() == address.ip() && ends.contains(&address.port())
            });
            Ok(all)
        }
    })
    .await
}

/// One tick's resets. Returns how many there were, and the connections that are left.
fn reset_some(
    mut open: Vec<Socket>,
    left: &HashSet<Cookie>,
    pace: Pace,
) -> io::Result<(usize, HashSet<Cookie>)> {
    open.retain(|socket| left.contains(&socket.cookie()));
    // Those with a request in flight go last. Of the others, the one that fell idle last is the
    // furthest from its next periodic request.
    let is_busy = |socket: &Socket| !socket.answered || socket.idle() < IDLE;
    open.sort_unstable_by_key(|socket| (is_busy(socket), !socket.answered, socket.idle()));
    let allowed = open.partition_point(|socket| !(pace.spares_busy && is_busy(socket)));
    let (now, later) = open.split_at(pace.per_tick.min(allowed));
    now.iter().try_for_each(Socket::reset)?;
    Ok((now.len(), later.iter().map(Socket::cookie).collect()))
}

/// A reset cannot leave from an address that this host no longer has. A tickle makes the client
/// send a packet to the new holder, which resets it.
fn tickle_clients(address: SocketAddr, stranded: &[Socket]) -> impl Future<Output = ()> + use<> {
    let remote = stranded
        .iter()
        .filter(|one| one.local_port() == address.port() && one.remote() != address.ip());
    let clients: Arc<[_]> = remote
        .map(|one| SocketAddr::new(one.remote(), one.remote_port()))
        .collect();
    tracing::info!(%address, connections = clients.len(), "the floating address has moved");
    async move {
        for _ in 0..TICKLES {
            let clients = clients.clone();
            if let Err(error) = kernel::ask(move || tickle::send(address, &clients)).await {
                return tracing::warn!(
                    "cannot end the connections to the floating address ({error}), so its clients \
                     may hang; that needs CAP_NET_RAW"
                );
            }
            sleep(TICKLE_PAUSE).await;
        }
    }
}
