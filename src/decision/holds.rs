//! The stops that wait for this member.

use std::collections::BTreeMap;
use std::time::Duration;

use super::marks::Marks;
use super::timer::Timer;
use super::{Hold, Phase, Release};

const ANNOTATION: &str = "annotation:";

/// The key of the hold that an annotation with this value asks for.
pub fn annotation_hold(id: &str) -> String {
    format!("{ANNOTATION}{id}")
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Holds(BTreeMap<String, Hold>);

impl Holds {
    pub fn all(&self) -> &BTreeMap<String, Hold> {
        &self.0
    }

    pub fn open(&mut self, id: String, limit: Duration, until_let_go: bool) {
        self.0.entry(id).or_insert(Hold::new(limit, until_let_go));
    }

    pub fn close(&mut self, id: &str) {
        self.0.remove(id);
    }

    pub fn advance(&mut self, elapsed: Duration) {
        for hold in self.0.values_mut() {
            hold.deadline.advance(elapsed);
        }
    }

    /// The time left on each hold that waits.
    pub fn waiting(&self) -> impl Iterator<Item = Duration> + Clone {
        self.0.values().filter_map(Hold::left)
    }

    /// An annotation is a hold only while there is a mark, so the two may come in any order.
    pub fn follow_annotations(&mut self, marks: &Marks, limit: Duration) {
        let asked = marks.asked_holds().filter(|_| marks.any());
        let asked: Vec<_> = asked.map(annotation_hold).collect();
        self.0
            .retain(|id, _| !id.starts_with(ANNOTATION) || asked.contains(id));
        for id in asked {
            self.open(id, limit, false);
        }
    }

    /// Releases those that need wait no longer, and says whether there were any.
    pub fn release(&mut self, phase: Phase, shadow: bool, marked: bool) -> bool {
        let mut any = false;
        for hold in self.0.values_mut().filter(|hold| hold.release.is_none()) {
            hold.release = Some(match phase {
                _ if shadow => Release::Shadow,
                Phase::Drained => Release::Drained,
                Phase::HandingOff if hold.until_let_go => Release::LetGo,
                _ if !marked => Release::Unmarked,
                _ if hold.deadline.ran_out() => Release::Deadline,
                _ => continue,
            });
            hold.deadline = Timer::STOPPED;
            any = true;
        }
        any
    }
}
