//! The kubelet's container runtime, and its tool for images.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;
use tokio::time::timeout;

use super::host::{Host, PROGRAM_FOLDERS};
use super::image::Image;
use crate::base::text::one_line;
use crate::tools::manifest::IMAGE;

/// A runtime that hangs makes its tool hang too.
const TOOL_LIMIT: Duration = Duration::from_mins(2);
/// The image cannot be pulled again, so the kubelet must not remove it when the disk is short.
const PINNED: &str = "io.cri-containerd.pinned=pinned";
const CRICTL: [&str; 2] = ["crictl", "--runtime-endpoint=unix:///run/crio/crio.sock"];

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

    /// The command that handles its images, up to the verb. CRI-O has none of its own. It shares
    /// podman's store, and Kubespray installs it with crictl and skopeo instead.
    fn tool(&self) -> Vec<&str> {
        let has =
            |name| std::env::split_paths(&search_path()).any(|folder| folder.join(name).exists());
        match self {
            Self::Containerd { socket } => vec!["ctr", "--namespace=k8s.io", "--address", socket],
            Self::CriO if !has("podman") && has("skopeo") => CRICTL.into(),
            Self::CriO => vec!["podman"],
            Self::Docker => vec!["docker"],
        }
    }

    pub fn images(&self) -> Result<Vec<String>, String> {
        let arguments: &[_] = match self.tool()[0] {
            "ctr" => &["images", "list", "--quiet"],
            "crictl" => &["images"],
            _ => &["images", "--format={{.Repository}}:{{.Tag}}"],
        };
        // crictl has the tag in a second column.
        let name = |line: &str| {
            line.split_whitespace()
                .take(2)
                .collect::<Vec<_>>()
                .join(":")
        };
        Ok(self
            .run(&self.tool(), arguments, &[])?
            .lines()
            .map(name)
            .collect())
    }

    pub fn import(&self, image: &Image) -> Result<(), String> {
        let archive = &image.archive().map_err(|error| error.to_string())?;
        let (tool, names) = (&self.tool(), [IMAGE, &image.exact_name()].map(String::from));
        match tool[0] {
            "ctr" => {
                self.run(tool, &["images", "import", "-"], archive)?;
                let pin = |name: &String| self.run(tool, &["images", "label", name, PINNED], &[]);
                names.iter().try_for_each(|name| pin(name).map(drop))
            }
            "crictl" => names.iter().try_for_each(|name| {
                let copy = [
                    "copy",
                    "docker-archive:/dev/stdin",
                    &format!("containers-storage:{name}"),
                ];
                self.run(&["skopeo"], &copy, archive).map(drop)
            }),
            _ => self.run(tool, &["load"], archive).map(drop),
        }
    }

    pub fn remove(&self, image: &str) -> Result<(), String> {
        let arguments: &[_] = match self.tool()[0] {
            "ctr" => &["images", "rm", image],
            _ => &["rmi", image],
        };
        self.run(&self.tool(), arguments, &[]).map(drop)
    }

    fn run(&self, tool: &[&str], arguments: &[&str], input: &[u8]) -> Result<String, String> {
        let mut command = Command::new(tool[0]);
        command
            .args(&tool[1..])
            .args(arguments)
            .env("PATH", search_path());
        let exchange = async {
            // Not a pipe, since skopeo reads an archive several times.
            let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC)?);
            file.write_all(input)?;
            file.rewind()?;
            let output = command.stdin(file).kill_on_drop(true).output();
            io::Result::Ok(timeout(TOOL_LIMIT, output).await.ok())
        };
        let (tool, arguments) = (tool[0], arguments.join(" "));
        let output = crate::base::runtime::run(exchange)
            .flatten()
            .and_then(Option::transpose);
        let output = output.map_err(|error| {
            format!("cannot run {tool}, which handles the images of {self}: {error}; install it")
        })?;
        let said = match output {
            Some(done) if done.status.success() => {
                return Ok(String::from_utf8_lossy(&done.stdout).into());
            }
            Some(failed) => one_line(&String::from_utf8_lossy(&failed.stderr)),
            None => "it did not end within 2 minutes".into(),
        };
        Err(format!(
            "`{tool} {arguments}` failed: {said}; see that {self} runs"
        ))
    }
}

/// sudo's PATH may lack the folders into which a runtime is unpacked.
fn search_path() -> OsString {
    let mut path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(format!(":{}", PROGRAM_FOLDERS.join(":")));
    path
}

#[cfg(test)]
mod tests {
    use super::super::files::Content;
    use super::*;

    #[test]
    fn a_tool_can_read_its_input_twice() {
        let said = Runtime::CriO.run(&["cat"], &["-", "/dev/stdin"], b"tar");
        assert_eq!(said.as_deref(), Ok("tartar"));
    }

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
