//! Cluster API's kinds, the controller's shipped rights, and the objects of a cluster.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use serde_json::{Value, json};

use super::{Machine, PHASE, PROTECT};
use crate::lab::{API_PORT, Api, Ca, Identity, Lab, WAIT_LIMIT, wait_for, wait_until};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

#[derive(Clone)]
pub struct Management {
    pub api: Arc<Api>,
    pub version: &'static str,
    pub namespace: String,
}

/// The objects of a file in `deploy`.
pub fn documents(file: &str) -> Vec<Value> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("deploy");
    serde_saphyr::from_multiple(&fs::read_to_string(path.join(file)).unwrap()).unwrap()
}

/// As Cluster API writes it, with everything inline.
pub fn kubeconfig(server: SocketAddr, ca: &Ca, user: &Identity) -> Value {
    json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {
            "server": format!("https://{server}"),
            "certificate-authority-data": BASE64.encode(&ca.cert),
        }}],
        "users": [{"name": "u", "user": {
            "client-certificate-data": BASE64.encode(&user.cert),
            "client-key-data": BASE64.encode(&user.key),
        }}],
    })
}

fn without_schema(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let versions = super::VERSIONS.map(|name| {
        json!({"name": name, "schema": {"openAPIV3Schema": schema}, "subresources": {"status": {}}})
    });
    let names = json!({"kind": kind, "plural": plural});
    json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": versions},
    })
}

fn machine_crd() -> Value {
    let Some(folder) = std::env::var_os("DRAINWARD_TEST_CRDS") else {
        println!("DRAINWARD_TEST_CRDS is not set, so Machines have a CRD with no schema");
        return without_schema("cluster.x-k8s.io", "Machine");
    };
    let path = Path::new(&folder).join("cluster-api-machines.yaml");
    let text = fs::read_to_string(&path);
    let text = text.unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    serde_saphyr::from_str(&text).unwrap()
}

impl Management {
    /// Installs the shipped RBAC, and puts its account's token where a kubelet would.
    pub fn of(lab: &Lab) -> Self {
        let management = Self {
            api: lab.api.clone(),
            version: "v1beta2",
            namespace: "default".into(),
        };
        for object in documents("controller-rbac.yaml") {
            management.create(&object);
        }
        let private = fs::canonicalize("/var/run").unwrap() == Path::new("/run");
        assert!(private, "/var/run is not the lab's own /run");
        fs::create_dir_all(ACCOUNT).unwrap();
        let namespace = "drainward-system";
        let token = (lab.api).service_account_token(namespace, "drainward-controller");
        for (name, text) in [
            ("token", token.as_str()),
            ("ca.crt", &lab.ca.cert),
            ("namespace", namespace),
        ] {
            fs::write(Path::new(ACCOUNT).join(name), text).unwrap();
        }
        management
    }

    /// The same, over a connection of its own to the first member.
    pub fn connected(mut self, lab: &Lab) -> Self {
        self.api = Arc::new(lab.members[0].api().keeping_its_connection());
        self
    }

    /// An administrator's kubeconfig for the first member.
    pub fn admin(lab: &Lab) -> Value {
        let admin = lab.ca.client("admin", "system:masters");
        kubeconfig(lab.members[0].address(API_PORT), &lab.ca, &admin)
    }

    /// Creates an object, whose every field must be known.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        let text = |value: &Value| value.as_str().map(str::to_lowercase);
        let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let (version, kind) = (version.unwrap(), kind.unwrap());
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace = text(&object["metadata"]["namespace"]);
        let within = namespace.map(|name| format!("/namespaces/{name}"));
        let within = within.unwrap_or_default();
        let path = format!("/{root}/{version}{within}/{kind}s?fieldValidation=Strict");
        self.api.create(&path, object)
    }

    /// Installs or upgrades the CRDs, so that just these versions are served and the last is stored.
    pub fn serve(&self, versions: &[&str]) {
        for mut crd in [
            without_schema("cluster.x-k8s.io", "Cluster"),
            without_schema("controlplane.cluster.x-k8s.io", "KubeadmControlPlane"),
            without_schema("infrastructure.cluster.x-k8s.io", "OpenStackCluster"),
            machine_crd(),
        ] {
            for version in crd["spec"]["versions"].as_array_mut().unwrap() {
                let name = version["name"].as_str().unwrap().to_owned();
                version["served"] = versions.contains(&name.as_str()).into();
                version["storage"] = (versions.last() == Some(&name.as_str())).into();
            }
            self.api.define(&crd);
        }
    }

    pub fn collection(&self, plural: &str) -> String {
        let Self {
            version, namespace, ..
        } = self;
        format!("/apis/cluster.x-k8s.io/{version}/namespaces/{namespace}/{plural}")
    }

    /// Creates a Cluster and its Secret, and returns the Cluster's path.
    pub fn cluster(&self, name: &str, kubeconfig: &Value) -> String {
        let finalizers = ["cluster.cluster.x-k8s.io"];
        self.create(&json!({
            "apiVersion": format!("cluster.x-k8s.io/{}", self.version),
            "kind": "Cluster",
            "metadata": {"namespace": self.namespace, "name": name, "finalizers": finalizers},
        }));
        self.create(&json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": self.namespace, "name": format!("{name}-kubeconfig")},
            "type": "cluster.x-k8s.io/secret",
            "stringData": {"value": kubeconfig.to_string()},
        }));
        format!("{}/{name}", self.collection("clusters"))
    }

    /// A Cluster with a kubeadm control plane, and an unhooked Machine for each of these Nodes.
    pub fn kubeadm_cluster(&self, name: &str, kubeconfig: &Value, nodes: &[&str]) -> Vec<Machine> {
        let plane = json!({"kind": "KubeadmControlPlane", "name": name});
        let path = self.cluster(name, kubeconfig);
        self.api
            .patch(&path, &json!({"spec": {"controlPlaneRef": plane}}));
        let machine = |(node, number): (&&str, u8)| {
            let machine = Machine::new(self, name, &format!("{name}-{node}"), &[]).on(node);
            self.api
                .patch(&machine.path, &json!({"spec": {"version": "v1.33.0"}}));
            let address = json!({"type": "InternalIP", "address": format!("192.0.2.{number}")});
            machine.set_status(&json!({"addresses": [address]}));
            machine
        };
        nodes.iter().zip(1..).map(machine).collect()
    }

    pub fn cluster_path(&self, name: &str) -> String {
        format!("{}/{name}", self.collection("clusters"))
    }

    pub fn label(&self, cluster: &str, value: Option<&str>) {
        let patch = json!({"metadata": {"labels": {PROTECT: value}}});
        self.api.patch(&self.cluster_path(cluster), &patch);
    }

    /// The Cluster's `DrainwardProtected`, or null.
    pub fn condition(&self, cluster: &str) -> Value {
        let all = self.api.get(&self.cluster_path(cluster))["status"]["conditions"].take();
        let mut all = all.as_array().into_iter().flatten();
        let ours = all.find(|one| one["type"] == "DrainwardProtected");
        ours.cloned().unwrap_or_default()
    }

    /// Returns the condition's message.
    #[track_caller]
    pub fn wait_reason(&self, cluster: &str, reason: &str) -> String {
        wait_for(format!("{cluster} to be {reason}"), WAIT_LIMIT, || {
            let condition = self.condition(cluster);
            let message = condition["message"].as_str().map(str::to_owned);
            message.filter(|_| condition["reason"] == reason)
        })
    }

    #[track_caller]
    pub fn wait_unmanaged(&self, cluster: &str) {
        wait_until(&format!("{cluster} to lose its condition"), || {
            self.condition(cluster).is_null()
        });
    }

    pub fn secret_path(&self, cluster: &str) -> String {
        let namespace = &self.namespace;
        format!("/api/v1/namespaces/{namespace}/secrets/{cluster}-kubeconfig")
    }

    /// A Node with no member behind it, on which an agent seems to be serving.
    pub fn node(&self, name: &str) {
        let metadata = json!({"name": name, "annotations": {PHASE: "serving"}});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": metadata, "status": status});
        self.api.create("/api/v1/nodes", &node);
    }
}
