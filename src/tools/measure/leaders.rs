//! Times the controller-manager and the scheduler by their work, since a leader can renew its Lease
//! and do none.
//!
//! A `ReplicaSet` asks for one Pod that fits no Node, so nothing ever runs. The Pod is deleted again
//! and again, and each time the one has to replace it, and the other to turn it down.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::client::{Call, Client};
use super::load::{LABEL, Load};
use crate::api::Failure;

const PAUSE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(250);
/// Short, so that a dead apiserver is not blamed on the leaders.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A cluster that takes longer over the first Pod lacks one of the two, or admits no such Pod.
const FIRST_POD: Duration = Duration::from_secs(15);

pub struct Leaders<'a> {
    load: &'a Load,
    may_exist: bool,
    /// `None` until a first Pod has been turned down.
    longest: Option<Duration>,
    waiting_since: Option<Instant>,
}

impl<'a> Leaders<'a> {
    pub fn new(load: &'a Load) -> Self {
        Self {
            load,
            may_exist: false,
            longest: None,
            waiting_since: None,
        }
    }

    /// The longest wait for a Pod, also one that has not ended.
    pub fn longest_wait(&self) -> Option<Duration> {
        (self.longest).max(self.waiting_since.map(|since| since.elapsed()))
    }

    /// Returns only if they cannot be timed, with the reason.
    pub async fn follow(&mut self) -> String {
        let create = self.call(Method::POST, "replicasets", self.replica_set());
        self.may_exist = true;
        if let Err(failure) = self.load.client().fetch(&create, &mut 0).await {
            self.may_exist = failure == Failure::TimedOut;
            return format!("cannot create a ReplicaSet: {failure}");
        }
        let Ok(mut pod) = timeout(FIRST_POD, self.next_pod(None)).await else {
            return "no Pod was made and judged within 15 s".into();
        };
        self.longest = Some(Duration::ZERO);
        loop {
            sleep(PAUSE).await;
            self.waiting_since = Some(Instant::now());
            pod = self.next_pod(Some(pod)).await;
            (self.longest, self.waiting_since) = (self.longest_wait(), None);
        }
    }

    /// Deletes the `old` Pod, and returns the name of another that the scheduler has judged.
    async fn next_pod(&self, old: Option<String>) -> String {
        let mut client = self.load.client();
        loop {
            match timeout(TIMEOUT, self.poll(&client, old.as_deref())).await {
                Ok(Ok(Some(name))) => return name,
                Ok(Ok(None)) => {}
                _ => client = self.load.client(),
            }
            sleep(POLL).await;
        }
    }

    async fn poll(&self, client: &Client, old: Option<&str>) -> Result<Option<String>, Failure> {
        let list = self.call(Method::GET, &self.own("pods"), Value::Null);
        let list: Value = serde_json::from_slice(&client.fetch(&list, &mut 0).await?)
            .map_err(|error| Failure::broken(&error))?;
        for pod in list["items"].as_array().into_iter().flatten() {
            let name = pod["metadata"]["name"].as_str().unwrap_or_default();
            let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
            if Some(name) == old {
                let delete = self.call(Method::DELETE, &format!("pods/{name}"), Value::Null);
                client.fetch(&delete, &mut 0).await?;
            } else if conditions.any(|one| one["type"] == "PodScheduled") {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }

    /// The garbage collector deletes its Pod.
    pub async fn clean_up(&self) -> Result<(), String> {
        let delete = self.call(Method::DELETE, &self.own("replicasets"), Value::Null);
        (self
            .load
            .clean_up("replicasets", self.may_exist.then_some(delete)))
        .await
    }

    fn own(&self, kind: &str) -> String {
        format!("{kind}?labelSelector={LABEL}={}", self.load.run)
    }

    fn call(&self, method: Method, rest: &str, body: Value) -> Call {
        let group = if rest.starts_with("pods") {
            "api"
        } else {
            "apis/apps"
        };
        let path = format!("/{group}/v1/namespaces/{}/{rest}", self.load.namespace);
        Call(method, path, body)
    }

    /// Its Pod meets the restricted Pod Security Standard.
    fn replica_set(&self) -> Value {
        let labels = json!({LABEL: self.load.run});
        let pod = json!({
            "nodeSelector": labels,
            "automountServiceAccountToken": false,
            "containers": [{
                "name": "never-runs",
                "image": "localhost/never-pulled",
                "securityContext": {
                    "runAsNonRoot": true,
                    "allowPrivilegeEscalation": false,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
            }],
        });
        json!({
            "metadata": {"name": format!("drainward-measure-{}", self.load.run), "labels": labels},
            "spec": {
                "replicas": 1,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
            },
        })
    }
}
