//! The control socket in the state folder: the only way in for a command.
//!
//! A client sends one JSON line, and reads JSON lines back.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Open;
use crate::decision::Drain;
use crate::protocol::holder::Holder;
use crate::protocol::problem::{Check, Problem};
use crate::protocol::status::{HoldEnd, Status};

const SOCKET: &str = "control.sock";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "kebab-case")]
pub enum Request {
    Status {
        /// It comes from `drainward check`, which a monitor may be running.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        check: bool,
    },
    /// Replies come until one has the doctor's findings.
    Examine,
    Drain(Drain),
    Resume {
        force: bool,
    },
    /// Holds a stop. Replies come until the hold is released.
    Wait {
        limit: Option<Duration>,
        holder: Open<Holder>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    pub status: Status,
    /// The key of this client's hold in the status.
    pub hold: Option<String>,
    /// Those of the checks that the first release knows. It fails on any other here.
    pub findings: Option<Vec<Problem>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    more_findings: Vec<Problem>,
}

impl Reply {
    pub fn new(status: Status, hold: Option<String>, mut findings: Option<Vec<Problem>>) -> Self {
        let is_newer = |finding: &mut Problem| finding.check > Check::Balancer.into();
        let newer = (findings.iter_mut()).flat_map(|all| all.extract_if(.., is_newer));
        Self {
            more_findings: newer.collect(),
            status,
            hold,
            findings,
        }
    }

    /// `None` until the examination is over.
    pub fn all_findings(self) -> Option<Vec<Problem>> {
        Some([self.findings?, self.more_findings].concat())
    }

    /// A hold that ended in a way that this version does not know has still ended.
    pub fn release(&self) -> Option<HoldEnd> {
        let release = self
            .status
            .holds
            .get(self.hold.as_ref()?)?
            .release
            .as_ref()?;
        Some(release.or(HoldEnd::LetGo))
    }

    pub fn time_left(&self) -> Option<Duration> {
        let hold = self.status.holds.get(self.hold.as_ref()?)?;
        Duration::try_from_secs_f64(hold.seconds_left?).ok()
    }
}

/// Calls `act` with a path for the socket that fits in the 108 bytes that the kernel allows.
pub fn with_socket<T>(folder: &Path, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    let path = folder.join(SOCKET);
    if path.as_os_str().len() < 100 {
        return act(path);
    }
    let folder = File::open(folder)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::test_inputs;

    proptest! {
        #[test]
        fn a_line_that_is_taken_means_the_same_when_sent_again(
            line in test_inputs::text(&[
                r#"{"command":"drain","reason":"a","force":false}"#,
                r#"{"command":"wait","holder":"guard","limit":{"secs":1,"nanos":999999999}}"#,
            ]),
        ) {
            if let Ok(request) = serde_json::from_str::<Request>(&line) {
                let sent = serde_json::to_string(&request)?;
                prop_assert!(!sent.contains('\n'));
                let again: Request = serde_json::from_str(&sent)?;
                prop_assert_eq!(format!("{again:?}"), format!("{request:?}"));
            }
        }
    }
}
