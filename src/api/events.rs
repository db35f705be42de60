//! Kubernetes Events, for the agent, the controller and the webhook. Each program has its own
//! connection and decides when to retry.

use http::{Method, StatusCode};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use serde::de::IgnoredAny;
use serde_json::json;

use super::Failure;
use super::connection::{Built, json_request};

/// The most characters in a message.
const MESSAGE_LIMIT: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

/// The program that reports an Event.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Reporter<'a> {
    pub component: &'static str,
    pub host: Option<&'a str>,
}

pub struct Event {
    severity: Severity,
    reason: &'static str,
    message: String,
    at: Timestamp,
    name: Option<String>,
}

impl Event {
    /// An Event that happens now.
    pub fn new(severity: Severity, reason: &'static str, message: &str) -> Self {
        Self {
            severity,
            reason,
            message: message.chars().take(MESSAGE_LIMIT).collect(),
            at: Timestamp::now(),
            name: None,
        }
    }

    /// Of all Events with this name, the API stores only the first.
    pub fn named(self, name: String) -> Self {
        let name = Some(name);
        Self { name, ..self }
    }

    /// Posts it through `send`. A retry is safe: the Event has the same name each time, so a
    /// conflict means that it is stored already.
    pub async fn post<F: Future<Output = Result<IgnoredAny, Failure>>>(
        &self,
        about: &ObjectReference,
        reporter: Reporter<'_>,
        send: impl FnOnce(Built) -> F,
    ) -> Result<(), Failure> {
        let name = self.name.clone().unwrap_or_else(|| {
            // A name has at most 253 characters, and no dot may follow a dot or a hyphen.
            let object = format!("{:.200}", about.name.as_deref().unwrap_or_default());
            let object = object.trim_end_matches(['.', '-']);
            format!("{object}.{:x}", self.at.as_nanosecond())
        });
        let at = format!("{:.0}", self.at);
        let body = json!({
            "metadata": {"name": name},
            "involvedObject": about,
            "type": self.severity,
            "reason": self.reason,
            "message": self.message,
            "source": reporter,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        });
        // Events about an object with no namespace, such as a Node, go in `default`.
        let namespace = about.namespace.as_deref().unwrap_or("default");
        let events = format!("/api/v1/namespaces/{namespace}/events");
        match send(json_request(&Method::POST, &events, &body)).await {
            Ok(_) | Err(Failure::Status(StatusCode::CONFLICT, _)) => Ok(()),
            Err(failure) => Err(failure),
        }
    }
}
