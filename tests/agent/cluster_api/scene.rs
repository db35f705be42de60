//! One namespace of a management cluster, which is also every Cluster's workload cluster.

use std::net::{Ipv4Addr, TcpListener};

use serde_json::{Value, json};

use super::stage::{Controller, Machine, Management, PRE_TERMINATE, documents};
use crate::lab::{API_PORT, Lab};

pub struct Scene<'a> {
    pub lab: &'a Lab,
    pub management: Management,
    pub admin: Value,
}

impl<'a> Scene<'a> {
    pub fn within(lab: &'a Lab, management: Management) -> Self {
        Self {
            lab,
            management: management.connected(lab),
            admin: Management::admin(lab),
        }
    }

    /// Makes the namespace, and gives the controller its shipped rights there.
    pub fn new(lab: &'a Lab, namespace: &str) -> Self {
        let management = Management {
            api: lab.api.clone(),
            version: "v1beta2",
            namespace: namespace.into(),
        };
        let scene = Self::within(lab, management);
        let metadata = json!({"metadata": {"name": namespace}});
        scene.management.api.create("/api/v1/namespaces", &metadata);
        for mut object in documents("controller-rbac.yaml") {
            if object["kind"] == "ClusterRoleBinding" {
                object["kind"] = "RoleBinding".into();
                object["metadata"]["name"] = "machines".into();
            }
            if object["kind"] == "Role" || object["kind"] == "RoleBinding" {
                object["metadata"]["namespace"] = namespace.into();
                scene.management.create(&object);
            }
        }
        scene
    }

    pub fn spawn(&self, flags: &[&str]) -> Controller {
        let namespace = &self.management.namespace;
        let own = ["namespace", "lease-namespace"].map(|flag| format!("--{flag}={namespace}"));
        let flags = [flags, &[&own[0], &own[1]]].concat();
        Controller::spawn(self.lab, self.lab.members[0].address(API_PORT), &flags)
    }

    #[track_caller]
    pub fn start(&self, flags: &[&str]) -> Controller {
        let controller = self.spawn(flags);
        controller.wait_readyz(200, "leading");
        controller
    }

    /// A Cluster of this name with a Machine that stays, and this hooked one with its Node.
    pub fn machine(&self, name: &str) -> Machine {
        self.machine_behind(name, &self.admin)
    }

    pub fn machine_behind(&self, name: &str, kubeconfig: &Value) -> Machine {
        let management = &self.management;
        management.cluster(name, kubeconfig);
        Machine::new(management, name, &format!("{name}-stays"), &[]);
        let node = format!("{}-{name}", management.namespace);
        management.node(&node);
        Machine::new(management, name, name, &[PRE_TERMINATE]).on(&node)
    }

    /// A port that takes connections and never answers, and a kubeconfig that leads there.
    pub fn silent_cluster(&self) -> (TcpListener, Value) {
        let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (port, mut kubeconfig) = (self.lab.client.enter(bind), self.admin.clone());
        let server = format!("https://{}", port.local_addr().unwrap());
        kubeconfig["clusters"][0]["cluster"]["server"] = server.into();
        (port, kubeconfig)
    }
}
