//! The contents of a credential's files, before they are parsed.

use std::path::Path;

use secrecy::SecretString;

use super::Target;
use crate::base::file::{self, Sources};
use crate::base::pem::Pem;

/// Each part can fail by itself: while a node joins, the CA exists before the client certificate.
pub struct CredentialFiles {
    pub ca: Result<Pem, String>,
    pub identity: Result<Identity, String>,
    /// The apiserver that the credential names.
    pub remote: Option<Target>,
}

#[derive(Default)]
pub struct Identity {
    pub cert: Option<Pem>,
    pub key: Option<Pem>,
    pub token: Option<SecretString>,
    /// The kubeconfig's name for the user.
    pub user: Option<String>,
}

pub fn read_token(path: &Path, sources: &mut Sources) -> Result<SecretString, String> {
    let text = file::decode(&sources.read(path)?);
    match (text.map_err(|error| format!("{}: {error}", path.display()))?).trim() {
        "" => Err(format!("{} holds no token", path.display())),
        token => Ok(token.into()),
    }
}
