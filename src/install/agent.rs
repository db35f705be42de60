//! Asks the local agent, and waits for what it says.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{say, wait_for};
use crate::api::Credentials;
use crate::client::{self, Client};
use crate::config::Config;
use crate::decision::{Cause, Drain, Pool, Stage};
use crate::protocol::control::Request;
use crate::protocol::status::{PeerStatus, Status};
use crate::tools::manifest::flags;

/// The reason of our own drain, by which a later run tells it from an operator's.
pub const REASON: &str = Drain::FOR_INSTALL;
/// The kubelet may take 20 s to see a manifest, and 30 s to stop the old Pod.
pub const POD_LIMIT: Duration = Duration::from_mins(2);
/// For another member's restart, or for a slow monitor.
pub const POOL_LIMIT: Duration = Duration::from_mins(5);
/// Four checks of the usual 10 s monitor, and a spare.
const CHECKS_LIMIT: Duration = Duration::from_secs(50);

pub struct Agent<'a>(pub &'a Path);

impl Agent<'_> {
    pub fn status(&self) -> Option<Status> {
        client::status(self.0).ok()
    }

    /// The id of the agent that answers.
    pub fn pid(&self) -> Option<i32> {
        let mut client = Client::send(self.0, &Request::Status { check: false }).ok()?;
        client.reply().ok()?;
        client.agents_pid()
    }

    /// Its folder in /proc.
    pub fn process(&self) -> Option<PathBuf> {
        Some(format!("/proc/{}", self.pid()?).into())
    }

    /// Waits until `judge` has an answer. The error has the agent's last reasons.
    pub fn wait<T>(
        &self,
        what: &str,
        limit: Duration,
        mut judge: impl FnMut(&Status) -> Option<T>,
    ) -> Result<T, String> {
        wait_for(what, limit, || {
            let status = client::status(self.0).map_err(|error| error.to_string())?;
            judge(&status).ok_or_else(|| {
                let peers = status.peers.iter().flatten().map(ToString::to_string);
                let mut facts = vec![format!("this member is {}", status.phase)];
                facts.extend(status.reasons.iter().cloned().chain(peers));
                facts.join("; ") + "; see `drainward doctor`"
            })
        })
    }

    /// Returns whether there is another member.
    pub fn wait_for_another_member(&self) -> Result<bool, String> {
        let serves = |peer: &PeerStatus| {
            peer.pool == Pool::In && peer.stage == Stage::Staying && !peer.must_stop
        };
        self.wait("another member to serve", POOL_LIMIT, |status| {
            let peers = status.peers.as_ref()?;
            (peers.is_empty() || peers.iter().any(serves)).then_some(!peers.is_empty())
        })
    }

    /// The gate can fail only checks that the agent knows. Some balancers make none.
    pub fn wait_for_checks(&self) {
        if self.status().is_none() {
            return;
        }
        let _ = self.wait("the balancer's checks", CHECKS_LIMIT, |status| {
            let is_alone = status.peers.as_ref().is_some_and(Vec::is_empty);
            (is_alone || !status.balancer.checkers.is_empty()).then_some(())
        });
    }

    /// A member that its operator keeps out is not waited for.
    pub fn wait_for_the_pool(&self) -> Result<(), String> {
        let what = "the balancer to take this member in";
        let kept_out = self.wait(what, POOL_LIMIT, |status| {
            let planned = status.marks.iter().find(|mark| mark.kind == "planned");
            (planned.is_some() || status.pool == Pool::In).then(|| planned.cloned())
        })?;
        if let Some(mark) = kept_out.filter(|mark| mark.detail != REASON) {
            let cause = mark.cause;
            say(&format!(
                "  the mark `{cause}` stays, and keeps this member out"
            ));
        }
        Ok(())
    }
}

/// Whether this process is `program`, run with these settings.
pub fn is_current(process: &Path, program: &[u8], config: &Config) -> bool {
    let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
    line.split_terminator('\0').skip(2).eq(flags(config))
        && fs::read(process.join("exe")).is_ok_and(|bytes| bytes == program)
}

/// Whether this process sees another file of its credential than the host has at that path.
pub fn has_stale_mount(process: &Path, config: &Config) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    Credentials::new(config).files().iter().any(|path| {
        let seen = process
            .join("root")
            .join(path.strip_prefix("/").unwrap_or(path));
        identity(&seen)
            .zip(identity(path))
            .is_some_and(|(seen, real)| seen != real)
    })
}

/// The reason of the mark that `drainward drain` made, if there is one.
pub fn drain_reason(status: &Status) -> Option<&str> {
    let mark = (status.marks.iter()).find(|mark| mark.cause == Cause::Command);
    mark.map(|mark| mark.detail.as_str())
}

/// Whether a balancer still checks the agent's own port.
pub fn side_port_is_checked(status: &Status) -> bool {
    let since = status.seconds_since_side_port_check;
    let slowest = status.balancer.checkers.values().copied().reduce(f64::max);
    since.is_some_and(|since| since < 2.0 * slowest.unwrap_or(15.0) + 1.0)
}
