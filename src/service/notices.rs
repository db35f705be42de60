//! Notices: what the agent cannot see or do at present.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::protocol::notice::{cause, needs_the_api};

/// The most characters in one notice. Some quote paths from a file.
const LIMIT: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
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
}

#[derive(Default)]
pub struct Notices(Mutex<Board>);

#[derive(Default)]
struct Board {
    texts: BTreeMap<String, String>,
    /// For each topic, the text that was last logged, and whether there has been a warning.
    logged: BTreeMap<String, (String, bool)>,
}

impl Notices {
    /// Raises or clears a topic's notice. Only a change is logged, and one about the API only by
    /// [`Self::log_api_trouble`].
    pub fn set(&self, topic: Topic, notice: Option<String>) {
        let (topic, mut board) = (topic.name(), crate::base::lock(&self.0));
        let Some(notice) = notice.map(|text| crate::base::text::cut(&text, LIMIT)) else {
            board.texts.remove(topic);
            if board.logged.remove(topic).is_some() {
                tracing::info!(topic, "notice cleared");
            }
            return;
        };
        if !is_about_the_api(topic) && board.texts.get(topic) != Some(&notice) {
            tracing::warn!(topic, "{notice}");
            board.logged.insert(topic.into(), (notice.clone(), true));
        }
        board.texts.insert(topic.into(), notice);
    }

    /// Called after each probe, which shows whether failed requests have the apiserver as their
    /// cause. Each cause gets one warning, or none while the apiserver is restarted on purpose.
    pub fn log_api_trouble(&self, is_expected: bool) {
        let Board { texts, logged } = &mut *crate::base::lock(&self.0);
        for (topic, text) in texts.iter() {
            if !is_about_the_api(topic) || cause(texts, topic).is_some() {
                continue;
            }
            let (last, has_warned) = logged.entry(topic.clone()).or_default();
            if !is_expected && !*has_warned {
                tracing::warn!(topic, "{text}");
                *has_warned = true;
            } else if last != text {
                tracing::info!(topic, "{text}");
            }
            last.clone_from(text);
        }
    }

    pub fn all(&self) -> BTreeMap<String, String> {
        crate::base::lock(&self.0).texts.clone()
    }
}

fn is_about_the_api(topic: &str) -> bool {
    topic == Topic::Readiness.name() || needs_the_api(topic)
}
