//! The agent's settings. Each is a flag, an environment variable and a key of the file.

mod error;
mod keys;
mod load;
mod rules;
mod value;
pub mod variables;
mod warnings;
pub mod yaml;

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::decision::Monitor;
pub use error::ConfigError;
use error::nearest_key;
pub use keys::{is_cluster_key, keys_within};
pub use rules::{CHECKERS, MEMBERS};
pub use value::{Cidr, Listen, Name, PeerAddress, PodName, Selector, Server, Span, TaintSelector};

pub const STATE_DIR: &str = "/var/lib/drainward";

/// Treats an empty value as no value, since manifests often set a variable to nothing.
pub fn given(path: Option<OsString>) -> Option<PathBuf> {
    path.filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The settings of `drainward run`.
#[derive(Args, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[schemars(title = "drainward")]
#[expect(clippy::struct_excessive_bools, reason = "they are switches")]
pub struct Config {
    /// The apiserver beside this agent
    #[arg(long, value_name = "URL", help_heading = "The member")]
    pub apiserver: Server,
    /// The name that every member's serving certificate must cover
    #[arg(long, value_name = "NAME", help_heading = "The member")]
    pub apiserver_name: Name,
    /// This member's Node. If not given, from the credential, else the host name
    #[arg(long, value_name = "NAME", help_heading = "The member")]
    pub node_name: Option<Name>,
    /// Run as a sidecar of this Pod: watch it, and take SIGTERM as a mark
    #[arg(long, value_name = "NAMESPACE/NAME", help_heading = "The member")]
    pub pod: Option<PodName>,
    /// The folder for stored marks, the control socket and the files `drain` and `shadow`
    #[arg(long, value_name = "DIR", help_heading = "The member")]
    pub state_dir: PathBuf,

    /// If not given, /etc/kubernetes/kubelet.conf, else the Pod's service account
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    pub kubeconfig: Option<PathBuf>,
    /// A client certificate for the apiserver, instead of a kubeconfig
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    pub client_cert: Option<PathBuf>,
    /// Its key, unless the certificate's file holds it
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    pub client_key: Option<PathBuf>,
    /// The CA of the apiserver's certificate, instead of the kubeconfig's
    #[arg(long, value_name = "FILE", help_heading = "Credentials")]
    pub ca_cert: Option<PathBuf>,

    /// Where to answer HTTP, HTTPS and gRPC checks, and the peers
    #[arg(long, value_name = "ADDR", help_heading = "Answering checks")]
    pub listen: Listen,
    /// A port that accepts while the check passes, and refuses while it fails
    #[arg(long, value_name = "ADDR", help_heading = "Answering checks")]
    pub tcp_listen: Option<Listen>,
    /// A port for HAProxy's agent-check
    #[arg(long, value_name = "ADDR", help_heading = "Answering checks")]
    pub agent_check_listen: Option<Listen>,
    /// A certificate, to answer HTTPS as well. Reloaded when it changes
    #[arg(long, value_name = "FILE", help_heading = "Answering checks")]
    pub tls_cert: Option<PathBuf>,
    /// Its key, unless the certificate's file holds it
    #[arg(long, value_name = "FILE", help_heading = "Answering checks")]
    pub tls_key: Option<PathBuf>,
    /// The status of a withdrawn member: 503, or 404 for HAProxy's disable-on-404
    #[arg(long, value_name = "CODE", help_heading = "Answering checks")]
    #[schemars(extend("enum" = [503, 404]))]
    pub withdrawn_status: u16,
    /// While the check should fail, refuse the checkers' new connections to the API port
    #[arg(long, action = ArgAction::Set, help_heading = "Answering checks")]
    pub gate: bool,

    /// The cluster's endpoint, for canaries. If not given, from the ConfigMap cluster-info or kubeadm-config
    #[arg(long, value_name = "URL", help_heading = "The balancer's monitor")]
    pub endpoint: Option<Server>,
    /// The least time between two checks to assume. If not given, it is measured
    #[arg(long, value_name = "TIME", help_heading = "The balancer's monitor")]
    pub check_interval: Option<Span>,
    /// The failed checks that drop a member, for when that cannot be seen. If not given, 3
    #[arg(long, value_name = "N", help_heading = "The balancer's monitor")]
    #[schemars(range(min = 1, max = 100))]
    pub check_fall: Option<u32>,
    /// The passed checks that admit a member, for when that cannot be seen. If not given, 5
    #[arg(long, value_name = "N", help_heading = "The balancer's monitor")]
    #[schemars(range(min = 1, max = 100))]
    pub check_rise: Option<u32>,
    /// How long a check waits for its answer. If not given, at most 5s
    #[arg(long, value_name = "TIME", help_heading = "The balancer's monitor")]
    pub check_timeout: Option<Span>,
    /// Where the balancer's checks come from. Repeatable. If not given, the gate learns it
    #[arg(long, value_name = "CIDR", help_heading = "The balancer's monitor")]
    #[serde(deserialize_with = "list")]
    pub checker: Vec<Cidr>,
    /// Withdraw until no new connection has come for this long. If not given, 2s with --pod
    #[arg(long, value_name = "TIME", help_heading = "The balancer's monitor")]
    pub quiet_time: Option<Span>,

    /// Whether a cordon is a mark
    #[arg(long, action = ArgAction::Set, help_heading = "Marks")]
    pub mark_cordon: bool,
    /// One more Node taint that is a mark. Repeatable
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", help_heading = "Marks")]
    #[serde(deserialize_with = "list")]
    pub mark_taint: Vec<TaintSelector>,
    /// A Node label that is a mark. Repeatable
    #[arg(long, value_name = "KEY[=VALUE]", help_heading = "Marks")]
    #[serde(deserialize_with = "list")]
    pub mark_label: Vec<Selector>,
    /// One more Node annotation that is a mark. Repeatable
    #[arg(long, value_name = "KEY[=VALUE]", help_heading = "Marks")]
    #[serde(deserialize_with = "list")]
    pub mark_annotation: Vec<Selector>,
    /// A Node condition that is a mark while it has that status, or True. Repeatable
    #[arg(long, value_name = "TYPE[=STATUS]", help_heading = "Marks")]
    #[serde(deserialize_with = "list")]
    pub mark_condition: Vec<Selector>,

    /// How many other members must stay in the pool. With 0, a mark always withdraws
    #[arg(long, value_name = "N", help_heading = "Withdrawing safely")]
    #[schemars(range(max = 63))]
    pub min_peers: usize,
    /// A member; this one may be listed too. Repeatable. If not given, from the Endpoints
    /// default/kubernetes
    #[arg(long, value_name = "IP[:PORT]", help_heading = "Withdrawing safely")]
    #[serde(deserialize_with = "list")]
    pub peer: Vec<PeerAddress>,
    /// The longest that a stop is held
    #[arg(long, value_name = "TIME", help_heading = "Withdrawing safely")]
    pub hold_timeout: Span,
    /// How to move the connections that remain when a stop is waiting
    #[arg(long, value_name = "HOW", help_heading = "Handing off")]
    pub handoff: Handoff,
    /// How long an apiserver that has left the kubernetes Service goes on serving, so that every
    /// kube-proxy hears of it
    #[arg(long, value_name = "TIME", help_heading = "Handing off")]
    pub service_margin: Span,
    /// Each node has a proxy that checks nothing. Once out of the Service, refuse all but the members
    #[arg(long, action = ArgAction::Set, help_heading = "Handing off")]
    pub node_proxies: bool,
    /// Reset the clients' connections when this member is not ready and all others are
    #[arg(long, action = ArgAction::Set, help_heading = "Handing off")]
    pub shed_when_sick: bool,
    /// The balancer keeps its clients' addresses. Needed only with --checker, where no canary shows it
    #[arg(long, action = ArgAction::Set, help_heading = "Handing off")]
    pub passthrough: bool,
    /// Take a shutdown that logind announces as a mark, and delay it
    #[arg(long, action = ArgAction::Set, help_heading = "Handing off")]
    pub logind: bool,
    /// Report what would happen, answer plain readiness, and have no effects
    #[arg(long, action = ArgAction::Set, help_heading = "Withdrawing safely")]
    pub shadow: bool,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", help_heading = "Logs")]
    pub log_format: LogFormat,
    /// The least severe lines to log. With debug, each decision and each peer's answer
    #[arg(long, value_name = "LEVEL", help_heading = "Logs")]
    pub log_level: LogLevel,
}

/// Reads null as an empty list, since that is what YAML makes of a list whose entries are all
/// commented out.
fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Vec<T>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Handoff {
    /// Wait for them to end
    None,
    /// Send the apiserver one SIGTERM, or if that cannot work, reset
    Restart,
    /// Close each at an idle moment
    Reset,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            apiserver: Server::at(([127, 0, 0, 1], 6443).into()),
            // kubeadm's certificate covers this name, and not 127.0.0.1.
            apiserver_name: Name("kubernetes".into()),
            node_name: None,
            pod: None,
            state_dir: STATE_DIR.into(),
            kubeconfig: None,
            client_cert: None,
            client_key: None,
            ca_cert: None,
            listen: Listen {
                ip: None,
                port: 6440,
            },
            tcp_listen: None,
            agent_check_listen: None,
            tls_cert: None,
            tls_key: None,
            withdrawn_status: 503,
            gate: false,
            endpoint: None,
            check_interval: None,
            check_fall: None,
            check_rise: None,
            check_timeout: None,
            checker: Vec::new(),
            quiet_time: None,
            mark_cordon: true,
            mark_taint: Vec::new(),
            mark_label: Vec::new(),
            mark_annotation: Vec::new(),
            mark_condition: Vec::new(),
            min_peers: 1,
            peer: Vec::new(),
            hold_timeout: Span(Duration::from_mins(5)),
            handoff: Handoff::Restart,
            service_margin: Span(Duration::from_secs(5)),
            node_proxies: false,
            shed_when_sick: true,
            passthrough: false,
            logind: false,
            shadow: false,
            log_format: LogFormat::Text,
            log_level: LogLevel::Info,
        }
    }
}

impl Config {
    pub fn monitor(&self) -> Monitor {
        Monitor {
            interval: self.check_interval.map(|span| span.0),
            fall: self.check_fall,
            rise: self.check_rise,
            timeout: self.check_timeout.map(|span| span.0),
        }
    }

    /// How long the balancer is assumed to need to drop a failing member, until it is measured.
    pub fn detection_time(&self) -> Duration {
        self.monitor().timing(None).detection_time()
    }

    /// The same for admitting a passing member.
    pub fn rise_time(&self) -> Duration {
        self.monitor().timing(None).rise_time()
    }

    /// How long a withdrawal waits after the last new connection, if it does. A sidecar does by
    /// default: its balancer follows the Pod's endpoints, with a lag that no setting describes.
    pub fn quiet_time(&self) -> Option<Duration> {
        let usual = self.pod.as_ref().map(|_| Duration::from_secs(2));
        self.quiet_time.map(|span| span.0).or(usual)
    }

    /// Whether `--checker` covers this address.
    pub fn names_checker(&self, ip: IpAddr) -> bool {
        self.checker.iter().any(|range| range.0.contains(&ip))
    }

    pub fn checker_ranges(&self) -> Vec<IpNet> {
        self.checker.iter().map(|range| range.0).collect()
    }

    /// The files that the settings name, each with its key.
    pub fn files_mut(&mut self) -> [(&'static str, &mut Option<PathBuf>); 6] {
        [
            ("kubeconfig", &mut self.kubeconfig),
            ("client-cert", &mut self.client_cert),
            ("client-key", &mut self.client_key),
            ("ca-cert", &mut self.ca_cert),
            ("tls-cert", &mut self.tls_cert),
            ("tls-key", &mut self.tls_key),
        ]
    }

    /// By the keys of the configuration file.
    fn values(&self) -> Map<String, Value> {
        (serde_json::to_value(self).and_then(serde_json::from_value)).unwrap_or_default()
    }

    /// The values that are not at their default.
    pub fn changes(&self) -> Map<String, Value> {
        let (mut values, defaults) = (self.values(), Self::default().values());
        values.retain(|key, value| defaults.get(key) != Some(value));
        values
    }

    pub fn keys() -> Vec<String> {
        Self::default().values().keys().cloned().collect()
    }

    /// The JSON schema of the configuration file.
    pub fn schema() -> String {
        format!("{:#}\n", schemars::schema_for!(Self).to_value())
    }
}
