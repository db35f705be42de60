//! Checks of the settings that parsing each value cannot make: ranges, and combinations.

use super::{Config, ConfigError, Handoff};

/// The most members that one agent keeps track of.
pub const MEMBERS: usize = 64;
/// The most checkers that a gate refuses.
pub const CHECKERS: usize = 64;

impl Config {
    pub fn validated(self) -> Result<Self, ConfigError> {
        let rule =
            |holds: bool, key, fix: &str| holds.then_some(()).ok_or(ConfigError::setting(key, fix));
        let is_count = |count| (1..=100).contains(&count);
        let count = "give a count from 1 to 100";
        rule(self.check_fall.is_none_or(is_count), "check-fall", count)?;
        rule(self.check_rise.is_none_or(is_count), "check-rise", count)?;
        let known_status = [503, 404].contains(&self.withdrawn_status);
        rule(known_status, "withdrawn-status", "give 503 or 404")?;
        let most = |limit: usize| format!("give at most {limit}");
        rule(self.min_peers < MEMBERS, "min-peers", &most(MEMBERS - 1))?;
        rule(self.peer.len() <= MEMBERS, "peer", &most(MEMBERS))?;
        rule(self.checker.len() <= CHECKERS, "checker", &most(CHECKERS))?;
        let named = !self.state_dir.as_os_str().is_empty();
        rule(named, "state-dir", "name a folder")?;

        let paired = self.client_cert.is_some() || self.client_key.is_none();
        rule(paired, "client-key", "set client-cert as well")?;
        let paired = self.tls_cert.is_some() || self.tls_key.is_none();
        rule(paired, "tls-key", "set tls-cert as well")?;

        let can_refuse = !self.node_proxies || (self.gate && self.handoff == Handoff::Restart);
        let fix = "it needs the gate and the handoff `restart`; set gate as well";
        rule(can_refuse, "node-proxies", fix)?;

        let mut statuses = self.mark_condition.iter().flat_map(|mark| &mark.value);
        let known = statuses.all(|status| ["True", "False", "Unknown"].contains(&status.as_str()));
        let fix = "a condition's status is True, False or Unknown";
        rule(known, "mark-condition", fix)?;

        let fix = "kubeadm puts that on every member, so all would be marked; remove it";
        let on_all = [
            "node-role.kubernetes.io/control-plane",
            "node.kubernetes.io/exclude-from-external-load-balancers",
        ];
        for key in on_all {
            let mut taints = self.mark_taint.iter();
            let picks_taint = taints.any(|mark| mark.matches(key, "", "NoSchedule"));
            rule(!picks_taint, "mark-taint", fix)?;
            let picks_label = self.mark_label.iter().any(|mark| mark.matches(key, ""));
            rule(!picks_label, "mark-label", fix)?;
        }

        let mut taken = vec![("apiserver", self.apiserver.port)];
        for (key, listen) in [
            ("listen", Some(self.listen)),
            ("tcp-listen", self.tcp_listen),
            ("agent-check-listen", self.agent_check_listen),
        ] {
            let Some(listen) = listen else { continue };
            if let Some((other, port)) = taken.iter().find(|(_, port)| *port == listen.port) {
                let fix = format!("port {port} is also that of {other}; choose another");
                return Err(ConfigError::setting(key, fix));
            }
            taken.push((key, listen.port));
        }
        Ok(self)
    }
}
