//! What an agent with given settings needs from its host, and no more.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{Config, ConfigError, Handoff, STATE_DIR, is_cluster_key, keys_within};

pub const KUBELET_CONF: &str = "/etc/kubernetes/kubelet.conf";
/// Where `kubelet.conf` finds its certificate, through a link that moves at each rotation.
pub const KUBELET_PKI: &str = "/var/lib/kubelet/pki";

/// Refuses settings that cannot be installed on a node, and makes every path absolute.
pub fn for_a_node(mut config: Config) -> Result<Config, ConfigError> {
    let refuse = |key, fix: &str| {
        let fix = fix.to_owned();
        Err(ConfigError::Setting { key, fix })
    };
    if config.pod.is_some() {
        return refuse(
            "pod",
            "that is for a sidecar, and these files are for a node",
        );
    }
    let taints = config.mark_taint.iter().map(|taint| &taint.selector);
    let mut selectors = taints
        .chain(&config.mark_label)
        .chain(&config.mark_annotation);
    if selectors.any(|selector| selector.to_string().contains(',')) {
        return refuse(
            "mark-annotation",
            "a flag would split a mark's value at its comma; match the key alone",
        );
    }
    for (key, path) in [
        ("state-dir", Some(&mut config.state_dir)),
        ("kubeconfig", config.kubeconfig.as_mut()),
        ("client-cert", config.client_cert.as_mut()),
        ("client-key", config.client_key.as_mut()),
        ("ca-cert", config.ca_cert.as_mut()),
        ("tls-cert", config.tls_cert.as_mut()),
        ("tls-key", config.tls_key.as_mut()),
    ] {
        let Some(path) = path else { continue };
        let whole = std::path::absolute(&*path).unwrap_or_default();
        let text = whole.to_str().unwrap_or_default();
        // Container runtimes and systemd each give a colon a meaning, and refuse `..`.
        if text.is_empty()
            || text.contains(':')
            || text.contains("/..")
            || text.contains(char::is_control)
        {
            return refuse(key, "give a path with no colon, `..` or control character");
        }
        if is_cluster_key(&whole) {
            return refuse(
                key,
                "that file gives control of the cluster; the kubelet's credential, which is the default, is enough",
            );
        }
        *path = whole.components().collect();
    }
    Ok(config)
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
    Err(ConfigError::Setting {
        key: "state-dir",
        fix,
    })
}

/// The flags that give these settings. One that is at its default is left out.
pub fn flags(config: &Config) -> Vec<String> {
    let [given, default] =
        [config, &Config::default()].map(|config| serde_json::to_value(config).unwrap_or_default());
    let mut flags = Vec::new();
    for (key, value) in given.as_object().into_iter().flatten() {
        if value.is_null() || *value == default[key] {
            continue;
        }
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
    let ports = [
        Some(config.listen),
        config.tcp_listen,
        config.agent_check_listen,
    ];
    let low_port = ports.iter().flatten().any(|listen| listen.port < 1024);
    let restarts = config.handoff == Handoff::Restart;
    let all = [
        (
            config.gate || config.handoff != Handoff::None,
            "NET_ADMIN",
            "the gate, or resetting connections",
        ),
        (
            config.handoff != Handoff::None,
            "NET_RAW",
            "ending the connections to a floating address that has moved",
        ),
        (low_port, "NET_BIND_SERVICE", "a port below 1024"),
        (
            restarts,
            "SYS_PTRACE",
            "seeing which process has the API port",
        ),
        // On k0s and Talos the apiserver is not root's.
        (
            restarts,
            "DAC_READ_SEARCH",
            "seeing the sockets of another user's apiserver",
        ),
        (restarts, "KILL", "signalling another user's apiserver"),
    ];
    let needed = all.into_iter().filter(|(needed, ..)| *needed);
    needed.map(|(_, name, why)| (name, why)).collect()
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
