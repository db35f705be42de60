//! The writes that etcd drops in the instant in which its leader moves. No agent can save those.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::program;

/// A write that began this close to a move may have been dropped by it.
const INSTANT: SignedDuration = SignedDuration::from_secs(1);

/// When etcd's leader was asked to move. Each folder has the logs of one node's Pods.
pub fn moves_of_etcds_leader(pod_logs: &[PathBuf]) -> Vec<Timestamp> {
    // The new leader says it. The old one's log goes when its removal makes it exit.
    const GREP: &str = r#"grep -hF 'received MsgTimeoutNow' "$0"/*_etcd-*/etcd/*.log"#;
    let mut times = Vec::new();
    for folder in pod_logs {
        let lines = program("sh").args(["-c", GREP]).arg(folder).output();
        let lines = String::from_utf8_lossy(&lines.unwrap().stdout).into_owned();
        let time = |line: &str| line.split(' ').next()?.parse::<Timestamp>().ok();
        times.extend(lines.lines().filter_map(time));
    }
    times
}

/// How many of the failures in a report of `drainward measure` are writes in one of these moves.
pub fn dropped_writes(report: &Value, moves: &[Timestamp]) -> u64 {
    let is_dropped = |failure: &&Value| {
        let began: Timestamp = failure["began"].as_str().unwrap().parse().unwrap();
        failure["kind"] == "writes"
            && (moves.iter()).any(|at| began.duration_since(*at).abs() < INSTANT)
    };
    let failures = report["failures"].as_array().unwrap();
    failures.iter().filter(is_dropped).count() as u64
}
