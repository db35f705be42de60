//! One connection to a workload cluster, for one visit. Each request has a timeout.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use kube::core::Request;
use kube::core::params::ListParams;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::api::object::path;
use crate::api::{Connection, Failure, json_request};
use crate::controller::kubeconfig::WorkloadAccess;
use crate::protocol::holder::OWNER;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Workload(Connection);

/// Unlike k8s-openapi's list, this refuses an answer that has no `items`.
#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

fn unless_absent<T>(outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.has_status(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Workload {
    pub async fn open(access: &WorkloadAccess) -> Result<Self, Failure> {
        let open = Connection::open(&access.target, &access.credential);
        timeout(CONNECT_TIMEOUT, open).await?.map(Self)
    }

    pub async fn find<T: DeserializeOwned>(&mut self, path: &str) -> Result<Option<T>, Failure> {
        unless_absent(timeout(REQUEST_TIMEOUT, self.0.get(path)).await?)
    }

    pub async fn list<T: DeserializeOwned>(
        &mut self,
        collection: &str,
        params: &ListParams,
    ) -> Result<Vec<T>, Failure> {
        let request = Request::new(collection).list(params);
        let list: List<T> = timeout(REQUEST_TIMEOUT, self.0.json(request)).await??;
        Ok(list.items)
    }

    /// Creates or updates it, by server-side apply.
    pub async fn apply(&mut self, object: &Value) -> Result<(), Failure> {
        let path = format!("{}?fieldManager={OWNER}&force=true", path(object));
        let request = json_request(&Method::PATCH, &path, object).map(|mut request| {
            let kind = HeaderValue::from_static("application/apply-patch+yaml");
            request.headers_mut().insert(CONTENT_TYPE, kind);
            request
        });
        (timeout(REQUEST_TIMEOUT, self.0.json::<IgnoredAny>(request)).await?).map(drop)
    }

    /// An object that has gone is no error.
    pub async fn merge(&mut self, path: &str, change: &Value) -> Result<(), Failure> {
        self.change(&Method::PATCH, path, change).await
    }

    pub async fn delete(&mut self, path: &str) -> Result<(), Failure> {
        let options = json!({"propagationPolicy": "Background"});
        self.change(&Method::DELETE, path, &options).await
    }

    async fn change(&mut self, method: &Method, path: &str, body: &Value) -> Result<(), Failure> {
        let request = self.0.json::<IgnoredAny>(json_request(method, path, body));
        unless_absent(timeout(REQUEST_TIMEOUT, request).await?).map(drop)
    }
}
