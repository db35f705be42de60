//! What an agent says of its member in an annotation on its Node, for `drainward cluster`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Open;
use super::problem::{Check, Level, Problem};
use crate::decision::{Phase, Pool};

/// On a Node, a [`MemberReport`] as JSON.
pub const REPORT: &str = "drainward.io/report";
/// On a Node, a new value makes the agent examine its member, and answer in its report.
pub const ASK: &str = "drainward.io/ask";

/// Which kinds of stop wait for the member to be drained. `None` is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StopsHeld {
    /// A restart of the apiserver's static Pod, by the preStop hook. `None` too where none can be.
    pub restart: Option<bool>,
    /// `kubectl drain`, by the guard.
    pub drain: Option<bool>,
    /// A shutdown of the host, by logind.
    pub shutdown: Option<bool>,
}

impl StopsHeld {
    /// Those that are known, by name.
    pub fn known(self) -> impl Iterator<Item = (&'static str, bool)> {
        let all = [
            ("restart", self.restart),
            ("drain", self.drain),
            ("shutdown", self.shutdown),
        ];
        all.into_iter()
            .filter_map(|(name, is_held)| Some((name, is_held?)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberReport {
    pub version: String,
    pub phase: Open<Phase>,
    pub pool: Open<Pool>,
    #[serde(default)]
    pub shadow: bool,
    #[serde(default)]
    pub marks: Vec<String>,
    /// Since when it has had a mark without a break, and so has been withdrawn or deferred.
    pub marked_since: Option<Timestamp>,
    /// Looked at only while it is marked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub leads_etcd: bool,
    #[serde(default)]
    pub held: StopsHeld,
    /// Those that are not ok. `None` until the agent has examined its member.
    pub findings: Option<Vec<Problem>>,
    /// The last value of [`ASK`] that an examination began after.
    pub answers: Option<String>,
}

impl MemberReport {
    /// The findings at today's levels. An agent of 0.2.0 reports shadow mode, a missing hook and
    /// unprotected Pods as warnings, which would pass for a protected cluster during an upgrade.
    pub fn graded_findings(&self) -> Option<Vec<Problem>> {
        let mut findings = self.findings.clone()?;
        for finding in (findings.iter_mut()).filter(|one| one.level == Level::Warning) {
            let lacks_hook = finding.check == Check::Hold && self.held.restart.is_some();
            if lacks_hook || finding.check == Check::Agent || finding.check == Check::Service {
                finding.level = Level::Fault.into();
            }
        }
        Some(findings)
    }

    /// Whether a firewall keeps the agent from a peer's, so that it could not withdraw.
    pub fn is_cut_off(&self) -> bool {
        let mut findings = self.findings.iter().flatten();
        findings.any(|one| one.check == Check::Peers && one.cause == Some(Check::Port.into()))
    }

    /// Whether the two differ at most in the ages and counts within their findings.
    pub fn says_the_same_as(&self, other: &Self) -> bool {
        let substance = |report: &Self| {
            let mut report = report.clone();
            (report.findings.iter_mut().flatten()).for_each(Problem::forget_measurement);
            report
        };
        substance(self) == substance(other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_is_no_news_and_a_later_versions_values_are_read() {
        let later =
            r#"{"version":"9.0.0","phase":"resting","pool":"in","held":{"eclipse":true},"more":1}"#;
        let with = |what: &str, age: &str| MemberReport {
            findings: Some(vec![
                Check::Balancer
                    .fault(format!("{what} for {age}"), "mend it")
                    .measured(age),
            ]),
            ..serde_json::from_str(later).unwrap()
        };
        let quiet = with("no check", "59 s");
        assert!(quiet.says_the_same_as(&with("no check", "359 s")));
        assert!(!quiet.says_the_same_as(&with("refused clients", "59 s")));
    }

    #[test]
    fn another_address_or_port_is_news() {
        let with = |detail: &str, fix: &str| MemberReport {
            findings: Some(vec![Check::Peers.fault(detail, fix)]),
            ..serde_json::from_str(r#"{"version":"1","phase":"serving","pool":"in"}"#).unwrap()
        };
        let old = with("192.0.2.12 cannot be reached", "open port 6440");
        assert!(!old.says_the_same_as(&with("192.0.2.13 cannot be reached", "open port 6440")));
        assert!(!old.says_the_same_as(&with("192.0.2.12 cannot be reached", "open port 6441")));
    }
}
