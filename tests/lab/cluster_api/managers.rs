//! Cluster API's core, control-plane and bootstrap managers, as plain processes.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};

use super::Management;
use crate::{Lab, Process, http, scratch, wait_until};

/// Each with the ports of its webhooks and of its health.
const MANAGERS: [(&str, u16, u16); 3] = [
    ("core", 9441, 9451),
    ("control-plane", 9442, 9452),
    ("bootstrap", 9443, 9453),
];

/// `programs` has each manager, and beside it its `config` folder as `NAME-config`.
pub fn start(lab: &Lab, management: &Management, programs: &Path, logs: &Path) -> [Process; 3] {
    let (host, certificates) = (&lab.client, scratch("webhooks"));
    let identity = lab.ca.server("webhooks", &[&host.v4.to_string()]);
    identity.write(&certificates, "tls");
    for (name, port, _) in MANAGERS {
        let config = programs.join(format!("{name}-config"));
        for file in fs::read_dir(config.join("crd/bases")).unwrap() {
            define(management, documents(&file.unwrap().path()).remove(0));
        }
        for hooks in documents(&config.join("webhook/manifests.yaml")) {
            register(lab, name, port, hooks);
        }
    }
    for kind in ["LabCluster", "LabMachine", "LabMachineTemplate"] {
        define(management, without_schema(kind));
    }

    let managers = MANAGERS.map(|(name, webhooks, health)| {
        // A session of its own gets it a share of the cores, as a container would have.
        let mut command = host.command("setsid");
        command.arg(programs.join(name)).args([
            format!("--kubeconfig={}", management.kubeconfig.display()),
            format!("--webhook-cert-dir={}", certificates.display()),
            format!("--webhook-port={webhooks}"),
            format!("--health-addr=:{health}"),
            "--diagnostics-address=0".to_owned(),
        ]);
        let process = Process::logging_to(name, &logs.join(format!("{name}.log")));
        process.start(command.env("GOGC", "400"));
        process
    });
    for (manager, (.., health)) in managers.iter().zip(MANAGERS) {
        wait_until(&format!("{manager} to be ready"), || {
            manager.assert_running();
            matches!(http::get((host.v4, health), "/readyz"), Ok((200, _)))
        });
    }
    managers
}

fn documents(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file);
    let text = text.unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    serde_saphyr::from_multiple(&text).unwrap()
}

/// Serves only the stored version, so that nothing needs converting.
fn define(management: &Management, mut crd: Value) {
    let versions = crd["spec"]["versions"].as_array_mut().unwrap();
    versions.retain(|version| version["storage"] == true);
    crd["metadata"]["labels"] = json!({"cluster.x-k8s.io/v1beta2": "v1beta2"});
    management.api.define(&crd);
}

fn without_schema(kind: &str) -> Value {
    let group = "infrastructure.cluster.x-k8s.io";
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({
        "name": "v1beta2", "served": true, "storage": true,
        "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema},
    });
    let names = json!({"kind": kind, "plural": plural});
    json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [version]},
    })
}

/// The management cluster has no Services, so its webhooks get URLs.
fn register(lab: &Lab, manager: &str, port: u16, mut hooks: Value) {
    hooks["metadata"] = json!({"name": manager});
    for hook in hooks["webhooks"].as_array_mut().unwrap() {
        let path = hook["clientConfig"]["service"]["path"].as_str().unwrap();
        let url = format!("https://{}:{port}{path}", lab.client.v4);
        hook["clientConfig"] = json!({"url": url, "caBundle": BASE64.encode(&lab.ca.cert)});
    }
    let kind = hooks["kind"].as_str().unwrap().to_lowercase();
    let collection = format!("/apis/admissionregistration.k8s.io/v1/{kind}s");
    lab.api.create(&collection, &hooks);
}
