//! What is wrong, and how to fix it. The doctor, the notices and `drainward cluster` are three views
//! of these. A problem's level is set where it is found, and its texts are only for people.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Open;
use crate::base::text::plain;

/// The fix for a missing guard or Service policy. One text, so that `cluster` gives it once.
pub const APPLY_CLUSTER_OBJECTS: &str = "run `drainward manifest cluster | kubectl apply -f -`";
pub const USE_KUBELET_CREDENTIAL: &str = "use the kubelet's credential, /etc/kubernetes/kubelet.conf, \
                                          and mount /var/lib/kubelet/pki with it";

/// What a problem is about, in the order in which to fix them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Agent,
    Port,
    TlsName,
    Credential,
    NodeName,
    Rights,
    Peers,
    Quorum,
    Capabilities,
    ShutdownFlags,
    Hold,
    HoldTime,
    Balancer,
    Service,
    // The doctor does not make the checks below.
    /// The apiserver is ready.
    Ready,
    Guard,
    Withdrawn,
    Versions,
    Members,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Level {
    /// The check found nothing wrong.
    Ok,
    /// It cannot be judged at present.
    Unknown,
    /// drainward protects less than it could.
    Warning,
    /// Requests can fail.
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub check: Open<Check>,
    pub level: Open<Level>,
    /// A check whose problem, if it has one, explains this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Open<Check>>,
    pub detail: String,
    pub fix: Option<String>,
    /// The part of `detail` that is an age or a count, if any. It is not sent.
    #[serde(skip)]
    measurement: Option<String>,
}

impl Problem {
    #[must_use]
    pub fn caused_by(self, cause: Check) -> Self {
        let cause = Some(cause.into());
        Self { cause, ..self }
    }

    /// Names the part of the detail that can change while the problem stays the same.
    #[must_use]
    pub fn measured(self, part: &str) -> Self {
        let measurement = Some(part.into());
        Self {
            measurement,
            ..self
        }
    }

    pub fn forget_measurement(&mut self) {
        if let Some(part) = self.measurement.take() {
            self.detail = self.detail.replacen(&part, "", 1);
        }
    }

    pub fn follows_from(&self, other: &Self) -> bool {
        self.cause.as_ref() == Some(&other.check)
    }
}

impl Check {
    fn finds(self, level: Level, detail: &str, fix: Option<&str>) -> Problem {
        Problem {
            check: self.into(),
            level: level.into(),
            cause: None,
            detail: plain(detail),
            fix: fix.map(plain),
            measurement: None,
        }
    }

    pub fn ok(self, detail: impl AsRef<str>) -> Problem {
        self.finds(Level::Ok, detail.as_ref(), None)
    }

    pub fn unknown(self, detail: impl AsRef<str>, fix: &str) -> Problem {
        self.finds(Level::Unknown, detail.as_ref(), Some(fix))
    }

    pub fn warning(self, detail: impl AsRef<str>, fix: &str) -> Problem {
        self.finds(Level::Warning, detail.as_ref(), Some(fix))
    }

    pub fn fault(self, detail: impl AsRef<str>, fix: &str) -> Problem {
        self.finds(Level::Fault, detail.as_ref(), Some(fix))
    }
}

/// What `drainward doctor` prints.
#[derive(Serialize)]
pub struct Report {
    /// That of the worst finding.
    pub level: Level,
    pub findings: Vec<Problem>,
}

impl From<Vec<Problem>> for Report {
    fn from(findings: Vec<Problem>) -> Self {
        let worst = findings
            .iter()
            .map(|finding| finding.level.or(Level::Unknown))
            .max();
        let level = worst.unwrap_or(Level::Unknown);
        Self { level, findings }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            let mut level = finding.level.to_string();
            if finding.level != Level::Ok {
                level.make_ascii_uppercase();
            }
            writeln!(f, "{level:8} {:15} {}", finding.check, finding.detail)?;
            if let Some(fix) = &finding.fix {
                writeln!(f, "{:24} fix: {fix}", "")?;
            }
        }
        Ok(())
    }
}
