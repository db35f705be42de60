//! What `drainward cluster` prints.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use crate::base::text::cut;
use crate::protocol::problem::{Level, Problem};
use crate::protocol::report::StopsHeld;

/// The most characters of one text from a report.
const TEXT_LIMIT: usize = 600;

/// What is known of a Node's agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum AgentState {
    /// It has just examined its member.
    Answers,
    /// It could not be asked, and its Pod runs, so its stored report is believed.
    Stored,
    /// There is a sign of it, and no report to believe.
    Stale,
    Absent,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub node: String,
    pub agent: AgentState,
    pub version: Option<String>,
    pub phase: Option<String>,
    pub pool: Option<String>,
    pub held: StopsHeld,
    pub marked_since: Option<Timestamp>,
}

/// One thing that is wrong, with every Node that has it.
#[derive(Debug, Serialize)]
pub struct Symptom {
    pub check: String,
    /// Empty if it is about the cluster as a whole.
    pub nodes: Vec<String>,
    pub detail: String,
}

/// All the problems that one fix mends.
#[derive(Debug, Serialize)]
pub struct Group {
    pub level: Level,
    pub symptoms: Vec<Symptom>,
    pub fix: String,
}

#[derive(Debug, Default, Serialize)]
#[serde(transparent)]
pub struct Problems(pub Vec<Group>);

impl Problems {
    /// `node` is `None` for a problem of the cluster as a whole.
    pub fn add(&mut self, node: Option<&str>, problem: &Problem) {
        let level = problem.level.or(Level::Unknown);
        let fix = (problem.fix.as_deref()).unwrap_or("run `drainward doctor` there");
        let (detail, fix) = (cut(&problem.detail, TEXT_LIMIT), cut(fix, TEXT_LIMIT));
        let symptom = Symptom {
            check: problem.check.to_string(),
            nodes: Vec::from_iter(node.map(Into::into)),
            detail,
        };
        let Some(group) = self.0.iter_mut().find(|one| one.fix == fix) else {
            let symptoms = vec![symptom];
            return self.0.push(Group {
                level,
                symptoms,
                fix,
            });
        };
        group.level = group.level.max(level);
        let mut known = group.symptoms.iter_mut();
        match known.find(|one| one.detail == symptom.detail) {
            Some(known) => known.nodes.extend(symptom.nodes),
            None => group.symptoms.push(symptom),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Verdict {
    /// No problem is a fault, and everything could be judged.
    pub protected: bool,
    /// That of the worst problem.
    pub level: Level,
    /// Every agent could be asked. If not, some reports are the stored ones.
    pub asked: bool,
    pub members: Vec<Row>,
    /// The worst first.
    pub problems: Problems,
}

impl Row {
    fn cells(&self) -> [String; 5] {
        let or_dash = |text: &Option<String>| text.clone().unwrap_or("-".into());
        let agent = match self.agent {
            AgentState::Absent => "none".into(),
            AgentState::Stale => "stale".into(),
            _ => or_dash(&self.version),
        };
        let held = self.held.known().filter(|(_, is_held)| *is_held);
        let held: Vec<_> = held.map(|(stop, _)| stop).collect();
        let held = match self.held.known().count() {
            0 => "-".into(),
            _ if held.is_empty() => "none".into(),
            _ => held.join(","),
        };
        let (phase, pool) = (or_dash(&self.phase), or_dash(&self.pool));
        [self.node.clone(), agent, phase, pool, held]
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = vec![["NODE", "AGENT", "PHASE", "POOL", "STOPS HELD"].map(String::from)];
        table.extend(self.members.iter().map(Row::cells));
        let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max();
        for row in &table {
            for (column, cell) in row[..4].iter().enumerate() {
                write!(f, "{cell:0$}   ", width(column).unwrap_or_default())?;
            }
            writeln!(f, "{}", row[4])?;
        }
        for problem in &self.problems.0 {
            writeln!(f)?;
            let mut level = <&str>::from(problem.level).to_ascii_uppercase();
            for Symptom { nodes, detail, .. } in &problem.symptoms {
                let level = std::mem::take(&mut level);
                match nodes.join(", ").as_str() {
                    "" => writeln!(f, "{level:8} {detail}")?,
                    nodes => writeln!(f, "{level:8} {nodes}: {detail}")?,
                }
            }
            writeln!(f, "{:8} fix: {}", "", problem.fix)?;
        }
        writeln!(f)?;
        if !self.asked {
            writeln!(
                f,
                "This user may not patch Nodes, so the agents were not asked. These are their \
                 stored reports, whose findings can be 5 minutes old."
            )?;
        }
        f.write_str(match self.level {
            Level::Fault => "The cluster is not protected.\n",
            _ if self.protected => "The cluster is protected.\n",
            _ => "No fault was found, but not everything could be judged.\n",
        })
    }
}
