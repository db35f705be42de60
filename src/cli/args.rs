//! The commands and their flags. The comments on them are the text of `--help`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args, CommandFactory, Parser, Subcommand};

use crate::config::{Config, STATE_DIR, Span, given};
use crate::install::{InstallArgs, PLUGIN};
use crate::protocol::holder::Holder;
use crate::tools::node::NodeArgs;

/// Takes a kube-apiserver out of its load balancer's pool before it stops
#[derive(Parser)]
#[command(version, max_term_width = 100)]
pub enum Cli {
    /// Run the agent
    #[command(after_help = "Each flag is also a key of the file, and a variable: \
        --check-interval is `check-interval` and DRAINWARD_CHECK_INTERVAL. \
        Flags outrank variables, which outrank the file.")]
    Run {
        /// A YAML file of settings
        #[arg(long, value_name = "FILE", env = "DRAINWARD_CONFIG", hide_env = true)]
        config: Option<OsString>,
    },
    /// Show whether the cluster is protected, from anywhere that kubectl works
    Cluster(crate::tools::cluster::ClusterArgs),
    /// Show whether each Cluster is protected, from a Cluster API management cluster
    Fleet(crate::controller::FleetArgs),
    /// Set drainward up on this kubeadm node, or upgrade it
    #[command(after_help = "The settings are kept in /etc/drainward/drainward.yaml.")]
    Install(InstallArgs),
    /// Undo all that `install` did on this node
    Uninstall(InstallArgs),
    /// Mark this member, so that it leaves the pool
    #[command(group(ArgGroup::new("waits").args(["wait", "command"]).multiple(true)))]
    Drain {
        /// Return once the member is drained, or fail at the deadline
        #[arg(long)]
        wait: bool,
        /// Go on even if no other member can serve, or etcd would lose its quorum
        #[arg(long)]
        force: bool,
        /// How long to wait, and again for the pool after a command [default: the agent's --hold-timeout, and 5m]
        #[arg(long, value_name = "TIME", requires = "waits")]
        timeout: Option<Span>,
        /// Why, for status and the log
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Run this once the member is drained. If it succeeds, resume and wait for the pool
        #[arg(last = true, conflicts_with = "node")]
        command: Vec<OsString>,
        #[command(flatten)]
        remote: NodeArgs,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// End the mark that `drain` made
    Resume {
        /// Return once the member is in the pool, or fail at the deadline
        #[arg(long)]
        wait: bool,
        /// How long to wait [default: 5m]
        #[arg(long, value_name = "TIME", requires = "wait")]
        timeout: Option<Span>,
        /// Also drop the stored marks that the API cannot confirm at present
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        remote: NodeArgs,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// Show this member's phase, marks and peers
    Status {
        /// Print what /status answers
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// Exit 0 if the balancer's check passes, 1 if it fails, and 3 if no agent answers
    Check {
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// The apiserver's preStop hook: withdraw, and return when the balancer has let go
    Prestop {
        /// The Pod's terminationGracePeriodSeconds. A third, up to 10s, is left for the stop
        #[arg(long, value_name = "TIME", default_value_t = Span(Holder::Prestop.usual_grace_period()))]
        grace_period: Span,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// Run as a Pod whose eviction waits until this member is drained
    Guard {
        /// The Pod's terminationGracePeriodSeconds
        #[arg(long, value_name = "TIME", default_value_t = Span(Holder::Guard.usual_grace_period()))]
        grace_period: Span,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// Count what clients of a balancer lose while you replace its members
    Measure(crate::tools::measure::Options),
    /// Protect Cluster API's labelled Clusters, and hold their Machines' deletions
    Controller(crate::controller::ControllerArgs),
    /// Deny the forced deletion of a Pod while its finalizer probe fails
    Webhook(crate::webhook::WebhookArgs),
    /// Wait until a rollout is over, and none of its old Pods is left
    WaitRollout(crate::tools::wait_rollout::WaitRolloutArgs),
    /// Copy this program to DIR/drainward, for a container that is to run `prestop`
    CopyTo {
        dir: PathBuf,
        /// If that fails, warn and succeed
        #[arg(long)]
        or_warn: bool,
    },
    /// Remove what the chart's agent has left on this node
    CleanUp(crate::install::clean_up::CleanUpArgs),
    /// Find what is wired wrongly on this member, and say how to mend it
    Doctor {
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
        /// Also exit 1 for a warning, or for what cannot be judged
        #[arg(long)]
        strict: bool,
        #[command(flatten)]
        agent: StateDirArg,
    },
    /// Print a file that installs drainward, with the agent's settings that you give
    Manifest(crate::tools::manifest::ManifestArgs),
    /// Remove the gate's nftables table, once the agent is gone
    RemoveGate {
        /// The API port that it guarded
        #[arg(long, default_value_t = 6443)]
        port: u16,
    },
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
    /// Work with the configuration file
    #[command(subcommand)]
    Config(ConfigCommand),
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Print the effective configuration, or what is wrong with it
    Check { file: PathBuf },
    /// Print the file's JSON schema
    Schema,
}

#[derive(Args)]
pub struct StateDirArg {
    /// The agent's state folder
    #[arg(long, value_name = "DIR", env = "DRAINWARD_STATE_DIR", default_value = STATE_DIR)]
    state_dir: OsString,
}

impl StateDirArg {
    pub fn folder(self) -> PathBuf {
        given(Some(self.state_dir)).unwrap_or_else(|| STATE_DIR.into())
    }
}

/// Every command and flag, as the manual page and the completions have them.
pub fn command() -> clap::Command {
    Cli::command().mut_subcommands(|command| match command.get_name() {
        "run" | "manifest" | "uninstall" | "clean-up" => Config::flags(command),
        "install" => Config::flags(command).mut_arg("gate", |gate| {
            let help = gate.get_help().map(ToString::to_string).unwrap_or_default();
            gate.help(help.replace("[default: false]", "[default: true at a first install]"))
        }),
        // Without --node they would be ignored, and this host drained instead.
        "drain" | "resume" => (command.mut_arg("kubeconfig", |flag| flag.requires("node")))
            .mut_arg("context", |flag| flag.requires("node")),
        _ => command,
    })
}

/// The program's arguments. As kubectl's plugin, its command is `cluster` unless one is given.
pub fn arguments() -> Vec<OsString> {
    let mut all: Vec<_> = std::env::args_os().collect();
    let is_plugin = (all.first()).is_some_and(|program| Path::new(program).ends_with(PLUGIN));
    let lacks_command = all.get(1).is_none_or(|first| {
        first.as_encoded_bytes().starts_with(b"-") && first != "--version" && first != "-V"
    });
    if is_plugin && lacks_command {
        all.insert(1, "cluster".into());
    }
    all
}
