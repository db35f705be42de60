//! Requests with the node's admin.conf.
//!
//! Each has a connection of its own, since an open one would keep a drained member busy.

use std::path::Path;
use std::time::Duration;

use http::{Method, StatusCode};
use serde_json::Value;

use super::host::ADMIN_CONF;
use crate::api::{Connection, Credential, Failure, Target, first_answer, json_request, kubectl};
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
        let credential = Credential::from_parsed(&origin, &kubeconfig)?;
        Ok(Self::with(
            credential,
            Target::member(config.apiserver.clone(), config),
        ))
    }

    /// With another credential. `local` is asked before the server that the credential names.
    pub fn with(credential: Credential, local: Target) -> Self {
        Self { credential, local }
    }

    pub fn get(&self, path: &str) -> Result<Option<Value>, String> {
        self.send(&Method::GET, path, &Value::Null)
    }

    /// `None` if the object is gone, or another writer was faster. A patch is a merge patch.
    pub fn send(&self, method: &Method, path: &str, body: &Value) -> Result<Option<Value>, String> {
        let send = async |mut connection: Connection| match connection
            .json(json_request(method, path, body))
            .await
        {
            Err(Failure::Status(StatusCode::NOT_FOUND | StatusCode::CONFLICT, _)) => Ok(None),
            answer => answer.map(Some),
        };
        // The local one first: through the balancer, the agent could take us for a client.
        let mut targets = vec![self.local.clone()];
        targets.extend(self.credential.remote());
        let answer = first_answer(targets, &self.credential, TIMEOUT, send);
        runtime::run(answer).map_err(|error| error.to_string())?
    }

    /// Passes if this member's apiserver is ready.
    pub fn probe(&self) -> Result<(), String> {
        let ask = async |mut connection: Connection| {
            let request = json_request(&Method::GET, "/readyz", &Value::Null);
            connection.stream(request).await.map(drop)
        };
        let answer = first_answer(vec![self.local.clone()], &self.credential, TIMEOUT, ask);
        runtime::run(answer).map_err(|error| error.to_string())?
    }
}
