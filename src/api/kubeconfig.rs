//! The one kubeconfig reader. kube's reads files of any size, and its errors quote them, secrets
//! included. Messages from here name a place in the file, and never quote it.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kube::config::{AuthInfo, Cluster, Context, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};

use super::Target;
use super::credential_files::{CredentialFiles, Identity, read_token};
use crate::base::file::{self, Sources};
use crate::base::pem::Pem;
use crate::base::text::one_line;
use crate::config::yaml;

pub fn read(path: &Path, sources: &mut Sources) -> Result<CredentialFiles, String> {
    let name = path.display().to_string();
    let mut config = parse(&name, &sources.read(path)?)?;
    resolve_paths(&mut config, path);
    Current::of(&name, &config)?.credential_files(sources)
}

/// The files that the kubeconfig at `path`, which holds `bytes`, needs for its current context.
pub fn named_files(path: &Path, bytes: &[u8]) -> Option<Vec<PathBuf>> {
    let mut config = parse("", bytes).ok()?;
    resolve_paths(&mut config, path);
    let Current { cluster, user, .. } = Current::of("", &config).ok()?;
    let user = user.cloned().unwrap_or_default();
    let key = user
        .client_key_data
        .as_ref()
        .map(SecretString::expose_secret);
    let fields = [
        (
            cluster.certificate_authority_data.as_deref(),
            &cluster.certificate_authority,
        ),
        (
            user.client_certificate_data.as_deref(),
            &user.client_certificate,
        ),
        (key, &user.client_key),
        (None, &user.token_file),
    ];
    let by_path = fields.iter().filter(|(data, _)| non_empty(*data).is_none());
    Some(
        by_path
            .filter_map(|(_, file)| file.as_ref().map(Into::into))
            .collect(),
    )
}

pub fn parse(name: &str, bytes: &[u8]) -> Result<Kubeconfig, String> {
    first_document(name, bytes)?.ok_or_else(|| format!("{name} is empty"))
}

/// `None` for an empty file. Later YAML documents are ignored, as kubectl does.
pub fn first_document(name: &str, bytes: &[u8]) -> Result<Option<Kubeconfig>, String> {
    let text = file::decode(bytes).map_err(|error| format!("{name}: {error}"))?;
    let documents = yaml::documents(&text).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        match yaml::limit_message(&error) {
            Some(excess) => format!("{name}: {excess}"),
            None => format!("{name} is not a kubeconfig; look at line {line}"),
        }
    })?;
    Ok(documents.into_iter().next())
}

/// Paths in a kubeconfig are relative to the `file` that it was read from.
pub fn resolve_paths(config: &mut Kubeconfig, file: &Path) {
    let clusters = (config.clusters.iter_mut()).flat_map(|named| &mut named.cluster);
    let mut paths: Vec<_> = clusters.map(|one| &mut one.certificate_authority).collect();
    for user in (config.auth_infos.iter_mut()).flat_map(|named| &mut named.auth_info) {
        paths.extend([
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ]);
        // A command with no slash is looked up on PATH.
        let command = user.exec.as_mut().map(|exec| &mut exec.command);
        paths.extend(command.filter(|name| name.as_ref().is_some_and(|name| name.contains('/'))));
    }
    for path in paths {
        let named = non_empty(path.as_deref());
        *path = named.map(|name| file.with_file_name(name).to_string_lossy().into());
    }
}

fn non_empty(field: Option<&str>) -> Option<&str> {
    field.filter(|text| !text.is_empty())
}

/// A kubeconfig's current context, with the cluster and the user that it names.
pub struct Current<'a> {
    origin: &'a str,
    pub name: &'a str,
    pub context: &'a Context,
    pub cluster: &'a Cluster,
    pub user: Option<&'a AuthInfo>,
}

impl<'a> Current<'a> {
    /// With no `current-context`, a lone context is used.
    pub fn of(origin: &'a str, config: &'a Kubeconfig) -> Result<Self, String> {
        let wanted = non_empty(config.current_context.as_deref());
        let named = match (wanted, &config.contexts[..]) {
            (None, [only]) => Some(only),
            (_, all) => all.iter().find(|one| Some(one.name.as_str()) == wanted),
        };
        let found = named.and_then(|named| Some((named.name.as_str(), named.context.as_ref()?)));
        let (name, context) = found.ok_or_else(|| match wanted.map(one_line) {
            Some(name) => {
                format!("the kubeconfig {origin} has no context `{name}`; choose one that it has")
            }
            None => format!("{origin}: set current-context to a context"),
        })?;
        let cluster = (config.clusters.iter()).find(|one| one.name == context.cluster);
        let cluster = cluster.and_then(|named| named.cluster.as_ref());
        let user = (config.auth_infos.iter()).find(|one| Some(&one.name) == context.user.as_ref());
        Ok(Self {
            origin,
            name,
            context,
            cluster: cluster
                .ok_or_else(|| format!("{origin} lacks its current context's cluster"))?,
            user: user.and_then(|named| named.auth_info.as_ref()),
        })
    }

    /// For drainward's own client, which needs a CA, and a certificate or a token.
    pub fn credential_files(&self, sources: &mut Sources) -> Result<CredentialFiles, String> {
        let origin = self.origin;
        let server = self.cluster.server.as_deref().unwrap_or_default().parse();
        let server = server.map_err(|fix| format!("{origin}: the server is not usable; {fix}"))?;
        let no_ca = || {
            format!(
                "{origin} has no certificate-authority, and verification cannot be skipped; \
                 add one, or set --ca-cert"
            )
        };
        let identity = self.identity(sources).and_then(|identity| match identity {
            _ if self.user.is_none() => Err(format!("{origin} lacks its current context's user")),
            Identity {
                cert: None,
                token: None,
                ..
            } => Err(format!(
                "{origin} has no client certificate or token; add one, since the agent runs \
                 no exec plugin or auth provider"
            )),
            identity => Ok(identity),
        });
        let tls_name = non_empty(self.cluster.tls_server_name.as_deref());
        Ok(CredentialFiles {
            ca: self.ca(sources).and_then(|ca| ca.ok_or_else(no_ca)),
            identity,
            remote: Some(Target::remote(server, tls_name)),
        })
    }

    pub fn ca(&self, sources: &mut Sources) -> Result<Option<Pem>, String> {
        let data = self.cluster.certificate_authority_data.as_deref();
        let file = self.cluster.certificate_authority.as_deref();
        self.pem("certificate-authority", data, file, sources)
    }

    pub fn identity(&self, sources: &mut Sources) -> Result<Identity, String> {
        let Some(user) = self.user else {
            return Ok(Identity::default());
        };
        let data = user.client_certificate_data.as_deref();
        let file = user.client_certificate.as_deref();
        let cert = self.pem("client-certificate", data, file, sources)?;
        let data = (user.client_key_data.as_ref()).map(SecretString::expose_secret);
        let key = self.pem("client-key", data, user.client_key.as_deref(), sources)?;
        let token = match non_empty(user.token_file.as_deref()) {
            Some(file) => Some(read_token(Path::new(file), sources)?),
            None => (user.token.clone()).filter(|token| !token.expose_secret().is_empty()),
        };
        Ok(Identity {
            cert,
            key,
            token,
            user: self.context.user.clone(),
        })
    }

    /// Reads a field that is given inline, as `FIELD-data`, or else as a path.
    fn pem(
        &self,
        field: &str,
        data: Option<&str>,
        file: Option<&str>,
        sources: &mut Sources,
    ) -> Result<Option<Pem>, String> {
        let Some(data) = non_empty(data) else {
            let read = |file| Pem::read(Path::new(file), sources);
            return non_empty(file).map(read).transpose();
        };
        let origin = format!("{field}-data of {}", self.origin);
        match BASE64.decode(data.split_whitespace().collect::<String>()) {
            Ok(bytes) => Ok(Some(Pem { origin, bytes })),
            Err(_) => Err(format!("{origin} is not base64")),
        }
    }
}

#[cfg(test)]
mod variants;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SAMPLE: &str = "users:
- name: u
  user: {token: hush, client-key-data: hush, client-certificate-data: YQ==}
clusters:
- name: c
  cluster: {server: 'https://a:1', certificate-authority-data: YQ==}
contexts:
- {name: a, context: {cluster: c, user: u}}
current-context: a
";

    proptest! {
        #[test]
        fn no_damage_makes_a_message_quote_a_secret(bytes in test_inputs::bytes(&[SAMPLE])) {
            let read = parse("k", &bytes).and_then(|config| {
                super::super::Credential::from_parsed("/dev/null/k", &config)
            });
            // The sample's CA is no certificate, so there is always a message.
            let problem = read.err().unwrap();
            prop_assert!(!problem.contains("hush"), "{problem}");
        }
    }
}
