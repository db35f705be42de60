//! What `install` has to do. It follows from the files and from what runs, and from no record of
//! earlier runs, so a second run finishes one that was cut off.

use std::fmt;
use std::path::PathBuf;

use super::files::Content;
use super::host::{APISERVER, Host, PATCH, PLUGIN, PROGRAM, SETTINGS, STATIC_POD};
use super::image::Image;
use super::manifest::{Manifest, parse_yaml};
use super::{Fallible, settings};
use crate::config::{Config, ConfigError};
use crate::tools::manifest::{IMAGE, kubeadm_patch, shutdown_delay, static_pod};

/// What runs on the host.
#[derive(Default)]
pub struct Running {
    pub images: Vec<String>,
    /// If an agent answers: whether it is this program, with the wanted settings.
    pub agent_is_current: Option<bool>,
    /// An earlier run was cut off while it restarted the apiserver.
    pub restart_is_unfinished: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    ImportImage(String),
    Write(PathBuf, Content),
    /// Writes the static Pod if it differs, and waits for its agent.
    StartAgent {
        pod: Option<String>,
        replaces: bool,
    },
    PatchApiserver,
    FinishRestart,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ImportImage(name) => write!(f, "import this program as the image {name}"),
            Self::Write(path, _) => write!(f, "write {}", path.display()),
            Self::StartAgent { pod: None, .. } => write!(f, "wait for the agent of {STATIC_POD}"),
            Self::StartAgent { replaces: true, .. } => {
                write!(
                    f,
                    "replace the agent while another member serves: {STATIC_POD}"
                )
            }
            Self::StartAgent { .. } => write!(
                f,
                "start the agent, with the right to leave the Service: {STATIC_POD}"
            ),
            Self::PatchApiserver => {
                write!(
                    f,
                    "drain this member, and restart its apiserver with the patch: {APISERVER}"
                )
            }
            Self::FinishRestart => write!(f, "finish the apiserver's restart, which was cut off"),
        }
    }
}

/// The patch for this apiserver, and the text of kubeadm's file.
pub fn patch(config: &Config, apiserver: Option<&Manifest>) -> Result<(Manifest, String), String> {
    // Before kubeadm there is no API in which to grant the right to leave.
    let may_leave = apiserver.is_some_and(Manifest::takes_policies);
    let own = apiserver.and_then(Manifest::own_delay).unwrap_or_default();
    let text = kubeadm_patch(config, shutdown_delay(config, may_leave).max(own));
    let patch = Manifest::parse(&text)?;
    if apiserver.is_none_or(Manifest::runs_as_root) {
        return Ok((patch, text));
    }
    // Another user's hook could not open the agent's socket.
    let patch = patch.without_hook();
    let text = patch.text()?;
    Ok((patch, text))
}

/// `apiserver` is `None` on a host that kubeadm has yet to set up.
pub fn steps(
    host: &Host,
    config: &Config,
    image: &Image,
    apiserver: Option<&Manifest>,
    running: &Running,
) -> Fallible<Vec<Step>> {
    let present_pod = host.read(STATIC_POD)?;
    check_agent(host, config, running)?;
    let pod = static_pod(config, &image.exact_name());
    let meaning = |text: &str| parse_yaml(STATIC_POD, text).ok();
    let pod = (present_pod.as_deref().and_then(meaning) != meaning(&pod)).then_some(pod);

    let mut steps = Vec::new();
    let has_image = |name: &str| running.images.iter().any(|one| one == name);
    // With a new Pod, the guard's tag may be that of another build.
    if pod.is_some() || !has_image(IMAGE) || !has_image(&image.exact_name()) {
        steps.push(Step::ImportImage(image.exact_name()));
    }
    let write = |path: PathBuf, content: Content| {
        let differs = Content::at(&path)? != content;
        Ok::<_, String>(differs.then_some(Step::Write(path, content)))
    };
    let (folder, program) = (host.program_folder(), Content::file(&image.program, 0o755));
    steps.extend(write(folder.join(PROGRAM), program)?);
    steps.extend(write(folder.join(PLUGIN), Content::Link(PROGRAM.into()))?);
    // The file is compared by its meaning, so that its comments stay.
    if settings::stored(host).ok().flatten().as_ref() != Some(config) {
        let text = Content::file(settings::text(config)?.as_bytes(), 0o644);
        steps.push(Step::Write(host.path(SETTINGS), text));
    }
    match (apiserver, pod) {
        (None, Some(pod)) => steps.push(Step::Write(host.path(STATIC_POD), Content::private(&pod))),
        (Some(_), pod) if pod.is_some() || running.agent_is_current != Some(true) => {
            let replaces = running.agent_is_current.is_some();
            steps.push(Step::StartAgent { pod, replaces });
        }
        _ => {}
    }
    // Shadow mode is to have no effects, and could not drain the member for a restart.
    if config.shadow {
        return Ok(steps);
    }
    let (patch, text) = patch(config, apiserver)?;
    steps.extend(write(host.path(PATCH), Content::private(&text))?);
    match apiserver {
        Some(present) if present.patched(&patch)? != *present => steps.push(Step::PatchApiserver),
        Some(_) if running.restart_is_unfinished => steps.push(Step::FinishRestart),
        _ => {}
    }
    Ok(steps)
}

/// Refuses what would leave two agents, or the hook and the guard with none.
fn check_agent(host: &Host, config: &Config, running: &Running) -> Fallible<()> {
    if running.agent_is_current.is_some() && host.has(APISERVER) && !host.has(STATIC_POD) {
        return Err(format!(
            "an agent runs here that is not from {STATIC_POD}; remove its DaemonSet or service \
             first, or upgrade it in the way that it was installed"
        )
        .into());
    }
    let present = settings::of_the_pod(host).ok().flatten();
    if present.is_some_and(|present| present.state_dir != config.state_dir) {
        let fix = "the installed agent has another; run `drainward uninstall` first";
        return Err(ConfigError::setting("state-dir", fix).into());
    }
    Ok(())
}
