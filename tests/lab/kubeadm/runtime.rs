//! containerd, with images that are made on the spot.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::POD_RANGE;
use crate::lab::{Host, Process, feed, program, run, scratch, wait_until};

const PAUSE: &str = "lab.local/pause:1";

pub struct Runtime {
    _containerd: Process,
}

impl Runtime {
    pub(super) fn start(host: &Host) -> Self {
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
        fs::create_dir_all("/etc/cni/net.d").unwrap();
        fs::write("/etc/cni/net.d/lab.conf", network.to_string()).unwrap();

        let config = format!(
            r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_cgroup = true
disable_apparmor = true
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
        let mut command = host.command("containerd");
        command.arg("--config").arg(dir.join("config.toml"));
        let containerd = Process::spawn("cp1-containerd", &mut command);
        containerd.wait_log("containerd successfully booted");

        let pause = dir.join("pause");
        let mut cc = program("cc");
        feed(
            cc.args(["-x", "c", "-", "-o"]).arg(&pause),
            "#include <signal.h>\n#include <unistd.h>\n\
             int main(void) { signal(SIGTERM, _exit); for (;;) pause(); }",
        );
        let runtime = Self {
            _containerd: containerd,
        };
        runtime.pack(PAUSE, pause);
        runtime
    }

    /// Makes an image that has this program on its PATH, as its entry point, and no shell.
    pub fn pack(&self, tag: &str, name: impl AsRef<Path>) {
        let (dir, binary) = (scratch("image"), located(name));
        let name = binary.file_name().unwrap().to_str().unwrap();
        // A Go program may need the loader and no library, which ldd does not tell.
        let libraries = [&binary, Path::new("/bin/sh")]
            .map(|path| program("ldd").arg(path).output().unwrap().stdout);
        let libraries = String::from_utf8(libraries.concat()).unwrap();
        let mut tar = program("tar");
        tar.current_dir(&dir).args(["-chf", "layer.tar"]);
        for word in libraries.split_whitespace() {
            // A library goes where the loader looks in any image, and the loader where it was.
            if let Some(path) = word.strip_prefix('/') {
                let file = Path::new(word).file_name().unwrap();
                let is_loader = file.to_string_lossy().starts_with("ld-");
                let lib = Path::new("lib").join(file);
                let copy = if is_loader { path.into() } else { lib };
                link(Path::new(word), &dir.join("root").join(copy));
            }
        }
        link(&binary, &dir.join("root/bin").join(name));
        run(tar.args(["-C", "root", "."]));

        let digest = run(program("sha256sum").arg(dir.join("layer.tar")));
        let config = json!({
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "os": "linux",
            "config": {"Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"], "Entrypoint": [name]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]},
        });
        let manifest =
            json!([{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]);
        fs::write(dir.join("config.json"), config.to_string()).unwrap();
        fs::write(dir.join("manifest.json"), manifest.to_string()).unwrap();
        let parts = ["manifest.json", "config.json", "layer.tar"];
        run(program("tar")
            .current_dir(&dir)
            .args(["-cf", "image.tar"])
            .args(parts));
        self.import(&dir.join("image.tar"));
        fs::remove_dir_all(dir).unwrap();
    }

    #[expect(clippy::unused_self, reason = "it needs containerd to be running")]
    pub fn import(&self, archive: &Path) {
        run(program("ctr")
            .args(["-n", "k8s.io", "images", "import"])
            .arg(archive));
    }
}

fn located(name: impl AsRef<Path>) -> PathBuf {
    program(name).get_program().into()
}

fn link(original: &Path, link: &Path) {
    fs::create_dir_all(link.parent().unwrap()).unwrap();
    if !link.exists() {
        std::os::unix::fs::symlink(original, link).unwrap();
    }
}
