//! The workload that is waited for, as kubectl names it.

use std::fmt;
use std::str::FromStr;

use crate::config::Name;

/// The apiserver cuts a `generateName` to this many characters.
const GENERATED_BASE: usize = 58;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub kind: WorkloadKind,
    pub name: Name,
}

impl Workload {
    /// Whether its controller could have given a Pod this name. Once a Pod is deleted, its name is
    /// all that links it to a workload.
    pub fn could_name(&self, pod: &str) -> bool {
        let base = format!("{}-", self.name);
        match (self.kind, pod.strip_prefix(&base)) {
            (WorkloadKind::StatefulSet, Some(ordinal)) => ordinal.parse::<u32>().is_ok(),
            (WorkloadKind::StatefulSet, None) => false,
            (WorkloadKind::Deployment, Some(rest)) => rest.matches('-').count() <= 1,
            (WorkloadKind::Deployment, None) => {
                (base.get(..GENERATED_BASE)).is_some_and(|kept| pod.starts_with(kept))
            }
        }
    }
}

impl FromStr for Workload {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fix = "write deployment/NAME or statefulset/NAME";
        let (kind, name) = text.split_once('/').ok_or(fix)?;
        let kind = match kind.to_ascii_lowercase().trim_end_matches(".apps") {
            "deployment" | "deployments" | "deploy" => WorkloadKind::Deployment,
            "statefulset" | "statefulsets" | "sts" => WorkloadKind::StatefulSet,
            _ => return Err(fix.into()),
        };
        let name = name.parse()?;
        Ok(Self { kind, name })
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_is_gone_is_known_by_its_name() {
        let names =
            |workload: &str, pod: &str| workload.parse::<Workload>().unwrap().could_name(pod);
        assert!(names("deployment.apps/api", "api-5d9c7b6f4-x2x7q"));
        assert!(!names("deploy/api", "api-v2-5d9c7b6f4-x2x7q"));
        assert!(!names("deploy/api", "apis-5d9c7b6f4-x2x7q"));
        assert!(names("StatefulSet/api", "api-12"));
        assert!(!names("sts/api", "api-v2-0"));
        let long = "a".repeat(60);
        assert!(names(
            &format!("deploy/{long}"),
            &format!("{}x2x7q", &long[..58])
        ));
    }
}
