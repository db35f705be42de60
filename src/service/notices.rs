//! Notices: what the agent cannot see or do at present.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::protocol::problem::{Check, Problem, USE_KUBELET_CREDENTIAL};

/// The most characters in one notice. Some quote paths from a file.
const LIMIT: usize = 2048;

/// The task that raises a notice. Each has at most one at a time.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Topic {
    Node,
    Pod,
    Readiness,
    Credential,
    Peers,
    Files,
    State,
    /// What was stored could not be used at start.
    LostState,
    Control,
    Events,
    Tls,
    TcpListen,
    Gate,
    Arrivals,
    Handoff,
    Shedding,
    Logind,
    Annotations,
}

impl Topic {
    /// Its name in status, logs and metrics.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// A fault, under the check that covers this topic and with its usual fix.
    pub fn fault(self, detail: impl AsRef<str>) -> Problem {
        let usual = "mend what it names; `drainward status` shows when it is gone";
        let (check, fix) = match self {
            Self::Credential => (Check::Credential, USE_KUBELET_CREDENTIAL),
            Self::Peers => (Check::Peers, "name every member with --peer"),
            Self::Logind => (
                Check::Hold,
                "mount /run/dbus, and set InhibitDelayMaxSec above the detection time",
            ),
            Self::Node => (Check::NodeName, usual),
            Self::Readiness => (Check::TlsName, usual),
            Self::Events | Self::Annotations => (Check::Rights, usual),
            Self::Gate | Self::Arrivals | Self::Handoff | Self::Shedding => {
                (Check::Capabilities, usual)
            }
            Self::Pod
            | Self::Files
            | Self::State
            | Self::LostState
            | Self::Control
            | Self::Tls
            | Self::TcpListen => (Check::Agent, usual),
        };
        check.fault(detail, fix)
    }

    /// A request to the API has failed, perhaps only for want of a credential or a ready apiserver.
    pub fn failed_request(self, detail: impl AsRef<str>, has_credential: bool) -> Problem {
        self.fault(detail).caused_by(if has_credential {
            Check::Ready
        } else {
            Check::Credential
        })
    }

    fn is_about_the_api(self) -> bool {
        use Topic::{Annotations, Events, Node, Peers, Pod, Readiness};
        matches!(self, Readiness | Node | Pod | Peers | Events | Annotations)
    }
}

#[derive(Default)]
pub struct Notices(Mutex<Board>);

#[derive(Default)]
struct Board {
    problems: BTreeMap<Topic, Problem>,
    /// For each topic, the text that was last logged, and whether there has been a warning.
    logged: BTreeMap<Topic, (String, bool)>,
}

impl Notices {
    /// Raises or clears a topic's notice, as a [`Topic::fault`].
    pub fn set(&self, topic: Topic, detail: Option<String>) {
        self.set_problem(topic, detail.map(|detail| topic.fault(detail)));
    }

    /// Only a change is logged, and one about the API only by [`Self::log_api_trouble`].
    pub fn set_problem(&self, topic: Topic, problem: Option<Problem>) {
        let mut board = crate::base::lock(&self.0);
        let Some(mut problem) = problem else {
            board.problems.remove(&topic);
            if board.logged.remove(&topic).is_some() {
                tracing::info!(topic = topic.name(), "notice cleared");
            }
            return;
        };
        problem.detail = crate::base::text::cut(&problem.detail, LIMIT);
        if !topic.is_about_the_api() && board.problems.get(&topic) != Some(&problem) {
            tracing::warn!(topic = topic.name(), "{}", problem.detail);
            board.logged.insert(topic, (problem.detail.clone(), true));
        }
        board.problems.insert(topic, problem);
    }

    /// Called after each probe, which shows whether failed requests have the apiserver as their
    /// cause. Each cause gets one warning, or none while the apiserver is restarted on purpose.
    pub fn log_api_trouble(&self, is_expected: bool) {
        let Board { problems, logged } = &mut *crate::base::lock(&self.0);
        for (topic, problem) in problems.iter() {
            let is_explained = problems.values().any(|other| problem.follows_from(other));
            if !topic.is_about_the_api() || is_explained {
                continue;
            }
            let (last, has_warned) = logged.entry(*topic).or_default();
            let (topic, text) = (topic.name(), &problem.detail);
            if !is_expected && !*has_warned {
                tracing::warn!(topic, "{text}");
                *has_warned = true;
            } else if last != text {
                tracing::info!(topic, "{text}");
            }
            last.clone_from(text);
        }
    }

    /// By the name of their topic.
    pub fn problems(&self) -> BTreeMap<String, Problem> {
        let board = crate::base::lock(&self.0);
        (board.problems.iter())
            .map(|(topic, problem)| (topic.name().into(), problem.clone()))
            .collect()
    }
}
