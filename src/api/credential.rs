//! A usable credential: whom to trust, and who we are.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use http::header::{ACCEPT, AUTHORIZATION, USER_AGENT};
use http::{HeaderMap, HeaderValue};
use rustls::ClientConfig;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrecy::ExposeSecret;

use super::chain::Roots;
use super::credential_files::{CredentialFiles, Identity};
use super::{Failure, Target, Verifier, kubeconfig};
use crate::base::file::Sources;
use crate::base::pem::{self, Pem};
use crate::config::{Config, Name};

#[derive(Clone, Default)]
pub struct Credential {
    roots: Option<Arc<Roots>>,
    pair: Option<Arc<CertifiedKey>>,
    token: Option<HeaderValue>,
    remote: Option<Target>,
    /// The Node's name, if this is a kubelet's credential.
    pub kubelet: Option<Name>,
    pub ca_expiry: Option<i64>,
    pub client_expiry: Option<i64>,
}

impl Credential {
    /// Takes the new CA and the new identity. If one is unusable its last good value stays,
    /// because a rotation replaces one file at a time. Returns the problems.
    pub(super) fn update(&mut self, files: CredentialFiles) -> Vec<String> {
        self.remote = files.remote.or(self.remote.take());
        let trust = files.ca.and_then(|ca| self.trust(&ca));
        let identity = files.identity.and_then(|new| self.identify(new));
        let mut problems: Vec<_> = trust.err().into_iter().chain(identity.err()).collect();
        problems.dedup();
        problems
    }

    fn trust(&mut self, ca: &Pem) -> Result<(), String> {
        let certificates = ca.certificates()?;
        let expiry = certificates.iter().filter_map(pem::expiry).max();
        let roots = Roots::new(certificates)
            .ok_or_else(|| format!("{} holds no usable CA certificate", ca.origin))?;
        (self.roots, self.ca_expiry) = (Some(Arc::new(roots)), expiry);
        Ok(())
    }

    fn identify(&mut self, identity: Identity) -> Result<(), String> {
        let pair = (identity.cert).map(|cert| cert.with_key(identity.key.as_ref()));
        let token = identity.token.map(|token| {
            let header = HeaderValue::try_from(format!("Bearer {}", token.expose_secret().trim()));
            let mut header = header.map_err(|_| "the token has characters that no token has")?;
            header.set_sensitive(true);
            Ok::<_, String>(header)
        });
        (self.pair, self.token) = (pair.transpose()?, token.transpose()?);
        let leaf = self.pair.as_ref().and_then(|pair| pair.cert.first());
        self.client_expiry = leaf.and_then(pem::expiry);
        let user = leaf.map_or(identity.user, pem::common_name);
        self.kubelet = user.and_then(|user| user.strip_prefix("system:node:")?.parse().ok());
        Ok(())
    }

    /// Reads any file that `config` names, so check an untrusted kubeconfig first.
    pub fn from_parsed(origin: &str, config: &kube::config::Kubeconfig) -> Result<Self, String> {
        let sources = &mut Sources::default();
        Self::from_files(kubeconfig::Current::of(origin, config)?.credential_files(sources)?)
    }

    pub fn from_paths(ca: &Path, cert: &Path, key: &Path) -> Result<Self, String> {
        let read = |path| Pem::read(path, &mut Sources::default());
        Self::from_files(CredentialFiles {
            ca: Ok(read(ca)?),
            identity: Ok(Identity {
                cert: Some(read(cert)?),
                key: Some(read(key)?),
                ..Identity::default()
            }),
            remote: None,
        })
    }

    fn from_files(files: CredentialFiles) -> Result<Self, String> {
        let mut credential = Self::default();
        let problems = credential.update(files);
        problems.into_iter().next().map_or(Ok(credential), Err)
    }

    /// Adds the headers that say who is asking.
    pub fn sign(&self, headers: &mut HeaderMap) {
        headers.insert(USER_AGENT, HeaderValue::from_static(super::USER_AGENT));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, */*"));
        headers.extend(self.token.clone().map(|token| (AUTHORIZATION, token)));
    }

    pub fn has_ca(&self) -> bool {
        self.roots.is_some()
    }

    pub fn ca_hashes(&self) -> BTreeSet<String> {
        let certificates = self.roots.iter().flat_map(|roots| &roots.certificates);
        certificates.filter_map(pem::key_hash).collect()
    }

    /// Whether it has both a CA and an identity.
    pub fn is_complete(&self) -> bool {
        self.has_ca() && (self.pair.is_some() || self.token.is_some())
    }

    /// A copy with the CA and no identity.
    #[must_use]
    pub fn anonymous(&self) -> Self {
        Self {
            roots: self.roots.clone(),
            ..Self::default()
        }
    }

    /// The Node to watch: from the flag, this credential or the host name. The Pod of a
    /// hosted control plane has no Node of its own, so there the host name is not used.
    pub fn node_name(&self, config: &Config) -> Option<Name> {
        let uname = rustix::system::uname();
        let host = || uname.nodename().to_str().ok()?.parse().ok();
        let named = config.node_name.clone().or_else(|| self.kubelet.clone());
        named.or_else(|| config.pod.is_none().then(host)?)
    }

    /// The apiserver that the kubeconfig or the service account names.
    pub fn remote(&self) -> Option<Target> {
        self.remote.clone()
    }

    pub fn tls(&self, target: &Target, protocol: &[u8]) -> Result<Arc<ClientConfig>, Failure> {
        let has_secret = self.pair.is_some() || self.token.is_some();
        let verifier = match self.roots.clone() {
            Some(roots) if target.ignores_dates => Verifier::IgnoringDates(roots),
            Some(roots) => Verifier::Full(roots),
            // A new node has no CA yet. This request stays on the host, and carries no secret.
            None if !has_secret && target.is_on_this_host => Verifier::Nothing,
            None => {
                let why = "there is no CA to verify it with";
                return Err(Failure::Untrusted(why.into()));
            }
        };
        let builder = verifier.builder()?;
        let mut tls = match self.pair.clone().map(SingleCertAndKey::from) {
            Some(pair) => builder.with_client_cert_resolver(Arc::new(pair)),
            None => builder.with_no_client_auth(),
        };
        tls.alpn_protocols = vec![protocol.into()];
        tls.resumption = rustls::client::Resumption::disabled();
        Ok(Arc::new(tls))
    }
}
