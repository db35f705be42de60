//! Where a credential's files are: named by flags, in a kubeconfig, or in the Pod's service account.

use std::path::{Path, PathBuf};

use super::credential_files::{CredentialFiles, Identity, read_token};
use super::{Target, kubeconfig};
use crate::base::file::Sources;
use crate::base::pem::Pem;
use crate::config::{Config, Server};

pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// Where a credential comes from. Files given by flag replace their part of the base.
#[derive(Default)]
pub struct CredentialSource {
    base: Base,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    ca: Option<PathBuf>,
}

#[derive(Default)]
enum Base {
    #[default]
    Nothing,
    Kubeconfig(PathBuf),
    /// The kubelet's kubeconfig if it exists, else the Pod's service account.
    Default,
}

impl CredentialSource {
    /// The source for the member's own cluster, and one for the cluster that hosts its Pod
    /// if that is another. The hosting cluster's token must never be sent to the member.
    pub fn from_config(config: &Config) -> (Self, Option<Self>) {
        let base = (config.kubeconfig.clone()).map_or(Base::Default, Base::Kubeconfig);
        let own = |base| Self {
            base,
            cert: config.client_cert.clone(),
            key: config.client_key.clone(),
            ca: config.ca_cert.clone(),
        };
        let by_flag = config.client_cert.is_some() || config.ca_cert.is_some();
        if by_flag && config.pod.is_some() {
            let host = Self {
                base,
                ..Self::default()
            };
            (own(Base::Nothing), Some(host))
        } else if config.client_cert.is_some() && config.kubeconfig.is_none() {
            (own(Base::Nothing), None)
        } else {
            (own(base), None)
        }
    }

    /// The kubeconfig that it reads, if that exists.
    pub fn kubeconfig(&self) -> Option<&Path> {
        match &self.base {
            Base::Nothing => None,
            Base::Kubeconfig(path) => Some(path),
            Base::Default => Some(Path::new(KUBELET_CONF)),
        }
    }

    pub fn read(&self, sources: &mut Sources) -> CredentialFiles {
        let base = match &self.base {
            Base::Nothing => Ok(CredentialFiles {
                ca: Err("no CA is given; set --ca-cert".into()),
                identity: Ok(Identity::default()),
                remote: None,
            }),
            Base::Kubeconfig(path) => kubeconfig::read(path, sources),
            Base::Default => read_default(sources),
        };
        let mut files = base.unwrap_or_else(|problem| CredentialFiles {
            ca: Err(problem.clone()),
            identity: Err(problem),
            remote: None,
        });
        if let Some(path) = &self.ca {
            files.ca = Pem::read(path, sources);
        }
        if let Some(path) = &self.cert {
            files.identity = Pem::read(path, sources).and_then(|cert| {
                let key = self.key.as_ref().map(|path| Pem::read(path, sources));
                Ok(Identity {
                    cert: Some(cert),
                    key: key.transpose()?,
                    ..Identity::default()
                })
            });
        }
        files
    }
}

fn read_default(sources: &mut Sources) -> Result<CredentialFiles, String> {
    let (kubelet, account) = (Path::new(KUBELET_CONF), Path::new(SERVICE_ACCOUNT));
    if sources.may_exist(kubelet) {
        return kubeconfig::read(kubelet, sources);
    }
    if !sources.may_exist(&account.join("token")) {
        return Err(format!(
            "there is no {KUBELET_CONF} yet, and no service account; \
             if neither will come, set --kubeconfig or --client-cert"
        ));
    }
    Ok(read_service_account(sources))
}

/// Its `remote` is `None` outside a Pod.
fn read_service_account(sources: &mut Sources) -> CredentialFiles {
    let account = Path::new(SERVICE_ACCOUNT);
    let variable = |name| std::env::var(format!("KUBERNETES_SERVICE_{name}")).ok();
    let remote = variable("HOST").and_then(|host| {
        let (port, prefix) = (variable("PORT")?.parse().ok()?, String::new());
        Some(Target::remote(Server { host, port, prefix }, None))
    });
    CredentialFiles {
        ca: Pem::read(&account.join("ca.crt"), sources),
        identity: read_token(&account.join("token"), sources).map(|token| Identity {
            token: Some(token),
            ..Identity::default()
        }),
        remote,
    }
}
