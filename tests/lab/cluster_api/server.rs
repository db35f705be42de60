//! One server: its image, and what cloud-init does on it.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::kubeadm::{Image, KUBELET_SETTINGS, Node};
use crate::rolling_update::{ETCD_PATCH, PATCHES};
use crate::{Host, POD_RANGE, Process, kube_proxy, program, run};

/// Dropping it cuts the power.
pub struct Server {
    pub node: Node,
    name: String,
    host: Host,
    processes: Vec<Process>,
}

impl Server {
    /// Its Pods' logs are written to `logs`, and outlast it.
    pub fn boot(name: &str, host: &Host, images: &[Image], logs: &Path) -> Self {
        let node = Node::boot(name, host);
        let system = &node.system;
        fs::create_dir_all(logs).unwrap();
        let mut mount = system.command("mount");
        run(mount.args(["-n", "--bind"]).arg(logs).arg("/var/log/pods"));
        // The rest of /run is the lab's, and the same on every server.
        for folder in ["/run/kubeadm", "/run/cluster-api"] {
            fs::create_dir_all(folder).unwrap();
            let mut mount = system.command("mount");
            run(mount.args(["-n", "-t", "tmpfs", "lab", folder]));
        }
        system.write(&format!("{PATCHES}/etcd+strategic.yaml"), ETCD_PATCH);
        system.write(
            &format!("{PATCHES}/kubeletconfiguration+merge.yaml"),
            &format!("{KUBELET_SETTINGS}providerID: lab://{name}\n"),
        );
        // As a CNI plugin does for addresses outside the Pods' range.
        host.nft(&format!(
            "table ip lab_pods {{
                chain out {{ type nat hook postrouting priority srcnat; ip saddr {POD_RANGE} masquerade; }}
            }}"
        ));
        for image in images {
            node.runtime.import(image.archive());
        }
        Self {
            node,
            name: name.to_owned(),
            host: host.clone(),
            processes: Vec::new(),
        }
    }

    /// Imports an archive's image under this name.
    pub fn pull(&self, name: &str, archive: &Path) {
        let manifest = run(program("tar").arg("-xOf").arg(archive).arg("manifest.json"));
        let manifest: Value = serde_json::from_str(&manifest).unwrap();
        let original = manifest[0]["RepoTags"][0].as_str().unwrap();
        self.node.runtime.import(archive);
        let mut ctr = self.node.system.command("ctr");
        run(ctr.args(["-n", "k8s.io", "images", "tag", "--force", original, name]));
    }

    /// Writes the files, and starts the commands as one script that goes on after a failure.
    pub fn cloud_init(&mut self, user_data: &str, log: &Path) {
        let config: Value = serde_saphyr::from_str(user_data).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        for file in config["write_files"].as_array().unwrap() {
            (self.node.system).write(&text(&file["path"]), &text(&file["content"]));
        }
        let commands: Vec<_> = config["runcmd"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
            .collect();
        let mut shell = self.node.system.command("sh");
        let script = Process::logging_to("cloud-init", log);
        script.start(shell.args(["-c", &commands.join("\n")]));
        self.processes.push(script);
    }

    pub fn has_joined(&self) -> bool {
        let sentinel = "/run/cluster-api/bootstrap-success.complete";
        self.node.system.path(sentinel).exists()
    }

    /// It is a plain process, since its image would need nft and its libraries.
    pub fn start_proxy(&mut self, kubeconfig: &Path) {
        let proxy = kube_proxy(&self.host, &self.name, ("nftables", "30s"), kubeconfig);
        self.processes.push(proxy);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.host.disconnect();
    }
}
