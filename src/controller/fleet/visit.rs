//! One pass over one Cluster: surveys it, and carries out the decision.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::runtime::reflector::Store;
use serde_json::json;

use super::agents::Agents;
use super::cluster::{Cluster, KUBEADM, PROTECT, Wanted};
use super::condition::{self, Reason, Verdict};
use super::decision::wave::Progress;
use super::decision::{Inputs, Plan, plan};
use super::deploy::Deployed;
use super::openstack::{self, Infrastructure};
use super::removal::Removal;
use super::survey::{self, Survey};
use super::workload::Workload;
use crate::api::Failure;
use crate::controller::context::Context;
use crate::controller::kubeconfig::{self, WorkloadAccess};
use crate::controller::machine::{Machine, Version};
use crate::controller::management::without_hooks;
use crate::controller::metrics::RequestKind;
use crate::protocol::holder::OWNER;
use crate::protocol::report::ASK;
use crate::tools::manifest::daemon_set::NODE_LABEL;

/// One failed visit is usual in a rollout, so a cluster is unreachable only after this long.
const PATIENCE: Duration = Duration::from_secs(8);
const INFRASTRUCTURE_MAX_AGE: Duration = Duration::from_mins(5);

/// What all visits share.
pub struct Fleet {
    pub context: Arc<Context>,
    pub version: Version,
    pub clusters: Store<Cluster>,
    /// `None` with `--hooks-only`.
    pub agents: Option<Agents>,
    pub wave_size: usize,
    /// The upgrades that began lately, by the Cluster's UID.
    pub begun: Mutex<HashMap<String, Instant>>,
}

/// What this replica remembers of one Cluster. Losing it costs only some reads.
#[derive(Default)]
pub struct Memory {
    /// Kept until a request fails. The Secret is then read again, in case it was rotated.
    access: Option<WorkloadAccess>,
    unreachable_since: Option<Instant>,
    infrastructure: Option<(Infrastructure, Instant)>,
    /// The last that the Endpoints gave. They can be empty for a moment.
    api_port: Option<u16>,
    pub deployed: Deployed,
    /// A write failed in the last visit.
    has_failed: bool,
    /// The last failure that was logged.
    failure: Option<Failure>,
}

/// How soon the next visit is due.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Busy,
    Idle,
}

pub struct Visit<'a> {
    pub fleet: &'a Fleet,
    pub cluster: &'a Cluster,
    /// Its control-plane Machines.
    pub machines: &'a [Machine],
    pub memory: &'a mut Memory,
}

impl Visit<'_> {
    pub async fn run(mut self, wanted: &Wanted) -> Pace {
        let (cluster, context) = (self.cluster, &self.fleet.context);
        match Box::pin(self.pass(wanted)).await {
            Ok(pace) => {
                self.memory.failure = None;
                pace
            }
            // The object has changed or gone, which the watch is about to report.
            Err(failure) if failure.has_status(409) || failure.has_status(404) => Pace::Busy,
            Err(failure) => {
                context.metrics.count_failure(RequestKind::Cluster);
                if self.memory.failure.as_ref() != Some(&failure) {
                    let problem = failure.to_string();
                    tracing::warn!(parent: None, %cluster, problem, "a request failed");
                }
                self.memory.failure = Some(failure);
                Pace::Idle
            }
        }
    }

    async fn pass(&mut self, wanted: &Wanted) -> Result<Pace, Failure> {
        let verdict = match (wanted, self.cluster.control_plane.as_str()) {
            (Wanted::No, _) => return self.remove().await,
            (Wanted::Invalid(value), _) => Reason::InvalidLabel.because(format!(
                "The label {PROTECT} is `{value}`, on the Cluster or its Namespace. Set it to true \
                 or false."
            )),
            (_, KUBEADM) if self.machines.iter().any(|one| one.node.is_some()) => {
                return self.protect().await;
            }
            (_, KUBEADM | "") => {
                Reason::Starting.because("No control-plane Machine has a Node yet.")
            }
            (_, other) => Reason::UnsupportedControlPlane.because(format!(
                "Only a {KUBEADM} is protected by the label, and this is a {other}. Set the label \
                 {PROTECT} to false."
            )),
        };
        self.report(&verdict).await?;
        Ok(Pace::Idle)
    }

    async fn report(&self, verdict: &Verdict) -> Result<(), Failure> {
        let (management, version) = (&self.fleet.context.management, self.fleet.version);
        condition::set(management, version, self.cluster, Some(verdict)).await
    }

    async fn remove(&mut self) -> Result<Pace, Failure> {
        *self.memory = Memory {
            failure: self.memory.failure.take(),
            ..Memory::default()
        };
        let removal = Removal {
            management: &self.fleet.context.management,
            version: self.fleet.version,
            cluster: self.cluster,
        };
        let left = removal.step(self.machines).await?;
        let is_failing = left.is_some_and(|verdict| verdict.quote.is_some());
        Ok(if is_failing { Pace::Idle } else { Pace::Busy })
    }

    async fn protect(&mut self) -> Result<Pace, Failure> {
        let began = Instant::now();
        let (mut workload, survey, api_port) = match self.survey().await {
            Ok(found) => found,
            Err(problem) => return self.unreachable(began, problem).await,
        };
        self.memory.unreachable_since = None;
        self.memory.api_port = api_port.or(self.memory.api_port);
        let infrastructure = self.infrastructure().await;
        let agents = self.fleet.agents.as_ref();
        let firewall = infrastructure.clone().unwrap_or_default().firewall;
        let plan = plan(&Inputs {
            machines: self.machines,
            survey: &survey,
            image: agents.map(|agents| agents.image.as_str()),
            firewall: &firewall,
            is_upgrading: self.cluster.upgrade.is_some(),
            now: Timestamp::now(),
        });
        let mut problem = match self.write_hooks(&plan).await {
            Err(failure) if failure.has_status(409) || failure.has_status(404) => {
                return Err(failure);
            }
            outcome => outcome
                .map_err(|failure| format!("cannot patch a Machine: {failure}"))
                .err(),
        };
        // The condition shows that there is something to remove, so it precedes the deployment.
        if self.cluster.condition.is_none() {
            if problem.is_none() {
                self.report(&plan.verdict).await?;
            } else {
                self.report(&Reason::Starting.because("The Machines are being hooked."))
                    .await?;
            }
        }
        let mut is_rolled_out = agents.is_none();
        if let Some(agents) = agents {
            let deployed = match infrastructure {
                Ok(infrastructure) => {
                    let wanted = agents.daemon_set(&infrastructure, self.memory.api_port);
                    self.deploy(&mut workload, agents, &wanted, &survey, &plan)
                        .await
                }
                Err(failure) => Err(format!("cannot read the OpenStackCluster: {failure}")),
            };
            is_rolled_out = deployed == Ok(true);
            problem = problem.or(deployed.err());
        }
        problem = problem.or(write_nodes(&mut workload, &plan).await.err());
        let had_failed = std::mem::replace(&mut self.memory.has_failed, problem.is_some());
        let mut verdict = plan.verdict;
        if let Some(problem) = problem {
            self.fleet
                .context
                .metrics
                .count_failure(RequestKind::Workload);
            // As with a read, one failed write may only show that a member is stopping.
            if !had_failed {
                return Ok(Pace::Busy);
            }
            let why = "The controller cannot put everything in place. It needs Kubernetes 1.30, \
                       and no policy may refuse its objects.";
            verdict = Reason::DeployFailed.because(why).quoting(problem);
        }
        self.report(&verdict).await?;
        let upgrade = self.cluster.upgrade.as_ref();
        let progress =
            upgrade.map(|one| one.progress(verdict.reason.name(), is_rolled_out, Timestamp::now()));
        if progress == Some(Progress::Done) {
            self.record_upgrade(None).await?;
        }
        let is_busy = (verdict.reason == Reason::Starting && !plan.members.is_empty())
            || progress == Some(Progress::UnderWay)
            || !plan.ask.is_empty()
            || (self.memory.deployed.is_unfinished() && verdict.reason != Reason::DeployFailed);
        Ok(if is_busy { Pace::Busy } else { Pace::Idle })
    }

    async fn survey(&mut self) -> Result<(Workload, Survey, Option<u16>), String> {
        let (management, cluster) = (&self.fleet.context.management, self.cluster);
        let access = match self.memory.access.take() {
            Some(access) => access,
            None => kubeconfig::read(management, cluster.namespace(), cluster.name()).await?,
        };
        let attempt = async {
            let mut workload = Workload::open(&access).await?;
            let survey = survey::take(&mut workload).await?;
            let api_port = survey::api_port(&mut workload).await?;
            Ok((workload, survey, api_port))
        };
        let server = &access.target.server;
        let found = (attempt.await).map_err(|failure: Failure| format!("{server}: {failure}"))?;
        self.memory.access = Some(access);
        Ok(found)
    }

    async fn unreachable(&mut self, began: Instant, problem: String) -> Result<Pace, Failure> {
        self.fleet
            .context
            .metrics
            .count_failure(RequestKind::Workload);
        let is_first = self.memory.unreachable_since.is_none();
        let since = self.memory.unreachable_since.get_or_insert(began);
        if self.cluster.condition.is_some() && (is_first || since.elapsed() < PATIENCE) {
            return Ok(Pace::Busy);
        }
        let why =
            "The controller cannot read the cluster. Check its endpoint and its kubeconfig Secret.";
        self.report(&Reason::Unreachable.because(why).quoting(problem))
            .await?;
        Ok(Pace::Idle)
    }

    /// After a failure the last answer stands, since a guess would change the agents' flags.
    async fn infrastructure(&mut self) -> Result<Infrastructure, Failure> {
        let Some(name) = &self.cluster.openstack else {
            return Ok(Infrastructure::default());
        };
        let known = self.memory.infrastructure.clone();
        if let Some((known, _)) = known
            .clone()
            .filter(|(_, at)| at.elapsed() < INFRASTRUCTURE_MAX_AGE)
        {
            return Ok(known);
        }
        let management = &self.fleet.context.management;
        let read = openstack::read(management, self.cluster.namespace(), name).await;
        let found = read.or_else(|failure| known.map(|(known, _)| known).ok_or(failure))?;
        self.memory.infrastructure = Some((found.clone(), Instant::now()));
        Ok(found)
    }

    async fn write_hooks(&self, plan: &Plan<'_>) -> Result<(), Failure> {
        let (management, version) = (&self.fleet.context.management, self.fleet.version);
        for machine in &plan.hook {
            let hook = json!({machine.fitting_hook.annotation(): OWNER});
            management.annotate(version, machine, hook).await?;
            tracing::info!(parent: None, %machine, "hooked");
        }
        for machine in &plan.unhook {
            management
                .annotate(version, machine, without_hooks())
                .await?;
            tracing::warn!(parent: None, %machine, "unhooked, since its agent could not drain it");
        }
        Ok(())
    }
}

async fn write_nodes(workload: &mut Workload, plan: &Plan<'_>) -> Result<(), String> {
    let (key, value) = NODE_LABEL;
    let labels = (plan.select.iter())
        .map(|(node, is_on)| (node, json!({"labels": {key: is_on.then_some(value)}})));
    let questions =
        (plan.ask.iter()).map(|(node, time)| (node, json!({"annotations": {ASK: time}})));
    for (node, metadata) in labels.chain(questions) {
        let patched = workload
            .merge(&node.path(), &json!({"metadata": metadata}))
            .await;
        patched.map_err(|failure| format!("cannot patch Node {}: {failure}", node.name))?;
    }
    Ok(())
}
