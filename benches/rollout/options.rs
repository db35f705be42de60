//! The benchmark's command line.

use std::fmt;
use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};

use crate::lab::rolling_update::Reload;
use crate::lab::{Provider, Timing};

const BALANCERS: [(&str, Provider); 3] = [
    ("haproxy", Provider::Haproxy),
    ("amphora", Provider::Amphora),
    ("ovn", Provider::Ovn),
];

/// Replaces members as Cluster API does on OpenStack, and prints what the clients lost.
#[derive(Parser)]
pub struct Options {
    /// A balancer for both its rows, or one row [default: all]
    #[arg(value_name = "ROW", value_parser = [
        "haproxy", "haproxy/control", "haproxy/gate",
        "amphora", "amphora/control", "amphora/gate",
        "ovn", "ovn/control", "ovn/gate",
    ])]
    rows: Vec<String>,
    /// [default: kubeadm behind HAProxy, otherwise processes]
    #[arg(long)]
    members: Option<Members>,
    #[arg(long, default_value = "provider")]
    pub monitor: Monitor,
    /// kube-proxy's mode on kubeadm nodes
    #[arg(long, value_name = "MODE", default_value = "nftables", value_parser = ["iptables", "nftables"])]
    pub proxy: String,
    /// What the agents are told about the balancer
    #[arg(long, default_value = "nothing")]
    told: Told,
    /// In each row
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u8).range(1..=30))]
    replacements: u8,
    /// In each row without drainward [default: as --replacements]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=30))]
    control_replacements: Option<u8>,
    /// Reload the balancer once more in each replacement. A rise needs the provider's monitor
    #[arg(long, value_name = "WHEN", value_parser = ["drain", "rise"])]
    reload: Option<String>,
    /// Keep the agents' debug logs in this folder
    #[arg(long, value_name = "FOLDER")]
    pub logs: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Members {
    /// Apiservers and etcd as plain processes, with no clients of the Service. The lightest
    Bare,
    /// Also controller-managers, and a worker with kube-proxy
    Processes,
    /// Nodes with kubelets and containerd. Needs root
    Kubeadm,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Monitor {
    /// 10 s x 3, rise 5: the default of Cluster API's provider for OpenStack
    Provider,
    /// 2 s x 3, rise 2
    Fast,
}

impl Monitor {
    pub fn timing(self) -> Timing {
        match self {
            Self::Provider => Timing::PROVIDER,
            Self::Fast => Timing::USUAL,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Told {
    /// The monitor's four numbers, and --passthrough behind OVN
    Right,
    /// The numbers of a monitor of 500 ms x 3
    TooSmall,
    Nothing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Row {
    /// The monitor alone.
    Control,
    /// drainward with the gate, its guard and the Service policy.
    Gate,
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Control => "control",
            Self::Gate => "gate",
        })
    }
}

impl Options {
    pub fn balancers(&self) -> Vec<(&'static str, Provider)> {
        let is_wanted = |(name, _): &(&str, Provider)| !self.rows(name).is_empty();
        BALANCERS.into_iter().filter(is_wanted).collect()
    }

    /// The control comes first, since drainward stays once it is installed.
    pub fn rows(&self, balancer: &str) -> Vec<Row> {
        let is_wanted = |row: &Row| {
            let names = [balancer.to_owned(), format!("{balancer}/{row}")];
            self.rows.is_empty() || self.rows.iter().any(|name| names.contains(name))
        };
        [Row::Control, Row::Gate]
            .into_iter()
            .filter(is_wanted)
            .collect()
    }

    pub fn members(&self, provider: Provider) -> Members {
        self.members.unwrap_or(match provider {
            Provider::Haproxy => Members::Kubeadm,
            Provider::Amphora | Provider::Ovn => Members::Processes,
        })
    }

    pub fn replacements(&self, row: Row) -> u8 {
        let fewer = self.control_replacements.filter(|_| row == Row::Control);
        fewer.unwrap_or(self.replacements)
    }

    pub fn reload(&self) -> Option<Reload> {
        self.reload.as_deref().map(|when| match when {
            "drain" => Reload::InDrain,
            _ => Reload::InRise,
        })
    }

    pub fn agent_flags(&self, provider: Provider) -> Vec<String> {
        let mut flags = vec!["--gate".to_owned()];
        flags.extend(self.logs.is_some().then(|| "--log-level=debug".to_owned()));
        match self.told {
            Told::Right => {
                flags.extend(self.monitor.timing().flags());
                flags.extend(
                    provider
                        .is_passthrough()
                        .then(|| "--passthrough".to_owned()),
                );
            }
            Told::TooSmall => flags.extend(Timing::SHORT.flags()),
            Told::Nothing => {}
        }
        flags
    }
}
