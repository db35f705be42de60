//! `drainward fleet`: every Cluster's protection, read from the management cluster alone.

use std::fmt;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;

use super::cluster::{Cluster, Defaults, PROTECT, Wanted};
use super::decision::wave::stops_upgrades;
use crate::api::kubectl::KubeconfigArgs;
use crate::base::terminal::{Outcome, text_or_json};
use crate::base::text::{cut, one_line};
use crate::config::Name;
use crate::controller::NAME;
use crate::controller::machine::Machine;
use crate::controller::management::{Management, list, with_timeout};

/// A leader renews its Lease every 2 s. The rest allows for clocks that differ.
const LEASE_MAX_AGE: SignedDuration = SignedDuration::from_mins(2);
const MESSAGE_LIMIT: usize = 2000;

#[derive(clap::Args)]
pub struct FleetArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Only the Clusters of this namespace [default: all]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

#[derive(Serialize)]
struct Overview {
    /// Every Cluster that is labelled is protected.
    protected: bool,
    /// Whether a controller leads. `None` if its Lease cannot be seen.
    controller_runs: Option<bool>,
    clusters: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    namespace: String,
    name: String,
    /// By its own label, or its Namespace's.
    labelled: bool,
    protected: bool,
    reason: String,
    message: String,
    /// Control-plane Machines, and those of them that have a hook.
    machines: usize,
    hooked: usize,
    /// `under-way`, or `stopped` if this Cluster holds up all other upgrades.
    upgrade: Option<&'static str>,
}

pub fn run(options: &FleetArgs) -> Outcome {
    let overview = crate::base::runtime::run(read(options))??;
    text_or_json(&overview, options.json)?;
    Ok(ExitCode::from(u8::from(!overview.protected)))
}

async fn read(options: &FleetArgs) -> Result<Overview, String> {
    let config = options.kubeconfig.configure().await?;
    let management = Management::new(config, options.namespace.clone())?;
    let failed = |what: &'static str| move |failure| format!("cannot list {what}: {failure}");
    let version = management.version().await.map_err(failed("Machines"))?;
    let version = version.ok_or("no Machines are served; is this the management cluster?")?;
    let (machines, clusters) = (management.all(&version), management.all(&version));
    let (defaults, machines, clusters, controller_runs) = tokio::join!(
        Defaults::read(&management.client, options.namespace.as_ref()),
        list(&machines, |one: &Machine| one.control_plane),
        list(&clusters, |one: &Cluster| !one.is_deleting()),
        controller_runs(&management),
    );
    let defaults = defaults.map_err(failed("Namespaces"))?;
    let machines = machines.map_err(failed("Machines"))?;
    let clusters = clusters.map_err(failed("Clusters"))?;
    let clusters: Vec<_> = (clusters.iter().map(|one| row(one, &machines, &defaults))).collect();
    Ok(Overview {
        protected: controller_runs != Some(false)
            && clusters.iter().all(|one| one.protected || !one.labelled),
        controller_runs,
        clusters,
    })
}

/// A condition stays as it was when the controller dies.
async fn controller_runs(management: &Management) -> Option<bool> {
    let ours = ListParams::default().fields(&format!("metadata.name={NAME}"));
    let leases = Api::<Lease>::all(management.client.clone());
    let leases = with_timeout(leases.list(&ours)).await.ok()?;
    let renewals = leases
        .into_iter()
        .filter_map(|lease| lease.spec?.renew_time);
    Some(Timestamp::now().duration_since(renewals.max()?.0) < LEASE_MAX_AGE)
}

fn row(cluster: &Cluster, machines: &[Machine], defaults: &Defaults) -> Row {
    let own = (machines.iter())
        .filter(|one| one.namespace() == cluster.namespace() && one.cluster == cluster.name());
    let is_unheld = |one: &Machine| one.hook.is_none() && one.deleted_at().is_none();
    let labelled = cluster.wanted(defaults) != Wanted::No;
    let (protected, reason, message) = match &cluster.condition {
        _ if labelled && cluster.paused => (
            false,
            "Paused",
            "While the Cluster is paused, the controller neither changes nor checks it.",
        ),
        Some(said) if said.status == "True" && own.clone().any(is_unheld) => (
            false,
            "NotHooked",
            "A Machine has no hook, although the condition says otherwise. See that the controller runs.",
        ),
        Some(said) => (said.status == "True", &*said.reason, &*said.message),
        None if labelled => (
            false,
            "NotReported",
            "The controller has not reported on it yet. If that lasts a minute, see the controller's log.",
        ),
        None => (false, "NotLabelled", ""),
    };
    let is_stopped = stops_upgrades(cluster, Timestamp::now());
    Row {
        namespace: one_line(cluster.namespace()),
        name: one_line(cluster.name()),
        labelled,
        protected,
        reason: one_line(reason),
        message: cut(message, MESSAGE_LIMIT),
        machines: own.clone().count(),
        hooked: own.filter(|one| one.hook.is_some()).count(),
        upgrade: (cluster.upgrade.as_ref())
            .map(|_| if is_stopped { "stopped" } else { "under-way" }),
    }
}

impl Row {
    fn cells(&self) -> [String; 6] {
        let protected = match (self.protected, self.labelled) {
            (true, _) => "yes",
            (false, true) => "NO",
            (false, false) => "-",
        };
        let hooked = format!("{}/{}", self.hooked, self.machines);
        let upgrade = self.upgrade.unwrap_or("-");
        [
            &*self.namespace,
            &self.name,
            protected,
            &hooked,
            upgrade,
            &self.reason,
        ]
        .map(Into::into)
    }
}

impl fmt::Display for Overview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head = [
            "NAMESPACE",
            "CLUSTER",
            "PROTECTED",
            "HOOKED",
            "UPGRADE",
            "REASON",
        ];
        let mut table = vec![head.map(String::from)];
        table.extend(self.clusters.iter().map(Row::cells));
        let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
        let widths = [0, 1, 2, 3, 4].map(|column| width(column).unwrap_or_default());
        for row in &table {
            for (cell, width) in row.iter().zip(widths) {
                write!(f, "{cell:width$}   ")?;
            }
            writeln!(f, "{}", row[5])?;
        }
        for row in (self.clusters.iter()).filter(|row| !row.protected && !row.message.is_empty()) {
            writeln!(f, "\n{}/{}: {}", row.namespace, row.name, row.message)?;
        }
        writeln!(f)?;
        for row in (self.clusters.iter()).filter(|row| row.upgrade == Some("stopped")) {
            let (namespace, name) = (&row.namespace, &row.name);
            writeln!(
                f,
                "Upgrades have stopped, since {namespace}/{name} got worse in its own."
            )?;
        }
        if self.controller_runs == Some(false) {
            writeln!(
                f,
                "No controller runs: all this may be stale, and hooks block deletions."
            )?;
        }
        let labelled = self.clusters.iter().filter(|row| row.labelled);
        match (
            labelled.clone().filter(|row| row.protected).count(),
            labelled.count(),
        ) {
            (_, 0) => writeln!(f, "No Cluster has the label {PROTECT}=true."),
            (protected, all) => writeln!(f, "Protected: {protected} of {all} labelled Clusters."),
        }
    }
}
