//! Keeps the Service policy, the members' rights and the pull secret in a workload cluster.

use std::time::{Duration, Instant};

use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::agents::{Agents, digest, is_ours, revision_of, stamped, wanted_revision};
use super::decision::Plan;
use super::workload::Workload;
use crate::api::Failure;
use crate::api::object::path;
use crate::controller::management::Management;
use crate::protocol::problem::Check;
use crate::tools::manifest::member_rights;

/// How often the objects are read again, in case somebody has deleted one.
const RECHECK: Duration = Duration::from_mins(5);
/// The same, while an agent finds fault with them.
const RECHECK_ON_COMPLAINT: Duration = Duration::from_secs(30);
/// An apiserver enforces a new policy within a second. No right may be granted before.
const POLICY_LOAD_TIME: Duration = Duration::from_secs(2);

/// Of an object, which may be a Secret, only this is parsed.
#[derive(Deserialize)]
pub struct Found {
    pub metadata: ObjectMeta,
}

/// What this replica remembers of a cluster's objects. Losing it costs only some reads.
#[derive(Default)]
pub struct Deployed {
    /// A digest of the members' rights, and when everything was last seen in place.
    checked: Option<(String, Instant)>,
    policy_written: Option<Instant>,
}

impl Deployed {
    pub fn forget(&mut self) {
        self.checked = None;
    }

    /// Whether a right has yet to be granted.
    pub fn is_unfinished(&self) -> bool {
        self.policy_written.is_some()
    }

    /// With `is_outdated`, the cluster awaits its upgrade, and its policy is left as it is.
    pub async fn keep(
        &mut self,
        workload: &mut Workload,
        management: &Management,
        agents: &Agents,
        plan: &Plan<'_>,
        is_outdated: bool,
    ) -> Result<(), String> {
        // A kubelet writes its Node's addresses itself, so those prove nothing.
        let rights = (plan.members.iter()).flat_map(|(machine, node)| {
            member_rights(&node.name, &machine.addresses, Some(&node.uid))
        });
        let rights: Vec<_> = rights.map(stamped).collect();
        let reports = plan.members.iter().flat_map(|(_, node)| &node.report);
        let mut findings = reports.flat_map(|report| report.findings.iter().flatten());
        let period = if findings.any(|one| one.check == Check::Service) {
            RECHECK_ON_COMPLAINT
        } else {
            RECHECK
        };
        let wanted = digest(&json!(rights));
        if (self.checked.as_ref())
            .is_some_and(|(last, at)| *last == wanted && at.elapsed() < period)
        {
            return Ok(());
        }
        // A missing pull secret must not keep a new member from its rights.
        let secret = agents.pull_secret(management).await;
        if let Ok(Some(secret)) = &secret {
            ensure(workload, secret, true).await?;
        }
        for object in &agents.policy {
            if ensure(workload, object, !is_outdated).await? {
                self.policy_written = Some(Instant::now());
            }
        }
        self.policy_written
            .take_if(|at| at.elapsed() >= POLICY_LOAD_TIME);
        if self.policy_written.is_none() {
            for object in &rights {
                ensure(workload, object, true).await?;
            }
            // Such a Node's addresses may go to a new member.
            for object in plan
                .leftovers
                .iter()
                .flat_map(|node| member_rights(&node.name, &[], None))
            {
                let deleted = delete_if_ours(workload, &path(&object)).await;
                deleted.map_err(|failure| {
                    format!("cannot take an old member's rights away: {failure}")
                })?;
            }
            self.checked = secret.is_ok().then(|| (wanted, Instant::now()));
        }
        secret.map(drop)
    }
}

pub fn refused(object: &Value, failure: &Failure) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
    format!("cannot apply {kind} {name}: {failure}")
}

/// Returns whether it wrote. An object that the site made itself is left alone.
async fn ensure(workload: &mut Workload, object: &Value, may_update: bool) -> Result<bool, String> {
    let attempt = async {
        let is_due = (workload.find::<Found>(&path(object)).await?).is_none_or(|found| {
            may_update
                && is_ours(&found.metadata)
                && revision_of(&found.metadata) != wanted_revision(object)
        });
        if is_due {
            workload.apply(object).await?;
        }
        Ok(is_due)
    };
    attempt.await.map_err(|failure| refused(object, &failure))
}

pub async fn delete_if_ours(workload: &mut Workload, path: &str) -> Result<(), Failure> {
    match workload.find::<Found>(path).await? {
        Some(found) if is_ours(&found.metadata) => workload.delete(path).await,
        _ => Ok(()),
    }
}
