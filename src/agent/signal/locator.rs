//! Finds the local apiserver when `--bind-address` keeps it off loopback.
//!
//! That flag is mostly used so that a balancer can have the same port on another address of the
//! host. Such a balancer shows a member's certificate too, and must not be taken for the apiserver.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIVersions;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::agent::Parts;
use crate::api::Connection;
use crate::base::kernel::process::ApiserverProcess;
use crate::base::kernel::{self, listeners, sockets};
use crate::decision::{Phase, Probe};

const TIMEOUT: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);
/// A guess is checked again, since the credential that settles it may come later.
const GUESS_INTERVAL: Duration = Duration::from_secs(10);
/// The most listeners that one search asks.
const CANDIDATES: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    Certain,
    /// Nothing says that it is another program.
    Possible,
    No,
}

pub async fn run(parts: &Parts) {
    if parts.local.is_default() {
        keep_searching(parts).await;
    }
    resolve(parts).await;
    std::future::pending::<()>().await;
}

/// A host name stands for the address at which it takes a connection.
async fn resolve(parts: &Parts) {
    let server = &parts.config.apiserver;
    while server.host.parse::<IpAddr>().is_err() {
        let stream = timeout(TIMEOUT, TcpStream::connect((&*server.host, server.port))).await;
        if let Ok(Ok(address)) = stream.map(|stream| stream?.peer_addr()) {
            return parts.local.set(address);
        }
        parts.local.set(parts.local.configured());
        sleep(RETRY).await;
    }
    parts.local.set(parts.local.configured());
}

async fn keep_searching(parts: &Parts) {
    let (mut certain, mut is_first) = (None, true);
    loop {
        // A handoff must not move on to another process when the apiserver stops.
        let phase = parts.decision.snapshot().phase;
        let is_fixed = certain.is_some() && matches!(phase, Phase::Withdrawing | Phase::HandingOff);
        let found = if is_fixed {
            Vec::new()
        } else {
            search(parts).await
        };
        let sure = found.iter().find(|(_, one)| *one == Match::Certain);
        certain = sure.map(|(address, _)| *address).or(certain);
        let guess = match found[..] {
            [(only, _)] if certain.is_none() => Some(only),
            _ => None,
        };
        let address = certain.or(guess).unwrap_or(parts.local.configured());
        let before = if is_first {
            parts.local.configured()
        } else {
            parts.local.address().await
        };
        if address != before {
            tracing::info!(%address, "following the apiserver at this address");
        }
        parts.local.set(address);
        is_first = false;

        sleep(RETRY).await;
        let refused = (parts.decision).until(|now| now.last_probe == Some(Probe::Refused));
        tokio::select! {
            () = refused => {}
            () = sleep(GUESS_INTERVAL), if certain.is_none() => {}
        }
    }
}

/// The listeners on the API port that may be the apiserver.
async fn search(parts: &Parts) -> Vec<(SocketAddr, Match)> {
    let loopback = parts.local.configured();
    let port = loopback.port();
    let list = move || Ok((listeners::at(loopback)?, sockets::listening(port)?));
    let Ok((on_loopback, all)) = kernel::ask(list).await else {
        return Vec::new();
    };
    if !on_loopback.is_empty() {
        return vec![(loopback, Match::Certain)];
    }
    let mut found = Vec::new();
    // Another address in 127.0.0.0/8 is how several members share one host.
    let ips = all.iter().map(sockets::Socket::local);
    let ips = ips.filter(|ip| !ip.is_loopback() || *ip == Ipv6Addr::LOCALHOST);
    for ip in ips.take(CANDIDATES) {
        let address = SocketAddr::new(ip, loopback.port());
        let judged = timeout(TIMEOUT, judge(parts, address)).await;
        let judged = judged.ok().filter(|one| *one != Match::No);
        found.extend(judged.map(|one| (address, one)));
    }
    found
}

async fn judge(parts: &Parts, address: SocketAddr) -> Match {
    let (target, credential) = (parts.local.target_at(address), parts.credentials.own());
    let credential = if credential.has_ca() {
        credential
    } else {
        Arc::default()
    };
    let mut connection = match Connection::open(&target.ignoring_dates(), &credential).await {
        Ok(connection) => connection,
        Err(crate::api::Failure::Unverifiable(_)) => return Match::Possible,
        Err(_) => return Match::No,
    };
    if !credential.has_ca() {
        return Match::Possible;
    }
    if kernel::ask(move || ApiserverProcess::listening_on(address))
        .await
        .is_ok()
    {
        return Match::Certain;
    }
    // An apiserver tells its advertised address, which is not that of a balancer before it.
    match advertised_address(&mut connection).await {
        Some(advertised) if advertised == address.ip() => Match::Certain,
        Some(_) => Match::No,
        None => Match::Possible,
    }
}

/// The `--advertise-address` of the apiserver that answers.
pub async fn advertised_address(connection: &mut Connection) -> Option<IpAddr> {
    let versions: APIVersions = connection.get("/api").await.ok()?;
    let first = versions.server_address_by_client_cidrs.first()?;
    Some(first.server_address.parse::<SocketAddr>().ok()?.ip())
}
