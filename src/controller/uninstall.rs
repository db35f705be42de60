//! Removes all that the label did, in every Cluster: the hooks first, and the finalizers last.
//!
//! The controller does this when its own objects are deleted. `drainward controller uninstall` does
//! the same for Helm, and for a controller that is not running.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use super::fleet::cluster::Cluster;
use super::fleet::removal::Removal;
use super::installation::{Installation, POLL};
use super::machine::{Machine, Version};
use super::management::{Management, list, without_hooks};
use crate::api::Failure;

/// A `ServiceAccount`'s tokens stop working a minute after its deletion, whatever finalizer it has.
pub const WHILE_DELETED: Duration = Duration::from_secs(45);
/// Within the 5 minutes that Helm waits for a hook.
pub const AS_A_COMMAND: Duration = Duration::from_mins(2);
const CONCURRENCY: usize = 64;
const RETRIES: u32 = 5;

/// Returns a warning for each thing that is left. It fails only if a hook or a finalizer may be.
pub async fn run(
    management: &Management,
    installation: &Installation,
    limit: Duration,
) -> Result<Vec<String>, String> {
    let deadline = Instant::now() + limit;
    let swept = timeout_at(deadline, unhook(management)).await;
    let swept = swept.unwrap_or(Err(Failure::TimedOut)).map_err(|failure| {
        format!(
            "hooks may remain: {failure}; put that right, and run `drainward controller uninstall`"
        )
    })?;
    let mut warnings = Vec::new();
    if let Some(swept) = swept {
        warnings = clear_clusters(management, swept.version, deadline).await;
        if swept.others > 0 {
            warnings.push(format!(
                "{} Machines have a hook that you wrote, and cannot be deleted without a controller; \
                 run `drainward controller remove-hooks`",
                swept.others
            ));
        }
    }
    let released = installation.release(management).await;
    released.map_err(|failure| {
        format!("finalizers may remain: {failure}; run `drainward controller uninstall`")
    })?;
    Ok(warnings)
}

/// Another replica may add hooks until it has noticed, so two sweeps in a row must find none.
async fn unhook(management: &Management) -> Result<Option<Sweep>, Failure> {
    let (mut was_clean, mut failures) = (false, 0);
    loop {
        match sweep(management).await {
            Ok(Some(swept)) if swept.removed > 0 || !was_clean => was_clean = swept.removed == 0,
            Err(_) if failures < RETRIES => (was_clean, failures) = (false, failures + 1),
            outcome => return outcome,
        }
        sleep(POLL).await;
    }
}

struct Sweep {
    version: Version,
    removed: usize,
    /// Machines whose hook is not the controller's.
    others: usize,
}

/// Removes the controller's hooks, from paused and held Machines too. `None` with no Cluster API.
async fn sweep(management: &Management) -> Result<Option<Sweep>, Failure> {
    let Some(version) = management.version().await? else {
        return Ok(None);
    };
    let hooked = list(&management.all(&version), |one: &Machine| {
        one.hook.is_some()
    })
    .await?;
    let (own, others): (Vec<_>, _) = hooked.into_iter().partition(|one| one.has_own_hook);
    let patch = json!({"metadata": {"annotations": without_hooks()}});
    let patches = stream::iter(&own).map(|machine| management.patch(&version, machine, &patch));
    let outcomes: Vec<_> = patches.buffer_unordered(CONCURRENCY).collect().await;
    match (outcomes.into_iter().filter_map(Result::err)).find(|one| !one.has_status(404)) {
        Some(failure) => Err(failure),
        None => Ok(Some(Sweep {
            version,
            removed: own.len(),
            others: others.len(),
        })),
    }
}

/// Returns a warning for each Cluster that still has something at the deadline.
async fn clear_clusters(
    management: &Management,
    version: Version,
    deadline: Instant,
) -> Vec<String> {
    let mut left = vec!["the Clusters were not reached in time".to_owned()];
    let mut failed_rounds = 0;
    let rounds = async {
        // A cluster that cannot be reached must not hold up the uninstall for long.
        while !left.is_empty() && failed_rounds < 3 {
            let (warnings, is_waiting) = round(management, version).await;
            failed_rounds += u32::from(!is_waiting);
            left = warnings;
            if !left.is_empty() {
                sleep(POLL).await;
            }
        }
    };
    let _ = timeout_at(deadline, rounds).await;
    let advice = |what| format!("{what}; to finish, run `drainward controller uninstall`");
    left.into_iter().map(advice).collect()
}

/// Also returns whether some Cluster only needs more time.
async fn round(management: &Management, version: Version) -> (Vec<String>, bool) {
    let is_managed = |one: &Cluster| one.condition.is_some() && !one.is_deleting();
    let clusters = match list(&management.all(&version), is_managed).await {
        Ok(clusters) => clusters,
        Err(failure) => return (vec![format!("cannot list Clusters: {failure}")], false),
    };
    let steps = stream::iter(&clusters).map(async |cluster| {
        let removal = Removal {
            management,
            version,
            cluster,
        };
        // It may be on its way to another controller.
        if cluster.paused {
            return Some((
                format!("Cluster {cluster} is paused, and keeps its agents"),
                false,
            ));
        }
        let (why, is_waiting) = match removal.step(&[]).await {
            Ok(left) => left.map(|verdict| (verdict.text(), verdict.quote.is_none()))?,
            Err(failure) => (failure.to_string(), failure.has_status(409)),
        };
        Some((
            format!("Cluster {cluster} is not cleared ({why})"),
            is_waiting,
        ))
    });
    let left: Vec<_> = steps.buffer_unordered(CONCURRENCY).collect().await;
    let is_waiting = left.iter().flatten().any(|(_, is_waiting)| *is_waiting);
    (
        left.into_iter().flatten().map(|(what, _)| what).collect(),
        is_waiting,
    )
}
