//! A trial: the gate refuses one canary and no client, to see what a proxy does next.
//!
//! A proxy's connections all look alike. So the gate first drops a single one, which only delays it
//! by a second. If exactly one canary hangs, it is that canary's, and is refused when it comes again.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::flight::{self, Canary};
use crate::agent::Parts;
use crate::agent::effect::gate::Table;
use crate::base::kernel::{self, listeners};
use crate::decision::{Evidence, Observation, Retry};

/// For each member and address, so that one comes here although clients take turns too.
const CANARIES: usize = 3;
const MOST_CANARIES: usize = 32;
/// The times below count from the drop. A canary that is not back by this one hangs.
const HANGS: Duration = Duration::from_millis(850);
/// The proxy's kernel sends the SYN again.
const RESENT: Duration = Duration::from_secs(1);
/// A canary that is back before this was sent on without a pause.
const AT_ONCE: Duration = Duration::from_millis(1700);
/// A kernel that resends only after 3 s is not refused, and so shows nothing.
const LIMIT: Duration = Duration::from_millis(2800);

pub(super) async fn follow_trials(parts: &Parts, addresses: &watch::Receiver<Vec<SocketAddr>>) {
    let decision = &parts.decision;
    loop {
        // The canaries of a batch would take the place of the trial's.
        let source = decision
            .next(|now| now.paths.trial.filter(|_| now.paths.canary_order.is_none()))
            .await;
        let addresses = addresses.borrow().clone();
        let retry = tokio::select! {
            retry = trial(parts, source, &addresses) => retry,
            () = decision.until(|now| now.paths.trial != Some(source)) => continue,
        };
        tracing::info!(%source, ?retry, "tried what the proxy does when it is refused");
        (decision.apply(Observation::Balancer(Evidence::Trial(source, retry)))).await;
    }
}

async fn trial(parts: &Parts, source: IpAddr, addresses: &[SocketAddr]) -> Option<Retry> {
    let (credential, name) = (
        parts.credentials.own().anonymous(),
        &parts.endpoint_name.borrow().clone(),
    );
    let members = 1 + parts.decision.snapshot().peer_agents().count();
    let targets = addresses
        .iter()
        .cycle()
        .take(MOST_CANARIES.min(CANARIES * members * addresses.len()));
    let mut under_way: FuturesUnordered<_> = targets
        .map(|address| Canary::dial(*address, name, &credential))
        .collect();
    let (start, mut table) = (
        Instant::now(),
        Table::open(parts.config.apiserver.port).ok()?,
    );
    let mut table = kernel::ask(move || table.drop_next(source).map(|()| table))
        .await
        .ok()?;

    let mut open = Vec::new();
    while let Ok(back) = timeout_at(start + HANGS, under_way.next()).await {
        // With none left, no canary was dropped.
        open.extend(back?);
    }
    if under_way.len() > 1 {
        tracing::info!(
            canaries = under_way.len(),
            "too many canaries are slow for a trial"
        );
        return None;
    }
    let is_set = kernel::ask(move || table.refuse_dropped(source))
        .await
        .ok()?;
    if !is_set || start.elapsed() >= RESENT {
        return None;
    }
    let back = timeout_at(start + LIMIT, under_way.next()).await.ok()??;
    let (took, address) = (start.elapsed(), parts.local.address().await);
    let Some(canary) = back.filter(|_| took >= RESENT) else {
        // One that was back before its SYN was sent again was never refused.
        return (took >= RESENT).then_some(Retry::Never);
    };
    let sockets = kernel::ask(move || listeners::connections(address).map(flight::fresh));
    let came_here = canary.is_among(&sockets.await.ok()?);
    match (came_here, took >= AT_ONCE) {
        (true, true) => Some(Retry::Later),
        (false, false) => Some(Retry::Elsewhere),
        // It may not have been refused, or another member may only have been slow to answer.
        _ => None,
    }
}
