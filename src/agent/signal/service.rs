//! Finds out whether the cluster has the Service policy, under which address the `kubernetes`
//! Service lists this member, and whether it may remove that itself.

use std::net::IpAddr;
use std::time::Duration;

use http::{Method, StatusCode};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::locator::advertised_address;
use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::{Connection, Failure, json_request};
use crate::base::kernel;
use crate::decision::{Leave, Observation, Probe, Snapshot};

const NAME: &str = "drainward-service";
const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const CILIUMS_INTERFACE: &str = "cilium_host";
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// A mark asks at once, so this only keeps status current.
const INTERVAL: Duration = Duration::from_mins(1);

/// An apiserver that is still starting refuses what it will allow later.
fn is_up(now: &Snapshot) -> bool {
    now.last_probe == Some(Probe::Ready)
}

pub async fn follow(parts: &Parts) {
    let decision = &parts.decision;
    loop {
        decision.until(is_up).await;
        yield_to_checks().await;
        let before = decision.snapshot();
        if refresh(parts).await {
            let is_news = |now: &Snapshot| {
                !is_up(now)
                    || now.marks.is_empty() != before.marks.is_empty()
                    || now.holds.len() > before.holds.len()
            };
            let _ = timeout(INTERVAL, decision.until(is_news)).await;
        } else {
            sleep(RETRY).await;
        }
    }
}

/// Tells the decision, and says whether there was anything to tell.
pub async fn refresh(parts: &Parts) -> bool {
    let decision = &parts.decision;
    if !is_up(&decision.snapshot()) {
        return false;
    }
    let answer = timeout(TIMEOUT, ask(parts)).await.ok().flatten();
    let Some((has_policy, leave)) = answer.filter(|_| is_up(&decision.snapshot())) else {
        return false;
    };
    decision.observe(Observation::ServicePolicy(has_policy));
    decision.apply(Observation::RightToLeave(leave)).await;
    true
}

/// `None` if it has to be tried again. The watch reports trouble with the API, so this does not.
async fn ask(parts: &Parts) -> Option<(bool, Option<Leave>)> {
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
                return Some((false, None));
            }
            Err(_) => return None,
        }
    }
    let may_leave = match parts.local.advertised() {
        Some(address) => may_remove(&mut connection, address).await.ok()?,
        None => false,
    };
    let when = if has_cilium().await {
        Leave::Last
    } else {
        Leave::First
    };
    Some((true, may_leave.then_some(when)))
}

/// Asks for the two rights that [`crate::tools::manifest::member_rights`] grants.
async fn may_remove(connection: &mut Connection, address: IpAddr) -> Result<bool, Failure> {
    for mut right in [
        json!({"verb": "remove", "group": "drainward.io", "resource": "addresses", "name": address}),
        json!({"verb": "patch", "resource": "endpoints", "name": "kubernetes"}),
    ] {
        right["namespace"] = "default".into();
        let review = json!({"spec": {"resourceAttributes": right}});
        match connection
            .json::<Value>(json_request(&Method::POST, REVIEWS, &review))
            .await
        {
            Ok(answer) if answer["status"]["allowed"] == true => {}
            Ok(_) | Err(Failure::Status(StatusCode::FORBIDDEN, _)) => return Ok(false),
            Err(failure) => return Err(failure),
        }
    }
    Ok(true)
}

async fn has_cilium() -> bool {
    let interfaces = kernel::ask(if_addrs::get_if_addrs).await;
    interfaces.is_ok_and(|all| all.iter().any(|one| one.name == CILIUMS_INTERFACE))
}
