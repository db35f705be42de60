//! Canaries: the agent dials the cluster's own endpoint, and sees which member answers.
//!
//! A canary is a verified TLS handshake and nothing more. It sends no credential and no request.
//! The decision says when to send how many, and what the results mean.

mod directory;
mod endpoint;
mod flight;
mod trial;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::agent::Parts;
use crate::agent::effect::gate::Table;
use crate::base::kernel::{self, listeners, route};
use crate::decision::{CanaryOrder, CanaryResults, Evidence, Landing, Observation, Snapshot};
use directory::{Directory, Owner};
use flight::Canary;

/// Canaries stay open while the next batch follows this soon. Behind a balancer that picks the
/// member with the fewest connections, they then add up until one must come here.
const LINGER: Duration = Duration::from_millis(100);
const MOST_OPEN: usize = 256;

pub async fn run(parts: &Parts) {
    let (found, addresses) = watch::channel(Vec::new());
    let report = |addresses: Vec<SocketAddr>| {
        if *found.borrow() != addresses {
            tracing::debug!(?addresses, "the addresses for canaries changed");
            let ips: Vec<IpAddr> = addresses.iter().map(SocketAddr::ip).collect();
            found.send_replace(addresses);
            (parts.decision).observe(Observation::Balancer(Evidence::Endpoint(ips)));
        }
    };
    tokio::select! {
        () = endpoint::follow(parts, report) => {}
        () = follow_orders(parts, &addresses) => {}
        () = trial::follow_trials(parts, &addresses) => {}
    }
}

async fn follow_orders(parts: &Parts, addresses: &watch::Receiver<Vec<SocketAddr>>) {
    let (mut directory, mut open) = (Directory::default(), Vec::new());
    let has_order = |now: &Snapshot| now.paths.canary_order.is_some();
    loop {
        if timeout(LINGER, parts.decision.until(has_order))
            .await
            .is_err()
            || open.len() > MOST_OPEN
        {
            open.clear();
            parts.decision.until(has_order).await;
        }
        let Some(order) = parts.decision.snapshot().paths.canary_order else {
            continue;
        };
        let addresses = addresses.borrow().clone();
        let (results, canaries) = tokio::select! {
            sent = send(parts, order, &addresses, &mut directory) => sent,
            () = parts.decision.until(|now| now.paths.canary_order != Some(order)) => continue,
        };
        tracing::debug!(landings = ?results.landings, refused = results.refused, "canaries");
        open.extend(canaries);
        (parts.decision)
            .apply(Observation::Balancer(Evidence::Canaries(results)))
            .await;
    }
}

async fn send(
    parts: &Parts,
    order: CanaryOrder,
    addresses: &[SocketAddr],
    directory: &mut Directory,
) -> (CanaryResults, Vec<Canary>) {
    let (credential, name) = (
        parts.credentials.own().anonymous(),
        &parts.endpoint_name.borrow().clone(),
    );
    let refused_before = refusals(parts).await;
    let first = usize::try_from(order.id).unwrap_or(0) % addresses.len().max(1);
    let targets = addresses.iter().cycle().skip(first).take(order.count);
    let sent = join_all(targets.map(|address| Canary::send(*address, name, &credential))).await;
    let refused = refusals(parts).await.zip(refused_before);
    let canaries: Vec<_> = sent.into_iter().flatten().collect();

    let now = parts.decision.snapshot();
    (directory.update(&canaries, &now, parts, &parts.config)).await;
    let mut landings = identify(parts, &canaries, directory).await;
    landings.resize(order.count, Landing::Lost);
    let refused = refused.map_or(0, |(after, before)| after.saturating_sub(before));
    let listens = super::listener::current(&parts.local).await.is_some();
    let results = CanaryResults {
        listens,
        id: order.id,
        landings,
        refused: refused.try_into().unwrap_or(u32::MAX),
    };
    (results, canaries)
}

async fn refusals(parts: &Parts) -> Option<u64> {
    let port = parts.config.apiserver.port;
    let may_refuse = parts.config.gate && !parts.decision.snapshot().passing;
    if may_refuse {
        kernel::ask(move || Table::open(port)?.refusals())
            .await
            .ok()
    } else {
        None
    }
}

/// Another member may have this one's certificate, and so may a balancer that ends TLS. So a
/// canary that may have come here is also looked for among this host's sockets.
async fn identify(parts: &Parts, canaries: &[Canary], directory: &Directory) -> Vec<Landing> {
    let owners: Vec<_> = canaries
        .iter()
        .map(|canary| directory.owner(canary))
        .collect();
    let mut sockets = None;
    if owners.iter().any(|owner| !matches!(owner, Owner::Peer(_))) {
        let address = parts.local.address().await;
        let look = move || {
            let found = listeners::connections(address).map(flight::fresh)?;
            Ok(route::is_local(address.ip())?.then_some(found))
        };
        sockets = kernel::ask(look).await.ok().flatten();
    }
    let landing = |(canary, owner): (&Canary, Owner)| match (owner, &sockets) {
        (Owner::Peer(peer), _) => Landing::Elsewhere(Some(peer)),
        (_, Some(sockets)) if canary.is_among(sockets) => Landing::Here(canary.route(sockets)),
        (Owner::Unclear, Some(_)) => Landing::Elsewhere(None),
        (Owner::Me, None) => Landing::Here(None),
        (Owner::Me, Some(_)) | (Owner::Unclear, None) => Landing::Lost,
    };
    canaries.iter().zip(owners).map(landing).collect()
}
