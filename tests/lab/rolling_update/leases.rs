//! Records the renewals of Leases, which tell whether leaders and kubelets were heard from.

use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;

use crate::Cli;

pub struct Renewals(Cli);

impl Renewals {
    pub fn watch(mut kubectl: Command, namespace: &str) -> Self {
        kubectl.args(["get", "leases", "--watch", "--namespace", namespace]);
        kubectl.arg(r#"--output=jsonpath={.metadata.name} {.spec.renewTime}{"\n"}"#);
        Self(Cli::spawn(&mut kubectl))
    }

    /// Since the watch began.
    pub fn count(&self, lease: &str) -> u64 {
        self.times(lease).len().saturating_sub(1) as u64
    }

    /// The longest time without a renewal, up to now. Nothing, if there is no such Lease.
    pub fn longest_gap(&self, lease: &str) -> Option<Duration> {
        let mut times = self.times(lease);
        times.push(Timestamp::now());
        let gaps = times.windows(2).map(|pair| pair[1].duration_since(pair[0]));
        gaps.max().map(jiff::SignedDuration::unsigned_abs)
    }

    fn times(&self, lease: &str) -> Vec<Timestamp> {
        // A watch that has ended would look like a leader that has.
        self.0.assert_running();
        let time = |line: &str| line.strip_prefix(lease)?.strip_prefix(' ')?.parse().ok();
        self.0.stdout().lines().filter_map(time).collect()
    }
}
