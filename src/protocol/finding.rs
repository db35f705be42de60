//! What the doctor says.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Open;
use crate::base::text::plain;

/// The fix for a missing guard or Service policy. One text, so that `cluster` gives it once.
pub const APPLY_CLUSTER_OBJECTS: &str = "run `drainward manifest cluster | kubectl apply -f -`";

/// In the order in which to fix them.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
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
    Capabilities,
    ShutdownFlags,
    Hold,
    HoldTime,
    Balancer,
    /// The first release cannot read this one, nor any that follows it.
    Service,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Level {
    Ok,
    /// It cannot be judged at present.
    Unknown,
    Warning,
    Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub check: Open<Check>,
    pub level: Open<Level>,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    fn finds(self, level: Level, detail: &str, fix: Option<&str>) -> Finding {
        Finding {
            check: self.into(),
            level: level.into(),
            detail: plain(detail),
            fix: fix.map(plain),
        }
    }

    pub fn ok(self, detail: impl AsRef<str>) -> Finding {
        self.finds(Level::Ok, detail.as_ref(), None)
    }

    pub fn unknown(self, detail: impl AsRef<str>, fix: &str) -> Finding {
        self.finds(Level::Unknown, detail.as_ref(), Some(fix))
    }

    pub fn warning(self, detail: impl AsRef<str>, fix: &str) -> Finding {
        self.finds(Level::Warning, detail.as_ref(), Some(fix))
    }

    pub fn fault(self, detail: impl AsRef<str>, fix: &str) -> Finding {
        self.finds(Level::Fault, detail.as_ref(), Some(fix))
    }
}

#[derive(Serialize)]
pub struct Report {
    /// That of the worst finding.
    pub level: Level,
    pub findings: Vec<Finding>,
}

impl From<Vec<Finding>> for Report {
    fn from(findings: Vec<Finding>) -> Self {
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
