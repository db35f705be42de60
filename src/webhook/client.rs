//! What the webhook reads from the API, and writes to it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use kube::core::params::{GetParams, ListParams};
use kube::core::{ObjectList, Request, Resource, ResourceExt, Selector};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::timeout;

use crate::api::events::{Event, Reporter, Severity};
use crate::api::{Connection, Credentials, Failure, json_request};
use crate::config::Config;
use crate::service::{Notices, Topic};

const EVENT_TIMEOUT: Duration = Duration::from_secs(10);
const REPORTER: Reporter = Reporter {
    component: "drainward-webhook",
    host: None,
};

#[derive(Clone)]
pub struct ApiClient(Arc<Credentials>);

impl ApiClient {
    /// Fails without a credential, since every deletion would then go through.
    pub fn new(kubeconfig: Option<PathBuf>) -> Result<Self, String> {
        let credentials = Credentials::new(&Config {
            kubeconfig,
            ..Config::default()
        });
        let (credential, notices) = (credentials.own(), Notices::default());
        if credential.is_complete() && credential.remote().is_some() && credential.kubelet.is_none()
        {
            return Ok(Self(Arc::new(credentials)));
        }
        credentials.refresh(&notices);
        let problem = notices.problems().remove(Topic::Credential.name());
        let problem = problem.map(|problem| problem.detail);
        Err(problem.unwrap_or("give --kubeconfig, or run in a Pod with a service account".into()))
    }

    /// Reloads the credential if it has changed. It blocks, so do not call it from an async task.
    pub fn refresh(&self, notices: &Notices) {
        self.0.refresh(notices);
    }

    /// One review's requests share a connection.
    pub async fn connect(&self) -> Result<ApiSession, Failure> {
        let credential = self.0.own();
        let unnamed = || Failure::Broken("the credential names no apiserver".into());
        let target = credential.remote().ok_or_else(unnamed)?;
        Connection::open(&target, &credential).await.map(ApiSession)
    }

    /// Posts a warning Event about the Pod, since nobody reads the denial that a controller gets.
    /// It is posted once for each Pod and reason, however often the deletion is retried.
    pub fn warn(&self, pod: &Pod, reason: &'static str, message: &str) {
        let uid = pod.uid().unwrap_or_default();
        let name = format!("drainward.{uid}.{}", reason.to_lowercase());
        let event = Event::new(Severity::Warning, reason, message).named(name);
        let (client, about) = (self.clone(), pod.object_ref(&()));
        tokio::spawn(async move {
            let send = |request| async { client.connect().await?.0.json(request).await };
            let posted = timeout(EVENT_TIMEOUT, event.post(&about, REPORTER, send)).await;
            if let Err(failure) = posted.unwrap_or(Err(Failure::TimedOut)) {
                tracing::warn!("cannot post the Event {reason}: {failure}");
            }
        });
    }
}

pub struct ApiSession(Connection);

impl ApiSession {
    /// `None` if there is no such object.
    pub async fn get<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &mut self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<K>, Failure> {
        let request = Request::new(K::url_path(&(), namespace)).get(name, &GetParams::default());
        match self.0.json(request).await {
            Err(Failure::Status(StatusCode::NOT_FOUND, _)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    pub async fn list<K>(&mut self, namespace: &str, labels: &Selector) -> Result<Vec<K>, Failure>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Clone,
    {
        let request = Request::new(K::url_path(&(), Some(namespace)));
        // Small pages, since an answer's size is limited.
        let mut page = ListParams::default().labels_from(labels).limit(100);
        let mut all = Vec::new();
        loop {
            let list: ObjectList<K> = self.0.json(request.list(&page)).await?;
            all.extend(list.items);
            match list.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => page = page.continue_token(&token),
                None => return Ok(all),
            }
        }
    }

    pub async fn patch(&mut self, pod: &Pod, patch: &Value) -> Result<(), Failure> {
        let pods = Pod::url_path(&(), pod.metadata.namespace.as_deref());
        let request = json_request(&Method::PATCH, &format!("{pods}/{}", pod.name_any()), patch);
        self.0.json::<IgnoredAny>(request).await.map(drop)
    }
}
