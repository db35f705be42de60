//! Puts the patch back after a command has removed it, as `kubeadm upgrade` does with no `--patches`.

use std::path::Path;

use super::host::{APISERVER, Host};
use super::manifest::Manifest;
use super::member::Member;
use super::{Fallible, say, settings};
use crate::config::Config;
use crate::tools::manifest::additions::Additions;

/// What this node's apiserver had before the command.
pub struct Patch {
    additions: Additions,
    config: Config,
}

fn manifest(host: &Host) -> Option<Manifest> {
    Manifest::parse(&host.read(APISERVER).ok()??).ok()
}

impl Patch {
    /// `None` unless this node's apiserver has the patch of the agent with this state folder.
    pub fn find(state_dir: &Path) -> Option<Self> {
        let host = &Host::this();
        let manifest = manifest(host).filter(Manifest::is_patched)?;
        let stored = settings::stored(host).ok().flatten();
        let mut config = stored.unwrap_or_else(|| Config {
            state_dir: state_dir.into(),
            ..Config::default()
        });
        settings::follow(&mut config, &manifest);
        let additions = manifest.additions();
        (config.state_dir == state_dir).then_some(Self { additions, config })
    }

    /// Call it while the member is drained. It returns once the patched apiserver is ready.
    pub fn put_back(&self) -> Result<(), String> {
        self.restart()
            .map_err(|why| format!("cannot put drainward's patch back: {why}"))
    }

    fn restart(&self) -> Fallible<()> {
        let host = &Host::this();
        // The command may have been `drainward uninstall` or `kubeadm reset`.
        let is_installed = self.config.state_dir.join("bin/drainward").exists();
        let Some(present) = manifest(host).filter(|_| is_installed) else {
            return Ok(());
        };
        if present.is_patched() || present.patched(&self.additions)?.is_none() {
            return Ok(());
        }
        say(&format!(
            "The command removed drainward's patch from {APISERVER}, so it is put back. \
             Give kubeadm --patches to save this restart."
        ));
        let mut member = Member::new(host, &self.config)?;
        // A kubelet that has yet to see the command's edit would see no change at all.
        member.wait_for_apiserver(None)?;
        member.restart(|present| super::patched(host, present, &self.additions))
    }
}
