//! What else a Pod must mount, for the files that this host's kubeconfig names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::needs::{self, KUBELET_PKI};
use crate::api::{KUBELET_CONF, files_of_kubeconfig};
use crate::base::file;
use crate::config::{Config, ConfigError, keys_within};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mount {
    File(PathBuf),
    Folder(PathBuf),
}

/// Empty if there is no kubeconfig yet. `root` is that of the host's file system.
pub fn credential_mounts(config: &Config, root: &Path) -> Result<BTreeSet<Mount>, ConfigError> {
    let on_host = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    let kubeconfig = config.kubeconfig.as_deref();
    let kubeconfig = kubeconfig.or(needs::files(config).take(Path::new(KUBELET_CONF)));
    let named =
        kubeconfig.and_then(|path| files_of_kubeconfig(path, &file::read(&on_host(path)).ok()?));
    let is_mountable = |folder: &Path| {
        let (here, usual) = (on_host(folder), on_host(KUBELET_PKI.as_ref()));
        let is_flat = || {
            (here.read_dir().into_iter().flatten().flatten()).all(|entry| !entry.path().is_dir())
        };
        here.canonicalize()
            .is_ok_and(|real| usual.canonicalize().is_ok_and(|usual| usual == real))
            || (keys_within(folder).is_none() && keys_within(&here).is_none() && is_flat())
    };
    let mut mounts = BTreeSet::new();
    for path in named.unwrap_or_default() {
        let path = needs::mountable("kubeconfig", &path)?;
        let target = on_host(&path)
            .read_link()
            .map(|link| path.with_file_name(link));
        let target = (target
            .ok()
            .map(|target| needs::mountable("kubeconfig", &target)))
        .and_then(Result::ok);
        // A kubelet rotates its certificate by moving a link, which only its folder shows.
        let folders = [Some(&path), target.as_ref()].into_iter().flatten();
        let folders: Vec<_> = folders.filter_map(|file| file.parent()).collect();
        let is_linked = target.is_some() && folders.iter().all(|folder| is_mountable(folder));
        if is_linked || folders.iter().all(|folder| folder.starts_with(KUBELET_PKI)) {
            mounts.extend(
                folders
                    .into_iter()
                    .map(|folder| Mount::Folder(folder.into())),
            );
        } else if !path.starts_with(&config.state_dir) && on_host(&path).exists() {
            mounts.insert(Mount::File(path));
        }
    }
    Ok(mounts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::Content;

    /// A file is `PATH`, or `PATH>TARGET` for a link.
    fn mounts(user: &str, files: &[&str]) -> Result<String, String> {
        let root = tempfile::tempdir().unwrap();
        let put =
            |path: &str, content: Content| content.put(&root.path().join(&path[1..])).unwrap();
        let kubeconfig = format!(
            "clusters: [{{name: c, cluster: {{certificate-authority-data: YQ==, certificate-authority: /unused}}}}]\n\
             contexts: [{{name: a, context: {{cluster: c, user: u}}}}]\nusers: [{{name: u, user: {{{user}}}}}]"
        );
        put(KUBELET_CONF, Content::private(&kubeconfig));
        for file in [&["/unused", "/etc/kubernetes/pki/ca.key"], files].concat() {
            match file.split_once('>') {
                Some((link, target)) => put(link, Content::Link(target.into())),
                None => put(file, Content::private("")),
            }
        }
        let found = credential_mounts(&Config::default(), root.path());
        found
            .map(|all| format!("{all:?}").replace(['"', '{', '}'], ""))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn a_rotating_link_gets_its_folder_unless_that_may_hold_other_keys() {
        let rotating = ["/opt/pki/now.pem>1.pem", "/opt/pki/1.pem"];
        let beside = |more| [&rotating[..], &[more]].concat();
        for (path, files, expected) in [
            ("/opt/pki/now.pem", rotating.to_vec(), "Folder(/opt/pki)"),
            (
                "/opt/pki/now.pem",
                beside("/opt/pki/ca.key"),
                "File(/opt/pki/now.pem)",
            ),
            (
                "/opt/pki/now.pem",
                beside("/opt/pki/etcd/a"),
                "File(/opt/pki/now.pem)",
            ),
            ("/opt/pki/1.pem", rotating.to_vec(), "File(/opt/pki/1.pem)"),
            (
                "pki/k.pem",
                vec!["/etc/kubernetes/pki/k.pem"],
                "File(/etc/kubernetes/pki/k.pem)",
            ),
            (
                "/var/lib/kubelet/pki/now.pem",
                vec![
                    "/var/lib/kubelet/pki/now.pem>/data/pki/1.pem",
                    "/data/pki/1.pem",
                ],
                "Folder(/data/pki), Folder(/var/lib/kubelet/pki)",
            ),
        ] {
            let user = format!("client-certificate: {path}, client-key: {path}");
            assert_eq!(mounts(&user, &files).as_deref(), Ok(expected), "{files:?}");
        }
        let refusal = mounts("client-key: pki/ca.key", &[]).unwrap_err();
        assert!(refusal.contains("control of the cluster"), "{refusal}");
    }
}
