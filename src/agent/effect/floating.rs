//! An address that floats between the members, as keepalived's and kube-vip's do.
//!
//! Every client comes through its holder, so a handoff there would refuse them all. While the member
//! is marked, this tells the decision whether the address is here, and cleans up when it has gone.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

use crate::agent::apiservers::Apiservers;
use crate::agent::handle::DecisionHandle;
use crate::base::kernel::process::Process;
use crate::base::kernel::sockets::{self, Socket};
use crate::base::kernel::{self, tickle};
use crate::config::{Config, Handoff};
use crate::decision::{Observation, Snapshot};

const HOLDING_TICK: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);
/// A tickle works only once another member has the address, so they are sent for 5 s.
const TICKLES: u32 = 20;
const TICKLE_PAUSE: Duration = Duration::from_millis(250);
/// The restarted kube-vip may win the election again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(10);

pub struct FloatingAddress {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
}

impl FloatingAddress {
    pub async fn run(self) {
        let is_marked = |now: &Snapshot| !now.marks.is_empty() && !now.shadow;
        let (mut held, mut asked) = (None, None::<Instant>);
        loop {
            let now = self.decision.snapshot();
            let here = if is_marked(&now) {
                // A failure to look is no reason to think that the address has gone.
                self.address_here().await.unwrap_or(held)
            } else {
                None
            };
            if here != held {
                (self
                    .decision
                    .apply(Observation::HoldsAddress(here.is_some())))
                .await;
            }
            if let Some(gone) = std::mem::replace(&mut held, here)
                && here.is_none()
                && now.phase.is_withdrawn()
                && is_marked(&now)
                && self.config.handoff != Handoff::None
            {
                tokio::spawn(end_connections(gone));
            }
            if self.decision.snapshot().move_address
                && self.config.handoff == Handoff::Restart
                && asked.is_none_or(|at| at.elapsed() > ASK_AGAIN_AFTER)
            {
                asked = Some(Instant::now());
                if let Err(error) = kernel::ask(restart_kube_vip).await {
                    tracing::warn!("cannot make kube-vip give up the address: {error}");
                }
            }
            let changed = self
                .decision
                .until(|later| is_marked(later) != is_marked(&now));
            if is_marked(&now) {
                let _ = timeout(if held.is_some() { HOLDING_TICK } else { TICK }, changed).await;
            } else {
                changed.await;
            }
        }
    }

    /// The cluster's endpoint, if it is on this host and can move. The member's own address cannot,
    /// nor one on loopback, which every member has and a router chooses among.
    pub async fn address_here(&self) -> io::Result<Option<SocketAddr>> {
        let endpoint = *self.api.sole_endpoint.borrow();
        let Some((endpoint, own)) = endpoint.zip(self.api.local.advertised()) else {
            return Ok(None);
        };
        let interfaces = kernel::ask(if_addrs::get_if_addrs).await?;
        let is_here = (interfaces.iter()).any(|one| one.ip() == endpoint.ip() && one.name != "lo");
        Ok((is_here && endpoint.ip() != own).then_some(endpoint))
    }
}

/// In ARP mode kube-vip asks no check. It gives up its Lease at SIGTERM, and is started again.
fn restart_kube_vip() -> io::Result<()> {
    let Some(kube_vip) = Process::in_this_network("kube-vip")? else {
        return Ok(());
    };
    tracing::info!("sending kube-vip SIGTERM, to move the floating address");
    kube_vip.terminate()
}

/// Connections to the address cannot follow it. A client that only watches would not notice for 45 s.
async fn end_connections(address: SocketAddr) {
    let end = async {
        let clients = Arc::new(kernel::ask(move || reset_stranded(address)).await?);
        tracing::info!(%address, connections = clients.len(), "the floating address has moved");
        for _ in 0..TICKLES {
            let clients = clients.clone();
            kernel::ask(move || tickle::send(address, &clients)).await?;
            sleep(TICKLE_PAUSE).await;
        }
        io::Result::Ok(())
    };
    if let Err(error) = end.await {
        tracing::warn!(
            "cannot end the connections to the floating address ({error}), so its clients may \
             hang; that needs CAP_NET_ADMIN and CAP_NET_RAW"
        );
    }
}

/// Returns the clients. Programs on this host, such as its kubelet, also dial from the address.
fn reset_stranded(address: SocketAddr) -> io::Result<Vec<SocketAddr>> {
    let mut stranded = sockets::established(0)?;
    stranded.retain(|socket| {
        let ports = [socket.local_port(), socket.remote_port()];
        socket.local() == address.ip() && ports.contains(&address.port())
    });
    stranded.iter().try_for_each(Socket::reset)?;
    stranded
        .retain(|socket| socket.local_port() == address.port() && socket.remote() != address.ip());
    let client = |socket: &Socket| SocketAddr::new(socket.remote(), socket.remote_port());
    Ok(stranded.iter().map(client).collect())
}
