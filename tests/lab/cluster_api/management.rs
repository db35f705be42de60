//! A client of the management cluster, for any process in the lab.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::Value;

use crate::{Api, Host, Identity, feed, pki, program, scratch};

pub struct Management {
    pub api: Api,
    /// An administrator's.
    pub kubeconfig: PathBuf,
}

impl Management {
    /// That of the [`super::Cloud`] which has this folder.
    pub fn of(folder: &Path, from: &Host) -> Self {
        let kubeconfig = Self::kubeconfig_in(folder);
        let api = Self::client(&kubeconfig, from).keeping_its_connection();
        Self { api, kubeconfig }
    }

    pub(super) fn kubeconfig_in(folder: &Path) -> PathBuf {
        folder.join("management.conf")
    }

    /// A client for a kubeconfig that has its certificates inline.
    pub fn client(kubeconfig: &Path, from: &Host) -> Api {
        let config: Value =
            serde_saphyr::from_str(&fs::read_to_string(kubeconfig).unwrap()).unwrap();
        let (cluster, user) = (
            &config["clusters"][0]["cluster"],
            &config["users"][0]["user"],
        );
        let identity = Identity {
            cert: decode(&user["client-certificate-data"]),
            key: decode(&user["client-key-data"]),
        };
        let ca = decode(&cluster["certificate-authority-data"]);
        let server = cluster["server"].as_str().unwrap();
        let server: SocketAddr = server.trim_start_matches("https://").parse().unwrap();
        Api::new(from, &[server], pki::tls(&ca, Some(&identity)))
    }

    pub fn kubectl(&self) -> Command {
        let mut command = program("kubectl");
        command.arg("--kubeconfig").arg(&self.kubeconfig);
        command.arg("--cache-dir=/run/kubectl");
        command
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        feed(self.kubectl().args(["apply", "--filename=-"]), yaml);
    }

    #[track_caller]
    pub fn list(&self, collection: &str) -> Vec<Value> {
        serde_json::from_value(self.api.get(collection)["items"].take()).unwrap()
    }

    /// The text of a Secret as Cluster API writes them, if it exists.
    pub fn secret(&self, name: &str) -> Option<String> {
        let path = format!("/api/v1/namespaces/default/secrets/{name}");
        Some(decode(&self.api.find(&path)?["data"]["value"]))
    }

    /// Writes the administrator's kubeconfig of the Cluster `lab` to a file.
    pub fn workload_kubeconfig(&self) -> PathBuf {
        let file = scratch("workload").join("admin.conf");
        fs::write(&file, self.secret("lab-kubeconfig").unwrap()).unwrap();
        file
    }
}

fn decode(value: &Value) -> String {
    String::from_utf8(BASE64.decode(value.as_str().unwrap()).unwrap()).unwrap()
}
