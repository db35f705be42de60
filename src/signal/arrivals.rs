//! Evidence that the balancer has not let go: new connections to the API port.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::sources::Sources;
use crate::decision::{Observation, Phase};
use crate::hub::Hub;
use crate::kernel;
use crate::kernel::sockets::{self, Endings, Socket};
use crate::report::Topic;

const TICK: Duration = Duration::from_millis(100);

pub async fn follow(hub: Arc<Hub>) {
    let Some(quiet) = hub.config.quiet_time() else {
        return std::future::pending().await;
    };
    loop {
        hub.until(|now| now.phase == Phase::Withdrawing).await;
        if let Err(error) = watch(&hub, quiet).await {
            let notice =
                format!("cannot see new connections, so only the detection time counts: {error}");
            hub.notices.set(Topic::Handoff, Some(notice));
            hub.until(|now| now.phase != Phase::Withdrawing).await;
        }
    }
}

async fn watch(hub: &Hub, quiet: Duration) -> io::Result<()> {
    let (port, endings) = (hub.config.apiserver.port, Arc::new(Endings::subscribe()?));
    // Those that were seen open, and have not ended. The first look only fills it.
    let mut known: Option<HashSet<_>> = None;
    while hub.snapshot().phase == Phase::Withdrawing {
        let (sources, endings) = (Sources::of(hub), endings.clone());
        let (open, ended, missed) = kernel::ask(move || {
            let open = sources.keep(sockets::established(port)?)?;
            let (ended, missed) = endings.take(port)?;
            Ok((open, sources.keep(ended)?, missed))
        })
        .await?;
        let is_first = known.is_none();
        let known = known.get_or_insert_default();
        let used = |sockets: Vec<Socket>| sockets.into_iter().filter(|socket| socket.is_used);
        // What was missed may have been a new connection, and waiting is the safe mistake.
        let mut arrived = missed;
        for socket in used(open) {
            arrived |= known.insert(socket.cookie());
        }
        for socket in used(ended) {
            arrived |= !known.remove(&socket.cookie());
        }
        if arrived && !is_first {
            hub.apply(Observation::Arrival { quiet }).await;
        }
        tokio::time::sleep(TICK).await;
    }
    Ok(())
}
