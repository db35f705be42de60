//! `drainward manifest`: the files that install the agent, written for its settings.

pub mod additions;
mod controller;
mod credential_mounts;
pub mod daemon_set;
mod haproxy;
mod hook_and_guard;
mod needs;
mod quote;
mod service_policy;
mod static_pod;
mod systemd;

use std::ffi::OsString;

use clap::builder::RangedU64ValueParser;
use clap::{Args, ValueEnum};

use crate::base::terminal::complain;
use crate::config::{Config, ConfigError};
pub use hook_and_guard::shutdown_delay;
pub use needs::{check_state_dir, flags, for_a_node};
pub use quote::{block, scalar};
pub use service_policy::{LEADERS, member_rights, policy_objects};
pub use static_pod::for_host as static_pod;

/// The name that `scripts/image` gives. No public registry is asked for it.
pub const IMAGE: &str = concat!("localhost/drainward:", env!("CARGO_PKG_VERSION"));

#[derive(Args)]
pub struct ManifestArgs {
    kind: ManifestKind,
    /// The image of the Pods
    #[arg(long, value_name = "REF", default_value = IMAGE, value_parser = image)]
    image: String,
    /// With kubeadm-patch: print the patch that takes it out again
    #[arg(long)]
    undo: bool,
    /// With kubeadm-patch: print a JSON patch, which keeps the flags that other patches add
    #[arg(long, conflicts_with = "undo")]
    json: bool,
    /// With guard and cluster: how many members there are [default: as many as are known, else 3]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..=64))]
    pub members: Option<usize>,
    /// Let this member leave the Service first, as `install` does. It also shortens kubeadm-patch's delay
    #[arg(long, value_name = "NODE=ADDRESS", value_parser = service_policy::member)]
    may_leave: Vec<service_policy::Member>,
    /// A YAML file of settings, which become flags in the output
    #[arg(long, value_name = "FILE", env = "DRAINWARD_CONFIG", hide_env = true)]
    pub config: Option<OsString>,
    /// With controller: flags for it, such as --hooks-only
    #[arg(last = true, value_name = "FLAG")]
    pub controller_flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum ManifestKind {
    /// All the objects for the cluster: the guard and the Service policy
    Cluster,
    /// All that a Cluster API management cluster needs
    Controller,
    /// The agent, for /etc/kubernetes/manifests
    StaticPod,
    /// The apiserver's preStop hook, grace period and shutdown flags
    KubeadmPatch,
    /// The agent as a service of the host
    Systemd,
    /// The Pods whose eviction holds a drain of the node
    Guard,
    /// What keeps a withdrawn member out of the kubernetes Service
    ServicePolicy,
    /// A balancer for the members that --peer names
    Haproxy,
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    (!text.is_empty() && text.chars().all(allowed))
        .then(|| text.to_owned())
        .ok_or("write an image's name, such as registry.example/drainward:1.0")
}

pub fn render(options: &ManifestArgs, config: Config) -> Result<String, ConfigError> {
    if options.undo && options.kind != ManifestKind::KubeadmPatch {
        let fix = "only kubeadm-patch has an undo; remove the other files to uninstall them";
        return Err(ConfigError::setting("undo", fix));
    }
    if !options.controller_flags.is_empty() && options.kind != ManifestKind::Controller {
        let fix = "only `manifest controller` takes flags after `--`; leave that out";
        return Err(ConfigError::setting("--", fix));
    }
    if options.json && options.kind != ManifestKind::KubeadmPatch {
        return Err(ConfigError::setting(
            "json",
            "only kubeadm-patch has that form",
        ));
    }
    let config = needs::for_a_node(config)?;
    // An undo must work for whatever was installed, and a balancer has no state folder.
    if !options.undo && options.kind != ManifestKind::Haproxy {
        needs::check_state_dir(&config)?;
    }
    let mut warnings = config.warnings();
    if options.kind == ManifestKind::KubeadmPatch && !options.undo {
        warnings.extend(hook_and_guard::patch_warning(&config));
    }
    for warning in warnings {
        complain(&format!("warning: {warning}"));
    }
    let named = Some(config.peer.len()).filter(|count| *count > 0);
    let members = options.members.or(named).unwrap_or(3);
    let guard = || hook_and_guard::guard(&config, &options.image, members);
    let may_leave = !options.may_leave.is_empty();
    let policy = || service_policy::render(&options.may_leave);
    Ok(match options.kind {
        ManifestKind::Cluster => format!("{}---\n{}", guard(), policy()),
        ManifestKind::Controller => controller::render(&options.image, &options.controller_flags),
        ManifestKind::ServicePolicy => policy(),
        ManifestKind::StaticPod => static_pod(&config, &options.image, "/".as_ref())?,
        ManifestKind::KubeadmPatch if options.undo => hook_and_guard::undo_patch(&config),
        ManifestKind::KubeadmPatch if options.json => {
            additions::Additions::of(&config, may_leave).json_patch(|_| false)
        }
        ManifestKind::KubeadmPatch => {
            hook_and_guard::patch(&config, hook_and_guard::shutdown_delay(&config, may_leave))
        }
        ManifestKind::Systemd => systemd::render(&config),
        ManifestKind::Guard => guard(),
        ManifestKind::Haproxy => haproxy::render(&config),
    })
}
