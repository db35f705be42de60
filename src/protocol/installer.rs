//! How the agents were installed, which decides what a fix may ask of the user.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Open;
use super::holder::{AGENT, MANAGED_BY, NAME_LABEL, OWNER};
use super::problem::{Check, Level, Problem};

/// `drainward cluster` writes the members out in its place.
pub const EACH_MEMBER: &str = "--may-leave NODE=ADDRESS...";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Installer {
    /// `drainward install`, or somebody else who is root on the members.
    #[default]
    Host,
    /// Or any other `DaemonSet` than the controller's.
    Chart,
    /// The Cluster API controller, for a labelled Cluster.
    Controller,
}

impl Installer {
    /// That of the first agent among these Pods.
    pub fn of(pods: &[Pod]) -> Self {
        let agent = (pods.iter()).find(|pod| {
            pod.labels()
                .get(NAME_LABEL)
                .is_some_and(|name| name == AGENT)
        });
        let has_daemon_set = |pod: &Pod| {
            pod.owner_references()
                .iter()
                .any(|one| one.kind == "DaemonSet")
        };
        match agent {
            Some(pod) if pod.labels().get(MANAGED_BY).is_some_and(|by| by == OWNER) => {
                Self::Controller
            }
            Some(pod) if has_daemon_set(pod) => Self::Chart,
            _ => Self::Host,
        }
    }

    /// Replaces a fix that needs root on a member, or that would change an object of the chart's.
    pub fn fit(self, problem: &mut Problem) {
        let Open::Known(check) = problem.check else {
            return;
        };
        // With the right to leave the Service, the apiserver needs no flag.
        let needs_the_right = problem.level == Level::Fault
            && (matches!(check, Check::Service | Check::ShutdownFlags)
                || problem.cause == Some(Check::Service.into()))
            && problem.cause != Some(Check::Capabilities.into());
        problem.fix = Some(match self {
            Self::Chart if needs_the_right => {
                format!(
                    "run `drainward manifest service-policy {EACH_MEMBER} | kubectl apply -f -`"
                )
            }
            Self::Controller if needs_the_right => FLEET.into(),
            _ => return,
        });
    }

    /// The fix for an agent that is absent, silent or older, unless the host's own will do.
    pub fn for_an_agent(self) -> Option<&'static str> {
        match self {
            Self::Host => None,
            Self::Chart => {
                Some("see the Pods of the DaemonSet drainward, and the chart's agent.nodeSelector")
            }
            Self::Controller => Some(FLEET),
        }
    }
}

const FLEET: &str = "see `drainward fleet` in the management cluster";

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_controllers_own_daemon_set_is_taken_for_it() {
        for (kind, manager, installer) in [
            ("Node", "", Installer::Host),
            ("DaemonSet", "", Installer::Chart),
            ("DaemonSet", "Helm", Installer::Chart),
            ("DaemonSet", OWNER, Installer::Controller),
        ] {
            let pod = json!({"metadata": {
                "labels": {NAME_LABEL: AGENT, MANAGED_BY: manager},
                "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": "a", "uid": "a"}],
            }});
            let pods = [Pod::default(), serde_json::from_value(pod).unwrap()];
            assert_eq!(Installer::of(&pods), installer, "{kind} of {manager}");
        }
    }
}
