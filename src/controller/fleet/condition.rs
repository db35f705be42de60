//! The condition `DrainwardProtected`: whether a rollout would be safe now, and if not, why.

use jiff::Timestamp;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use serde::Deserialize;
use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantNames};

use super::cluster::Cluster;
use crate::api::Failure;
use crate::controller::machine::Version;
use crate::controller::management::{Management, with_timeout};

pub const CONDITION: &str = "DrainwardProtected";

/// When several apply, the condition gives the last. So a cause comes after what it causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantNames)]
pub enum Reason {
    Protected,
    Starting,
    UnheldDeletion,
    AgentFault,
    NodeDown,
    PeersUnreachable,
    AgentDown,
    ImagePullFailed,
    PodRefused,
    DeployFailed,
    Unreachable,
    UnsupportedControlPlane,
    InvalidLabel,
    Removing,
}

impl Reason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn because(self, message: impl Into<String>) -> Verdict {
        Verdict {
            reason: self,
            message: message.into(),
            quote: None,
        }
    }

    fn status(self) -> &'static str {
        match self {
            Self::Protected => "True",
            Self::Unreachable => "Unknown",
            _ => "False",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub reason: Reason,
    pub message: String,
    /// Another program's error. It can differ at each retry, so a new one alone causes no write.
    pub quote: Option<String>,
}

impl Verdict {
    #[must_use]
    pub fn quoting(self, quote: impl Into<String>) -> Self {
        let quote = Some(quote.into());
        Self { quote, ..self }
    }

    pub fn text(&self) -> String {
        match &self.quote {
            Some(quote) => format!("{} The error: {quote}", self.message),
            None => self.message.clone(),
        }
    }

    fn is_said_by(&self, condition: &Condition) -> bool {
        condition.reason == self.reason.name()
            && match self.quote {
                Some(_) => condition.message.starts_with(&self.message),
                None => condition.message == self.message,
            }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

/// Sets the condition, or with `None` removes it. It writes nothing if that is so already.
pub async fn set(
    management: &Management,
    version: Version,
    cluster: &Cluster,
    verdict: Option<&Verdict>,
) -> Result<(), Failure> {
    let is_so = |condition: Option<&Condition>| match (verdict, condition) {
        (Some(verdict), Some(condition)) => verdict.is_said_by(condition),
        (None, None) => true,
        _ => false,
    };
    if is_so(cluster.condition.as_ref()) {
        return Ok(());
    }
    // A patch replaces the whole list, and the cache has only our own entry.
    let (client, kind) = (
        management.client.clone(),
        ApiResource::erase::<Cluster>(&version),
    );
    let api = Api::<DynamicObject>::namespaced_with(client, cluster.namespace(), &kind);
    let found = with_timeout(api.get(cluster.name())).await?;
    let all = found.data["status"]["conditions"].as_array();
    let (ours, mut others): (Vec<&Value>, _) =
        (all.into_iter().flatten()).partition(|one| one["type"] == CONDITION);
    let before = ours.first().copied();
    if is_so(
        before
            .and_then(|one| Condition::deserialize(one).ok())
            .as_ref(),
    ) {
        return Ok(());
    }
    let entry = verdict.map(|verdict| entry(verdict, before, version));
    others.extend(&entry);
    let patch = Patch::Merge(json!({
        "metadata": {"resourceVersion": found.metadata.resource_version},
        // The schema refuses a status that is empty, and some versions a list that is.
        "status": {"conditions": (!others.is_empty()).then_some(others)},
    }));
    with_timeout(api.patch_status(cluster.name(), &PatchParams::default(), &patch)).await?;
    if let Some(verdict) = verdict {
        let (reason, why) = (verdict.reason.name(), verdict.text());
        tracing::info!(parent: None, %cluster, reason, why, "reported");
    } else {
        tracing::info!(parent: None, %cluster, "no longer managed");
    }
    Ok(())
}

fn entry(verdict: &Verdict, before: Option<&Value>, version: Version) -> Value {
    let status = verdict.reason.status();
    let unchanged = before.filter(|before| before["status"] == status);
    let since = unchanged.and_then(|before| before["lastTransitionTime"].as_str());
    let mut entry = json!({
        "type": CONDITION,
        "status": status,
        "reason": verdict.reason.name(),
        "message": verdict.text(),
        "lastTransitionTime": since.map_or_else(|| format!("{:.0}", Timestamp::now()), Into::into),
    });
    if version == "v1beta1" && status == "False" {
        entry["severity"] = "Warning".into();
    }
    entry
}
