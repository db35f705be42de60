//! Finds a kubeconfig as kubectl does, for the commands that run where kubectl does.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};
use secrecy::ExposeSecret;

use super::kubeconfig::{self, Current, resolve_paths};
use crate::base::file::{self, Sources};
use crate::base::pem::Pem;
use crate::base::text::root_cause;
use crate::config::Server;

const GIVE_ONE: &str = "give --kubeconfig, which on a member is /etc/kubernetes/admin.conf";

// Not a doc comment, which clap would take for the command's own.
#[derive(clap::Args)]
pub struct KubeconfigArgs {
    /// If not given, KUBECONFIG, else ~/.kube/config, else the Pod's service account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// If not given, the kubeconfig's current one
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl KubeconfigArgs {
    /// Settings for a client that makes each request once.
    pub async fn configure(&self) -> Result<Config, String> {
        let (path, context) = (self.kubeconfig.as_deref(), self.context.as_deref());
        let mut config = match configure(path, context).await {
            Err(problem) if path.is_none() && context.is_none() && listed().is_empty() => {
                Config::incluster().map_err(|_| format!("{problem}; {GIVE_ONE}"))
            }
            found => found,
        }?;
        // The commands retry by themselves, and unlike kube they report failures.
        config.default_retry = false;
        Ok(config)
    }
}

/// The files that KUBECONFIG lists.
pub fn listed() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths = std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty());
    paths.collect()
}

/// Reads `given`, else the files of KUBECONFIG merged, else `~/.kube/config`. Also returns a name
/// for messages.
pub fn find(given: Option<&Path>) -> Result<(String, Kubeconfig), String> {
    let mut paths = given.map_or_else(listed, |path| vec![path.into()]);
    if paths.is_empty() {
        let home = std::env::home_dir().ok_or("there is no home folder; give --kubeconfig")?;
        paths.push(home.join(".kube/config"));
    }
    // kubectl skips a file that is missing, but not one that it cannot look at.
    let may_exist = |path: &PathBuf| path.try_exists().unwrap_or(true);
    if paths.iter().any(may_exist) {
        paths.retain(may_exist);
    }
    let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    let (origin, mut merged) = (names.join(":"), None::<Kubeconfig>);
    for (path, name) in paths.iter().zip(&names) {
        let unreadable = |error| format!("cannot read {name}: {error}");
        let bytes = file::read_once(path).map_err(unreadable)?;
        let Some(mut next) = kubeconfig::first_document(name, &bytes)? else {
            continue;
        };
        resolve_paths(&mut next, &std::path::absolute(path).map_err(unreadable)?);
        let both = merged.unwrap_or_default().merge(next);
        merged = Some(both.map_err(|error| format!("{origin}: {error}"))?);
    }
    let merged = merged.ok_or_else(|| format!("{origin} is empty"))?;
    Ok((origin, merged))
}

/// Settings for kube's client, which unlike the agent's runs exec plugins.
pub async fn configure(given: Option<&Path>, context: Option<&str>) -> Result<Config, String> {
    let (origin, mut config) = find(given)?;
    config.current_context = context.map(str::to_owned).or(config.current_context);
    let mut config = inline_current(&origin, &config)?;
    let cluster = config
        .clusters
        .iter_mut()
        .find_map(|one| one.cluster.as_mut());
    let mut named_proxy = None;
    if let Some(cluster) = cluster {
        let server = url(
            cluster.server.as_deref().unwrap_or_default(),
            "https",
            &["http"],
        );
        let unusable = || format!("{origin}: the server is not usable; write https://HOST:PORT");
        cluster.server = Some(server.ok_or_else(unusable)?.to_string());
        named_proxy = cluster.proxy_url.take().filter(|url| !url.is_empty());
    }
    let config = Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await;
    let mut config =
        config.map_err(|error| format!("cannot use {origin}: {}", root_cause(&error)))?;
    // As in Go: only HTTPS_PROXY is subject to NO_PROXY, and it is never used for loopback.
    let server = config.cluster_url.to_string().parse::<Server>();
    let inherited = config
        .proxy_url
        .take()
        .filter(|_| server.is_ok_and(|one| !one.is_loopback()));
    if let Some(proxy) = named_proxy.or(inherited.map(|url| url.to_string())) {
        // The URL is not quoted, since it may have a password.
        let unusable = "the proxy is not usable; write http://HOST:PORT, or https or socks5, in proxy-url or HTTPS_PROXY";
        config.proxy_url =
            Some(url(&proxy, "http", &["https", "socks5", "socks5h"]).ok_or(unusable)?);
    }
    Ok(config)
}

/// A URL with a host, and with the `usual` scheme or one of the `others`. It may lack its scheme.
fn url(text: &str, usual: &str, others: &[&str]) -> Option<Uri> {
    let (scheme, rest) = text
        .trim()
        .split_once("://")
        .unwrap_or((usual, text.trim()));
    let url: Uri = format!("{scheme}://{rest}").parse().ok()?;
    let has_host = url.host().is_some_and(|host| !host.is_empty());
    (has_host && (scheme == usual || others.contains(&scheme))).then_some(url)
}

/// The current context alone, with its certificates inline, so that kube reads none itself.
/// A token file stays a path, because kube follows its rotation.
fn inline_current(origin: &str, config: &Kubeconfig) -> Result<Kubeconfig, String> {
    let (current, sources) = (Current::of(origin, config)?, &mut Sources::default());
    let inline = |pem: Option<Pem>| pem.map(|pem| BASE64.encode(pem.text()));
    // To kubectl, but not to kube, an empty field is one that is not there.
    let tls_name = current.cluster.tls_server_name.clone();
    let cluster = Cluster {
        tls_server_name: tls_name.filter(|name| !name.is_empty()),
        certificate_authority: None,
        certificate_authority_data: inline(current.ca(sources)?),
        ..current.cluster.clone()
    };
    let identity = current.identity(sources)?;
    let token = current.user.and_then(|user| user.token.clone());
    let user = AuthInfo {
        token: token.filter(|token| !token.expose_secret().is_empty()),
        client_certificate: None,
        client_certificate_data: inline(identity.cert),
        client_key: None,
        client_key_data: inline(identity.key).map(Into::into),
        ..current.user.cloned().unwrap_or_default()
    };
    let mut config = config.clone();
    config.current_context = Some(current.name.into());
    for named in &mut config.clusters {
        named.cluster = (named.name == current.context.cluster).then(|| cluster.clone());
    }
    for named in &mut config.auth_infos {
        named.auth_info = (Some(&named.name) == identity.user.as_ref()).then(|| user.clone());
    }
    Ok(config)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn configured(cluster: &str) -> Result<Config, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "clusters: [{{name: c, cluster: {{{cluster}}}}}]\ncontexts: [{{name: a, context: {{cluster: c}}}}]"
        );
        std::fs::write(&file, text).unwrap();
        crate::base::runtime::run(configure(Some(file.path()), None)).unwrap()
    }

    #[test]
    fn a_server_or_a_proxy_may_lack_its_scheme() {
        let config = configured("server: '192.0.2.1:6443', proxy-url: '192.0.2.2:3128'").unwrap();
        assert_eq!(config.cluster_url, "https://192.0.2.1:6443/");
        assert_eq!(config.proxy_url.unwrap(), "http://192.0.2.2:3128/");
        for cluster in [
            "",
            "server: /path",
            "server: 'ftp://a'",
            "server: a, proxy-url: 'ftp://me:hush@b'",
        ] {
            let problem = configured(cluster).unwrap_err();
            assert!(
                problem.contains("is not usable") && !problem.contains("hush"),
                "{problem}"
            );
        }
    }

    proptest! {
        /// kube panics on a server that lacks either.
        #[test]
        fn a_server_that_is_taken_has_a_scheme_and_a_host(
            server in test_inputs::text(&["https://a.example:6443/b", "192.0.2.1:6443", "[2001:db8::1]"]),
        ) {
            if let Ok(config) = configured(&format!("server: {}", serde_json::json!(server))) {
                prop_assert!(config.cluster_url.scheme().is_some() && config.cluster_url.host().is_some());
            }
        }
    }
}
