//! Moves etcd's leader off this member. Only the command on the host does this, since etcd's client
//! certificate can also read every Secret.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use http::{Method, Uri};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::metrics::{self, Metrics, Role};
use crate::api::{Connection, Credential, Target, first_answer, json_request};
use crate::base::text::one_line;
use crate::config::Server;
use crate::decision::{Pool, Stage};
use crate::protocol::status::PeerStatus;

const PKI: &str = "/etc/kubernetes/pki/etcd";
const CLIENT_PORT: u16 = 2379;
/// etcd itself gives a request 7 s.
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Deserialize)]
struct Members {
    members: Vec<Member>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Member {
    /// In decimal.
    #[serde(rename = "ID")]
    id: String,
    name: String,
    #[serde(rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(rename = "isLearner")]
    is_learner: bool,
}

/// Returns the new leader's name, or `None` if there was no leader here to move.
pub async fn move_away(peers: &[PeerStatus]) -> Result<Option<String>, String> {
    let found = metrics::read().await.ok().flatten();
    let leading = found.filter(|etcd| etcd.role == Role::Leader && !etcd.others.is_empty());
    let Some((host, etcd)) = leading.and_then(|etcd| Some((etcd.host?, etcd))) else {
        return Ok(None);
    };
    let file = |name: &str| Path::new(PKI).join(name);
    let (cert, key) = (
        file("healthcheck-client.crt"),
        file("healthcheck-client.key"),
    );
    let credential = Credential::from_paths(&file("ca.crt"), &cert, &key)?;
    let listed: Members = post(host, &credential, "cluster/member/list", &json!({})).await?;
    let successor = successor(&listed.members, &etcd, peers)
        .ok_or("no other member with a vote is connected and staying")?;
    let request = json!({"targetID": successor.id});
    post::<IgnoredAny>(
        host,
        &credential,
        "maintenance/transfer-leadership",
        &request,
    )
    .await?;
    Ok(Some(one_line(&successor.name)))
}

/// One that is known to serve, or else one of which nothing bad is known.
fn successor<'a>(
    members: &'a [Member],
    etcd: &Metrics,
    peers: &[PeerStatus],
) -> Option<&'a Member> {
    let is_connected = |member: &Member| {
        let other = member.id.parse().ok().and_then(|id| etcd.others.get(&id));
        other.is_some_and(|other| other.is_connected)
    };
    let peer = |member: &Member| peers.iter().find(|peer| member.is_beside(peer));
    let is_going = |peer: &PeerStatus| peer.stage != Stage::Staying || peer.must_stop;
    let candidates = members.iter().filter(|member| {
        !member.is_learner && is_connected(member) && !peer(member).is_some_and(is_going)
    });
    candidates.max_by_key(|member| peer(member).is_some_and(|peer| peer.pool == Pool::In))
}

impl Member {
    fn is_beside(&self, peer: &PeerStatus) -> bool {
        let host = |url: &String| {
            let url: Uri = url.parse().ok()?;
            url.host()?.trim_matches(['[', ']']).parse::<IpAddr>().ok()
        };
        peer.member.as_ref() == Some(&self.name)
            || (self.peer_urls.iter()).any(|url| host(url) == Some(peer.address.ip()))
    }
}

/// A call through etcd's JSON gateway.
async fn post<T: DeserializeOwned>(
    host: IpAddr,
    credential: &Credential,
    call: &str,
    body: &Value,
) -> Result<T, String> {
    let target = Target::new(Server::at((host, CLIENT_PORT).into()), host.to_string());
    let send = |mut connection: Connection| async move {
        let request = json_request(&Method::POST, &format!("/v3/{call}"), body);
        connection.json(request).await
    };
    first_answer(vec![target], credential, TIMEOUT, send).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::etcd::metrics::Other;

    #[test]
    fn the_successor_has_a_vote_is_connected_and_stays() {
        let member = |id: u64| Member {
            id: id.to_string(),
            name: format!("etcd{id}"),
            peer_urls: vec![format!("https://[2001:db8::{id}]:2380")],
            is_learner: id == 5,
        };
        let other = |id| {
            let is_connected = id != 4;
            (
                id,
                Other {
                    is_connected,
                    probes: 1,
                },
            )
        };
        let etcd = Metrics {
            others: (2..=5).map(other).collect(),
            ..Metrics::default()
        };
        let members: Vec<_> = (1..=5).map(member).collect();
        let chosen = |peers: &[(u8, &str, &str)]| {
            let peers = peers.iter().map(|(id, pool, stage)| {
                json!({"address": format!("[2001:db8::{id}]:6440"), "pool": pool, "stage": stage})
            });
            let peers: Vec<PeerStatus> = serde_json::from_value(peers.collect()).unwrap();
            successor(&members, &etcd, &peers).map(|member| member.name.as_str())
        };
        assert_eq!(
            chosen(&[(2, "in", "staying"), (3, "unproven", "staying")]),
            Some("etcd2")
        );
        assert_eq!(chosen(&[(3, "out", "left")]), Some("etcd2"));
        assert_eq!(chosen(&[(2, "out", "left"), (3, "out", "leaving")]), None);
    }
}
