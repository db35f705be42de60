//! Whether the other members can be reached, and would let this one withdraw.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Check, Problem};
use crate::agent::signal::peers::agent_answers;
use crate::config::Config;
use crate::decision::Pool;
use crate::protocol::status::{PeerStatus, Status};
use crate::service::Topic;

/// Why a peer's agent does not answer, though its apiserver does.
#[derive(Clone, Copy, PartialEq)]
enum Silence {
    Firewall,
    NoAgent,
}

async fn silence(peer: &PeerStatus, api_port: u16) -> Option<Silence> {
    let agent = peer.address;
    // Whether the port accepts, or `None` if it does not even refuse.
    let accepts = async |port| {
        let connect = TcpStream::connect((agent.ip(), port));
        match timeout(Duration::from_secs(2), connect).await.ok()? {
            Ok(_) => Some(true),
            Err(error) => (error.kind() == std::io::ErrorKind::ConnectionRefused).then_some(false),
        }
    };
    // The decision's last answer may be seconds old, and a firewall may just have been changed.
    let (answers, api, own) = tokio::join!(
        agent_answers(agent),
        accepts(api_port),
        accepts(agent.port())
    );
    match (api.filter(|_| !answers)?, own) {
        (_, None) => Some(Silence::Firewall),
        (true, Some(_)) => Some(Silence::NoAgent),
        (false, Some(_)) => None,
    }
}

pub async fn examine(config: &Config, status: &Status) -> Problem {
    if config.min_peers == 0 {
        return Check::Peers.ok("with --min-peers 0 it withdraws whatever the others do");
    }
    let notice = status.problems.get(Topic::Peers.name());
    let Some(peers) = status.peers.as_ref().filter(|_| notice.is_none()) else {
        let unknown = || Check::Peers.unknown("they have not been found yet", "try again in 15 s");
        return notice.cloned().unwrap_or_else(unknown);
    };
    let silences = (peers.iter()).map(|peer| silence(peer, config.apiserver.port));
    let silences = join_all(silences).await;
    let listed = |wanted| {
        let picked = (peers.iter().zip(&silences)).filter(|(_, why)| **why == Some(wanted));
        let addresses: Vec<_> = picked.map(|(peer, _)| peer.address.to_string()).collect();
        addresses.join(", ")
    };
    let (firewalled, agentless) = (listed(Silence::Firewall), listed(Silence::NoAgent));
    let serving = peers.iter().filter(|peer| peer.pool == Pool::In).count();
    let count = format!("{serving} of {} others are in the pool", peers.len());
    if !firewalled.is_empty() {
        let fix = format!(
            "open port {} between the members, in their firewall or security group",
            config.listen.port
        );
        Check::Peers
            .fault(
                format!("{firewalled} cannot be reached, though the apiserver there can"),
                &fix,
            )
            .caused_by(Check::Port)
    } else if !agentless.is_empty() {
        Check::Peers
            .warning(
                format!("{count}, and no agent answers at {agentless}"),
                "install drainward there too, with the same --listen port",
            )
            .caused_by(Check::Agent)
    } else if serving < config.min_peers {
        Check::Peers.warning(
            format!("{count}, so a mark would be deferred"),
            "bring up another member, or lower --min-peers",
        )
    } else {
        Check::Peers.ok(&count)
    }
    .measured(&count)
}
