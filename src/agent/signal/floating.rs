//! Tells the decision whether this host has an address that floats between the members, as
//! keepalived's and kube-vip's do.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::sleep;

use crate::agent::Parts;
use crate::base::kernel;
use crate::decision::Observation;

const HOLDING_TICK: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);
const IDLE_TICK: Duration = Duration::from_secs(10);

pub async fn follow(parts: &Parts) {
    let (mut held, mut endpoints) = (None, parts.sole_endpoint.subscribe());
    loop {
        let is_urgent = parts.decision.snapshot().orders.polls.address;
        // A failure to look is no reason to think that the address has gone.
        let here = address_here(parts).await.unwrap_or(held);
        if here.or(held).is_some() {
            parts.decision.apply(Observation::HoldsAddress(here)).await;
        }
        held = here;
        let tick = match (is_urgent, held) {
            (false, _) => IDLE_TICK,
            (true, None) => TICK,
            (true, Some(_)) => HOLDING_TICK,
        };
        tokio::select! {
            () = sleep(tick) => {}
            () = parts.decision.until(|now| now.orders.polls.address != is_urgent) => {}
            _ = endpoints.changed() => {}
        }
    }
}

/// The cluster's endpoint, if it is on this host and can move. The member's own address cannot,
/// nor one on loopback, which every member has and a router chooses among.
pub async fn address_here(parts: &Parts) -> io::Result<Option<SocketAddr>> {
    let endpoint = *parts.sole_endpoint.borrow();
    let Some((endpoint, own)) = endpoint.zip(parts.local.advertised()) else {
        return Ok(None);
    };
    let interfaces = kernel::ask(if_addrs::get_if_addrs).await?;
    let is_here = (interfaces.iter()).any(|one| one.ip() == endpoint.ip() && one.name != "lo");
    Ok((is_here && endpoint.ip() != own).then_some(endpoint))
}
