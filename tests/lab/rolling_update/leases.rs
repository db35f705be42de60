//! Records the renewals of Leases, which tell whether the kubelets were heard from.

use std::process::Command;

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

    fn times(&self, lease: &str) -> Vec<Timestamp> {
        // A watch that has ended would look like a leader that has.
        self.0.assert_running();
        let time = |line: &str| line.strip_prefix(lease)?.strip_prefix(' ')?.parse().ok();
        self.0.stdout().lines().filter_map(time).collect()
    }
}
