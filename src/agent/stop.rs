//! What signals mean to the agent.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::timeout;

use crate::decision::{Observation, Probe};
use crate::hub::Hub;

pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        // People send it to reload certificates, which happens anyway. It must not kill.
        drop(signal(SignalKind::hangup())?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Returns when the agent should exit.
    pub async fn wait(mut self, hub: &Hub) {
        // On its own, the agent is being upgraded. As a sidecar, its Pod is stopping, and it
        // answers for as long as there is an apiserver to answer for.
        if self.next().await == SignalKind::terminate() && hub.config.pod.is_some() {
            hub.apply(Observation::Sigterm).await;
            let over = hub.until(|now| now.last_probe == Some(Probe::Refused));
            tokio::select! {
                _ = self.next() => {}
                ended = timeout(hub.config.hold_timeout.0, over) => if ended.is_err() {
                    tracing::warn!("the apiserver still runs at the end of --hold-timeout");
                },
            }
        }
    }

    async fn next(&mut self) -> SignalKind {
        tokio::select! {
            _ = self.terminate.recv() => SignalKind::terminate(),
            _ = self.interrupt.recv() => SignalKind::interrupt(),
        }
    }
}
