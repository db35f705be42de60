//! Turns what was read into rows and problems. There is no I/O in here.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use jiff::Timestamp;

use super::survey::{Asked, CONTROL_PLANE, SurveyedNode};
use super::verdict::{AgentState, Problems, Row, Verdict};
use crate::base::text::one_line;
use crate::config::Span;
use crate::decision::{Drain, Phase, Pool};
use crate::protocol::Open;
use crate::protocol::installer::{EACH_MEMBER, Installer};
use crate::protocol::problem::{APPLY_CLUSTER_OBJECTS, Check, Level};
use crate::protocol::report::{MemberReport, StopsHeld};

const INSTALL: &str = "run `drainward install` there; `kubeadm reset` removes the agent";
const EXAMINE: &str = "run `drainward doctor` there, or `drainward install` if it has no agent";
const UPGRADE: &str = "run the newest version's `drainward install` on each older member";

pub fn judge(nodes: &[SurveyedNode], now: Timestamp, max_withdrawn: Span) -> Verdict {
    let (leftovers, nodes): (Vec<_>, Vec<_>) = nodes.iter().partition(|node| is_leftover(node));
    let agents_are_pods = nodes.iter().any(|node| node.agent_pod_runs == Some(true));
    let states = nodes.iter().map(|node| agent_state(node, agents_are_pods));
    let each_member = (nodes.iter())
        .filter_map(|node| Some(format!("--may-leave {}={}", node.name, node.address?)));
    let (each_member, count) = (each_member.collect::<Vec<_>>().join(" "), nodes.len());
    let upgrade = nodes.iter().find_map(|node| node.installer.for_an_agent());
    let names = (nodes.iter()).filter_map(|node| Some((node.address?, node.name.as_str())));
    let names: BTreeMap<_, _> = names.collect();
    let nodes: Vec<_> = nodes.iter().zip(states).collect();
    let all_are_in = (nodes.iter())
        .all(|(node, state)| believed(node, *state).is_some_and(|one| one.pool == Pool::In));
    let (mut members, mut problems) = (Vec::new(), Problems::default());
    for node in leftovers {
        let detail = "it seems to have outlived its Machine, and is not counted as a member";
        let fix = "if that Machine is gone, run `kubectl delete node`";
        problems.add(Some(&node.name), &Check::Members.warning(detail, fix));
    }
    for (node, state) in nodes {
        let row = row(node, state);
        judge_agent(&mut problems, node, state);
        if let Some(report) = believed(node, state) {
            judge_findings(&mut problems, &node.name, report, all_are_in);
            judge_phase(&mut problems, &node.name, report, now, max_withdrawn);
        }
        // A cordoned Node's guard has been evicted, and a Machine is held by the controller.
        let guard_runs = node.guard_runs.or(row.held.drain);
        if guard_runs == Some(false) && !node.is_cordoned && !node.is_machine {
            let detail = "no guard runs, so `kubectl drain` does not wait for the member";
            let name = Some(node.name.as_str());
            let fix = match node.installer {
                Installer::Chart => {
                    &format!("give `helm upgrade` --set guard.enabled=true,guard.members={count}")
                }
                _ => APPLY_CLUSTER_OBJECTS,
            };
            problems.add(name, &Check::Guard.fault(detail, fix));
        }
        members.push((row, node.asked));
    }
    let asked = members.iter().all(|(_, asked)| *asked != Asked::Forbidden);
    let members: Vec<_> = members.into_iter().map(|(row, _)| row).collect();
    judge_versions(&mut problems, &members, upgrade.unwrap_or(UPGRADE));
    for group in problems.0.iter_mut().filter(|_| !each_member.is_empty()) {
        group.fix = group.fix.replace(EACH_MEMBER, &each_member);
    }
    for symptom in problems.0.iter_mut().flat_map(|group| &mut group.symptoms) {
        symptom.detail = with_names(&symptom.detail, &names);
    }
    if members.is_empty() {
        let detail = format!("no Node has the label {CONTROL_PLANE}");
        let fix = "check the context; for a management cluster's Clusters run `drainward fleet`, \
                   and for a hosted control plane `drainward doctor` in its sidecar";
        problems.add(None, &Check::Members.fault(detail, fix));
    }
    problems.0.sort_by_key(|problem| Reverse(problem.level));
    let level = problems.0.first().map_or(Level::Ok, |worst| worst.level);
    Verdict {
        protected: (problems.0.iter()).all(|problem| problem.level == Level::Warning),
        level,
        asked,
        members,
        problems,
    }
}

/// An agent knows a peer that does not answer only by its address.
fn with_names(detail: &str, names: &BTreeMap<IpAddr, &str>) -> String {
    let name = |word: &str| {
        let text = word.trim_end_matches(',');
        let name = names.get(&text.parse::<SocketAddr>().ok()?.ip())?;
        Some(word.replace(text, &format!("{name} ({text})")))
    };
    let words = detail
        .split(' ')
        .map(|word| name(word).unwrap_or(word.into()));
    words.collect::<Vec<_>>().join(" ")
}

/// Cluster API drains a Node and powers it off, and may then give up on deleting it.
fn is_leftover(node: &SurveyedNode) -> bool {
    node.is_machine && node.is_cordoned && !node.is_heard && node.asked != Asked::Answered
}

/// Annotations outlive `kubeadm reset`, so they alone do not show that an agent runs. Nor does a
/// missing Pod show that none does, unless the others run as Pods: it may be a systemd service.
fn agent_state(node: &SurveyedNode, agents_are_pods: bool) -> AgentState {
    let pod_runs = node.agent_pod_runs == Some(true);
    match (node.asked, &node.report) {
        (Asked::Answered, _) => AgentState::Answers,
        (Asked::Forbidden, Some(_)) if pod_runs => AgentState::Stored,
        _ if agents_are_pods && !pod_runs => AgentState::Absent,
        (_, None) if !pod_runs && !node.has_phase => AgentState::Absent,
        _ => AgentState::Stale,
    }
}

fn believed(node: &SurveyedNode, state: AgentState) -> Option<&MemberReport> {
    (node.report.as_ref()).filter(|_| matches!(state, AgentState::Answers | AgentState::Stored))
}

fn row(node: &SurveyedNode, agent: AgentState) -> Row {
    let report = believed(node, agent);
    let held = report.map(|report| StopsHeld {
        drain: (report.held.drain.or(node.guard_runs))
            .map(|works| works && node.guard_runs != Some(false) && !report.shadow),
        ..report.held
    });
    Row {
        node: node.name.clone(),
        agent,
        version: report.map(|report| one_line(&report.version)),
        phase: report.map(|report| report.phase.to_string()),
        pool: report.map(|report| report.pool.to_string()),
        held: held.unwrap_or_default(),
        marked_since: report.and_then(|report| report.marked_since),
    }
}

fn judge_agent(problems: &mut Problems, node: &SurveyedNode, state: AgentState) {
    let fitting = |usual| node.installer.for_an_agent().unwrap_or(usual);
    let (detail, fix) = match (state, node.asked) {
        (AgentState::Answers | AgentState::Stored, _) => return,
        (AgentState::Absent, _) => ("no agent runs", fitting(INSTALL)),
        (AgentState::Stale, Asked::Forbidden) => (
            "nothing shows that its agent runs and reports, since it could not be asked",
            "run this as a user who may patch Nodes",
        ),
        (AgentState::Stale, _) if node.report.is_none() => (
            "its agent did not answer, and has stored no report",
            fitting(EXAMINE),
        ),
        (AgentState::Stale, _) => (
            "its agent did not answer, so its report is stale",
            fitting(EXAMINE),
        ),
    };
    problems.add(Some(&node.name), &Check::Agent.fault(detail, fix));
}

fn judge_findings(problems: &mut Problems, node: &str, report: &MemberReport, all_are_in: bool) {
    let Some(findings) = report.graded_findings() else {
        let detail = "its agent has just started, and has not examined it yet";
        let fix = "try again in a minute";
        return problems.add(Some(node), &Check::Agent.unknown(detail, fix));
    };
    for finding in &findings {
        let is_shown_elsewhere = match (&finding.check, finding.level.or(Level::Unknown)) {
            // The other member's own row has the cause.
            (Open::Known(Check::Peers), Level::Warning) => !all_are_in,
            // With no static Pod to hook, only the guard is missing, which is judged apart.
            (Open::Known(Check::Hold), Level::Warning) => true,
            // A milder cause must not make the verdict milder.
            (_, level) => (findings.iter()).any(|other| {
                let is_as_grave = other.level == Level::Fault
                    || (other.level == Level::Unknown && level == Level::Unknown);
                finding.follows_from(other) && is_as_grave
            }),
        };
        if !is_shown_elsewhere {
            problems.add(Some(node), finding);
        }
    }
}

fn judge_phase(
    problems: &mut Problems,
    node: &str,
    report: &MemberReport,
    now: Timestamp,
    max_withdrawn: Span,
) {
    let age = |since| Duration::try_from(now.duration_since(since)).unwrap_or_default();
    let too_long = (report.marked_since.map(age)).filter(|age| *age >= max_withdrawn.0);
    if let Some(age) = too_long {
        let state = if report.phase.or(Phase::Drained).is_withdrawn() {
            "withdrawn"
        } else {
            "kept in the pool only since it cannot be spared"
        };
        let age = humantime::format_duration(Duration::from_secs(age.as_secs()));
        let marks = report.marks.join(", ");
        let detail = format!("marked by {marks} for {age} with no stop, and {state}");
        let fix = "end the mark with `kubectl uncordon` or `drainward resume`; where members \
                   stay cordoned on purpose, set mark-cordon to false";
        problems.add(Some(node), &Check::Withdrawn.fault(detail, fix));
    } else if report.phase.or(Phase::Serving).is_withdrawn() {
        let detail = format!("out of the pool, and marked by {}", report.marks.join(", "));
        let is_installs = |mark: &String| mark.contains(Drain::FOR_INSTALL);
        let fix = if report.marks.iter().any(is_installs) {
            "wait for the install there, or run it again if it was cut off"
        } else {
            "when the work on it is done, run `kubectl uncordon` or `drainward resume`"
        };
        problems.add(Some(node), &Check::Withdrawn.warning(detail, fix));
    } else if report.phase == Phase::Unready || report.phase == Phase::Starting {
        let (detail, fix) = ("its apiserver is not ready", "see `drainward status` there");
        problems.add(Some(node), &Check::Ready.warning(detail, fix));
    }
}

fn judge_versions(problems: &mut Problems, members: &[Row], fix: &str) {
    let mut versions = BTreeMap::<_, Vec<_>>::new();
    for row in members {
        if let Some(version) = &row.version {
            versions.entry(version).or_default().push(&*row.node);
        }
    }
    if versions.len() > 1 {
        let each = (versions.iter()).map(|(one, nodes)| format!("{one} on {}", nodes.join(", ")));
        let detail = format!("mixed versions: {}", each.collect::<Vec<_>>().join("; "));
        problems.add(None, &Check::Versions.warning(detail, fix));
    }
}
