//! A small Kubernetes client.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use rustls::ClientConfig;
use serde_json::{Value, json};

use super::http::{Answer, Connection};
use super::{Host, WAIT_LIMIT, wait_for};

/// Moves on to the next server when one fails.
pub struct Api {
    from: Host,
    tls: Arc<ClientConfig>,
    token: Option<String>,
    keeps_connection: bool,
    link: Mutex<Link>,
}

struct Link {
    /// The one in use is first.
    servers: VecDeque<SocketAddr>,
    connection: Option<Connection>,
}

impl Api {
    pub fn new(from: &Host, servers: &[SocketAddr], tls: Arc<ClientConfig>) -> Self {
        Self {
            from: from.clone(),
            tls,
            token: None,
            keeps_connection: false,
            link: Mutex::new(Link {
                servers: servers.iter().copied().collect(),
                connection: None,
            }),
        }
    }

    /// Saves the handshakes, but keeps a withdrawn member from being drained.
    pub fn keeping_its_connection(mut self) -> Self {
        self.keeps_connection = true;
        self
    }

    pub fn with_token(mut self, token: &str) -> Self {
        self.token = Some(format!("Authorization: Bearer {token}"));
        self
    }

    /// From now on it talks to this server alone.
    pub(super) fn set_server(&self, server: SocketAddr) {
        let mut link = self.link.lock().unwrap();
        (link.servers, link.connection) = ([server].into(), None);
    }

    /// One attempt, whatever its outcome. A PATCH is a JSON merge patch.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> io::Result<Answer> {
        let mut headers = vec![match method {
            "PATCH" => "Content-Type: application/merge-patch+json",
            _ => "Content-Type: application/json",
        }];
        headers.extend(self.token.as_deref());
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut link = self.link.lock().unwrap();
        let connection = link.connection.take().map_or_else(
            || {
                Connection::tls(
                    self.from.connect(link.servers[0])?,
                    self.tls.clone(),
                    "kubernetes",
                )
            },
            Ok,
        );
        let answer = connection.and_then(|mut connection| {
            let answer = connection.request(method, path, &headers, &body)?;
            link.connection = self.keeps_connection.then_some(connection);
            Ok(answer)
        });
        if answer.is_err() {
            link.servers.rotate_left(1);
        }
        answer
    }

    /// Tries until a server gives an answer other than "come back later".
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Answer {
        wait_for(format!("an answer to {method} {path}"), WAIT_LIMIT, || {
            let answer = self.try_request(method, path, body).ok();
            answer.filter(|(code, _)| *code != 429)
        })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.succeed("GET", path, &Value::Null)
    }

    /// The object, or nothing if it does not exist.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        let answer = self.request("GET", path, &Value::Null);
        (answer.0 != 404).then(|| parse("GET", path, &answer))
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        self.succeed("POST", collection, object)
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, path: &str, change: &Value) -> Value {
        self.succeed("PATCH", path, change)
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Value {
        self.succeed("DELETE", path, &Value::Null)
    }

    #[track_caller]
    pub fn patch_node(&self, node: &str, patch: &Value) -> Value {
        self.patch(&format!("/api/v1/nodes/{node}"), patch)
    }

    #[track_caller]
    pub fn cordon(&self, node: &str) {
        self.patch_node(node, &json!({"spec": {"unschedulable": true}}));
    }

    #[track_caller]
    pub fn uncordon(&self, node: &str) {
        self.patch_node(node, &json!({"spec": {"unschedulable": null}}));
    }

    /// The 34 of Kubernetes 1.34.
    pub fn minor_version(&self) -> u32 {
        let version = self.get("/version")["gitVersion"].take();
        version
            .as_str()
            .unwrap()
            .split('.')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Evicts a Pod as `kubectl drain` does. With no kubelet, it then stays terminating.
    #[track_caller]
    pub fn evict(&self, namespace: &str, pod: &str) {
        self.create(
            &format!("/api/v1/namespaces/{namespace}/pods/{pod}/eviction"),
            &json!({ "metadata": {"name": pod}}),
        );
    }

    /// A token for a service account, which is created if need be.
    #[track_caller]
    pub fn service_account_token(&self, namespace: &str, name: &str) -> String {
        let account = self.ensure_service_account(namespace, name);
        let answer = self.create(&format!("{account}/token"), &json!({"spec": {}}));
        answer["status"]["token"].as_str().unwrap().to_owned()
    }

    /// Returns the account's path.
    #[track_caller]
    pub fn ensure_service_account(&self, namespace: &str, name: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        let account = format!("{accounts}/{name}");
        if self.find(&account).is_none() {
            self.create(&accounts, &json!({"metadata": {"name": name}}));
        }
        account
    }

    /// The addresses in Endpoints `default/kubernetes`.
    pub fn endpoints(&self) -> Vec<String> {
        let endpoints = self.find("/api/v1/namespaces/default/endpoints/kubernetes");
        let endpoints = endpoints.unwrap_or_default();
        let addresses = endpoints["subsets"][0]["addresses"].as_array();
        let addresses = addresses.into_iter().flatten();
        addresses
            .map(|address| address["ip"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    fn succeed(&self, method: &str, path: &str, body: &Value) -> Value {
        parse(method, path, &self.request(method, path, body))
    }
}

#[track_caller]
fn parse(method: &str, path: &str, (code, body): &Answer) -> Value {
    assert!((200..300).contains(code), "{method} {path}: {code} {body}");
    serde_json::from_str(body).unwrap()
}
