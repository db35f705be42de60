//! `drainward drain --node` and `resume --node`: through the Node's annotations, with no root on it.

use std::process::ExitCode;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::cluster::survey::{report, request};
use crate::api::kubectl::KubeconfigArgs;
use crate::base::runtime::{self, Signals};
use crate::base::terminal::{Outcome, complain, print, say};
use crate::base::text::{one_line, root_cause};
use crate::config::{Name, Span};
use crate::decision::{COMMAND_HOLD, Pool};
use crate::protocol::annotations::{DRAIN, HOLD, RELEASED};
use crate::protocol::report::{ASK, MemberReport};

const TIMEOUT: Duration = Duration::from_mins(5);
const POLL: Duration = Duration::from_millis(500);
/// The agent can take 13 s to see that a mark has ended.
const STALE_MARK: Duration = Duration::from_secs(15);
/// Without `--wait`, how long the agent has to show that it lives.
const ANSWER_TIME: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct NodeArgs {
    /// Act on this Node's member, through the API, from anywhere that kubectl works
    #[arg(long, value_name = "NAME", conflicts_with = "force")]
    node: Option<Name>,
    #[command(flatten)]
    kubeconfig: KubeconfigArgs,
}

impl NodeArgs {
    pub fn is_given(&self) -> bool {
        self.node.is_some()
    }

    pub fn drain(&self, reason: &str, waits: bool, timeout: Option<Span>) -> Outcome {
        runtime::run(async {
            self.member()
                .await?
                .drain(reason, waits.then(|| limit(timeout)))
                .await
        })?
    }

    pub fn resume(&self, waits: bool, timeout: Option<Span>) -> Outcome {
        runtime::run(async {
            self.member()
                .await?
                .resume(waits.then(|| limit(timeout)))
                .await
        })?
    }

    async fn member(&self) -> Result<Member, String> {
        Ok(Member {
            name: self
                .node
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
            config: self.kubeconfig.configure().await?,
            question: jiff::Timestamp::now().to_string(),
        })
    }
}

fn limit(timeout: Option<Span>) -> Duration {
    timeout.map_or(TIMEOUT, |span| span.0)
}

/// The hold of `drain --node --wait`, or of a controller.
fn hold(node: &Node) -> Option<&String> {
    node.annotations().get(HOLD)
}

struct Member {
    name: String,
    config: Config,
    /// A report that answers this is newer than the command's start.
    question: String,
}

impl Member {
    /// Reads the Node, after merging these annotations into it if there are any.
    async fn node(&self, annotations: Option<Value>) -> Result<Node, String> {
        // A connection of its own, since one that stayed open could keep the member from draining.
        let client = Client::try_from(self.config.clone()).map_err(|error| root_cause(&error))?;
        let (nodes, name, params) = (Api::<Node>::all(client), &self.name, PatchParams::default());
        let answer =
            match annotations.map(|all| Patch::Merge(json!({"metadata": {"annotations": all}}))) {
                Some(patch) => request(|| nodes.patch(name, &params, &patch)).await,
                None => request(|| nodes.get(name)).await,
            };
        let node = answer.map_err(|problem| format!("cannot reach the Node {name}: {problem}"))?;
        node.ok_or(
            "this user may not get and patch Nodes; grant that, or give another --kubeconfig"
                .into(),
        )
    }

    /// Polls until `is_done` says so of a new report. The error has the last state.
    async fn wait(
        &self,
        limit: Duration,
        mut is_done: impl FnMut(&Node, &MemberReport) -> Result<bool, String>,
    ) -> Result<MemberReport, String> {
        let (deadline, mut said) = (Instant::now() + limit, String::new());
        loop {
            // The apiserver that answers may be the one that restarts.
            let state = match self.node(None).await {
                Err(problem) => problem,
                Ok(node) => {
                    // Another run's question that has replaced ours is later, so its answer will do.
                    let is_new = |answer: &String| {
                        *answer == self.question || node.annotations().get(ASK) == Some(answer)
                    };
                    match report(&node).filter(|one| one.answers.as_ref().is_some_and(is_new)) {
                        Some(report) if is_done(&node, &report)? => return Ok(report),
                        Some(report) => {
                            one_line(&format!("{}, pool: {}", report.phase, report.pool))
                        }
                        None => "its agent has not answered yet".into(),
                    }
                }
            };
            if Instant::now() >= deadline {
                return Err(format!(
                    "the deadline has passed ({state}); see `drainward cluster`"
                ));
            }
            if state != said {
                say(&state);
                said = state;
            }
            sleep(POLL).await;
        }
    }

    async fn drain(&self, reason: &str, wait: Option<Duration>) -> Outcome {
        let (name, node) = (&self.name, self.node(None).await?);
        match report(&node) {
            None => {
                return Err(format!(
                    "no agent reports on {name}, so nothing was changed; see `drainward cluster`"
                )
                .into());
            }
            Some(report) if report.shadow => {
                return Err(format!("{name} is in shadow mode, which drains nothing").into());
            }
            Some(_) => {}
        }
        if wait.is_some() && hold(&node).is_some_and(|id| !id.starts_with(COMMAND_HOLD)) {
            return Err(format!(
                "a stop of {name} is under way already, as its annotation {HOLD} shows"
            )
            .into());
        }
        let (id, mut signals) = (format!("{COMMAND_HOLD}{}", self.question), Signals::new()?);
        let mut change = json!({DRAIN: reason, ASK: self.question});
        if wait.is_some() {
            change[HOLD] = id.as_str().into();
        }
        self.node(Some(change)).await?;
        let is_done = |node: &Node, report: &MemberReport| match node.annotations() {
            all if !all.contains_key(DRAIN) => Err("the drain was called off".into()),
            _ if wait.is_none() => Ok(!report.marks.is_empty()),
            // A second run takes the hold over, and its release does for both.
            all => Ok(hold(node).is_some_and(|id| all.get(RELEASED) == Some(id))),
        };
        let ended = tokio::select! {
            ended = self.wait(wait.unwrap_or(ANSWER_TIME), is_done) => ended,
            _ = signals.next() => Err("it was interrupted".into()),
        };
        if self
            .node(None)
            .await
            .is_ok_and(|node| hold(&node) == Some(&id))
        {
            let _ = self.node(Some(json!({HOLD: null}))).await;
        }
        let report = ended.map_err(|why| format!("{name} is not drained: {why}. The mark stays until `drainward resume --node {name}`"))?;
        if report.leads_etcd {
            complain(
                "warning: this member's etcd is the leader, and only `drainward drain` on the host \
                 can move that. Removing it can fail writes on every member",
            );
        }
        let state = if wait.is_some() {
            "drained, and safe to stop"
        } else {
            "marked"
        };
        print(&format!("{name} is {state}\n"))
    }

    async fn resume(&self, wait: Option<Duration>) -> Outcome {
        let (name, node) = (&self.name, self.node(None).await?);
        let mut change = json!({DRAIN: null, ASK: self.question});
        if hold(&node).is_some_and(|id| id.starts_with(COMMAND_HOLD)) {
            change[HOLD] = Value::Null;
        }
        self.node(Some(change)).await?;
        let Some(limit) = wait else {
            say(&format!("{name} no longer has the mark of `drain --node`"));
            return Ok(ExitCode::SUCCESS);
        };
        let began = Instant::now();
        let is_back =
            |_: &Node, report: &MemberReport| match one_line(&report.marks.join(", ")).as_str() {
                "" => Ok(report.pool == Pool::In),
                marks if began.elapsed() >= STALE_MARK.min(limit) => Err(format!(
                    "it is still marked by {marks}, and each mark ends where it was made"
                )),
                _ => Ok(false),
            };
        (self.wait(limit, is_back).await)
            .map_err(|why| format!("{name} is resumed, but not in the pool: {why}"))?;
        print(&format!("{name} is in the pool\n"))
    }
}
