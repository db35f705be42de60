//! Makes a container image of this very program, so that no registry is needed.

use std::{fs, io};

use serde_json::json;

use crate::tools::manifest::IMAGE;

pub struct Image {
    pub program: Vec<u8>,
    layer: Vec<u8>,
    digest: String,
}

impl Image {
    pub fn of_this_program() -> Result<Self, String> {
        let unreadable = |error| format!("cannot read this program through /proc: {error}");
        let maps = fs::read_to_string("/proc/self/maps").map_err(unreadable)?;
        let mut names = maps.lines().filter_map(|line| line.rsplit('/').next());
        if names.any(|name| name.starts_with("ld-")) {
            let problem = "this binary needs shared libraries, and its image would have none; \
                           run the static one, which `scripts/static` builds";
            return Err(problem.into());
        }
        (fs::read("/proc/self/exe").and_then(Self::of)).map_err(unreadable)
    }

    pub fn of(program: Vec<u8>) -> io::Result<Self> {
        let layer = tar(&[("drainward", &program)])?;
        let digest = crate::base::pem::sha256(&layer);
        Ok(Self {
            program,
            layer,
            digest,
        })
    }

    /// Differs for each build, so that the kubelet replaces the Pod even within one version.
    pub fn exact_name(&self) -> String {
        format!("{IMAGE}-{:.12}", self.digest)
    }

    /// In the format of `docker save`, which every runtime's tool reads.
    pub fn archive(&self) -> io::Result<Vec<u8>> {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": {"Entrypoint": ["/drainward"], "Env": ["PATH=/"], "User": "65532:65532"},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", self.digest)]},
        });
        let manifest = json!([{
            "Config": "config.json",
            "RepoTags": [IMAGE, self.exact_name()],
            "Layers": ["layer.tar"],
        }]);
        tar(&[
            ("manifest.json", manifest.to_string().as_bytes()),
            ("config.json", config.to_string().as_bytes()),
            ("layer.tar", &self.layer),
        ])
    }
}

/// It has no times or owners, so the same files always give the same bytes.
fn tar(files: &[(&str, &[u8])]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, name, *bytes)?;
    }
    archive.into_inner()
}
