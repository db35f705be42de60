//! What drainward adds to the apiserver's Pod.

use std::time::Duration;

use serde_json::{Value, json};

use super::quote::{block, time};
use super::{hook_and_guard, needs};
use crate::base::kernel::process::{DELAY_FLAG, WATCH_GRACE_FLAG};
use crate::config::Config;

/// An annotation of the Pod. It lists the settings that are ours, which look like anybody's.
pub const ADDED: &str = "drainward.io/added";
pub const GRACE: &str = "terminationGracePeriodSeconds";
/// Of the volume and its mount.
pub const VOLUME: &str = "drainward";
/// kubeadm applies patches in the order of their names, and `%` sorts before `+`, `-` and the digits.
/// So ours finds the Pod as kubeadm made it, and every other patch builds on ours.
pub const JSON_PATCH_NAME: &str = "kube-apiserver%drainward+json.yaml";
const WATCH_GRACE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq)]
pub struct Additions {
    /// Each flag, with its least value.
    pub flags: Vec<(&'static str, Duration)>,
    pub hook: Option<Hook>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hook {
    /// The Pod's least grace period, in seconds.
    pub grace: u64,
    pub pre_stop: Value,
    pub mount: Value,
    pub volume: Value,
}

pub fn flag_word((name, value): &(&str, Duration)) -> String {
    format!("{name}={}", time(*value))
}

impl Additions {
    pub fn of(config: &Config, may_leave: bool) -> Self {
        let (grace, state) = (
            hook_and_guard::hook_grace(config),
            config.state_dir.to_string_lossy(),
        );
        let command = [
            &*needs::hook_folder(config)
                .join("drainward")
                .to_string_lossy(),
            "prestop",
            &format!("--grace-period={grace}s"),
            &format!("--state-dir={state}"),
        ]
        .map(String::from);
        Self {
            flags: vec![
                (WATCH_GRACE_FLAG, WATCH_GRACE),
                (
                    DELAY_FLAG,
                    hook_and_guard::shutdown_delay(config, may_leave),
                ),
            ],
            hook: Some(Hook {
                grace,
                pre_stop: json!({"exec": {"command": command}}),
                mount: json!({"name": VOLUME, "mountPath": state, "readOnly": true}),
                // The folder is made if need be, so that the apiserver starts with no drainward.
                volume: json!({"name": VOLUME, "hostPath": {"path": state, "type": "DirectoryOrCreate"}}),
            }),
        }
    }

    /// A strategic patch could only replace the list of flags, and so drop what other patches add.
    ///
    /// The last of a flag counts. So ours go first, where a longer one in kubeadm's configuration
    /// outranks them, unless `must_be_last`.
    pub fn json_patch(&self, must_be_last: impl Fn(&(&str, Duration)) -> bool) -> String {
        const CONTAINER: &str = "/spec/containers/0";
        let mut added: Vec<_> = self.flags.iter().map(flag_word).collect();
        let add = |flag| {
            let place = if must_be_last(flag) { "-" } else { "1" };
            (
                format!("{CONTAINER}/command/{place}"),
                json!(flag_word(flag)),
            )
        };
        let mut all: Vec<_> = self.flags.iter().map(add).collect();
        if let Some(hook) = &self.hook {
            added.push(format!("{GRACE}={}", hook.grace));
            all.extend([
                (format!("/spec/{GRACE}"), json!(hook.grace)),
                (
                    format!("{CONTAINER}/lifecycle"),
                    json!({"preStop": hook.pre_stop}),
                ),
                (format!("{CONTAINER}/volumeMounts/-"), hook.mount.clone()),
                ("/spec/volumes/-".into(), hook.volume.clone()),
            ]);
        }
        let annotation = format!("/metadata/annotations/{}", ADDED.replace('/', "~1"));
        all.push((annotation, json!(added.join(" "))));
        let operations = (all.into_iter())
            .map(|(path, value)| json!({"op": "add", "path": path, "value": value}));
        format!(
            "# From `drainward manifest kubeadm-patch --json`. In kubeadm's folder of patches, its name must be\n\
             # {JSON_PATCH_NAME}, by which it is applied first.\n{}\n",
            block(&operations.collect()).join("\n")
        )
    }
}
