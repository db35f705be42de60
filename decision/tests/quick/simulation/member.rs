//! One member: its host, its apiserver, its Node, and the stop that may be waiting.

use super::agent::Agent;
use super::balancer::SOURCE;
use super::{Cluster, Time};
use crate::{Cause, HoldKind, Memory, Observation, Probe, Release};

pub const HOLD: &str = "stop";
/// From SIGTERM until the next apiserver is ready.
const RESTART: Time = 6000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Apiserver {
    #[default]
    Running,
    /// Its port refuses until this time.
    Restarting(Time),
    /// The host has had no power since this time, so nothing answers.
    Off(Time),
}

/// A stop, and the hold that delays it.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub kind: HoldKind,
    pub asked: Time,
    pub deadline: Time,
}

#[derive(Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct Member {
    pub apiserver: Apiserver,
    /// /readyz fails on a dependency, though requests are still served.
    pub readyz_fails: bool,
    pub is_slow: bool,
    pub agent_hangs: bool,
    pub node_marks: Vec<Cause>,
    /// The agent's reads of its Node fail.
    pub is_blind: bool,
    /// Its agent reaches no peer, and none reaches it.
    pub is_cut_off: bool,
    pub agent: Option<Agent>,
    /// The state file.
    pub memory: Memory,
    /// The gate refuses the balancer's address until this time.
    pub gate_closed_until: Time,
    pub stop: Option<Stop>,
    /// How the last hold ended.
    pub release: Option<Release>,
}

impl Member {
    pub fn probe(&self) -> Probe {
        match self.apiserver {
            Apiserver::Running if self.readyz_fails => Probe::Failed,
            Apiserver::Running => Probe::Ready,
            Apiserver::Restarting(_) => Probe::Refused,
            Apiserver::Off(_) => Probe::NoAnswer,
        }
    }

    /// Makes the gate agree with the agent. A dead agent's lease runs on for a while.
    pub fn follow_gate(&mut self, now: Time) {
        if let Some(agent) = &self.agent {
            let refused = &agent.snapshot.balancer.refused_sources;
            let closed = agent.snapshot.gate_closed && refused.contains(&SOURCE.into());
            self.gate_closed_until = if closed { now + 20_000 } else { 0 };
        }
    }
}

impl Cluster {
    /// Lets a stop happen once its hold is released, and does the agent's handoff.
    pub(super) fn follow_stop(&mut self, index: usize) {
        let (now, member) = (self.now, &mut self.members[index]);
        if matches!(member.apiserver, Apiserver::Restarting(ready) if ready <= now) {
            member.apiserver = Apiserver::Running;
        }
        let snapshot = member.agent.as_ref().map(|agent| &agent.snapshot);
        if snapshot.is_some_and(|now| now.hand_off) && member.apiserver == Apiserver::Running {
            return self.restart_apiserver(index, true);
        }
        let Some(stop) = member.stop else { return };
        let release = snapshot.and_then(|now| now.holds.get(HOLD)?.release);
        if release.is_none() && now < stop.deadline + super::TICK {
            return;
        }
        (member.stop, member.release) = (None, release);
        self.tell(index, Observation::HoldClosed { id: HOLD.into() });
        self.record.longest_hold = self.record.longest_hold.max(now - stop.asked);
        if stop.kind != HoldKind::Command {
            self.record.released_in_pool += u32::from(self.balancer.has(index));
        }
        match stop.kind {
            HoldKind::Prestop { .. } => self.restart_apiserver(index, true),
            HoldKind::Guard | HoldKind::Stop => self.power_off(index),
            HoldKind::Command => {}
        }
    }

    /// After SIGTERM its clients move without loss. After a crash each loses a write.
    pub(super) fn restart_apiserver(&mut self, index: usize, is_graceful: bool) {
        if self.members[index].apiserver == Apiserver::Running {
            self.members[index].apiserver = Apiserver::Restarting(self.now + RESTART);
            let moved = self.clients.disconnect(index);
            self.record.lost_writes += if is_graceful { 0 } else { moved };
        }
    }

    pub(super) fn power_off(&mut self, index: usize) {
        let member = &mut self.members[index];
        if !matches!(member.apiserver, Apiserver::Off(_)) {
            (member.apiserver, member.agent) = (Apiserver::Off(self.now), None);
            (member.stop, member.gate_closed_until) = (None, 0);
            member.memory.after_reboot();
            self.clients.hang(index, self.now);
        }
    }
}
