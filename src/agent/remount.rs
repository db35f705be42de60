//! Ends the agent when a file of its credential has been replaced, so that it is mounted anew.
//!
//! A mount of a single file keeps showing the old one, and looks the same whether that was replaced or
//! only deleted. A restart in the second case would make the runtime put a folder at the file's path.
//! So the agent waits for the kubelet to start again, which it can only do with a whole credential.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::sleep;

use super::Parts;
use super::signal::kubelets::KUBELET_PORT;
use crate::base::kernel::{self, sockets};

const POLL: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
struct Look {
    /// What each file is mounted from. The kernel follows a rename, and marks a deletion.
    sources: Vec<String>,
    /// The inodes of the kubelet's listeners.
    kubelet: BTreeSet<u32>,
}

fn look(files: &BTreeSet<PathBuf>) -> io::Result<Look> {
    // In this order, so that a kubelet that starts in between counts as new.
    let listeners = sockets::listening(KUBELET_PORT)?;
    let mounts = procfs::process::Process::myself().and_then(|own| own.mountinfo());
    let mounts = mounts.map_err(io::Error::other)?.into_iter();
    let ours = mounts.filter(|mount| files.contains(&mount.mount_point));
    Ok(Look {
        sources: ours.map(|mount| mount.root).collect(),
        kubelet: listeners.iter().map(|socket| socket.inode).collect(),
    })
}

/// Returns when the agent should exit. `files` are those of its credential.
pub async fn wait(parts: &Parts, files: BTreeSet<PathBuf>) {
    let look = || {
        let files = files.clone();
        kernel::ask(move || look(&files))
    };
    let first = look().await.ok().filter(|first| !first.sources.is_empty());
    let Some(mut fresh) = first else {
        return std::future::pending().await;
    };
    let mut has_warned = false;
    loop {
        sleep(POLL).await;
        let Ok(now) = look().await else { continue };
        if now.sources == fresh.sources {
            fresh = now;
        } else if now.kubelet.is_subset(&fresh.kubelet) {
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "a file of the credential was replaced or removed; the agent follows when the \
                     kubelet restarts, or at `drainward install`"
                );
            }
        } else if (parts.decision.snapshot().holds.values()).all(|hold| hold.release.is_some()) {
            return tracing::info!("exiting, to have the credential's new file mounted");
        }
    }
}
