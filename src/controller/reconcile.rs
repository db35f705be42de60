//! Carries out the decision for one Machine. Each Machine has a task of its own and each
//! request a time limit, so one slow cluster delays no other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::runtime::controller::Action;
use kube::runtime::reflector::{ObjectRef, Store};
use serde_json::json;
use strum::EnumMessage;
use tokio::time::timeout;

use super::context::{Context, DeletionState};
use super::decision::{MachineHold, NodeView, Plan, plan, release_reason};
use super::machine::{Machine, Version};
use super::management::without_hooks;
use super::metrics::RequestKind;
use super::release::ReleaseReason;
use super::{kubeconfig, workload};
use crate::api::Failure;
use crate::api::events::{Event, Severity};
use crate::config::Name;
use crate::protocol::annotations::HOLD;

/// The poll interval while waiting for the agent's answer, and the delay before a retry.
const FAST_POLL: Duration = Duration::from_secs(2);
/// The poll interval for a Machine that is being deleted, and has not reached our hook.
const SLOW_POLL: Duration = Duration::from_secs(5);
const NODE_TIMEOUT: Duration = Duration::from_secs(5);
/// The Node is read once more at the deadline, since the member may be drained by then.
const MIN_NODE_TIMEOUT: Duration = Duration::from_secs(1);

/// One watch of the Machines, and the work that follows from it.
pub struct Reconciler {
    pub context: Arc<Context>,
    pub version: Version,
    pub machines: Store<Machine>,
}

pub async fn reconcile(machine: Arc<Machine>, this: Arc<Reconciler>) -> Result<Action, Failure> {
    if machine.hook.is_none() || machine.deleted_at().is_none() {
        return Ok(Action::await_change());
    }
    let (deletions, uid) = (&this.context.deletions, machine.uid());
    let state = crate::base::lock(deletions).get(uid).cloned();
    let mut state = state.unwrap_or_default();
    let outcome = Box::pin(this.step(Machine::clone(&machine), &mut state)).await;
    // A conflict means that the Machine has changed, which the watch is about to report.
    if let Err(failure) = &outcome
        && !failure.has_status(409)
        && !failure.has_status(404)
    {
        let problem = format!("cannot patch the Machine: {failure}");
        this.report_failure(&machine, &mut state, RequestKind::Machine, &problem);
    }
    crate::base::lock(deletions).insert(uid.into(), state);
    outcome
}

pub fn retry(_: Arc<Machine>, _: &Failure, _: Arc<Reconciler>) -> Action {
    Action::requeue(FAST_POLL)
}

impl Reconciler {
    async fn step(
        self: &Arc<Self>,
        mut machine: Machine,
        state: &mut DeletionState,
    ) -> Result<Action, Failure> {
        let (management, limits) = (&self.context.management, self.context.limits);
        match management.cluster(self.version, &machine).await {
            Ok(cluster) => state.cluster = cluster,
            // Go on with the last known state, since giving up here would block the deletion.
            Err(failure) => {
                let problem = format!("cannot read the Cluster: {failure}");
                self.report_failure(&machine, state, RequestKind::Cluster, &problem);
            }
        }
        let is_last = (self.machines.find(|other| other.outlives(&machine))).is_none();
        let cluster = state.cluster;
        let decide = |machine: &Machine| plan(machine, cluster, is_last, Timestamp::now(), limits);
        if decide(&machine) == Plan::Begin {
            let record = json!({HOLD: MachineHold::begin(&machine, Timestamp::now()).id});
            machine = management.annotate(self.version, &machine, record).await?;
            tracing::info!(parent: None, %machine, "holding");
        }
        match decide(&machine) {
            Plan::Leave | Plan::Begin => {
                state.silent_since = None;
                Ok(Action::requeue(SLOW_POLL))
            }
            Plan::Release(reason) => self.release(machine, reason, None).await,
            Plan::Mark(node) => match self.sync_node(&machine, &node, None, state).await {
                NodeView::NoNode => self.release(machine, ReleaseReason::NoNode, None).await,
                NodeView::Unreachable(_) => Ok(Action::requeue(FAST_POLL)),
                NodeView::Node(_) => Ok(Action::requeue(SLOW_POLL)),
            },
            Plan::Hold(node, hold) => self.hold(machine, &node, &hold, state).await,
        }
    }

    async fn hold(
        self: &Arc<Self>,
        machine: Machine,
        node: &Name,
        hold: &MachineHold,
        state: &mut DeletionState,
    ) -> Result<Action, Failure> {
        let began = Instant::now();
        let view = self.sync_node(&machine, node, Some(hold), state).await;
        state.silent_since = (view.silence()).map(|_| state.silent_since.unwrap_or(began));
        let silent_for = state.silent_since.map(|since| since.elapsed());
        let (now, limits) = (Timestamp::now(), self.context.limits);
        let Some(reason) = release_reason(hold, &view, silent_for.unwrap_or_default(), now, limits)
        else {
            return Ok(Action::requeue(FAST_POLL.min(hold.left(now, limits))));
        };
        let detail = match view {
            _ if reason == ReleaseReason::Drained => None,
            NodeView::NoNode => None,
            NodeView::Unreachable(problem) => Some(problem),
            NodeView::Node(node) => node
                .phase
                .map(|phase| format!("its last phase was {phase}")),
        };
        // Patch the newest version. Otherwise a Machine that changes during each slow request to
        // its Node would conflict every time, and never be released.
        let newest = (self.machines).get(&ObjectRef::from_obj_with(&machine, self.version));
        let newest = newest.filter(|new| new.hold == machine.hold);
        let newest = newest.filter(|new| new.hook.is_some() && !new.paused);
        let machine = newest.map_or(machine, Arc::unwrap_or_clone);
        self.release(machine, reason, detail).await
    }

    async fn sync_node(
        &self,
        machine: &Machine,
        node: &Name,
        hold: Option<&MachineHold>,
        state: &mut DeletionState,
    ) -> NodeView {
        let context = &self.context;
        let left = hold.map(|hold| hold.left(Timestamp::now(), context.limits));
        let limit = left.map_or(NODE_TIMEOUT, |left| {
            left.clamp(MIN_NODE_TIMEOUT, NODE_TIMEOUT)
        });
        let attempt = async {
            let access = match state.access.take() {
                Some(access) => access,
                None => {
                    kubeconfig::read(&context.management, machine.namespace(), &machine.cluster)
                        .await?
                }
            };
            let view = timeout(limit, workload::sync_node(&access, machine, node, hold)).await;
            let view = view.unwrap_or(Err(Failure::TimedOut));
            let view = view.map_err(|failure| format!("{}: {failure}", access.target.server))?;
            state.access = Some(access);
            Ok(view)
        };
        let view = attempt.await.unwrap_or_else(NodeView::Unreachable);
        match &view {
            NodeView::Node(before) if !before.marked => {
                tracing::info!(parent: None, %machine, %node, "marked");
                let message = format!("Marked Node {node}, so that it leaves the balancer's pool");
                self.record(machine, Severity::Normal, "MemberMarked", &message);
            }
            NodeView::Unreachable(problem) => {
                let problem = format!("cannot reach Node {node}: {problem}");
                self.report_failure(machine, state, RequestKind::Workload, &problem);
            }
            _ => {}
        }
        view
    }

    async fn release(
        self: &Arc<Self>,
        machine: Machine,
        reason: ReleaseReason,
        detail: Option<String>,
    ) -> Result<Action, Failure> {
        let this = self.clone();
        let release = self.context.writes.spawn(async move {
            let (management, metrics) = (&this.context.management, &this.context.metrics);
            (management.annotate(this.version, &machine, without_hooks())).await?;
            let now = Timestamp::now();
            let held = MachineHold::of(&machine, now).map(|hold| hold.age(now));
            metrics.count_release(reason, held);
            let why = reason.get_message().unwrap_or_default();
            let detail = detail.map(|text| format!(": {text}")).unwrap_or_default();
            let message = format!("Removed drainward's hook, since {why}{detail}");
            let (severity, reason) = (reason.severity(), reason.name());
            match severity {
                Severity::Normal => {
                    tracing::info!(parent: None, %machine, reason, why = message, "released");
                }
                Severity::Warning => {
                    tracing::warn!(parent: None, %machine, reason, why = message, "released");
                }
            }
            this.record(&machine, severity, reason, &message);
            Ok(Action::await_change())
        });
        release.await.map_err(|error| Failure::broken(&error))?
    }

    /// Counts every failure. Logs it and posts an Event once for each Machine and kind of request.
    fn report_failure(
        &self,
        machine: &Machine,
        state: &mut DeletionState,
        request: RequestKind,
        problem: &str,
    ) {
        self.context.metrics.count_failure(request);
        if !state.reported.contains(&request) {
            state.reported.push(request);
            tracing::warn!(parent: None, %machine, problem, "a request failed");
            self.record(machine, Severity::Warning, "RequestFailed", problem);
        }
    }

    fn record(&self, machine: &Machine, severity: Severity, reason: &'static str, message: &str) {
        let event = Event::new(severity, reason, message);
        let (context, version, machine) = (self.context.clone(), self.version, machine.clone());
        self.context.writes.spawn(async move {
            let posted = context.management.post(version, &machine, &event).await;
            if let Err(failure) = posted {
                context.metrics.count_failure(RequestKind::Event);
                tracing::warn!(parent: None, %machine, problem = failure.to_string(), "cannot post an Event");
            }
        });
    }
}
