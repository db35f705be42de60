//! Finds a kubeconfig as kubectl does, for the commands that run where kubectl does.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kube::Config;
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig};

use super::kubeconfig::{self, Current, resolve_paths};
use crate::base::file::{self, Sources};
use crate::base::pem::Pem;
use crate::base::text::root_cause;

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
                Config::incluster().map_err(|_| format!("{problem}; give --kubeconfig"))
            }
            found => found,
        }?;
        // The commands retry by themselves, and unlike kube they report failures.
        config.default_retry = false;
        // As everywhere in drainward, connections are made directly.
        config.proxy_url = None;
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
    let config = inline_current(&origin, &config)?;
    let config = Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await;
    config.map_err(|error| format!("cannot use {origin}: {}", root_cause(&error)))
}

/// The current context alone, with its certificates inline, so that kube reads none itself.
/// A token file stays a path, because kube follows its rotation.
fn inline_current(origin: &str, config: &Kubeconfig) -> Result<Kubeconfig, String> {
    let (current, sources) = (Current::of(origin, config)?, &mut Sources::default());
    let inline = |pem: Option<Pem>| pem.map(|pem| BASE64.encode(pem.text()));
    let cluster = Cluster {
        certificate_authority: None,
        certificate_authority_data: inline(current.ca(sources)?),
        ..current.cluster.clone()
    };
    let identity = current.identity(sources)?;
    let user = AuthInfo {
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
