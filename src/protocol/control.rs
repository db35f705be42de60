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
use crate::decision::{Drain, Release};
use crate::protocol::holder::Holder;
use crate::protocol::problem::Problem;
use crate::protocol::status::{HoldStatus, Status};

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
    pub findings: Option<Vec<Problem>>,
    /// An agent of 0.2.0 sends the `service` findings here.
    #[serde(default, skip_serializing)]
    more_findings: Vec<Problem>,
}

impl Reply {
    pub fn new(status: Status, hold: Option<String>, findings: Option<Vec<Problem>>) -> Self {
        Self {
            status,
            hold,
            findings,
            more_findings: Vec::new(),
        }
    }

    /// `None` until the examination is over.
    pub fn all_findings(self) -> Option<Vec<Problem>> {
        Some([self.findings?, self.more_findings].concat())
    }

    /// Clients act only on these three releases. Any other, known or not, lets the stop go ahead.
    pub fn release(&self) -> Option<Release> {
        let name = self.own_hold()?.release.as_ref()?;
        let mut special = [Release::Deadline, Release::Shadow, Release::Unmarked].into_iter();
        Some(
            special
                .find(|one| name == <&str>::from(one))
                .unwrap_or(Release::LetGo),
        )
    }

    pub fn own_hold(&self) -> Option<&HoldStatus> {
        self.status.holds.get(self.hold.as_ref()?)
    }

    pub fn time_left(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.own_hold()?.seconds_left?).ok()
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
