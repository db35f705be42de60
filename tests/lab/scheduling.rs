//! How long a new `ReplicaSet` waits for its Pod to be made and bound. That takes both leaders.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster_api::{Management, note};
use crate::{Api, Host};

const REPLICA_SETS: &str = "/apis/apps/v1/namespaces/default/replicasets";
const PAUSE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(250);
/// A longer wait is worth a line in the timeline.
const NOTABLE: Duration = Duration::from_secs(3);

/// Makes one `ReplicaSet` after another until it is finished or dropped.
pub struct Scheduling {
    running: Arc<()>,
    probe: thread::JoinHandle<Duration>,
}

impl Scheduling {
    pub fn start(client: &Host, kubeconfig: &Path) -> Self {
        let (api, running) = (Management::client(kubeconfig, client), Arc::new(()));
        let is_running = Arc::downgrade(&running);
        let probe = thread::spawn(move || longest_wait(&api, || is_running.strong_count() > 0));
        Self { running, probe }
    }

    /// Returns the longest wait.
    pub fn finish(self) -> Duration {
        drop(self.running);
        self.probe.join().unwrap()
    }
}

fn longest_wait(api: &Api, goes_on: impl Fn() -> bool) -> Duration {
    let ask = |method, path: &str, body: &Value| -> Option<Value> {
        let (code, body) = api.try_request(method, path, body).ok()?;
        (code < 300).then(|| serde_json::from_str(&body).unwrap())
    };
    let mut longest = Duration::ZERO;
    while goes_on() {
        sleep(PAUSE);
        let name = format!("probe-{}", Timestamp::now().as_millisecond());
        if ask("POST", REPLICA_SETS, &replica_set(&name)).is_none() {
            continue;
        }
        let pods = format!("/api/v1/namespaces/default/pods?labelSelector=probe={name}");
        let is_bound = |pod: &Value| pod["spec"]["nodeName"].is_string();
        let has_pod = |pods: Value| pods["items"].as_array().unwrap().iter().any(is_bound);
        let began = Instant::now();
        sleep(POLL);
        while goes_on() && !ask("GET", &pods, &Value::Null).is_some_and(has_pod) {
            sleep(POLL);
        }
        let waited = began.elapsed();
        if waited > NOTABLE {
            note(format_args!("a ReplicaSet waited {waited:.1?} for its Pod"));
        }
        longest = longest.max(waited);
        ask("DELETE", &format!("{REPLICA_SETS}/{name}"), &Value::Null);
    }
    longest
}

/// Its Pod waits for a Secret that does not exist, so the worker starts no container.
fn replica_set(name: &str) -> Value {
    let mounts = json!([{"name": "missing", "mountPath": "/missing"}]);
    let pod = json!({
        "containers": [{"name": "main", "image": "lab.local/pause:1", "volumeMounts": mounts}],
        "volumes": [{"name": "missing", "secret": {"secretName": "missing"}}],
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 0,
    });
    let labels = json!({"probe": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    json!({"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}
