//! What would defeat or surprise an install on this host. It is looked for before anything changes.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use rustix::fs::{StatVfsMountFlags, statvfs};
use serde_json::Value;

use super::host::{APISERVER, Host, MANIFESTS, STATIC_POD};
use super::manifest::{Manifest, parse_yaml, strings};
use crate::agent::marks_of_node;
use crate::base::kernel::process::flag;
use crate::base::text::{duration, one_line};
use crate::config::{Config, Span, yaml};
use crate::decision::Cause;
use crate::tools::manifest::additions::Additions;

const KUBELET_CONFIGS: [&str; 2] = [
    "/etc/kubernetes/kubelet-config.yaml",
    "/var/lib/kubelet/config.yaml",
];

#[derive(Debug, Default)]
pub struct Hazards {
    /// Each would cause an outage, or make a step wait for nothing.
    pub refusals: Vec<String>,
    /// Each is told before the question.
    pub notes: Vec<String>,
}

/// Refuses a second file for the apiserver's or the agent's Pod. The kubelet reads every file whose
/// name starts with no dot, and runs any one of those that have the same Pod.
pub fn check_copies(host: &Host) -> Result<(), String> {
    let name_in = |path: &str| {
        let pods = yaml::documents::<Value>(&host.read(path).ok()??).ok()?;
        Some(pods.first()?["metadata"]["name"].as_str()?.to_owned())
    };
    let ours = [
        name_in(APISERVER),
        Some("kube-apiserver".into()),
        Some("drainward".into()),
    ];
    let entries = host
        .path(MANIFESTS)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let mut copies: Vec<_> = entries
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .filter(|name| !name.starts_with('.'))
        .map(|name| format!("{MANIFESTS}/{name}"))
        .filter(|path| path != APISERVER && path != STATIC_POD)
        .filter(|path| name_in(path).is_some_and(|name| ours.contains(&Some(name))))
        .collect();
    copies.sort();
    match copies.join(" and ").as_str() {
        "" => Ok(()),
        copies => Err(format!(
            "the kubelet may run {copies} in place of the manifest that has the same Pod; move \
             every copy out of that folder, while this member is drained or can be spared"
        )),
    }
}

impl Hazards {
    pub fn check(&self) -> Result<(), String> {
        match self.refusals.join(".\nAlso, ").as_str() {
            "" => Ok(()),
            all => Err(format!("nothing was changed, since {all}")),
        }
    }

    pub fn look_at_files(&mut self, host: &Host, config: &Config) {
        self.refusals.extend(check_copies(host).err());
        let read = |path| Some((path, parse_yaml(path, &host.read(path).ok()??).ok()?));
        if let Some((path, kubelet)) = KUBELET_CONFIGS.into_iter().find_map(read) {
            let resolved = |folder: &str| {
                host.path(folder)
                    .canonicalize()
                    .unwrap_or_else(|_| host.path(folder))
            };
            let folder = kubelet["staticPodPath"]
                .as_str()
                .filter(|folder| !folder.is_empty());
            if let Some(folder) = folder.filter(|folder| resolved(folder) != resolved(MANIFESTS)) {
                self.refusals.push(format!(
                    "{path} has the kubelet read its static Pods from {}, and not from {MANIFESTS}; \
                     see docs/install.md#by-hand",
                    one_line(folder)
                ));
            }
            if kubelet["imagePullCredentialsVerificationPolicy"] == "AlwaysVerify" {
                self.refusals.push(format!(
                    "with AlwaysVerify in {path}, the kubelet runs no imported image; put the image \
                     in a registry, and see docs/install.md#by-hand"
                ));
            }
            if kubelet["imagePullCredentialsVerificationPolicy"] == "NeverVerifyAllowlistedImages"
                && !(strings(&kubelet["preloadedImagesVerificationAllowlist"]).iter())
                    .any(|name| name == "localhost/drainward" || name == "localhost/*")
            {
                self.refusals.push(format!(
                    "the kubelet would not run the imported image; add localhost/drainward to \
                     preloadedImagesVerificationAllowlist in {path}"
                ));
            }
        }
        let state = host.path(&config.state_dir);
        let mount = state.ancestors().find_map(|folder| statvfs(folder).ok());
        if mount.is_some_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
            self.refusals.push(format!(
                "{} is on a noexec file system, from which the preStop hook could not run; give \
                 another --state-dir",
                config.state_dir.display()
            ));
        }
    }

    /// `running` has the arguments of its process, if this run is to restart that.
    pub fn look_at_apiserver(
        &mut self,
        config: &Config,
        manifest: &Manifest,
        running: Option<&[String]>,
    ) {
        let arguments = manifest.arguments();
        let is_script = |word: &String| !word.starts_with('-') && word.contains(" --");
        if !config.shadow && arguments.iter().any(is_script) {
            self.refusals.push(format!(
                "{APISERVER} starts the apiserver from a script, which would not pass new flags on; \
                 make each flag an entry of `command`"
            ));
        }
        let mut note = |text: &str| self.notes.push(text.into());
        if !manifest.runs_as_root() {
            note(
                "The apiserver does not run as root, so it gets no preStop hook: that could not reach \
                 the agent. Edit its manifest only under `drainward drain`.",
            );
        }
        for (name, least) in Additions::of(config, manifest.takes_policies()).flags {
            match manifest
                .own_value(name)
                .filter(|own| *own != least)
                .map(Span)
            {
                Some(own) if own.0 > least => note(&format!(
                    "Your {name}={own} is longer than needed, and stays."
                )),
                Some(own) => note(&format!(
                    "Your {name}={own} is too short, so a second one raises it to {}.",
                    Span(least)
                )),
                None => {}
            }
        }
        // Unlike other flags, this one adds up when it is repeated.
        let plugins = (0..arguments.len())
            .filter_map(|end| flag(&arguments[..=end], "--enable-admission-plugins"));
        if plugins
            .flat_map(|list| list.split(','))
            .any(|name| name == "AlwaysPullImages")
        {
            note(
                "AlwaysPullImages keeps the guard from using the imported image. Put the image in a \
                 registry, and give `drainward manifest cluster` its --image.",
            );
        }
        let Some(running) = running else { return };
        // The kubelet expands variables, and a wrapper may come before the program.
        let is_pending = |word: &String| {
            word.starts_with("--") && !word.contains('$') && !running.contains(word)
        };
        if arguments.iter().any(is_pending) {
            note(
                "The apiserver runs with other flags than its manifest has. The restart will apply \
                 those too, if the kubelet runs.",
            );
        }
        if flag(running, crate::base::kernel::process::WATCH_GRACE_FLAG)
            .and_then(duration)
            .is_none()
        {
            note(
                "The first restart breaks the watches that are open on this apiserver. Clients start them again.",
            );
        }
    }

    /// Call it only while no agent runs.
    pub fn look_at_ports(&mut self, config: &Config) {
        for listen in [
            Some(config.listen),
            config.tcp_listen,
            config.agent_check_listen,
        ]
        .into_iter()
        .flatten()
        {
            let bound = TcpListener::bind((
                listen.ip.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
                listen.port,
            ));
            if bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
                let port = listen.port;
                self.refusals.push(format!(
                    "the agent's port {port} is taken; `ss -ltnp sport = {port}` names the program"
                ));
            }
        }
    }

    /// `members` are the control plane's Nodes, among which this host is `own`.
    pub fn look_at_nodes(&mut self, config: &Config, own: &str, members: &[Node]) {
        let marks = |node| marks_of_node(node, config);
        let here = members.iter().find(|node| node.name_any() == own);
        let Some(mark) = here
            .and_then(|node| marks(node).pop_first())
            .filter(|_| !config.shadow)
        else {
            return;
        };
        let (state, fix) = match mark.cause {
            Cause::Cordon => (
                "is cordoned".into(),
                "if that is for good, give --mark-cordon=false",
            ),
            cause => (
                format!("has the mark `{cause}`"),
                "if that is not meant, end the mark",
            ),
        };
        if members.len() > 1 && members.iter().all(|node| !marks(node).is_empty()) {
            self.refusals.push(format!(
                "this Node {state}, and every other member is marked too, so all but one would \
                 leave the pool; {fix}"
            ));
        } else if members.len() > 1 {
            self.notes.push(format!(
                "This Node {state}, so its agent will keep it out of the pool; {fix}."
            ));
        }
    }
}
