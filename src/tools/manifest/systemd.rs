//! The agent as a service of the host.

use super::needs;
use super::quote::{unit_argument, unit_word};
use crate::config::Config;

const PROGRAM: &str = "/usr/local/bin/drainward";

pub fn render(config: &Config) -> String {
    let mut command = vec![format!("{PROGRAM} run")];
    command.extend(needs::flags(config).iter().map(|flag| unit_argument(flag)));
    let capabilities: Vec<_> = (needs::capabilities(config).iter())
        .map(|(name, _)| format!("CAP_{name}"))
        .collect();
    let (command, capabilities) = (command.join(" \\\n    "), capabilities.join(" "));
    let state = unit_word(&format!("-{}", config.state_dir.display()));
    let hook = needs::hook_folder(config).display().to_string();
    let (hook_argument, hook) = (unit_argument(&hook), unit_word(&format!("-{hook}")));
    format!(
        "# From `drainward manifest systemd`, for /etc/systemd/system/drainward.service.
[Unit]
Description=Takes this kube-apiserver out of its load balancer's pool before it stops
# Units stop in the opposite order, so the agent outlasts the apiserver.
Before=kubelet.service containerd.service crio.service
After=network.target dbus.service
StartLimitIntervalSec=0

[Service]
# The copy that the apiserver's preStop hook runs. This also makes the state folder.
ExecStartPre=+{PROGRAM} copy-to --or-warn {hook_argument}
ExecStart={command}
Restart=always
RestartSec=1
OOMScoreAdjust=-997
CapabilityBoundingSet={capabilities}
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=read-only
ReadWritePaths={state}
ReadOnlyPaths={hook}
InaccessiblePaths=-/etc/kubernetes/admin.conf -/etc/kubernetes/super-admin.conf \\
    -/etc/kubernetes/pki/ca.key -/etc/kubernetes/pki/sa.key \\
    -/etc/kubernetes/pki/front-proxy-ca.key -/etc/kubernetes/pki/etcd
PrivateDevices=yes
ProtectControlGroups=yes
ProtectKernelTunables=yes
RestrictAddressFamilies=AF_INET AF_INET6 AF_NETLINK AF_UNIX
RestrictNamespaces=yes
SystemCallArchitectures=native

[Install]
WantedBy=multi-user.target
"
    )
}
