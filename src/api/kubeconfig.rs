//! Reads a kubeconfig's current context. Messages name places, and never quote the file.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::ExposeSecret;

use super::material::{Identity, Material, Remote, read_token};
use crate::file::{self, Sources};
use crate::pem::Pem;

pub fn read(path: &Path, sources: &mut Sources) -> Result<Material, String> {
    let config = parse(&path.display().to_string(), &sources.read(path)?)?;
    material(path, &config, sources)
}

pub fn parse(name: &str, bytes: &[u8]) -> Result<Kubeconfig, String> {
    let text = file::decode(bytes).map_err(|error| format!("{name}: {error}"))?;
    serde_saphyr::from_str(&text).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line());
        format!("{name} is not a kubeconfig; look at line {line}")
    })
}

pub fn material(
    path: &Path,
    config: &Kubeconfig,
    sources: &mut Sources,
) -> Result<Material, String> {
    let name = path.display();
    let context = match (config.current_context.as_deref(), &config.contexts[..]) {
        (None | Some(""), [only]) => Some(only),
        (current, all) => all.iter().find(|one| Some(one.name.as_str()) == current),
    };
    let context = context.and_then(|named| named.context.as_ref());
    let context = context.ok_or_else(|| format!("{name}: set current-context to a context"))?;
    let cluster = (config.clusters.iter()).find(|one| one.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("{name} lacks its current context's cluster"))?;
    let server = cluster.server.as_deref().unwrap_or_default().parse();
    let server = server.map_err(|fix| format!("{name}: the server is not usable; {fix}"))?;

    let mut reader = Reader { path, sources };
    let user = (config.auth_infos.iter()).find(|one| Some(&one.name) == context.user.as_ref());
    let identity = match user.and_then(|named| named.auth_info.as_ref()) {
        Some(auth) => reader.identity(auth, context.user.clone()),
        None => Err(format!("{name} lacks its current context's user")),
    };
    Ok(Material {
        ca: reader.ca(cluster),
        identity,
        remote: Some(Remote {
            server,
            tls_name: given(cluster.tls_server_name.as_deref()).map(str::to_owned),
        }),
    })
}

fn given(field: Option<&str>) -> Option<&str> {
    field.filter(|text| !text.is_empty())
}

struct Reader<'a> {
    path: &'a Path,
    sources: &'a mut Sources,
}

impl Reader<'_> {
    fn ca(&mut self, cluster: &Cluster) -> Result<Pem, String> {
        let data = cluster.certificate_authority_data.as_deref();
        let file = cluster.certificate_authority.as_deref();
        (self.pem("certificate-authority", data, file)?).ok_or_else(|| {
            format!(
                "{} has no certificate-authority, and verification cannot be skipped; \
                 add one, or set --ca-cert",
                self.path.display()
            )
        })
    }

    fn identity(&mut self, auth: &AuthInfo, user: Option<String>) -> Result<Identity, String> {
        let data = auth.client_certificate_data.as_deref();
        let cert = self.pem(
            "client-certificate",
            data,
            auth.client_certificate.as_deref(),
        )?;
        let data = auth
            .client_key_data
            .as_ref()
            .map(ExposeSecret::expose_secret);
        let key = self.pem("client-key", data, auth.client_key.as_deref())?;
        let token = match given(auth.token_file.as_deref()) {
            Some(file) => Some(read_token(&self.path.with_file_name(file), self.sources)?),
            None => (auth.token.clone()).filter(|token| !token.expose_secret().is_empty()),
        };
        if cert.is_none() && token.is_none() {
            return Err(format!(
                "{} has no client certificate or token; add one, since the agent runs \
                 no exec plugin or auth provider",
                self.path.display()
            ));
        }
        Ok(Identity {
            cert,
            key,
            token,
            user,
        })
    }

    /// Inline data outranks a path, and a path is relative to the kubeconfig.
    fn pem(
        &mut self,
        field: &str,
        data: Option<&str>,
        file: Option<&str>,
    ) -> Result<Option<Pem>, String> {
        let Some(data) = given(data) else {
            let read = |file| Pem::read(&self.path.with_file_name(file), self.sources);
            return given(file).map(read).transpose();
        };
        let origin = format!("{field}-data of {}", self.path.display());
        match BASE64.decode(data.split_whitespace().collect::<String>()) {
            Ok(bytes) => Ok(Some(Pem { origin, bytes })),
            Err(_) => Err(format!("{origin} is not base64")),
        }
    }
}
