//! Obeys the orders that move the controller-manager's and the scheduler's leadership.
//!
//! The `NodeRestriction` plugin refuses a kubelet these Leases, whatever RBAC grants. So the agent
//! acts as a user who has them and nothing else.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::{Connection, first_answer, json_request};
use crate::base::kernel::{self, process::Process};
use crate::base::text::one_line;
use crate::decision::{Component, LeaderOrder, LeaderReport, Observation};

const USER: &str = "drainward:leaders";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
const TIMEOUT: Duration = Duration::from_secs(2);
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// Between two reads of a Lease that has no holder.
const POLL: Duration = Duration::from_millis(200);

pub async fn obey(parts: &Parts, component: Component) {
    let decision = &parts.decision;
    loop {
        let order = (decision.next(|now| now.orders.leaders[component as usize].clone())).await;
        let report = match order {
            LeaderOrder::Find => find(component).await,
            LeaderOrder::Read => read(parts, component).await,
            LeaderOrder::Kill => kill(component).await,
            LeaderOrder::Free(holder) => free(parts, component, &holder).await,
        };
        let report = report.unwrap_or_else(|why| {
            tracing::warn!("the Lease of {component} is left to expire, since {why}");
            LeaderReport::Failed(why)
        });
        let is_vacant = matches!(&report, LeaderReport::Holder(holder) if holder.is_empty());
        decision.apply(Observation::Leader(component, report)).await;
        if is_vacant {
            sleep(POLL).await;
        }
    }
}

async fn process(component: Component) -> Result<Option<Process>, String> {
    let found = kernel::ask(move || Process::of_program(&component.to_string())).await;
    let mut found = found.map_err(|error| format!("processes cannot be listed: {error}"))?;
    match found.len() {
        0 | 1 => Ok(found.pop()),
        count => Err(format!("{count} processes of that name run on this host")),
    }
}

async fn find(component: Component) -> Result<LeaderReport, String> {
    yield_to_checks().await;
    let host = one_line(&rustix::system::uname().nodename().to_string_lossy());
    let found = process(component).await?;
    Ok(found.map_or(LeaderReport::NotRunning, |_| LeaderReport::Running(host)))
}

async fn read(parts: &Parts, component: Component) -> Result<LeaderReport, String> {
    let lease = send(parts, component, Method::GET, Value::Null).await?;
    if !lease["spec"]["strategy"].is_null() {
        return Err("its election is coordinated, and no standby takes a free Lease".into());
    }
    let holder = lease["spec"]["holderIdentity"].as_str().unwrap_or_default();
    Ok(LeaderReport::Holder(holder.into()))
}

/// SIGKILL, since after SIGTERM it might work on for a while, and systemd might not restart it.
async fn kill(component: Component) -> Result<LeaderReport, String> {
    let process = process(component).await?.ok_or("its process has gone")?;
    tracing::info!("killing {component}, so that it does not lead from here");
    let exited = kernel::ask(move || {
        process.check_signallable()?;
        process.kill(EXIT_TIMEOUT)
    });
    (exited.await).map_err(|error| format!("it cannot be killed: {error}"))?;
    Ok(LeaderReport::Exited)
}

/// The test makes a late or repeated write harmless, since that holder never returns.
async fn free(parts: &Parts, component: Component, holder: &str) -> Result<LeaderReport, String> {
    let patch = json!([
        {"op": "test", "path": "/spec/holderIdentity", "value": holder},
        {"op": "replace", "path": "/spec/holderIdentity", "value": ""},
    ]);
    send(parts, component, Method::PATCH, patch).await?;
    Ok(LeaderReport::Freed)
}

async fn send(
    parts: &Parts,
    component: Component,
    method: Method,
    patch: Value,
) -> Result<Value, String> {
    let request = || {
        json_request(&method, &format!("{LEASES}/{component}"), &patch).map(|mut request| {
            let (headers, text) = (request.headers_mut(), HeaderValue::from_static);
            headers.insert("impersonate-user", text(USER));
            headers.insert(CONTENT_TYPE, text("application/json-patch+json"));
            request
        })
    };
    let send = |mut connection: Connection| async move {
        match connection.json(request()).await {
            // The patch's test has failed.
            Err(failure) if failure.has_status(422) => Ok(Some(Value::Null)),
            Err(failure) if failure.has_status(403) => Ok(None),
            answer => answer.map(Some),
        }
    };
    let answer = first_answer(parts.own_targets(), &parts.credentials.own(), TIMEOUT, send).await;
    let answer = answer.map_err(|why| format!("no apiserver answers for its Lease: {why}"))?;
    answer.ok_or_else(|| {
        "this member has no right to its Lease; `drainward install` grants that, and so does \
         `drainward manifest service-policy --may-leave`"
            .into()
    })
}
