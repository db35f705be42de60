//! The infrastructure provider. It keeps the order of Cluster API's provider for OpenStack: a
//! member enters the balancer as its server boots, and leaves it just before the power-off.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{self, sleep};
use std::time::Duration;

use serde_json::{Value, json};

use super::server::Server;
use super::{CONTROL_PLANE_LABEL, CORE, INFRASTRUCTURE, Management, managers, note, versions};
use crate::kubeadm::Image;
use crate::{API_PORT, Host, Lab, LoadBalancer, Process, Provider, Timing, wait_until};

const POLL: Duration = Duration::from_secs(1);
/// From a member's removal from the balancer to the end of its server.
const SERVER_DELETION: Duration = Duration::from_secs(2);
/// The numbers of the servers' hosts. None is used twice.
const HOSTS: std::ops::Range<u8> = 21..100;

pub struct Cloud {
    management: Management,
    balancer: Box<dyn LoadBalancer>,
    images: [Image; 4],
    folder: PathBuf,
    managers: [Process; 3],
    _lab: Lab,
}

impl Cloud {
    /// `programs` has the managers. `folder` gets the logs, and the management cluster's kubeconfig.
    pub fn start(programs: &Path, folder: &Path) -> Self {
        let lab = Lab::builder().without_nodes().start();
        let kubeconfig = lab.admin_kubeconfig(lab.members[0].address(API_PORT));
        fs::copy(kubeconfig, Management::kubeconfig_in(folder)).unwrap();
        let management = Management::of(folder, &lab.client);
        let (kubernetes, etcd) = versions();
        let images = [
            ("etcd", &etcd),
            ("kube-apiserver", &kubernetes),
            ("kube-controller-manager", &kubernetes),
            ("kube-scheduler", &kubernetes),
        ];
        Self {
            managers: managers::start(&lab, &management, programs, folder),
            management,
            balancer: Provider::Haproxy.start(Timing::PROVIDER),
            images: images.map(|(name, tag)| Image::of(&format!("lab.local/{name}:{tag}"), name)),
            folder: folder.to_owned(),
            _lab: lab,
        }
    }

    /// Provides for the Cluster `lab` until the lab ends. Each server has a thread.
    pub fn serve(&'static self) -> ! {
        let (mut known, mut hosts) = (HashSet::new(), HOSTS);
        loop {
            sleep(POLL);
            self.managers.iter().for_each(Process::assert_running);
            self.report_pool();
            let collection = format!("{INFRASTRUCTURE}/labmachines");
            for machine in self.management.list(&collection) {
                let metadata = &machine["metadata"];
                if !known.contains(&metadata["uid"])
                    && let Some(user_data) = self.user_data(metadata)
                {
                    known.insert(metadata["uid"].clone());
                    let host = Host::add(hosts.next().expect("no address is left"));
                    thread::spawn(move || self.provide(&machine["metadata"], &host, &user_data));
                }
            }
        }
    }

    fn report_pool(&self) {
        let path = format!("{INFRASTRUCTURE}/labclusters/lab");
        let (api, pool) = (&self.management.api, json!(self.balancer.pool()));
        if api
            .find(&path)
            .is_some_and(|now| now["status"]["pool"] != pool)
        {
            let status = json!({"pool": pool, "initialization": {"provisioned": true}});
            // It may have been deleted meanwhile.
            api.request(
                "PATCH",
                &format!("{path}/status"),
                &json!({"status": status}),
            );
        }
    }

    /// Nothing, until the bootstrap provider has written it.
    fn user_data(&self, metadata: &Value) -> Option<String> {
        let mut owners = metadata["ownerReferences"].as_array()?.iter();
        let name = owners.find(|owner| owner["kind"] == "Machine")?["name"].as_str()?;
        let machine = self
            .management
            .api
            .find(&format!("{CORE}/machines/{name}"))?;
        (self.management).secret(machine["spec"]["bootstrap"]["dataSecretName"].as_str()?)
    }

    /// One server's whole life.
    fn provide(&self, metadata: &Value, host: &Host, user_data: &str) {
        let (api, name) = (&self.management.api, metadata["name"].as_str().unwrap());
        let path = format!("{INFRASTRUCTURE}/labmachines/{name}");
        let is_member = metadata["labels"].get(CONTROL_PLANE_LABEL).is_some();
        let spec = json!({"providerID": format!("lab://{name}")});
        let finalizers = ["infrastructure.cluster.x-k8s.io/lab"];
        api.patch(
            &path,
            &json!({"metadata": {"finalizers": finalizers}, "spec": spec}),
        );
        note(format_args!("{name} boots at {}", host.v4));
        if is_member {
            self.balancer.add(name, host);
        }
        let images = if is_member { &self.images[..] } else { &[] };
        let mut server = Server::boot(name, host, images, &self.folder.join("nodes").join(name));
        let status = json!({
            "initialization": {"provisioned": true},
            "addresses": [{"type": "InternalIP", "address": host.v4}],
            "process": server.node.system.path("").parent(),
        });
        api.patch(&format!("{path}/status"), &json!({"status": status}));
        // A real server takes longer to boot than a check to come, so it must rise to be up.
        wait_until("the balancer to find the server down", || {
            !self.balancer.has_in_pool(name)
        });
        server.cloud_init(user_data, &self.folder.join(format!("nodes/{name}.log")));

        let is_deleted = |machine: &Value| machine["metadata"].get("deletionTimestamp").is_some();
        let (mut pulled, mut has_proxy) = (BTreeSet::new(), false);
        let server = loop {
            self.pull_images(&server, &path, &mut pulled);
            if !has_proxy && server.has_joined() {
                server.start_proxy(&self.management.workload_kubeconfig());
                has_proxy = true;
            }
            sleep(POLL);
            let machine = api.get(&path);
            if is_deleted(&machine) {
                break Some(server);
            } else if machine["spec"]["powerCut"] == true {
                drop(server);
                note(format_args!("{name} has lost its power"));
                break None;
            }
        };
        while !is_deleted(&api.get(&path)) {
            sleep(POLL);
        }
        if is_member {
            self.balancer.remove(name);
        }
        sleep(SERVER_DELETION);
        drop(server);
        note(format_args!("{name} is powered off"));
        api.patch(&path, &json!({"metadata": {"finalizers": null}}));
    }

    fn pull_images(&self, server: &Server, path: &str, pulled: &mut BTreeSet<String>) {
        let api = &self.management.api;
        let cluster = api.get(&format!("{INFRASTRUCTURE}/labclusters/lab"));
        for (name, archive) in cluster["spec"]["images"].as_object().into_iter().flatten() {
            if pulled.insert(name.clone()) {
                server.pull(name, Path::new(archive.as_str().unwrap()));
                api.patch(
                    &format!("{path}/status"),
                    &json!({"status": {"images": pulled}}),
                );
            }
        }
    }
}
