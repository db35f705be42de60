//! `drainward controller`: holds the deletion of Cluster API's Machines until their members
//! are drained. `fleet` brings the agents and the hooks to each Cluster that has the label.
//!
//! ```text
//! Cluster API  deleted --> drains the Node --> waits on our hook ..........> removes etcd member
//! controller   marks the Node                  sets the hold      unhooks --^
//! agent        withdrawing ------------------> handing-off --> drained
//! ```
//!
//! All state that must survive a restart is stored on the Cluster, the Machine and the Node.

mod context;
mod decision;
mod election;
mod fleet;
mod health;
mod installation;
mod kubeconfig;
mod machine;
mod management;
mod metrics;
mod reconcile;
mod release;
mod remove_hooks;
mod resource;
mod uninstall;
mod watch;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::{Args, Subcommand};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::base::runtime::Signals;
use crate::base::terminal::{Outcome, complain, print};
use crate::config::{Listen, LogFormat, LogLevel, Name, Span};
use crate::service::Port;
use context::Context;
use decision::HoldLimits;
use election::Election;
use fleet::AgentArgs;
pub use fleet::list::{FleetArgs, run as fleet};
use installation::Installation;
use management::Management;
use metrics::ControllerMetrics;

/// Of the Lease, and of the objects that install the controller.
const NAME: &str = "drainward-controller";
/// The longest that an exit waits to learn whether it is an uninstall.
const LAST_LOOK: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct ControllerArgs {
    #[command(subcommand)]
    command: Option<ControllerCommand>,
    /// For the management cluster [default: KUBECONFIG, else the Pod's service account, else
    /// ~/.kube/config]
    #[arg(long, value_name = "FILE", global = true)]
    kubeconfig: Option<PathBuf>,
    /// Only the Clusters of this namespace [default: all]
    #[arg(long, value_name = "NAME", global = true)]
    namespace: Option<Name>,
    #[command(flatten)]
    agents: AgentArgs,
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
    #[arg(long, value_name = "NAME", default_value = NAME, global = true)]
    lease_name: Name,
    /// Its namespace [default: the Pod's, or the kubeconfig's]
    #[arg(long, value_name = "NAME", global = true)]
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
    /// Delete the controller's Deployment, and remove the hooks and agents that the label brought
    Uninstall,
    /// Remove drainward's hooks from every Machine and control plane, those that you wrote too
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
                remove_hooks::run(&management, dry_run).await
            }
            Some(ControllerCommand::Uninstall) => Box::pin(uninstall(options, &management)).await,
            None => Box::pin(serve(options, management)).await,
        }
    })?
}

async fn uninstall(options: &ControllerArgs, management: &Management) -> Outcome {
    // A user's kubeconfig seldom names the controller's namespace.
    let found = installation::find_namespace(management, &options.lease_name.0).await;
    let found = found.map_err(|failure| format!("cannot find the controller: {failure}"))?;
    let namespace = found
        .as_deref()
        .unwrap_or(management.client.default_namespace());
    let installation = installation(options, namespace);
    let stopped = installation.delete_deployment(management).await;
    stopped.map_err(|failure| format!("cannot delete the Deployment: {failure}"))?;
    for left in uninstall::run(management, &installation, uninstall::AS_A_COMMAND).await? {
        complain(&format!("warning: {left}"));
    }
    print(&"no Machine has a hook that the label brought\n")
}

/// The controller's objects are beside its Lease, and have the same name.
fn installation(options: &ControllerArgs, default_namespace: &str) -> Installation {
    let namespace = options.lease_namespace.as_ref().map(|name| name.0.as_str());
    Installation::new(
        namespace.unwrap_or(default_namespace),
        &options.lease_name.0,
    )
}

async fn serve(options: &ControllerArgs, management: Management) -> Outcome {
    let mut signals = Signals::of_a_server()?;
    let listener = Port::bind("listen", options.listen)?.listen()?;
    let _log = crate::service::log::start(options.log_format, options.log_level);
    crate::config::variables::warn_that_none_is_read("controller");
    let context = Arc::new(Context {
        installation: installation(options, management.client.default_namespace()),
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
                () = fleet::schedule::follow(&context, &options.agents) => {}
            }
            context.stand_by();
        }
    };
    let (management, installation) = (&context.management, &context.installation);
    let mut health = Box::pin(health::serve(context.clone(), listener));
    let is_signalled = tokio::select! {
        () = lead => true,
        () = &mut health => true,
        _ = signals.next() => true,
        () = installation.until_deleted(management) => false,
    };
    tracing::info!("stopping");
    context.stand_by();
    let stop = async {
        context.finish_writes().await;
        election.resign().await;
    };
    let finish = async {
        let look = timeout(LAST_LOOK, installation.is_deleted(management));
        if !is_signalled || look.await == Ok(Ok(true)) {
            uninstall_itself(&context).await;
        }
    };
    let end = async {
        tokio::join!(stop, finish);
        // A kubelet would start it again.
        if !is_signalled {
            signals.next().await;
        }
    };
    tokio::select! {
        () = end => {}
        () = health => {}
    }
    Ok(ExitCode::SUCCESS)
}

async fn uninstall_itself(context: &Context) {
    tracing::warn!("uninstalling, since the controller's objects are being deleted");
    let (management, installation) = (&context.management, &context.installation);
    match uninstall::run(management, installation, uninstall::WHILE_DELETED).await {
        Ok(warnings) => {
            for problem in warnings {
                tracing::warn!(problem, "something is left");
            }
            tracing::info!("uninstalled");
        }
        Err(problem) => tracing::error!(problem, "cannot uninstall"),
    }
}
