//! What `install` has to do. It follows from the files and from what runs, and from no record of
//! earlier runs, so a second run finishes one that was cut off.

use std::fmt;
use std::path::PathBuf;

use super::files::Content;
use super::host::{
    APISERVER, Host, PATCHES, PLUGIN, PROGRAM, SETTINGS, STATIC_POD, STRATEGIC_PATCH,
};
use super::image::Image;
use super::manifest::{Manifest, parse_yaml};
use super::{Fallible, settings};
use crate::base::kernel::process::DELAY_FLAG;
use crate::config::{Config, ConfigError};
use crate::tools::manifest::additions::Additions;
use crate::tools::manifest::{IMAGE, shutdown_delay, static_pod};

/// What runs on the host.
#[derive(Default)]
pub struct Running {
    pub images: Vec<String>,
    /// If an agent answers: whether it is this program, with the wanted settings.
    pub agent_is_current: Option<bool>,
    /// The agent has a file mounted that has been replaced since.
    pub mount_is_stale: bool,
    /// An earlier run was cut off while it restarted the apiserver.
    pub restart_is_unfinished: bool,
    /// The API does not have this member's rights, as after an install before kubeadm.
    pub lacks_rights: bool,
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
    RestartAgent,
    Grant,
    MakeFolder(PathBuf),
    PatchApiserver,
    FinishRestart,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ImportImage(name) => write!(f, "import this program as the image {name}"),
            Self::RestartAgent => {
                write!(f, "restart the agent, whose credential has been replaced")
            }
            Self::Grant => write!(f, "let this member leave the Service, and move the leaders"),
            Self::MakeFolder(path) => write!(f, "make the folder {}", path.display()),
            Self::Write(path, Content::Absent) => write!(f, "remove {}", path.display()),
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
                "start the agent, with the right to leave the Service and move the leaders: {STATIC_POD}"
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

/// Whether these steps start an agent with the right to leave the Service. The right alone is not
/// worth a restart of the apiserver for a shorter delay.
pub fn grant_the_right(steps: &[Step]) -> bool {
    (steps.iter()).any(|step| matches!(step, Step::StartAgent { .. }))
}

/// What this apiserver is to have.
pub fn additions(config: &Config, apiserver: Option<&Manifest>, is_granted: bool) -> Additions {
    // Before kubeadm there is no API in which to grant the right. The long delay that stands in
    // for it then stays until the agent is next replaced.
    let long = shutdown_delay(config, false);
    let lacks_the_right =
        |one: &Manifest| !is_granted && one.is_patched() && one.value(DELAY_FLAG) == Some(long);
    let may_leave = apiserver.is_some_and(|one| one.takes_policies() && !lacks_the_right(one));
    let mut additions = Additions::of(config, may_leave);
    // Another user's hook could not open the agent's socket.
    additions
        .hook
        .take_if(|_| !apiserver.is_none_or(Manifest::runs_as_root));
    // A patch that must put its flags last would outrank the operator's longer ones.
    for (name, least) in &mut additions.flags {
        *least = (apiserver
            .and_then(|one| one.own_value(name))
            .unwrap_or_default())
        .max(*least);
    }
    additions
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
    let pod = static_pod(config, &image.exact_name(), &host.0)?;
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
        _ if running.mount_is_stale => steps.push(Step::RestartAgent),
        _ => {}
    }
    if running.lacks_rights && !grant_the_right(&steps) {
        steps.push(Step::Grant);
    }
    // Shadow mode is to have no effects, and could not drain the member for a restart.
    if config.shadow {
        // kubeadm fails if it is given a folder of patches that does not exist.
        steps.extend((!host.has(PATCHES)).then(|| Step::MakeFolder(host.path(PATCHES))));
        return Ok(steps);
    }
    let additions = additions(config, apiserver, grant_the_right(&steps));
    let patch = additions.json_patch(|(name, least)| {
        let own = apiserver.and_then(|one| one.own_value(name));
        own.is_some_and(|own| own < *least) || another_patch_counts_flags(host)
    });
    steps.extend(write(host.patch(), Content::private(&patch))?);
    steps.extend(write(host.path(STRATEGIC_PATCH), Content::Absent)?);
    match apiserver {
        Some(present) if present.patched(&additions)?.is_some() => steps.push(Step::PatchApiserver),
        Some(_) if running.restart_is_unfinished => steps.push(Step::FinishRestart),
        _ => {}
    }
    Ok(steps)
}

/// A JSON patch that names a flag by its place would miss it behind ours.
fn another_patch_counts_flags(host: &Host) -> bool {
    let files = host
        .path(PATCHES)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let others = files.filter(|file| file.path() != host.patch());
    let mut texts = others.filter_map(|file| {
        host.read(&format!("{PATCHES}/{}", file.file_name().display()))
            .ok()?
    });
    let is_a_place = |rest: &str| rest.starts_with(|first: char| first.is_ascii_digit());
    texts.any(|text| text.split("/command/").skip(1).any(is_a_place))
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
