//! Finds the cluster's endpoint: the balancer's address, as its clients know it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Request;
use kube::core::params::GetParams;
use tokio::time::{sleep, timeout};

use crate::agent::apiservers::Apiservers;
use crate::api::{Connection, Failure, first_answer, parse_kubeconfig};
use crate::base::kernel;
use crate::config::{Config, Server};

const TIMEOUT: Duration = Duration::from_secs(3);
/// Doubles from the first to the second while no apiserver answers.
const RETRY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A name's addresses change, and a floating address moves.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(30);
/// The endpoint is read again after this many of those.
const RESOLUTIONS: usize = 20;
const MOST_ADDRESSES: usize = 4;

/// Reports the addresses that canaries can use, again and again.
pub async fn follow(config: &Config, api: &Apiservers, report: impl Fn(Vec<SocketAddr>)) {
    let (mut endpoint, mut retry) = (None, RETRY[0]);
    loop {
        match find(config, api).await {
            Ok(found) => endpoint = found,
            Err(why) if endpoint.is_none() => {
                tracing::debug!(why, "cannot look up the cluster's endpoint");
                sleep(retry).await;
                retry = (retry * 2).min(RETRY[1]);
                continue;
            }
            Err(_) => {}
        }
        for _ in 0..RESOLUTIONS {
            match &endpoint {
                Some(server) => usable_addresses(server, config, api)
                    .await
                    .into_iter()
                    .for_each(&report),
                None => report(Vec::new()),
            }
            sleep(RESOLVE_INTERVAL).await;
        }
    }
}

/// kubeadm publishes the endpoint for joining nodes, and lets only anonymous requests read it.
/// A sidecar's cluster is not the one behind its balancer, so it has to be told.
async fn find(config: &Config, api: &Apiservers) -> Result<Option<Server>, String> {
    if config.endpoint.is_some() || config.pod.is_some() {
        return Ok(config.endpoint.clone());
    }
    let credential = api.credentials.own();
    if !credential.has_ca() {
        return Err("there is no CA yet".into());
    }
    let get = |mut connection: Connection| async move {
        let request = Request::new("/api/v1/namespaces/kube-public/configmaps");
        match connection
            .json::<ConfigMap>(request.get("cluster-info", &GetParams::default()))
            .await
        {
            Err(Failure::Status(
                StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND,
                _,
            )) => Ok(None),
            answer => answer.map(Some),
        }
    };
    let info = first_answer(api.own_targets(), &credential.anonymous(), TIMEOUT, get).await?;
    // Without it, the kubelet's own way in is the best guess.
    let kubelets = || credential.remote().map(|target| target.server);
    Ok(info.and_then(published_server).or_else(kubelets))
}

fn published_server(info: ConfigMap) -> Option<Server> {
    let text = info.data?.remove("kubeconfig")?;
    let kubeconfig = parse_kubeconfig("cluster-info", text.as_bytes()).ok()?;
    let cluster = kubeconfig.clusters.into_iter().next()?.cluster?;
    cluster.server?.parse().ok()
}

/// `None` if the name cannot be resolved at present.
async fn usable_addresses(
    server: &Server,
    config: &Config,
    api: &Apiservers,
) -> Option<Vec<SocketAddr>> {
    let lookup = crate::base::dns::resolve(&server.host, server.port);
    let mut addresses = timeout(TIMEOUT, lookup).await.ok()?.ok()?;
    // One family is enough, and the resolver puts one that this host can reach first.
    let is_ipv4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    addresses.retain(|address| address.is_ipv4() == is_ipv4);
    let sole = addresses.first().filter(|_| addresses.len() == 1);
    api.sole_endpoint.send_replace(sole.copied());
    let own = kernel::ask(if_addrs::get_if_addrs).await.ok()?;
    // These would be answered by this host itself, whatever the balancer thinks of it.
    addresses.retain(|address| {
        let is_link_local = match address.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let is_own_apiserver = address.port() == config.apiserver.port
            && own.iter().any(|one| one.ip() == address.ip());
        !(address.ip().is_loopback()
            || address.ip().is_unspecified()
            || is_link_local
            || is_own_apiserver)
    });
    addresses.sort_unstable();
    addresses.truncate(MOST_ADDRESSES);
    Some(addresses)
}
