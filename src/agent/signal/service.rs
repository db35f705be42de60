//! Finds out whether the cluster has the Service policy, and under which address the `kubernetes`
//! Service lists this member.

use std::time::Duration;

use http::StatusCode;
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::locator::advertised_address;
use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::{Connection, Failure};
use crate::decision::{Observation, Probe, Snapshot};

const NAME: &str = "drainward-service";
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// A mark asks at once, so this only keeps status current.
const INTERVAL: Duration = Duration::from_mins(1);

pub async fn follow(parts: &Parts) {
    let decision = &parts.decision;
    // An apiserver that is still starting refuses what it will allow later.
    let is_up = |now: &Snapshot| now.last_probe == Some(Probe::Ready);
    loop {
        decision.until(is_up).await;
        yield_to_checks().await;
        let before = decision.snapshot();
        match timeout(TIMEOUT, ask(parts)).await {
            Ok(Some(has_policy)) if is_up(&decision.snapshot()) => {
                decision.observe(Observation::ServicePolicy(has_policy));
                let is_news = |now: &Snapshot| {
                    !is_up(now)
                        || now.marks.is_empty() != before.marks.is_empty()
                        || now.holds.len() > before.holds.len()
                };
                let _ = timeout(INTERVAL, decision.until(is_news)).await;
            }
            _ => sleep(RETRY).await,
        }
    }
}

/// `None` if it has to be tried again. The watch reports trouble with the API, so this does not.
pub async fn ask(parts: &Parts) -> Option<bool> {
    let credential = Some(parts.credentials.own()).filter(|own| own.is_complete())?;
    let mut connection = Connection::open(&parts.local.target(), &credential)
        .await
        .ok()?;
    if let Some(address) = advertised_address(&mut connection).await {
        parts.local.set_advertised(address);
    }
    for kind in ["policies", "policybindings"] {
        let path =
            format!("/apis/admissionregistration.k8s.io/v1/validatingadmission{kind}/{NAME}");
        match connection.get(&path).await {
            Ok(IgnoredAny) => {}
            // The right to read it comes with the policy.
            Err(Failure::Status(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND, _)) => {
                return Some(false);
            }
            Err(_) => return None,
        }
    }
    Some(true)
}
