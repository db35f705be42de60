//! A port's own certificate, reloaded when its files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::sign::SingleCertAndKey;
use tokio_rustls::TlsAcceptor;

use crate::base::file::{Reloaded, Sources};
use crate::base::pem::{self, Pem};
use crate::service::{Notices, Topic};

/// With its expiry.
pub struct Certificate(Reloaded<(TlsAcceptor, Option<i64>)>);

impl Certificate {
    pub fn new(cert: PathBuf, key: Option<PathBuf>) -> Result<Self, String> {
        Reloaded::new(Box::new(move |files| load(&cert, key.as_deref(), files))).map(Self)
    }

    /// Reloads the files if they have changed. It blocks, so do not call it from an async task.
    pub fn refresh(&self, notices: &Notices) {
        if let Some(loaded) = self.0.refresh() {
            let notice = |problem| format!("{problem}; the last good pair stays in use");
            notices.set(Topic::Tls, loaded.err().map(notice));
        }
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.0.current().0
    }

    pub fn expiry(&self) -> Option<i64> {
        self.0.current().1
    }
}

fn load(
    cert: &Path,
    key: Option<&Path>,
    sources: &mut Sources,
) -> Result<(TlsAcceptor, Option<i64>), String> {
    let cert = Pem::read(cert, sources)?;
    let key = key.map(|key| Pem::read(key, sources)).transpose()?;
    let pair = cert.with_key(key.as_ref())?;
    let expiry = pair.cert.first().and_then(pem::expiry);
    let mut config = ServerConfig::builder_with_provider(pem::provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    Ok((Arc::new(config).into(), expiry))
}
