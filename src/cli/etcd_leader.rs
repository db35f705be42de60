//! Tells the operator when the member to be stopped has etcd's leader.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::time::timeout;

use crate::api::plain_get;
use crate::base::terminal::complain;

/// Where kubeadm has etcd serve its metrics. They need no credential.
const METRICS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 2381);
const TIMEOUT: Duration = Duration::from_secs(1);

/// Says nothing where there is no such etcd.
pub fn mention() {
    let asked = crate::base::runtime::run(async { timeout(TIMEOUT, is_leader()).await });
    if matches!(asked, Ok(Ok(Some(true)))) {
        complain(
            "note: this member's etcd is the leader. Stopping or removing it can fail writes on \
             every member, so move the leader first, with `etcdctl move-leader ID`",
        );
    }
}

async fn is_leader() -> Option<bool> {
    let metrics = plain_get(METRICS, "/metrics", 4 << 20).await.ok()?;
    let mut lines = metrics.split(|byte| *byte == b'\n');
    Some(lines.any(|line| line == b"etcd_server_is_leader 1"))
}
