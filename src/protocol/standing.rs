//! What an agent tells its peers, which may be of any version.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Open;
use super::state::ClusterId;
use crate::base::text::one_line;
use crate::decision::{Mode, PathStanding, Pool, Stage, Standing, Stop};

pub const ROUTE: &str = "/standing";
/// Agents read no more of an answer than this.
pub const LARGEST: usize = 4096;
const ADMITTED: u8 = 1;
const ENDPOINT: u8 = 2;
const GATED: u8 = 4;
const FALLING: u8 = 8;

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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    etcd: Option<u64>,
    /// For each source, the bits [`ADMITTED`], [`ENDPOINT`], [`GATED`] and [`FALLING`], and the
    /// milliseconds between its checks or 0. Names would not fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    paths: Option<BTreeMap<IpAddr, (u8, u16)>>,
    /// As [`ClusterId::shortened`] gives it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
}

impl Account {
    pub fn new(standing: &Standing, instance: &str) -> Self {
        let entry = |path: &PathStanding| {
            let bits = ADMITTED * u8::from(path.is_admitted)
                + ENDPOINT * u8::from(path.is_endpoint)
                + GATED * u8::from(path.is_gated)
                + FALLING * u8::from(path.is_falling);
            let millis = path.interval.unwrap_or_default().as_millis();
            (path.source, (bits, millis.try_into().unwrap_or(u16::MAX)))
        };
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
            etcd: standing.etcd,
            paths: (standing.paths.as_ref()).map(|all| all.iter().map(entry).collect()),
            cluster: None,
        }
    }

    /// A peer in a state that this version does not know is neither counted on nor taken to fail.
    pub fn standing(&self) -> Standing {
        let path = |(source, (bits, millis)): (IpAddr, (u8, u16))| PathStanding {
            source,
            is_admitted: bits & ADMITTED != 0,
            is_endpoint: bits & ENDPOINT != 0,
            is_gated: bits & GATED != 0,
            is_falling: bits & FALLING != 0,
            interval: (millis > 0).then(|| Duration::from_millis(millis.into())),
        };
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
            etcd: self.etcd,
            paths: self
                .paths
                .clone()
                .map(|all| all.into_iter().map(path).collect()),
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
    fn the_largest_account_fits_and_reads_back() {
        let path = |last| PathStanding {
            source: [0xffff, 0xffff, 0xffff, 0xffff, 0xffff, 0xffff, 0xffff, last].into(),
            is_admitted: last % 2 == 0,
            is_endpoint: last % 3 == 0,
            is_gated: last % 5 == 0,
            is_falling: last % 7 != 0,
            interval: (last != 0xff00).then_some(Duration::from_secs(65)),
        };
        let standing = Standing {
            member: "m".repeat(253),
            pool: Pool::Unproven,
            stage: Stage::Announced,
            stop: Stop::Held(u32::MAX),
            failing: true,
            sheds: true,
            etcd: Some(u64::MAX),
            mode: Mode {
                gate: false,
                shadow: false,
            },
            paths: Some((0xff00..=0xff40_u16).map(path).collect()),
        };
        let mut account = Account::new(&standing, &"f".repeat(16));
        let ca = (0..8).map(|number| format!("{number:064}")).collect();
        account.cluster = ClusterId {
            ca,
            service: Some("u".repeat(36)),
        }
        .shortened();
        let body = serde_json::to_vec(&account).unwrap();
        assert!(
            account.cluster.is_some() && body.len() <= LARGEST,
            "{}",
            body.len()
        );
        assert_eq!(
            serde_json::from_slice::<Account>(&body).unwrap().standing(),
            standing
        );
    }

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
