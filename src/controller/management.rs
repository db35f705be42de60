//! Requests to the management cluster. Each has a timeout, and callers do the retrying.

use std::fmt::Debug;
use std::path::Path;
use std::time::Duration;

use http::HeaderValue;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::decision::ClusterState;
use super::machine::{GROUP, Machine, PRE_DRAIN, PRE_TERMINATE, VERSIONS, Version};
use crate::api::events::{Event, Reporter};
use crate::api::{Failure, USER_AGENT, kubectl};
use crate::base::text::{one_line, root_cause};
use crate::config::Name;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Ends a list that hangs, since kube's watcher has no timeout for that. A watch is shorter.
const READ_TIMEOUT: Duration = Duration::from_mins(1);

const REPORTER: Reporter = Reporter {
    component: "drainward-controller",
    host: None,
};
/// The seconds to wait before each attempt to post an Event.
const EVENT_BACKOFF: [u64; 5] = [0, 1, 2, 4, 8];

pub struct Management {
    pub client: Client,
    pub config: Config,
    pub namespace: Option<Name>,
}

pub fn is_in_a_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

/// Runs a request with the usual timeout, and makes its error safe to log.
pub async fn with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    let answer = tokio::time::timeout(TIMEOUT, request).await?;
    answer.map_err(|error| explain(&error))
}

pub fn explain(error: &kube::Error) -> Failure {
    match error {
        kube::Error::Api(status) => Failure::Status(
            status.code.try_into().unwrap_or_default(),
            one_line(&status.message),
        ),
        // The parser's message may quote the answer, which may be a Secret.
        kube::Error::SerdeError(_) => {
            Failure::Broken("the answer is not what was asked for".into())
        }
        other => Failure::broken(other),
    }
}

/// The annotations of a merge patch that removes our hooks, and nobody else's.
pub fn without_hooks() -> Value {
    json!({PRE_DRAIN: null, PRE_TERMINATE: null})
}

/// The objects that are `wanted`, read a page at a time.
pub async fn list<K>(objects: &Api<K>, wanted: impl Fn(&K) -> bool) -> Result<Vec<K>, Failure>
where
    K: Clone + DeserializeOwned + Debug,
{
    let (mut found, mut params) = (Vec::new(), ListParams::default().limit(250));
    loop {
        let page = with_timeout(objects.list(&params)).await?;
        found.extend(page.items.into_iter().filter(&wanted));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

fn unusable(why: &str) -> String {
    format!("no credential for the management cluster: {why}; give --kubeconfig a good one")
}

impl Management {
    pub async fn connect(path: Option<&Path>, namespace: Option<Name>) -> Result<Self, String> {
        let config = if path.is_none() && kubectl::listed().is_empty() && is_in_a_pod() {
            Config::incluster().map_err(|error| error.to_string())
        } else {
            kubectl::configure(path, None).await
        };
        Self::new(config.map_err(|why| unusable(&why))?, namespace)
    }

    pub fn new(mut config: Config, namespace: Option<Name>) -> Result<Self, String> {
        config.default_retry = false;
        config.proxy_url = None;
        (config.read_timeout, config.reset_reader_on_write) = (Some(READ_TIMEOUT), true);
        config.connect_timeout = Some(TIMEOUT);
        let agent = HeaderValue::from_static(USER_AGENT);
        config.headers.push((http::header::USER_AGENT, agent));
        let client = Client::try_from(config.clone());
        Ok(Self {
            client: client.map_err(|error| unusable(&root_cause(&error)))?,
            config,
            namespace,
        })
    }

    /// The objects of a kind in `--namespace`, or in all namespaces.
    pub fn all<K: Resource<Scope = DynamicResourceScope>>(&self, kind: &K::DynamicType) -> Api<K> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace.0, kind),
            None => Api::all_with(self.client.clone(), kind),
        }
    }

    /// The newest version in which Machines are served, if any.
    pub async fn version(&self) -> Result<Option<Version>, Failure> {
        for version in VERSIONS {
            let machines = self.all::<Machine>(&version);
            match with_timeout(machines.list(&ListParams::default().limit(1))).await {
                Err(failure) if failure.has_status(404) => {}
                other => return other.map(|_| Some(version)),
            }
        }
        Ok(None)
    }

    /// Never cached, so that a pause which came before the deletion cannot be missed.
    pub async fn cluster(
        &self,
        version: Version,
        machine: &Machine,
    ) -> Result<ClusterState, Failure> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, version, "Cluster"));
        let client = self.client.clone();
        let clusters = Api::<DynamicObject>::namespaced_with(client, machine.namespace(), &kind);
        // A version that is no longer served is 404 too, but that answer names no object.
        let gone = format!("\"{}\" not found", machine.cluster);
        match with_timeout(clusters.get(&machine.cluster)).await {
            Ok(cluster) if cluster.data["spec"]["paused"] == true => Ok(ClusterState::Paused),
            Ok(cluster) if cluster.metadata.deletion_timestamp.is_some() => {
                Ok(ClusterState::Deleting)
            }
            Ok(_) => Ok(ClusterState::Active),
            Err(Failure::Status(_, message)) if message.ends_with(&gone) => {
                Ok(ClusterState::Deleting)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Posts an Event on a Machine. Unlike the other requests, it retries.
    pub async fn post(
        &self,
        version: Version,
        machine: &Machine,
        event: &Event,
    ) -> Result<(), Failure> {
        let send = |request: Result<_, _>| {
            let request = request.map_err(kube::Error::BuildRequest);
            with_timeout(async { self.client.request(request?).await })
        };
        let about = machine.object_ref(&version);
        let mut result = Ok(());
        for seconds in EVENT_BACKOFF {
            tokio::time::sleep(Duration::from_secs(seconds)).await;
            result = event.post(&about, REPORTER, send).await;
            // A namespace that is being deleted answers 403, and will never accept the Event.
            if (result.as_ref().err()).is_none_or(|failure| failure.has_status(403)) {
                break;
            }
        }
        result
    }

    /// Fails with a conflict if the Machine has changed, so that no decision acts on stale data.
    pub async fn annotate(
        &self,
        version: Version,
        machine: &Machine,
        annotations: Value,
    ) -> Result<Machine, Failure> {
        let patch = json!({"metadata": {
            "resourceVersion": machine.metadata.resource_version,
            "annotations": annotations,
        }});
        self.patch(&version, machine, &patch).await
    }

    pub async fn patch<K>(
        &self,
        kind: &K::DynamicType,
        object: &K,
        patch: &Value,
    ) -> Result<K, Failure>
    where
        K: Resource<Scope = DynamicResourceScope> + Clone + DeserializeOwned + Debug,
    {
        let namespace = object.meta().namespace.as_deref().unwrap_or_default();
        let name = object.meta().name.as_deref().unwrap_or_default();
        let objects = Api::namespaced_with(self.client.clone(), namespace, kind);
        with_timeout(objects.patch(name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}
