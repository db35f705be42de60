//! Whether one member's agent would answer a hold, and drain its member.
//!
//! A report outlives its agent, so it counts only if it answers a question that was asked after the
//! agent started. Questions are times. They are asked only after a change, since each is a write.

use jiff::{SignedDuration, Timestamp};

use super::Inputs;
use crate::base::text::{cut, one_line};
use crate::controller::fleet::condition::{Reason, Verdict};
use crate::controller::fleet::survey::{PodState, SurveyedNode};
use crate::controller::machine::Machine;
use crate::decision::Phase;
use crate::protocol::problem::{Check, Level, Problem};
use crate::protocol::report::MemberReport;

/// The longest that a Pod may take to start, and then its agent to learn the balancer.
const SETTLING_TIME: SignedDuration = SignedDuration::from_mins(3);
/// After an agent's start, how long until its peers have seen it and it has its rights.
const MEETING_TIME: SignedDuration = SignedDuration::from_secs(20);
const ANSWER_TIMEOUT: SignedDuration = SignedDuration::from_secs(45);
const BETWEEN_QUESTIONS: SignedDuration = SignedDuration::from_secs(5);
/// The most characters of one text from a report.
const TEXT_LIMIT: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hooking {
    Add,
    /// The trouble may pass in a moment, and a deletion would do better to wait for that.
    Keep,
    /// A hook would only delay the deletion.
    Remove,
}

type Judgement = (Hooking, Option<Verdict>);

pub struct Judge<'a> {
    inputs: &'a Inputs<'a>,
    /// When the newest of the members' agents started.
    newest: Timestamp,
    all_run: bool,
}

fn runs_since(node: &SurveyedNode) -> Option<Timestamp> {
    match node.pod()? {
        PodState::Running(since) if !node.is_dead => Some(*since),
        _ => None,
    }
}

fn answered(node: &SurveyedNode) -> Option<Timestamp> {
    node.report.as_ref()?.answers.as_ref()?.parse().ok()
}

/// When the running agent was asked a question that it has not answered.
fn open_question(node: &SurveyedNode) -> Option<Timestamp> {
    let asked = node.question.as_ref()?.parse().ok()?;
    (Some(asked) != answered(node) && asked >= runs_since(node)?).then_some(asked)
}

/// What can harm a rollout. A Machine's deletion needs no preStop hook and no shutdown flag.
fn problems(report: &MemberReport) -> Vec<Problem> {
    let mut all = report.graded_findings().unwrap_or_default();
    all.retain(|one| one.check != Check::Hold && one.check != Check::ShutdownFlags);
    all.retain(|one| one.level != Level::Warning || misses_a_peer(one));
    all
}

/// A peer's agent refuses connections, or is not there.
fn misses_a_peer(problem: &Problem) -> bool {
    problem.check == Check::Peers && problem.cause == Some(Check::Agent.into())
}

fn starting(why: &str) -> Judgement {
    (Hooking::Keep, Some(Reason::Starting.because(why)))
}

fn unable(verdict: Verdict) -> Judgement {
    (Hooking::Remove, Some(verdict))
}

impl<'a> Judge<'a> {
    pub fn new(inputs: &'a Inputs<'a>, members: &[(&Machine, &SurveyedNode)]) -> Self {
        let starts = members.iter().filter_map(|(_, node)| runs_since(node));
        Self {
            inputs,
            all_run: starts.clone().count() == inputs.machines.len(),
            newest: starts.max().unwrap_or_default(),
        }
    }

    fn age(&self, time: Timestamp) -> SignedDuration {
        self.inputs.now.duration_since(time)
    }

    /// The report, if it is the running agent's.
    pub fn report<'n>(&self, node: &'n SurveyedNode) -> Option<&'n MemberReport> {
        let is_silent = open_question(node).is_some_and(|asked| self.age(asked) > ANSWER_TIMEOUT);
        let report = node.report.as_ref().filter(|one| one.findings.is_some());
        report
            .filter(|_| !is_silent && runs_since(node).is_some_and(|at| answered(node) >= Some(at)))
    }

    /// Whether the node's report is from at least `time` after the newest agent's start.
    fn has_had(&self, node: &SurveyedNode, time: SignedDuration) -> bool {
        answered(node).is_some_and(|at| at.duration_since(self.newest) >= time)
    }

    /// The question to ask now, if any. A Node's clock may be ahead of the controller's.
    pub fn question(&self, node: &SurveyedNode) -> Option<Timestamp> {
        if runs_since(node).is_none() || open_question(node).is_some() {
            return None;
        }
        let is_unwell = (self.report(node)).is_some_and(|report| !problems(report).is_empty());
        let may_improve = is_unwell
            && !self.has_had(node, SETTLING_TIME)
            && answered(node).is_some_and(|at| self.age(at) >= BETWEEN_QUESTIONS);
        (may_improve || !self.has_had(node, SignedDuration::ZERO))
            .then(|| self.inputs.now.max(self.newest))
    }

    pub fn agent(&self, node: &SurveyedNode) -> Judgement {
        let down = |why: &str| Reason::AgentDown.because(why);
        if node.is_dead {
            let why = "its kubelet does not report. Repair or replace the Machine.";
            return (Hooking::Keep, Some(Reason::NodeDown.because(why)));
        }
        match node.pod() {
            None => self.without_pod(node),
            Some(PodState::NoImage(error)) => {
                let why = match self.inputs.image.filter(|_| node.other_pod.is_none()) {
                    Some(image) => format!(
                        "the image {image} cannot be pulled. Give the controller --agent-mirror or \
                         --agent-pull-secret, or another --agent-image."
                    ),
                    None => {
                        "the agent's image cannot be pulled. Correct it where you deploy it.".into()
                    }
                };
                unable(Reason::ImagePullFailed.because(why).quoting(error))
            }
            Some(PodState::Failing(error)) => {
                unable(down("the agent fails. See its Pod's log.").quoting(error))
            }
            Some(PodState::Pending(since, quote)) if self.age(*since) > SETTLING_TIME => {
                unable(Verdict {
                    quote: quote.clone(),
                    ..down("the agent's Pod does not start. See its Events.")
                })
            }
            Some(PodState::Pending(..) | PodState::Stopping) => starting("the agent is starting."),
            Some(PodState::Running(_)) => match self.report(node) {
                Some(report) => self.by_report(node, report),
                None if open_question(node).is_some_and(|at| self.age(at) > ANSWER_TIMEOUT) => {
                    unable(down(
                        "the agent runs, but does not answer. See its Pod's log.",
                    ))
                }
                None => starting("the agent is starting."),
            },
        }
    }

    fn without_pod(&self, node: &SurveyedNode) -> Judgement {
        let (survey, down) = (self.inputs.survey, |why| Reason::AgentDown.because(why));
        let is_new = |created| self.age(created) <= SETTLING_TIME;
        if let Some(refusal) = survey.refusal.as_ref().filter(|_| node.is_selected) {
            let why = "the agent's Pod is refused. Exempt the DaemonSet kube-system/drainward-agent \
                       from that policy.";
            unable(Reason::PodRefused.because(why).quoting(refusal))
        } else if is_new(node.created) {
            starting("the agent is starting.")
        } else if self.inputs.image.is_none() {
            unable(down(
                "no agent runs. With --hooks-only, deploy it yourself, as with the chart.",
            ))
        } else if !node.is_selected
            || self.inputs.is_upgrading
            || (survey.daemon_set.as_ref()).is_none_or(|one| is_new(one.created))
        {
            starting("the agent is starting.")
        } else {
            unable(down(
                "the DaemonSet kube-system/drainward-agent has no Pod there. See its Events.",
            ))
        }
    }

    fn by_report(&self, node: &SurveyedNode, report: &MemberReport) -> Judgement {
        let mut problems = problems(report);
        // Then the other member's own trouble is the cause.
        problems.retain(|one| self.all_run || !misses_a_peer(one));
        let of_peers = problems.iter().find(|one| one.check == Check::Peers);
        let hooking = of_peers.map_or(Hooking::Add, |_| Hooking::Keep);
        let shut = |problem: &Problem| {
            let fix = self.inputs.firewall.fix(problem.detail.contains("]:"));
            Reason::PeersUnreachable.because(format!("the agent cannot reach its peers. {fix}"))
        };
        let has_met = self.has_had(node, MEETING_TIME);
        let is_certain = |one: &&Problem| {
            (has_met && one.level == Level::Fault) || self.has_had(node, SETTLING_TIME)
        };
        let trouble = match (of_peers, problems.iter().find(is_certain)) {
            (Some(problem), _) if report.is_cut_off() => return unable(shut(problem)),
            (Some(problem), _) if has_met && misses_a_peer(problem) => shut(problem),
            (_, Some(problem)) => {
                let fix = problem
                    .fix
                    .as_deref()
                    .unwrap_or("run `drainward doctor` there");
                let (detail, fix) = (cut(&problem.detail, TEXT_LIMIT), cut(fix, TEXT_LIMIT));
                Reason::AgentFault.because(format!("{detail}. To fix it, {fix}."))
            }
            _ if report.phase == Phase::Unready => {
                Reason::AgentFault.because("its apiserver is not ready. See that Pod's log.")
            }
            _ => match problems.first() {
                Some(problem) => Reason::Starting.because(format!(
                    "the agent has yet to pass its check `{}`.",
                    one_line(&problem.check.to_string())
                )),
                None => return (hooking, None),
            },
        };
        (hooking, Some(trouble))
    }
}
