//! The controller's own objects. While it manages a Cluster, it keeps a finalizer on those that
//! give it its rights. So when they are deleted, it can still remove its hooks.

use std::convert::Infallible;
use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::try_join_all;
use http::header::{CONTENT_TYPE, EXPECT};
use http::{Method, Request};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use k8s_openapi::api::rbac::v1::Subject;
use kube::client::ConfigExt;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Barrier, Notify};
use tokio::time::{sleep, timeout};
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::management::{Management, with_timeout};
use crate::api::{Failure, json_request};
use crate::base::lock;

const FINALIZER: &str = "drainward.io/hooks";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
const STRATEGIC_MERGE: &str = "application/strategic-merge-patch+json";
/// Every replica notices an uninstall within this time.
pub const POLL: Duration = Duration::from_secs(2);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Installation {
    deployment: String,
    /// The `ServiceAccount`, the `ClusterRole` and its binding.
    rights: [String; 3],
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    /// Whether the leader wants the finalizers. `None` on a standby.
    wanted: Option<bool>,
    /// What was last done about that.
    done: Option<bool>,
}

#[derive(Deserialize)]
struct Found {
    metadata: ObjectMeta,
    #[serde(default)]
    subjects: Vec<Subject>,
}

impl Found {
    fn is_guarded(&self) -> bool {
        (self.metadata.finalizers.iter().flatten()).any(|one| one == FINALIZER)
    }
}

async fn send(
    management: &Management,
    method: &Method,
    path: &str,
    body: &Value,
) -> Result<Found, Failure> {
    let request = json_request(method, path, body).map(|mut request| {
        if method == Method::PATCH {
            let kind = http::HeaderValue::from_static(STRATEGIC_MERGE);
            request.headers_mut().insert(CONTENT_TYPE, kind);
        }
        request
    });
    let request = request.map_err(|error| Failure::broken(&error))?;
    with_timeout(management.client.request(request)).await
}

/// `None` if the object is absent, or this user has no right to it.
async fn get(management: &Management, path: &str) -> Result<Option<Found>, Failure> {
    match send(management, &Method::GET, path, &Value::Null).await {
        Err(failure) if failure.has_status(404) || failure.has_status(403) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The namespace of the controller of this name, as its `ClusterRoleBinding` gives it.
pub async fn find_namespace(
    management: &Management,
    name: &str,
) -> Result<Option<String>, Failure> {
    let binding = get(management, &format!("{RBAC}/clusterrolebindings/{name}")).await?;
    let mut subjects = binding.into_iter().flat_map(|found| found.subjects);
    Ok(subjects
        .find(|one| one.name == name)
        .and_then(|one| one.namespace))
}

impl Installation {
    /// The objects all have the name of the Lease.
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            deployment: format!("/apis/apps/v1/namespaces/{namespace}/deployments/{name}"),
            rights: [
                format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"),
                format!("{RBAC}/clusterroles/{name}"),
                format!("{RBAC}/clusterrolebindings/{name}"),
            ],
            state: Mutex::default(),
        }
    }

    /// Says whether the finalizers are needed. Returns whether that has been seen to.
    pub fn guard(&self, is_needed: bool) -> bool {
        let mut state = lock(&self.state);
        state.wanted = Some(is_needed);
        state.done == state.wanted
    }

    pub fn stand_by(&self) {
        let mut state = lock(&self.state);
        (state.wanted, state.done) = (None, None);
    }

    /// Keeps the finalizers as they are wanted, and returns once the controller is being uninstalled.
    pub async fn until_deleted(&self, management: &Management) {
        let mut logged = None;
        loop {
            let step = async {
                Ok(self.is_deleted(management).await? || {
                    self.keep_finalizers(management).await?;
                    false
                })
            };
            let outcome: Result<bool, Failure> = step.await;
            match &outcome {
                Ok(true) => return,
                Err(failure) if logged.as_ref() != Some(failure) => {
                    let problem = format!("cannot keep the controller's own objects: {failure}");
                    tracing::warn!(problem, "a request failed");
                }
                _ => {}
            }
            logged = outcome.err();
            sleep(POLL).await;
        }
    }

    /// With no finalizer there is nothing to remove, and no right left to do it with.
    pub async fn is_deleted(&self, management: &Management) -> Result<bool, Failure> {
        let is_deleting = |found: &Found| found.metadata.deletion_timestamp.is_some();
        match get(management, &self.rights[0])
            .await?
            .filter(Found::is_guarded)
        {
            None => return Ok(false),
            Some(account) if is_deleting(&account) => return Ok(true),
            Some(_) => {}
        }
        // Only a 404 will do: an apiserver that is starting refuses what it will allow.
        match send(management, &Method::GET, &self.deployment, &Value::Null).await {
            Err(failure) if failure.has_status(404) => Ok(true),
            found => found.map(|found| is_deleting(&found)),
        }
    }

    async fn keep_finalizers(&self, management: &Management) -> Result<(), Failure> {
        let State { wanted, done } = *lock(&self.state);
        let wanted = wanted.filter(|_| wanted != done);
        let Some(wanted) = wanted else {
            return Ok(());
        };
        if !wanted {
            self.release(management).await?;
        } else if get(management, &self.deployment).await?.is_some() {
            let found = try_join_all(self.rights.iter().map(|path| get(management, path))).await?;
            // With only some of them, it could not take its finalizers off again.
            let found: Option<Vec<_>> = found.into_iter().collect();
            let all = self.rights.iter().zip(found.unwrap_or_default());
            for (path, _) in all.filter(|(_, found)| !found.is_guarded()) {
                let patch = json!({"metadata": {"finalizers": [FINALIZER]}});
                send(management, &Method::PATCH, path, &patch).await?;
            }
        }
        lock(&self.state).done = Some(wanted);
        Ok(())
    }

    /// Tells every replica to stop adding hooks.
    pub async fn delete_deployment(&self, management: &Management) -> Result<(), Failure> {
        match send(management, &Method::DELETE, &self.deployment, &Value::Null).await {
            Err(failure) if !failure.has_status(404) => Err(failure),
            _ => Ok(()),
        }
    }

    /// Takes the finalizers off.
    pub async fn release(&self, management: &Management) -> Result<(), Failure> {
        let mut guarded = Vec::new();
        for path in &self.rights {
            if (get(management, path).await?).is_some_and(|found| found.is_guarded()) {
                guarded.push(path.as_str());
            }
        }
        let patch = json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}});
        let patched = timeout(
            RELEASE_TIMEOUT,
            patch_together(&management.config, &guarded, &patch),
        );
        patched
            .await?
            .map_err(|error| Failure::broken(&*error as &dyn Error))
    }
}

/// Each of these patches can delete an object without which the others would be refused. So none
/// sends its body until the apiserver has authorised them all, which it shows by `100 Continue`.
async fn patch_together(
    config: &kube::Config,
    paths: &[&str],
    patch: &Value,
) -> Result<(), BoxError> {
    let client = Client::builder(TokioExecutor::new()).build(config.rustls_https_connector()?);
    let client = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(client);
    let all_authorised = Arc::new(Barrier::new(paths.len()));
    let requests = paths.iter().map(async |path| {
        let (authorised, all) = (Arc::new(Notify::new()), all_authorised.clone());
        let (signal, bytes) = (authorised.clone(), Bytes::from(patch.to_string()));
        let body = futures_util::stream::once(async move {
            authorised.notified().await;
            all.wait().await;
            Ok::<_, Infallible>(Frame::data(bytes))
        });
        let request = Request::patch(*path).header(CONTENT_TYPE, STRATEGIC_MERGE);
        let request = request.header(EXPECT, "100-continue");
        let mut request = request.body(StreamBody::new(Box::pin(body)))?;
        hyper::ext::on_informational(&mut request, move |_| signal.notify_one());
        match client.clone().oneshot(request).await?.status() {
            status if status.is_success() || status == 404 => Ok(()),
            status => Err(BoxError::from(format!("{path}: {status}"))),
        }
    });
    try_join_all(requests).await.map(drop)
}
