//! A port that accepts while the check passes, and refuses while it fails.

use std::time::Duration;

use crate::agent::Parts;
use crate::service::{Port, Topic, next_connection};

pub async fn serve(parts: &Parts, port: Port) {
    loop {
        parts.decision.until(|now| now.passing).await;
        let listener = port.listen();
        let notice = listener.as_ref().err().map(ToString::to_string);
        parts.notices.set(Topic::TcpListen, notice);
        let Ok(listener) = listener else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let accepting = async {
            loop {
                // Each is closed at once, so there is no room to make.
                let (_, from) = next_connection(|| listener.accept(), || ()).await;
                parts.checks.answered("tcp", from.ip(), None);
            }
        };
        tokio::select! {
            biased;
            () = parts.decision.until(|now| !now.passing) => port.refuse(),
            () = accepting => {}
        }
    }
}
