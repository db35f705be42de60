//! Tells the decision when every configured checker has been failed for long enough.

use std::net::IpAddr;
use std::time::Instant;

use crate::decision::{Observation, Phase};
use crate::hub::Hub;

/// `state` is HAProxy's `send-state` header.
pub fn served(hub: &Hub, from: IpAddr, passed: bool, state: Option<&[u8]>) {
    let (config, from) = (&hub.config, from.to_canonical());
    // With the gate, it is not this check that decides.
    if config.gate || !config.checker.iter().any(|range| range.0.contains(&from)) {
        return;
    }
    let let_go = crate::lock(&hub.evidence).record(config, from, Instant::now(), passed, state);
    if let_go && hub.snapshot().phase == Phase::Withdrawing {
        hub.observe(Observation::CheckersFailed);
    }
}
