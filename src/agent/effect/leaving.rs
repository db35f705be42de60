//! Obeys the order to remove this member from the `kubernetes` Service.

use std::net::IpAddr;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;
use tokio::time::sleep;

use crate::agent::Parts;
use crate::api::service::{LISTS, without};
use crate::api::{Connection, Failure, first_answer, json_request};
use crate::decision::Observation;

const TIMEOUT: Duration = Duration::from_secs(2);
/// It looks again while the order stands: an apiserver that read the Endpoints just before the
/// write copies this member back to the slice.
const PAUSE: Duration = Duration::from_millis(400);

enum Outcome {
    Removed,
    Unchanged,
    Refused(String),
}

pub async fn run(parts: &Parts) {
    let decision = &parts.decision;
    loop {
        decision.until(|now| now.orders.unlist.leaves).await;
        let (credential, own) = (parts.credentials.own(), parts.local.advertised());
        let write = |connection| remove(connection, own);
        match first_answer(parts.own_targets(), &credential, TIMEOUT, write).await {
            Ok(Outcome::Removed) => {
                tracing::info!("left the kubernetes Service");
                decision.apply(Observation::LeftService).await;
            }
            Ok(Outcome::Refused(why)) => {
                tracing::warn!(why, "may not leave the kubernetes Service");
                decision.apply(Observation::RightToLeave(None)).await;
            }
            Ok(Outcome::Unchanged) => {}
            Err(why) => tracing::debug!(why, "cannot leave the kubernetes Service"),
        }
        sleep(PAUSE).await;
    }
}

async fn remove(mut connection: Connection, own: Option<IpAddr>) -> Result<Outcome, Failure> {
    let Some(own) = own else {
        return Ok(Outcome::Refused("its address is not known".into()));
    };
    let mut outcome = Outcome::Unchanged;
    for path in LISTS {
        let removal = async {
            let Some(patch) = without(&connection.get(path).await?, own) else {
                return Ok(false);
            };
            let request = json_request(&Method::PATCH, path, &patch);
            connection.json::<Value>(request).await.map(|_| true)
        };
        match removal.await {
            Ok(true) => outcome = Outcome::Removed,
            Ok(false) => {}
            Err(
                failure @ Failure::Status(
                    StatusCode::FORBIDDEN | StatusCode::UNPROCESSABLE_ENTITY,
                    _,
                ),
            ) => {
                return Ok(Outcome::Refused(failure.to_string()));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(outcome)
}
