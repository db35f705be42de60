//! Posts Events about the member's Node, or its Pod when it has no Node.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::agent::apiservers::Apiservers;
use crate::agent::handle::DecisionHandle;
use crate::agent::handle::yield_to_checks;
use crate::api::events::{Event, Reporter, Severity};
use crate::api::{Connection, first_answer};
use crate::config::Config;
use crate::service::Notices;
use crate::service::Topic;

const QUEUE: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// An Event about an outage can only be posted after it.
const WORTH_POSTING_FOR: Duration = Duration::from_mins(10);

pub struct EventPoster {
    pub config: Arc<Config>,
    pub api: Apiservers,
    pub decision: DecisionHandle,
    pub notices: Arc<Notices>,
}

/// Each Event is queued with a monotonic time, since the wall clock can jump.
#[derive(Clone)]
pub struct Events(mpsc::Sender<(Event, Instant)>);

impl Events {
    /// The queue, and the task that empties it.
    pub fn new(poster: EventPoster) -> (Self, impl Future<Output = ()>) {
        let (queue, mut events) = mpsc::channel::<(Event, Instant)>(QUEUE);
        let task = async move {
            while let Some((event, queued)) = events.recv().await {
                yield_to_checks().await;
                while let Err(problem) = post(&poster, &event).await {
                    let has_credential = poster.api.credentials.objects().is_complete();
                    let detail = format!("cannot post Events: {problem}");
                    let notice = Topic::Events.failed_request(detail, has_credential);
                    poster.notices.set_problem(Topic::Events, Some(notice));
                    sleep(RETRY).await;
                    if queued.elapsed() > WORTH_POSTING_FOR {
                        break;
                    }
                }
            }
        };
        (Self(queue), task)
    }

    /// Never waits. With a full queue the Event is dropped; the log has it too.
    pub fn record(&self, severity: Severity, reason: &'static str, message: &str) {
        let event = Event::new(severity, reason, message);
        let _ = self.0.try_send((event, Instant::now()));
    }
}

async fn post(poster: &EventPoster, event: &Event) -> Result<(), String> {
    let credential = poster.api.credentials.objects();
    let node = credential.node_name(&poster.config);
    let about = &match (&node, &poster.config.pod) {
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
            uid: poster.decision.snapshot().pod.content.uid.clone(),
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
    first_answer(poster.api.object_targets(), &credential, TIMEOUT, create).await?;
    poster.notices.set(Topic::Events, None);
    Ok(())
}
