//! Posts Events about the member's Node, or its Pod when it has no Node.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::agent::Parts;
use crate::agent::handle::yield_to_checks;
use crate::api::events::{Event, Reporter, Severity};
use crate::api::{Connection, first_answer};
use crate::service::Topic;

const QUEUE: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// An Event about an outage can only be posted after it.
const WORTH_POSTING_FOR: Duration = Duration::from_mins(10);

/// Each Event is queued with a monotonic time, since the wall clock can jump.
pub struct Events(mpsc::Sender<(Event, Instant)>);

impl Events {
    /// With the queue for [`post_all`].
    pub fn new() -> (Self, mpsc::Receiver<(Event, Instant)>) {
        let (sender, queue) = mpsc::channel(QUEUE);
        (Self(sender), queue)
    }

    /// Never waits. With a full queue the Event is dropped; the log has it too.
    pub fn record(&self, severity: Severity, reason: &'static str, message: &str) {
        let event = Event::new(severity, reason, message);
        let _ = self.0.try_send((event, Instant::now()));
    }
}

pub async fn post_all(parts: &Parts, mut queue: mpsc::Receiver<(Event, Instant)>) {
    while let Some((event, queued)) = queue.recv().await {
        yield_to_checks().await;
        while let Err(problem) = post(parts, &event).await {
            let has_credential = parts.credentials.objects().is_complete();
            let detail = format!("cannot post Events: {problem}");
            let notice = Topic::Events.failed_request(detail, has_credential);
            parts.notices.set_problem(Topic::Events, Some(notice));
            sleep(RETRY).await;
            if queued.elapsed() > WORTH_POSTING_FOR {
                break;
            }
        }
    }
}

async fn post(parts: &Parts, event: &Event) -> Result<(), String> {
    let credential = parts.credentials.objects();
    let node = credential.node_name(&parts.config);
    let about = &match (&node, &parts.config.pod) {
        (Some(name), _) => ObjectReference {
            kind: Some("Node".into()),
            name: Some(name.to_string()),
            // Kubelets put the name here, so that is what `kubectl describe node` searches for.
            uid: Some(name.to_string()),
            ..ObjectReference::default()
        },
        (None, Some(pod)) => ObjectReference {
            kind: Some("Pod".into()),
            namespace: Some(pod.namespace.to_string()),
            name: Some(pod.name.to_string()),
            uid: parts.decision.snapshot().pod.content.uid.clone(),
            ..ObjectReference::default()
        },
        (None, None) => return Err("the Node's name is unknown; set --node-name".into()),
    };
    if !credential.is_complete() {
        return Err("there is no credential yet".into());
    }
    let reporter = Reporter {
        component: "drainward",
        host: node.as_ref().map(|name| name.0.as_str()),
    };
    let create = |mut connection: Connection| {
        event.post(about, reporter, |request| async move {
            connection.json(request).await
        })
    };
    first_answer(parts.object_targets(), &credential, TIMEOUT, create).await?;
    parts.notices.set(Topic::Events, None);
    Ok(())
}
