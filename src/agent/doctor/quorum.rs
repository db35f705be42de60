//! Whether the stop that a mark announces would end etcd's quorum.

use super::{Check, Problem};
use crate::decision::{Quorum, Snapshot};

/// An unmarked member has no finding: while one member of three is drained, no other can be spared.
pub fn examine(now: &Snapshot) -> Option<Problem> {
    let is_at_risk = !now.marks.is_empty() && matches!(now.quorum, Quorum::Lost { .. });
    is_at_risk.then(|| {
        Check::Quorum.fault(
            format!("it is marked, and not safe to stop, since {}", now.quorum),
            "bring the other members back first, or end this one's mark",
        )
    })
}
