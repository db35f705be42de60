//! The agent's ports. All are bound before anything else runs, so that a mistake ends it at start.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, UnixListener};
use tokio::sync::mpsc;

use super::AgentError;
use crate::agent::Parts;
use crate::agent::control::{self};
use crate::agent::respond::{self};
use crate::config::Config;
use crate::service::{Certificate, Port};

/// How long the first checks wait for the first probe and read, rather than get a stale answer.
const WARMUP: Duration = Duration::from_secs(1);

pub struct Ports {
    health: TcpListener,
    pub certificate: Option<Arc<Certificate>>,
    tcp: Option<Port>,
    agent_check: Option<TcpListener>,
    /// The control socket, and a new one whenever it has had to be made again.
    control: mpsc::UnboundedReceiver<UnixListener>,
}

impl Ports {
    pub fn bind(
        config: &Config,
        control: mpsc::UnboundedReceiver<UnixListener>,
    ) -> Result<Self, AgentError> {
        let certificate = config.tls_cert.clone();
        let certificate = certificate.map(|cert| Certificate::new(cert, config.tls_key.clone()));
        let agent_check = |address| Port::bind("agent-check-listen", address)?.listen();
        let tcp = |address| Port::bind("tcp-listen", address);
        Ok(Self {
            health: Port::bind("listen", config.listen)?.listen()?,
            certificate: certificate
                .transpose()
                .map_err(AgentError::Certificate)?
                .map(Arc::new),
            tcp: config.tcp_listen.map(tcp).transpose()?,
            agent_check: config.agent_check_listen.map(agent_check).transpose()?,
            control,
        })
    }

    pub async fn answer(self, parts: &'static Parts, mut warm: mpsc::Receiver<()>) {
        async fn optional(part: Option<impl Future<Output = ()>>) {
            match part {
                Some(part) => part.await,
                None => std::future::pending().await,
            }
        }
        let _ = tokio::time::timeout(WARMUP, warm.recv()).await;
        let agent_check = |listener| respond::agent_check::serve(parts, listener);
        let tcp = |port| respond::tcp::serve(parts, port);
        tokio::select! {
            () = respond::routes::serve(parts, self.health) => {}
            () = optional(self.tcp.map(tcp)) => {}
            () = optional(self.agent_check.map(agent_check)) => {}
            () = serve_commands(parts, self.control) => {}
        }
    }
}

async fn serve_commands(parts: &'static Parts, mut sockets: mpsc::UnboundedReceiver<UnixListener>) {
    let mut next = sockets.recv().await;
    while let Some(socket) = next {
        next = tokio::select! {
            () = control::serve(parts, socket) => None,
            replacement = sockets.recv() => replacement,
        };
    }
}
