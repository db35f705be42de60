//! Keeps the credentials current as their files appear and rotate.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Credential;
use super::credential_source::CredentialSource;
use crate::base::file::Sources;
use crate::base::lock;
use crate::config::Config;
use crate::service::{Notices, Topic};

/// One credential, and what is needed to reload it.
struct Slot {
    source: CredentialSource,
    current: Mutex<Arc<Credential>>,
    /// The files and the problems of the last load.
    last: Mutex<(Sources, Vec<String>)>,
}

impl Slot {
    fn new(source: CredentialSource) -> Self {
        let slot = Self {
            source,
            current: Mutex::default(),
            last: Mutex::default(),
        };
        *lock(&slot.last) = slot.load();
        slot
    }

    fn current(&self) -> Arc<Credential> {
        lock(&self.current).clone()
    }

    fn load(&self) -> (Sources, Vec<String>) {
        let mut sources = Sources::default();
        let mut credential = Credential::clone(&self.current());
        let problems = credential.update(self.source.read(&mut sources));
        *lock(&self.current) = Arc::new(credential);
        (sources, problems)
    }

    fn refresh(&self) -> Vec<String> {
        let mut last = lock(&self.last);
        if last.0.have_changed() {
            *last = self.load();
        }
        let (credential, mut problems) = (self.current(), last.1.clone());
        let now = jiff::Timestamp::now().as_second();
        if credential.client_expiry.is_some_and(|expiry| expiry < now) {
            problems.push("the client certificate has expired; renew it".into());
        } else if credential.is_complete() && !problems.is_empty() {
            problems.push("the last good credential stays in use".into());
        }
        problems
    }
}

pub struct Credentials {
    own: Slot,
    /// Set when the member is a Pod of another cluster.
    host: Option<Slot>,
}

impl Credentials {
    pub fn new(config: &Config) -> Self {
        let (own, host) = CredentialSource::from_config(config);
        Self {
            own: Slot::new(own),
            host: host.map(Slot::new),
        }
    }

    /// Reads the files that changed. It blocks, so it runs off the agent's loop.
    pub fn refresh(&self, notices: &Notices) {
        let mut problems = self.own.refresh();
        problems.extend(self.host.iter().flat_map(Slot::refresh));
        let notice = (!problems.is_empty()).then(|| problems.join("; "));
        notices.set(Topic::Credential, notice);
    }

    /// What is wrong with the files of [`Self::own`].
    pub fn problems(&self) -> Vec<String> {
        self.own.refresh()
    }

    /// Those files.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        lock(&self.own.last).0.paths().map(Into::into).collect()
    }

    /// Whether the kubeconfig has just been written, and its certificate has yet to come. An old one
    /// with no certificate is a mistake, on a member that may well serve.
    pub fn is_bootstrapping(&self) -> bool {
        const NEW: Duration = Duration::from_mins(5);
        let kubeconfig = self.own.source.kubeconfig();
        let written = kubeconfig.and_then(|path| path.metadata().ok()?.modified().ok());
        let is_new = written.is_some_and(|at| at.elapsed().is_ok_and(|age| age < NEW));
        let own = self.own();
        is_new && own.remote().is_some() && !own.is_complete()
    }

    /// For the apiservers of the member's own cluster.
    pub fn own(&self) -> Arc<Credential> {
        self.own.current()
    }

    /// For the cluster that has the member's Node and Pod.
    pub fn objects(&self) -> Arc<Credential> {
        self.host.as_ref().unwrap_or(&self.own).current()
    }

    /// Whether the member is a Pod of another cluster.
    pub fn is_hosted(&self) -> bool {
        self.host.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::time::SystemTime;

    use super::*;

    #[test]
    fn only_a_new_kubeconfig_with_no_certificate_shows_a_bootstrap() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kubelet.conf");
        let text = "current-context: a
contexts: [{name: a, context: {cluster: a, user: a}}]
clusters: [{name: a, cluster: {server: 'https://192.0.2.1:6443'}}]
users: [{name: a, user: {client-certificate: to-come.pem, client-key: to-come.pem}}]";
        fs::write(&path, text).unwrap();
        let config = Config {
            kubeconfig: Some(path.clone()),
            ..Config::default()
        };
        assert!(Credentials::new(&config).is_bootstrapping());
        let long_ago = SystemTime::now() - Duration::from_mins(6);
        File::open(path).unwrap().set_modified(long_ago).unwrap();
        assert!(!Credentials::new(&config).is_bootstrapping());
    }
}
