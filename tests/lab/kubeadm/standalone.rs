//! A kubelet with no apiserver, which runs static Pods alone.

use std::fs;
use std::path::Path;

use serde_json::Value;

use super::{Files, KUBELET_CONFIG, KUBELET_SETTINGS, Kubeadm, Runtime, System};
use crate::{Host, Process};

const MANIFESTS: &str = "/etc/kubernetes/manifests";

/// The test shares its file system.
pub struct Standalone {
    pub kubelet: Process,
    pub runtime: Runtime,
}

impl Standalone {
    /// It has drainward's image.
    pub fn boot(name: &str, host: &Host) -> Self {
        let system = System::shared(host);
        Files::shield(&system);
        let runtime = Runtime::start(name, &system);
        runtime.import(&Kubeadm::image());
        fs::create_dir(MANIFESTS).unwrap();
        let config = format!(
            "{KUBELET_SETTINGS}staticPodPath: {MANIFESTS}
enableServer: false
authentication: {{webhook: {{enabled: false}}}}
authorization: {{mode: AlwaysAllow}}
"
        );
        system.write(KUBELET_CONFIG, &config);
        let mut kubelet = host.command("kubelet");
        kubelet.args(["--config", KUBELET_CONFIG, "--oom-score-adj=0"]);
        kubelet.args(["--hostname-override", name]);
        kubelet.arg(format!("--node-ip={}", host.v4));
        Self {
            kubelet: Process::spawn(&format!("{name}-kubelet"), &mut kubelet),
            runtime,
        }
    }

    /// Starts the Pod, or replaces the one of its name.
    pub fn run(&self, pod: &Value) {
        self.kubelet.assert_running();
        // In the folder, the kubelet would take the draft for a manifest.
        let draft = Path::new(MANIFESTS).with_file_name("draft");
        fs::write(&draft, pod.to_string()).unwrap();
        let name = pod["metadata"]["name"].as_str().unwrap();
        fs::rename(draft, format!("{MANIFESTS}/{name}")).unwrap();
    }

    /// Returns at once.
    pub fn stop(&self, name: &str) {
        self.kubelet.assert_running();
        fs::remove_file(format!("{MANIFESTS}/{name}")).unwrap();
    }
}
