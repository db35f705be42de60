//! Finds the cluster's endpoint: the balancer's address, as its clients know it.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{sleep, timeout};

use super::flight::Canary;
use crate::agent::Parts;
use crate::api::{Connection, Credential, first_answer, parse_kubeconfig};
use crate::base::kernel::{self, route};
use crate::config::{Config, Name, Server, yaml};
use crate::decision::Snapshot;

const TIMEOUT: Duration = Duration::from_secs(3);
/// Doubles from the first to the second while no apiserver answers.
const RETRY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];
/// A name's addresses change, and a floating address moves.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(30);
/// The endpoint is read again after this many of those.
const RESOLUTIONS: usize = 20;
const MOST_ADDRESSES: usize = 4;

/// Reports the addresses that canaries can use, again and again.
pub async fn follow(parts: &Parts, report: impl Fn(Vec<SocketAddr>)) {
    let (config, decision) = (&parts.config, &parts.decision);
    let peers = |now: &Snapshot| now.peer_agents().map(|one| one.ip()).collect::<Vec<_>>();
    let (mut endpoint, mut retry) = (None, RETRY[0]);
    loop {
        let before = decision.snapshot();
        let known = peers(&before);
        match find(config, parts).await {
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
            if let Some(server) = &endpoint {
                choose_name(server, parts).await;
                let addresses = usable_addresses(server, config, parts, &known).await;
                addresses.into_iter().for_each(&report);
            } else {
                report(Vec::new());
            }
            // An apiserver that is starting forbids everything, as if nothing were published.
            let changed = decision.until(|now| peers(now) != known || now.ready != before.ready);
            if timeout(RESOLVE_INTERVAL, changed).await.is_ok() {
                break;
            }
        }
    }
}

/// A balancer may route by the endpoint's name. Canaries can ask for it only if the cluster's CA
/// vouches for it, which this member's own apiserver shows.
async fn choose_name(server: &Server, parts: &Parts) {
    let choose = |name: &Name| drop(parts.endpoint_name.send_replace(name.clone()));
    let is_name = |_: &Name| server.host.parse::<IpAddr>().is_err();
    let Some(host) = server.host.parse().ok().filter(is_name) else {
        return choose(&parts.config.apiserver_name);
    };
    let own = parts.local.address().await;
    let credential = parts.credentials.own().anonymous();
    for choice in [&host, &parts.config.apiserver_name] {
        if Canary::send(own, choice, &credential).await.is_some() {
            return choose(choice);
        }
    }
}

/// kubeadm publishes the endpoint twice: for anonymous requests, which a cluster may forbid, and
/// for kubelets. A sidecar's cluster is not the one behind its balancer, so it has to be told.
async fn find(config: &Config, parts: &Parts) -> Result<Option<Server>, String> {
    if config.endpoint.is_some() || config.pod.is_some() {
        return Ok(config.endpoint.clone());
    }
    let credential = parts.credentials.own();
    if !credential.has_ca() {
        return Err("there is no CA yet".into());
    }
    let info = read(
        parts,
        &credential.anonymous(),
        "kube-public",
        "cluster-info",
    )
    .await?;
    let mut server = info.and_then(published_server);
    if server.is_none() {
        let settings = read(parts, &credential, "kube-system", "kubeadm-config").await?;
        server = settings.and_then(configured_server);
    }
    // The last resort, since a kubelet's way in is often the member itself.
    Ok(server.or_else(|| credential.remote().map(|target| target.server)))
}

/// `None` if it does not exist, or may not be read.
async fn read(
    parts: &Parts,
    credential: &Credential,
    namespace: &str,
    name: &str,
) -> Result<Option<ConfigMap>, String> {
    let get = |mut connection: Connection| async move {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
        match connection.get(&path).await {
            Err(failure) if [401, 403, 404].iter().any(|code| failure.has_status(*code)) => {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    };
    first_answer(parts.own_targets(), credential, TIMEOUT, get).await
}

fn configured_server(map: ConfigMap) -> Option<Server> {
    let text = map.data?.remove("ClusterConfiguration")?;
    let settings: serde_json::Value = yaml::documents(&text).ok()?.pop()?;
    let endpoint = settings["controlPlaneEndpoint"].as_str()?;
    // It may have no port, and kubeadm's default is not that of HTTPS.
    let parse = |text: &str| format!("https://{text}").parse().ok();
    parse(&format!("{endpoint}:6443")).or_else(|| parse(endpoint))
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
    parts: &Parts,
    peers: &[IpAddr],
) -> Option<Vec<SocketAddr>> {
    let lookup = crate::base::dns::resolve(&server.host, server.port);
    let mut addresses = timeout(TIMEOUT, lookup).await.ok()?.ok()?;
    // One family is enough, and the resolver puts one that this host can reach first.
    let is_ipv4 = addresses.first().is_some_and(SocketAddr::is_ipv4);
    addresses.retain(|address| address.is_ipv4() == is_ipv4);
    let sole = addresses.first().filter(|_| addresses.len() == 1);
    parts.sole_endpoint.send_replace(sole.copied());
    // Canaries to these would not go through a balancer. Kubespray's endpoint is its first member.
    let (port, peers) = (config.apiserver.port, peers.to_vec());
    let is_direct = move |address: &SocketAddr| {
        let is_link_local = match address.ip() {
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        };
        let ip = address.ip();
        let is_member = peers.contains(&ip) || route::is_local(ip).unwrap_or(true);
        ip.is_loopback()
            || ip.is_unspecified()
            || is_link_local
            || (is_member && address.port() == port)
    };
    addresses.sort_unstable();
    let usable = addresses.into_iter().filter(move |one| !is_direct(one));
    let usable = kernel::ask(move || Ok(usable.take(MOST_ADDRESSES).collect()));
    usable.await.ok()
}
