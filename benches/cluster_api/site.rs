//! The Cluster `lab`, as its operator sees and changes it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::lab::cluster_api::{self, CONTROL_PLANE_LABEL, CORE, INFRASTRUCTURE, Management, note};
use crate::lab::{Api, Host, Targets, program, run, wait_for};
use crate::timeline::Timeline;

pub const CONDITION: &str = "DrainwardProtected";
const CONTROL_PLANE: &str =
    "/apis/controlplane.cluster.x-k8s.io/v1beta2/namespaces/default/kubeadmcontrolplanes/lab";
const POLL: Duration = Duration::from_millis(500);
const STEP_LIMIT: Duration = Duration::from_mins(4);
const ROLLOUT_LIMIT: Duration = Duration::from_mins(20);

pub struct Site {
    pub case: String,
    pub folder: PathBuf,
    pub client: Host,
    pub management: Management,
    pub timeline: Timeline,
    workload: OnceLock<(PathBuf, Api)>,
}

impl Site {
    /// Runs one case, and exits with 1 if that misses a target.
    pub fn run(name: &str, folder: &Path, case: fn(&Self, &Targets)) {
        let client = Host::add(102);
        let site = Self {
            case: name.to_owned(),
            folder: folder.to_owned(),
            management: Management::of(folder, &client),
            client,
            timeline: Timeline::default(),
            workload: OnceLock::new(),
        };
        let targets = thread::scope(|scope| {
            let running = Arc::new(());
            for look in [Timeline::look_at_management, Timeline::look_at_service] {
                let (site, running) = (&site, Arc::downgrade(&running));
                scope.spawn(move || {
                    while running.strong_count() > 0 {
                        look(&site.timeline, site);
                        sleep(POLL);
                    }
                });
            }
            let targets = Targets::default();
            case(&site, &targets);
            targets
        });
        // The host must go before the exit, since the next case adds it again.
        drop(site);
        targets.conclude();
    }

    /// Returns how long it took.
    #[track_caller]
    pub fn wait(what: &str, holds: impl FnMut() -> bool) -> Duration {
        wait_within(what, STEP_LIMIT, holds)
    }

    pub fn cluster(&self) -> Option<Value> {
        self.management.api.find(&format!("{CORE}/clusters/lab"))
    }

    pub fn patch_cluster(&self, patch: &Value) {
        (self.management.api).patch(&format!("{CORE}/clusters/lab"), patch);
    }

    pub fn protection(&self) -> Option<Value> {
        condition(&self.cluster()?, CONDITION).cloned()
    }

    pub fn control_plane(&self) -> Value {
        self.management.api.get(CONTROL_PLANE)
    }

    pub fn change_control_plane(&self, spec: &Value) {
        (self.management.api).patch(CONTROL_PLANE, &json!({"spec": spec}));
    }

    /// The control plane's Machines.
    pub fn members(&self) -> Vec<Value> {
        (self.management).list(&format!(
            "{CORE}/machines?labelSelector={CONTROL_PLANE_LABEL}"
        ))
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.members().iter().map(name).collect()
    }

    /// The `LabMachine`s, which have the names of their Machines.
    pub fn servers(&self) -> Vec<Value> {
        (self.management).list(&format!("{INFRASTRUCTURE}/labmachines"))
    }

    /// The members that HAProxy lists as up.
    pub fn pool(&self) -> Vec<String> {
        let cluster = (self.management.api).find(&format!("{INFRASTRUCTURE}/labclusters/lab"));
        let pool = cluster.unwrap_or_default()["status"]["pool"].take();
        serde_json::from_value(pool).unwrap_or_default()
    }

    pub fn create(&self, yaml: &str) {
        // The management cluster has no garbage collector.
        let earlier = "--selector=cluster.x-k8s.io/cluster-name=lab";
        let kinds = "secrets,configmaps,machinehealthchecks";
        run(self.management.kubectl().args(["delete", kinds, earlier]));
        self.management.apply(yaml);
    }

    /// Creates or scales the cluster, and waits until it is at rest.
    pub fn have_replicas(&self, replicas: usize) {
        match self.cluster() {
            Some(_) => self.change_control_plane(&json!({"replicas": replicas})),
            None => self.create(&cluster_api::cluster(replicas)),
        }
        self.wait_until_replaced(&BTreeSet::new(), || {});
    }

    /// Waits until these Machines are gone, and every replica is ready and in the pool.
    pub fn wait_until_replaced(&self, old: &BTreeSet<String>, mut meanwhile: impl FnMut()) {
        let took = wait_within("the control plane to settle", ROLLOUT_LIMIT, || {
            meanwhile();
            let (plane, names) = (self.control_plane(), self.names());
            let worker = self.management.api.get(&format!("{CORE}/machines/worker"));
            let counts = ["readyReplicas", "upToDateReplicas"].map(|key| &plane["status"][key]);
            plane["spec"]["replicas"] == names.len()
                && plane["status"]["observedGeneration"] == plane["metadata"]["generation"]
                && counts.iter().all(|count| **count == names.len())
                && names.is_disjoint(old)
                && names == self.pool().into_iter().collect()
                && condition(&worker, "Ready").is_some_and(|ready| ready["status"] == "True")
        });
        note(format_args!(
            "the control plane is at rest, after {took:.0?}"
        ));
        self.workload.get_or_init(|| {
            let kubeconfig = self.management.workload_kubeconfig();
            let api = Management::client(&kubeconfig, &self.client);
            (kubeconfig, api)
        });
    }

    pub fn workload_kubeconfig(&self) -> &Path {
        &self.workload.get().unwrap().0
    }

    /// It opens a connection through the balancer for each request.
    pub fn workload(&self) -> &Api {
        &self.workload.get().unwrap().1
    }

    pub fn try_workload(&self, path: &str) -> Option<Value> {
        let (code, body) = (self
            .workload
            .get()?
            .1
            .try_request("GET", path, &Value::Null))
        .ok()?;
        (code == 200).then(|| serde_json::from_str(&body).unwrap())
    }

    /// For the workload cluster.
    pub fn kubectl(&self) -> Command {
        let mut command = program("kubectl");
        command.arg("--kubeconfig").arg(self.workload_kubeconfig());
        command.arg("--cache-dir=/run/kubectl");
        command
    }

    /// The container of each apiserver, which changes when that restarts.
    pub fn apiservers(&self) -> BTreeSet<String> {
        let pods = (self.workload()).get("/api/v1/pods?labelSelector=component=kube-apiserver");
        let container =
            |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].to_string();
        items(&pods["items"]).iter().map(container).collect()
    }
}

#[track_caller]
fn wait_within(what: &str, limit: Duration, mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    wait_for(what, limit, || {
        let result = holds().then(|| began.elapsed());
        if result.is_none() {
            sleep(POLL);
        }
        result
    })
}

pub fn name(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap().to_owned()
}

/// A list that is missing is empty.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    (items(&object["status"]["conditions"]).iter()).find(|condition| condition["type"] == kind)
}

/// `pre-drain` or `pre-terminate`, if the Machine has a hook of drainward's.
pub fn hook(machine: &Value) -> Option<&str> {
    let mut keys = machine["metadata"]["annotations"].as_object()?.keys();
    keys.find_map(|key| key.strip_suffix(".delete.hook.machine.cluster.x-k8s.io/drainward"))
}
