//! Requests with the node's admin.conf.
//!
//! Each has a connection of its own, since an open one would keep a drained member busy.

use std::path::Path;
use std::time::Duration;

use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use serde_json::Value;

use super::host::ADMIN_CONF;
use crate::api::{Connection, Credential, Failure, Target, first_answer, kubectl};
use crate::base::runtime;
use crate::config::Config;

const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Admin {
    credential: Credential,
    local: Target,
}

impl Admin {
    pub fn new(config: &Config) -> Result<Self, String> {
        let (origin, kubeconfig) = kubectl::find(Some(Path::new(ADMIN_CONF)))
            .map_err(|problem| format!("{problem}; let kubeadm finish first"))?;
        Ok(Self {
            credential: Credential::from_parsed(&origin, &kubeconfig)?,
            local: Target::member(config.apiserver.clone(), config),
        })
    }

    pub fn get(&self, path: &str) -> Result<Option<Value>, String> {
        self.send(&Method::GET, path, &Value::Null)
    }

    /// `None` if the object is gone, or another writer was faster. A patch is a merge patch.
    pub fn send(&self, method: &Method, path: &str, body: &Value) -> Result<Option<Value>, String> {
        let kind = match *method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let bytes = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, kind);
        let request = request
            .body(bytes.into_bytes())
            .map_err(|error| error.to_string())?;
        let send = |mut connection: Connection| {
            let request = request.clone();
            async move {
                match connection.json(Ok(request)).await {
                    Err(Failure::Status(StatusCode::NOT_FOUND | StatusCode::CONFLICT, _)) => {
                        Ok(None)
                    }
                    answer => answer.map(Some),
                }
            }
        };
        // The local one first: through the balancer, the agent could take us for a client.
        let targets = [Some(self.local.clone()), self.credential.remote()];
        let targets = targets.into_iter().flatten().collect();
        runtime::run(first_answer(targets, &self.credential, TIMEOUT, send))
            .map_err(|error| error.to_string())?
    }

    /// Passes if this member's apiserver is ready.
    pub fn probe(&self) -> Result<(), String> {
        let ask = |mut connection: Connection| async move {
            let request = Request::get("/readyz").body(Vec::new());
            let request = request.map_err(|error| Failure::broken(&error))?;
            connection.stream(Ok(request)).await.map(drop)
        };
        runtime::run(first_answer(
            vec![self.local.clone()],
            &self.credential,
            TIMEOUT,
            ask,
        ))
        .map_err(|error| error.to_string())?
    }
}
