//! The kubelet's container runtime, and its tool for images.

use std::io::Write;
use std::process::{Command, Stdio};

use super::host::{Host, PROGRAM_FOLDERS};
use crate::base::text::one_line;

/// kubeadm's and Kubespray's. A flag outranks a key, so the files of flags come first.
const KUBELET_FILES: [&str; 7] = [
    "/etc/default/kubelet",
    "/etc/sysconfig/kubelet",
    "/etc/kubernetes/kubelet.env",
    "/var/lib/kubelet/kubeadm-flags.env",
    "/var/lib/kubelet/instance-config.yaml",
    "/etc/kubernetes/kubelet-config.yaml",
    "/var/lib/kubelet/config.yaml",
];
/// Where kubeadm looks. Docker has a containerd of its own, so that comes last.
const SOCKETS: [&str; 3] = [
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];

#[derive(Debug, PartialEq, Eq, strum::Display)]
pub enum Runtime {
    #[strum(to_string = "containerd")]
    Containerd {
        socket: String,
    },
    #[strum(to_string = "CRI-O")]
    CriO,
    Docker,
}

/// The last endpoint that one of the kubelet's files names.
fn endpoint(text: &str) -> Option<&str> {
    let mut lines = text.lines().rev();
    lines.find_map(|line| {
        let line = line.split('#').next()?;
        let names = ["--container-runtime-endpoint", "containerRuntimeEndpoint"];
        let (_, rest) = names.iter().find_map(|name| line.rsplit_once(name))?;
        let rest = rest.trim_start_matches(['=', ':', ' ', '"', '\'']);
        let value = rest.split([' ', '"', '\'']).next()?;
        (!value.is_empty()).then(|| value.trim_start_matches("unix://"))
    })
}

impl Runtime {
    pub fn find(host: &Host) -> Result<Self, String> {
        let texts = KUBELET_FILES.map(|path| host.read(path).ok().flatten());
        let named = texts.iter().flatten().find_map(|text| endpoint(text));
        match named.or_else(|| SOCKETS.into_iter().find(|socket| host.has(socket))) {
            Some(socket) if socket.contains("crio") => Ok(Self::CriO),
            Some(socket) if socket.contains("cri-dockerd") => Ok(Self::Docker),
            Some(socket) => Ok(Self::Containerd {
                socket: socket.into(),
            }),
            None => Err(format!(
                "no container runtime was found in the kubelet's files or at {}; start it first",
                SOCKETS.join(", ")
            )),
        }
    }

    pub fn images(&self) -> Result<Vec<String>, String> {
        let arguments: &[_] = match self {
            Self::Containerd { .. } => &["images", "list", "--quiet"],
            Self::CriO | Self::Docker => &["images", "--format={{.Repository}}:{{.Tag}}"],
        };
        Ok(self.run(arguments, &[])?.lines().map(Into::into).collect())
    }

    pub fn import(&self, archive: &[u8]) -> Result<(), String> {
        let arguments: &[_] = match self {
            Self::Containerd { .. } => &["images", "import", "-"],
            Self::CriO | Self::Docker => &["load"],
        };
        self.run(arguments, archive).map(drop)
    }

    pub fn remove(&self, image: &str) -> Result<(), String> {
        let group = match self {
            Self::Containerd { .. } => "images",
            Self::CriO | Self::Docker => "image",
        };
        self.run(&[group, "rm", image], &[]).map(drop)
    }

    fn run(&self, arguments: &[&str], input: &[u8]) -> Result<String, String> {
        let (tool, options) = match self {
            Self::Containerd { socket } => ("ctr", vec!["--namespace=k8s.io", "--address", socket]),
            // CRI-O has no tool of its own for this, and shares podman's store.
            Self::CriO => ("podman", vec![]),
            Self::Docker => ("docker", vec![]),
        };
        // sudo's PATH may lack the folders into which a runtime is unpacked.
        let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
        path.push(format!(":{}", PROGRAM_FOLDERS.join(":")));
        let mut command = Command::new(tool);
        command.args(options).args(arguments).env("PATH", path);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let output = (command.stderr(Stdio::piped()).spawn()).and_then(|mut child| {
            let stdin = child.stdin.take();
            std::thread::scope(|scope| {
                // A tool that stops reading has failed, and says why itself.
                scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
                child.wait_with_output()
            })
        });
        let output = output.map_err(|error| {
            format!("cannot run {tool}, which handles the images of {self}: {error}; install it")
        })?;
        if !output.status.success() {
            let said = one_line(&String::from_utf8_lossy(&output.stderr));
            let arguments = arguments.join(" ");
            return Err(format!(
                "`{tool} {arguments}` failed: {said}; see that {self} runs"
            ));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::super::files::Content;
    use super::*;

    #[test]
    fn a_flag_outranks_the_kubelets_file_which_outranks_a_socket() {
        let root = tempfile::tempdir().unwrap();
        let host = Host(root.path().into());
        assert!(Runtime::find(&host).unwrap_err().contains("start it"));
        let containerd = |socket: &str| Runtime::Containerd {
            socket: socket.into(),
        };
        for (path, text, runtime) in [
            (SOCKETS[2], "", containerd(SOCKETS[2])),
            (SOCKETS[1], "", Runtime::Docker),
            (
                KUBELET_FILES[6],
                "containerRuntimeEndpoint: \"\"\n",
                Runtime::Docker,
            ),
            (
                KUBELET_FILES[4],
                "containerRuntimeEndpoint: unix:///var/run/crio/crio.sock\n",
                Runtime::CriO,
            ),
            (
                KUBELET_FILES[3],
                "A=\"--v=2 --container-runtime-endpoint=unix:///c.sock\"\n# --container-runtime-endpoint=/b",
                containerd("/c.sock"),
            ),
        ] {
            Content::private(text).put(&host.path(path)).unwrap();
            assert_eq!(Runtime::find(&host), Ok(runtime), "{path}");
        }
    }
}
