//! `drainward controller`: holds the deletion of Cluster API's Machines until their members
//! are drained.
//!
//! ```text
//! Cluster API  deleted --> drains the Node --> waits on our hook ..........> removes etcd member
//! controller   marks the Node                  sets the hold      unhooks --^
//! agent        withdrawing ------------------> handing-off --> drained
//! ```
//!
//! All state that must survive a restart is stored on the Machine and the Node.

mod context;
mod decision;
mod election;
mod health;
mod kubeconfig;
mod machine;
mod management;
mod metrics;
mod reconcile;
mod release;
mod uninstall;
mod watch;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use clap::{Args, Subcommand};
use tokio_util::task::TaskTracker;

use crate::base::runtime::Signals;
use crate::base::terminal::Outcome;
use crate::config::{Listen, LogFormat, LogLevel, Name, Span};
use crate::service::Port;
use context::Context;
use decision::HoldLimits;
use election::Election;
use management::Management;
use metrics::ControllerMetrics;

#[derive(Args)]
pub struct ControllerArgs {
    #[command(subcommand)]
    command: Option<ControllerCommand>,
    /// For the management cluster [default: KUBECONFIG, else the Pod's service account, else
    /// ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// Only the Machines of this namespace [default: all]
    #[arg(long, value_name = "NAME", global = true)]
    namespace: Option<Name>,
    /// The longest that a Machine waits on the hook
    #[arg(long, value_name = "TIME", default_value = "5m")]
    hold_timeout: Span,
    /// The longest that it waits with a dead Node, no agent or an unreachable cluster
    #[arg(long, value_name = "TIME", default_value = "1m")]
    answer_timeout: Span,
    /// Where to answer /livez, /readyz and /metrics
    #[arg(long, value_name = "ADDR", default_value = ":8080")]
    listen: Listen,
    /// The Lease by which replicas elect their leader
    #[arg(long, value_name = "NAME", default_value = "drainward-controller")]
    lease_name: Name,
    /// Its namespace [default: the Pod's, or the kubeconfig's]
    #[arg(long, value_name = "NAME")]
    lease_namespace: Option<Name>,
    /// How long a dead leader is waited for
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(2..=600))]
    lease_seconds: u16,
    /// The form of the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least severe lines to log
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LogLevel,
}

#[derive(Subcommand)]
enum ControllerCommand {
    /// Remove drainward's hooks from every Machine and control plane, for uninstalling
    RemoveHooks {
        /// Only print what has a hook
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(options: &ControllerArgs) -> Outcome {
    crate::base::runtime::run(async {
        let (kubeconfig, namespace) = (options.kubeconfig.as_deref(), options.namespace.clone());
        let management = Management::connect(kubeconfig, namespace).await?;
        match options.command {
            Some(ControllerCommand::RemoveHooks { dry_run }) => {
                uninstall::run(&management, dry_run).await
            }
            None => serve(options, management).await,
        }
    })?
}

async fn serve(options: &ControllerArgs, management: Management) -> Outcome {
    let mut signals = Signals::of_a_server()?;
    let listener = Port::bind("listen", options.listen)?.listen()?;
    let _log = crate::service::log::start(options.log_format, options.log_level);
    crate::config::variables::warn_that_none_is_read("controller");
    let context = Arc::new(Context {
        management,
        limits: HoldLimits {
            hold: options.hold_timeout.0,
            answer: options.answer_timeout.0,
        },
        metrics: ControllerMetrics::new()?,
        replica: Mutex::default(),
        deletions: Mutex::default(),
        writes: TaskTracker::new(),
    });
    let mut election = Election::new(context.clone(), options);
    let (version, identity) = (env!("CARGO_PKG_VERSION"), election.identity());
    tracing::info!(version, identity, listen = %options.listen, "started");

    let lead = async {
        loop {
            election.acquire().await;
            tokio::select! {
                () = election.renew_until_lost() => {}
                () = watch::follow(&context) => {}
            }
            context.stand_by();
        }
    };
    tokio::select! {
        () = lead => {}
        () = health::serve(context.clone(), listener) => {}
        _ = signals.next() => {}
    }
    tracing::info!("stopping");
    context.finish_writes().await;
    election.resign().await;
    Ok(ExitCode::SUCCESS)
}
