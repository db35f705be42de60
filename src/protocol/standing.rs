//! What an agent tells its peers, which may be of any version.

use serde::{Deserialize, Serialize};

use super::Open;
use crate::base::text::one_line;
use crate::decision::{Mode, Pool, Stage, Standing, Stop};

pub const ROUTE: &str = "/standing";

/// The body of [`ROUTE`].
#[derive(Serialize, Deserialize)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Account {
    member: String,
    pool: Open<Pool>,
    stage: Open<Stage>,
    #[serde(rename = "final")]
    must_stop: bool,
    gate: bool,
    shadow: bool,
    /// Random for each run, so that an agent recognises its own answer.
    pub instance: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held_seconds: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    failing: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    sheds: bool,
}

impl Account {
    pub fn new(standing: &Standing, instance: &str) -> Self {
        Self {
            member: standing.member.clone(),
            pool: standing.pool.into(),
            stage: standing.stage.into(),
            must_stop: standing.must_stop(),
            gate: standing.mode.gate,
            shadow: standing.mode.shadow,
            instance: instance.into(),
            held_seconds: match standing.stop {
                Stop::Held(seconds) => Some(seconds),
                Stop::No | Stop::Due => None,
            },
            failing: standing.failing,
            sheds: standing.sheds,
        }
    }

    /// A peer in a state that this version does not know is neither counted on nor taken to fail.
    pub fn standing(&self) -> Standing {
        let is_known = matches!(self.stage, Open::Known(_));
        Standing {
            member: one_line(&self.member),
            pool: if is_known {
                self.pool.or(Pool::Unknown)
            } else {
                Pool::Unknown
            },
            stage: self.stage.or(Stage::Staying),
            stop: if self.must_stop {
                self.held_seconds.map_or(Stop::Due, Stop::Held)
            } else {
                Stop::No
            },
            failing: self.failing,
            sheds: self.sheds,
            mode: Mode {
                gate: self.gate,
                shadow: self.shadow,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_later_versions_answer_is_read_and_not_counted_on() {
        for (pool, stage) in [("warming", "staying"), ("in", "parked")] {
            let answer = json!({"member": "cp2", "pool": pool, "stage": stage, "final": true,
                "gate": false, "shadow": false, "instance": "1", "zone": "b"});
            let standing = serde_json::from_value::<Account>(answer)
                .unwrap()
                .standing();
            assert_eq!((standing.pool, standing.must_stop()), (Pool::Unknown, true));
        }
    }
}
