//! Where a kubeadm node keeps things, and whether this host is one.

use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::api::KUBELET_CONF;
use crate::base::file;
use crate::tools::manifest::additions::JSON_PATCH_NAME;

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const ADMIN_CONF: &str = "/etc/kubernetes/admin.conf";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const APISERVER: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
pub const STATIC_POD: &str = "/etc/kubernetes/manifests/drainward.yaml";
pub const PATCHES: &str = "/etc/kubernetes/patches";
/// The strategic form of the patch, which would replace the `args` of other patches.
pub const STRATEGIC_PATCH: &str = "/etc/kubernetes/patches/kube-apiserver-drainward+strategic.yaml";
pub const OWN_FOLDER: &str = "/etc/drainward";
pub const SETTINGS: &str = "/etc/drainward/drainward.yaml";
/// The apiserver's manifest as it was before the patch.
pub const ORIGINAL: &str = "/etc/drainward/kube-apiserver.orig";
/// The second is for hosts with a read-only /usr, such as Flatcar.
pub const PROGRAM_FOLDERS: [&str; 2] = ["/usr/local/bin", "/opt/bin"];
/// kubectl runs the program of this name in `PATH`.
pub const PLUGIN: &str = "kubectl-drainward";
pub const PROGRAM: &str = "drainward";

const OTHER_DISTRIBUTIONS: [(&str, &str); 5] = [
    ("kOps", "/opt/kops"),
    ("kOps", "/srv/kubernetes/kube-apiserver"),
    ("RKE2", "/var/lib/rancher/rke2"),
    ("k3s", "/var/lib/rancher/k3s"),
    ("k0s", "/var/lib/k0s"),
];

/// A file system. Tests give it another root.
pub struct Host(pub PathBuf);

impl Host {
    pub fn this() -> Self {
        Self("/".into())
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn patch(&self) -> PathBuf {
        self.path(PATCHES).join(JSON_PATCH_NAME)
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// `None` if there is no such file.
    pub fn read(&self, path: &str) -> Result<Option<String>, String> {
        let text = file::read(&self.path(path)).and_then(|bytes| {
            String::from_utf8(bytes).map_err(|_| std::io::Error::other("it is not UTF-8 text"))
        });
        match text {
            Ok(text) => Ok(Some(text)),
            Err(error) if file::is_absent(&error) => Ok(None),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        }
    }

    /// Passes on a control-plane node of kubeadm's, and on a host that has yet to become one.
    pub fn check_layout(&self) -> Result<(), String> {
        if self.has(APISERVER) {
            return Ok(());
        }
        if let Some((name, _)) = OTHER_DISTRIBUTIONS.iter().find(|(_, sign)| self.has(sign)) {
            return Err(format!(
                "this host runs {name}, and this command knows only kubeadm's layout, so nothing \
                 was changed; see docs/install.md#other-distributions"
            ));
        }
        Ok(())
    }

    pub fn check_not_a_worker(&self) -> Result<(), String> {
        if self.has(KUBELET_CONF) && !self.has(APISERVER) {
            return Err(format!(
                "this node has joined a cluster and has no {APISERVER}, so it is a worker; \
                 run this on each control-plane node"
            ));
        }
        Ok(())
    }

    pub fn program_folder(&self) -> PathBuf {
        let [usual, spare] = PROGRAM_FOLDERS.map(|folder| self.path(folder));
        let nearest = usual.ancestors().find(|folder| folder.exists());
        let is_read_only =
            nearest.is_some_and(|folder| access(folder, Access::WRITE_OK) == Err(Errno::ROFS));
        if is_read_only { spare } else { usual }
    }
}
