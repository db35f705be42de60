//! What an agent with given settings needs from its host, and no more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::api::KUBELET_CONF;
use crate::config::{Config, ConfigError, Handoff, STATE_DIR, is_cluster_key, keys_within};

/// Where `kubelet.conf` finds its certificate, through a link that moves at each rotation.
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// Refuses settings that cannot be installed on a node, and makes every path absolute.
pub fn for_a_node(mut config: Config) -> Result<Config, ConfigError> {
    if config.pod.is_some() {
        let fix = "that is for a sidecar, and these files are for a node";
        return Err(ConfigError::setting("pod", fix));
    }
    let taints = config.mark_taint.iter().map(|taint| &taint.selector);
    let mut selectors = taints
        .chain(&config.mark_label)
        .chain(&config.mark_annotation);
    if selectors.any(|selector| selector.to_string().contains(',')) {
        let fix = "a flag would split a mark's value at its comma; match the key alone";
        return Err(ConfigError::setting("mark-annotation", fix));
    }
    config.state_dir = mountable("state-dir", &config.state_dir)?;
    for (key, file) in config.files_mut() {
        *file = file.take().map(|path| mountable(key, &path)).transpose()?;
    }
    Ok(config)
}

pub fn mountable(key: &'static str, path: &Path) -> Result<PathBuf, ConfigError> {
    let whole = std::path::absolute(path).unwrap_or_default();
    let text = whole.to_str().unwrap_or_default();
    // Container runtimes and systemd each give a colon a meaning, and refuse `..`.
    let is_odd = text.contains(|c: char| c == ':' || c.is_control()) || text.contains("/..");
    let fix = if text.is_empty() || is_odd {
        "give a path with no colon, `..` or control character"
    } else if is_cluster_key(&whole) {
        "that file gives control of the cluster; the kubelet's credential, which is the default, is enough"
    } else {
        return Ok(whole.components().collect());
    };
    Err(ConfigError::setting(key, fix))
}

/// The agent can write to its state folder, and the guard and the apiserver can read it.
pub fn check_state_dir(config: &Config) -> Result<(), ConfigError> {
    let Some(keys) = keys_within(&config.state_dir) else {
        return Ok(());
    };
    let fix = format!(
        "it contains {}, which the agent could then read and change; give it a folder of its own, such as {STATE_DIR}",
        keys.display()
    );
    Err(ConfigError::setting("state-dir", fix))
}

/// The flags that give these settings. One that is at its default is left out.
pub fn flags(config: &Config) -> Vec<String> {
    let mut flags = Vec::new();
    for (key, value) in &config.changes() {
        let one = std::slice::from_ref(value);
        let values = value.as_array().map_or(one, Vec::as_slice);
        flags.extend(values.iter().map(|value| match value {
            Value::Bool(true) => format!("--{key}"),
            Value::String(text) => format!("--{key}={text}"),
            other => format!("--{key}={other}"),
        }));
    }
    flags
}

/// Each capability, with what it is for.
pub fn capabilities(config: &Config) -> Vec<(&'static str, &'static str)> {
    let ports = [config.tcp_listen, config.agent_check_listen].into_iter();
    let mut needed = Vec::new();
    let mut need = |name, why| needed.push((name, why));
    if config.gate || config.handoff != Handoff::None {
        need("NET_ADMIN", "the gate, or resetting connections");
    }
    if config.handoff != Handoff::None {
        let why = "ending the connections to a floating address that has moved";
        need("NET_RAW", why);
    }
    if config.listen.port < 1024 || ports.flatten().any(|listen| listen.port < 1024) {
        need("NET_BIND_SERVICE", "a port below 1024");
    }
    if config.handoff == Handoff::Restart {
        // On k0s and Talos the apiserver is not root's.
        need("KILL", "signalling another user's apiserver");
    }
    needed
}

/// Whether the runtime's default `AppArmor` profile is in its way. That allows no D-Bus message, and
/// no signal to a process outside the profile, such as a Pod's sandbox.
pub fn is_unconfined(config: &Config) -> bool {
    config.logind || config.handoff == Handoff::Restart
}

/// The files that it reads, outside its state folder.
pub fn files(config: &Config) -> BTreeSet<&Path> {
    let named = [
        &config.kubeconfig,
        &config.client_cert,
        &config.client_key,
        &config.ca_cert,
        &config.tls_cert,
        &config.tls_key,
    ];
    let mut files: BTreeSet<_> = named.into_iter().flatten().map(PathBuf::as_path).collect();
    if config.kubeconfig.is_none() && (config.client_cert.is_none() || config.ca_cert.is_none()) {
        files.insert(Path::new(KUBELET_CONF));
    }
    files.retain(|file| !file.starts_with(&config.state_dir));
    files
}

/// Where the copy of this program goes that the apiserver's hook runs.
pub fn hook_folder(config: &Config) -> PathBuf {
    config.state_dir.join("bin")
}
