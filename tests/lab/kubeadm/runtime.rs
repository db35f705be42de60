//! containerd, and the network of its Pods.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::json;

use super::image::{Image, PAUSE, located};
use super::{POD_RANGE, System};
use crate::{Process, run, scratch, vm};

pub struct Runtime {
    system: System,
    _containerd: Process,
}

impl Runtime {
    pub(super) fn start(name: &str, system: &System) -> Self {
        let dir = scratch("runtime");
        // In this mode runc goes on when it cannot make a cgroup.
        let runc = dir.join("runc");
        let real = located("runc");
        let wrapper = format!(
            "#!/bin/sh\nexec '{}' --rootless=true \"$@\"\n",
            real.display()
        );
        fs::write(&runc, wrapper).unwrap();
        fs::set_permissions(&runc, Permissions::from_mode(0o755)).unwrap();

        let ipam =
            json!({"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]});
        let network = json!({"cniVersion": "0.4.0", "name": "lab", "type": "ptp", "ipam": ipam});
        system.write("/etc/cni/net.d/lab.conf", &network.to_string());

        // containerd loads its profile for the whole machine.
        let is_real = !vm::is_inside();
        let config = format!(
            r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_cgroup = true
disable_apparmor = {is_real}
restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{}"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.BinaryName = "{}"
"#,
            located("ptp").parent().unwrap().display(),
            runc.display()
        );
        fs::write(dir.join("config.toml"), config).unwrap();
        let mut command = system.command("containerd");
        command.arg("--config").arg(dir.join("config.toml"));
        let containerd = Process::spawn(&format!("{name}-containerd"), &mut command);
        containerd.wait_log("containerd successfully booted");

        let runtime = Self {
            system: system.clone(),
            _containerd: containerd,
        };
        runtime.import(Image::pause().archive());
        runtime
    }

    /// Makes an image of this program, and imports it.
    pub fn pack(&self, tag: &str, name: impl AsRef<Path>) {
        self.import(Image::of(tag, name).archive());
    }

    pub fn import(&self, archive: &Path) {
        let mut ctr = self.system.command("ctr");
        run(ctr.args(["-n", "k8s.io", "images", "import"]).arg(archive));
    }
}
