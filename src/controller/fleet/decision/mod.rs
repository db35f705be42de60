//! What to do about one labelled Cluster, from its Machines and a survey. No clock, and no I/O.

mod agent;
#[cfg(test)]
mod tests;
pub mod wave;

use jiff::Timestamp;

use super::condition::{Reason, Verdict};
use super::openstack::Firewall;
use super::survey::{Survey, SurveyedNode};
use crate::base::text::cut;
use crate::controller::machine::Machine;
use crate::protocol::problem::Check;
use agent::{Hooking, Judge};

pub struct Inputs<'a> {
    /// The Cluster's control-plane Machines.
    pub machines: &'a [Machine],
    pub survey: &'a Survey,
    /// The image that the controller deploys. `None` with `--hooks-only`.
    pub image: Option<&'a str>,
    pub firewall: &'a Firewall,
    pub is_upgrading: bool,
    pub now: Timestamp,
}

/// What would make this a bad time to replace the agents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Calm,
    /// A member is joining, marked or dead, or an agent is starting.
    Unsettled,
    Deleting,
}

pub struct Plan<'a> {
    pub hook: Vec<&'a Machine>,
    pub unhook: Vec<&'a Machine>,
    /// Each Node whose agent is to examine itself again, with the question.
    pub ask: Vec<(&'a SurveyedNode, Timestamp)>,
    /// Each Node that the `DaemonSet` is to start or stop selecting.
    pub select: Vec<(&'a SurveyedNode, bool)>,
    pub members: Vec<(&'a Machine, &'a SurveyedNode)>,
    /// The control-plane Nodes that have outlived their Machines.
    pub leftovers: Vec<&'a SurveyedNode>,
    pub activity: Activity,
    /// It holds once the hooks are written.
    pub verdict: Verdict,
}

pub fn plan<'a>(inputs: &Inputs<'a>) -> Plan<'a> {
    let nodes = &inputs.survey.nodes;
    let node_of = |machine: &Machine| {
        let name = machine.node.as_ref()?;
        nodes.iter().find(|node| node.name == name.0)
    };
    let machines = inputs.machines.iter();
    let members: Vec<_> = (machines.filter_map(|one| Some((one, node_of(one)?)))).collect();
    let judge = Judge::new(inputs, &members);
    let (mut hook, mut unhook, mut ask, mut troubles) = (vec![], vec![], vec![], vec![]);
    for machine in inputs.machines {
        let node = node_of(machine);
        if machine.deleted_at().is_some() {
            let is_held = machine.hook.is_some() || machine.hold.is_some();
            if !is_held && node.is_some_and(|node| !node.is_dead) {
                let why = "it was deleted before it had a hook, so its clients may lose requests.";
                troubles.push((machine.name(), Reason::UnheldDeletion.because(why)));
            }
            continue;
        }
        let Some(node) = node else {
            let why = "the Machine has no control-plane Node yet.";
            troubles.push((machine.name(), Reason::Starting.because(why)));
            continue;
        };
        let (hooking, trouble) = judge.agent(node);
        match hooking {
            _ if machine.paused => {}
            Hooking::Add if machine.hook.is_none() => hook.push(machine),
            Hooking::Remove if machine.has_own_hook => unhook.push(machine),
            _ => {}
        }
        let is_stuck = machine.paused && machine.hook.is_none();
        let paused = || Reason::Starting.because("its Machine is paused, and so is not hooked.");
        troubles.extend((trouble.or(is_stuck.then(paused))).map(|one| (&*node.name, one)));
        ask.extend(judge.question(node).map(|question| (node, question)));
    }
    // A new agent would not know whom a marked member's gate was refusing.
    let mut reports = members.iter().filter_map(|(_, node)| judge.report(node));
    let mut reasons = troubles.iter().map(|(_, one)| one.reason);
    let activity = if inputs.machines.iter().any(|one| one.deleted_at().is_some()) {
        Activity::Deleting
    } else if reports.any(|one| !one.marks.is_empty())
        || reasons.any(|one| matches!(one, Reason::Starting | Reason::NodeDown))
    {
        Activity::Unsettled
    } else {
        Activity::Calm
    };

    // A Machine names its Node only some time after a join, or after a move.
    let all_are_named = inputs.machines.iter().all(|one| one.node.is_some());
    let is_member = |node: &SurveyedNode| members.iter().any(|(_, one)| one.name == node.name);
    let leftovers = (nodes.iter()).filter(|node| all_are_named && !is_member(node));
    let leftovers: Vec<_> = leftovers.collect();
    let wanted = (members.iter()).map(|(_, node)| (*node, node.other_pod.is_none()));
    let mut select: Vec<_> = wanted
        .chain(leftovers.iter().map(|one| (*one, false)))
        .collect();
    select.retain(|(node, wanted)| inputs.image.is_some() && node.is_selected != *wanted);

    let mut verdict = worst(&troubles).unwrap_or_else(|| protected(&members));
    if !leftovers.is_empty() {
        verdict.message = format!(
            "{} These Nodes have no Machine, and are not counted as members: {}.",
            verdict.message,
            names(leftovers.iter().map(|node| &*node.name))
        );
    }
    Plan {
        hook,
        unhook,
        ask,
        select,
        members,
        leftovers,
        activity,
        verdict,
    }
}

/// A tenant can make any number of Nodes, and a condition's message has a limit.
fn names<'a>(all: impl Iterator<Item = &'a str>) -> String {
    cut(&all.collect::<Vec<_>>().join(", "), 1000)
}

/// The worst trouble, with the name of everything that has it.
fn worst(troubles: &[(&str, Verdict)]) -> Option<Verdict> {
    let (_, worst) = troubles.iter().rev().max_by_key(|(_, one)| one.reason)?;
    let same = troubles
        .iter()
        .filter(|(_, one)| one.message == worst.message);
    Some(Verdict {
        message: format!("{}: {}", names(same.map(|(name, _)| *name)), worst.message),
        ..worst.clone()
    })
}

fn protected(members: &[(&Machine, &SurveyedNode)]) -> Verdict {
    let staying = members.iter().filter(|(one, _)| one.deleted_at().is_none());
    let mut findings = (staying.clone())
        .flat_map(|(_, node)| &node.report)
        .flat_map(|report| report.findings.iter().flatten());
    let watches = if findings.any(|one| one.check == Check::ShutdownFlags) {
        "Watches are reset; with the apiserver's shutdown flags they would end cleanly."
    } else {
        "Watches end cleanly."
    };
    match staying.count() {
        0 => Reason::Starting.because("No control-plane Machine is staying."),
        1 => Reason::Protected.because(format!(
            "The only member is drained once its replacement has joined. {watches}"
        )),
        count => Reason::Protected.because(format!(
            "Each of the {count} members is drained before its Machine is deleted. {watches}"
        )),
    }
}
