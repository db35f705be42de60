//! Judges one other member from its answers.

use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::roster::Listing;
use crate::timers::{PeerTimer, Timers};
use crate::{PathStanding, Policy, Pool, Probe, Stage, Standing, Stop, Timeouts, Timing};

/// What came of asking a peer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Answer {
    Agent(Standing),
    /// Its agent's port refused the connection; this is what its apiserver said.
    NoAgent(Probe),
    /// Its agent gave no usable answer in time; this is what its apiserver said.
    Silent(Probe),
    /// An agent of another cluster has its address.
    Foreign,
}

/// What a peer's agent last said. It tells what follows when that agent is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LastAgent {
    /// None was ever seen.
    Never,
    /// It answered the balancer itself, so without it the check fails.
    SidePort,
    /// It had the gate, and was staying.
    Gate,
    /// It had the gate and was on its way out, as it will be again once restarted.
    GateLeaving,
}

/// What is needed to judge a peer's answer.
#[derive(Clone, Copy)]
pub struct PeerInputs<'a> {
    pub policy: &'a Policy,
    pub timing: Timing,
    /// This member is in shadow mode.
    pub shadow: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Peer {
    pub last_agent: LastAgent,
    pub listing: Listing,
    /// The answer was asked for after this member's latest announcement.
    pub in_round: bool,
    /// A canary has reached it since this member's latest announcement.
    pub was_reached: bool,
    /// It has been out of the pool, and not every monitor is known to have taken it back.
    pub was_out: bool,
    /// What its agent last said of its stop. It outlasts that answer.
    stop: Stop,
    answer: Option<Answer>,
    pub timers: Timers<PeerTimer>,
}

impl Peer {
    pub fn new(last_agent: LastAgent) -> Self {
        Self {
            last_agent,
            listing: Listing::Listed,
            in_round: false,
            was_reached: false,
            was_out: false,
            stop: Stop::No,
            answer: None,
            timers: Timers::default(),
        }
    }

    pub fn hear(&mut self, answer: Answer, in_round: bool, inputs: PeerInputs) {
        if let Answer::Agent(standing) = &answer {
            let is_due = standing.stop.comes_within(inputs.policy.timeouts.answer);
            self.stop = if is_due { Stop::Due } else { Stop::No };
            self.last_agent = match (standing.mode.gate, standing.stage) {
                (false, _) => LastAgent::SidePort,
                (true, _) if standing.must_stop() => LastAgent::GateLeaving,
                (true, Stage::Staying) => LastAgent::Gate,
                (true, _) if standing.mode.shadow => LastAgent::Gate,
                (true, _) => LastAgent::GateLeaving,
            };
        }
        if self.answer.as_ref() != Some(&answer) {
            let wait = self.conclusion(&answer, inputs).1;
            self.timers.start(PeerTimer::Conclusion, wait);
        }
        let is_first = self.answer.replace(answer).is_none();
        self.in_round = in_round;
        self.timers
            .start(PeerTimer::Answer, inputs.policy.timeouts.answer);
        let is_rising = self.rising().next().is_some();
        match self.judge(inputs).0 {
            Pool::Out => self.was_out = true,
            Pool::In => self.was_out &= is_rising,
            // It may have joined since the Endpoints were last read.
            Pool::Unproven => self.was_out |= is_first,
            Pool::Unknown => {}
        }
    }

    /// The last answer is kept for longer, since the round may end before the next one comes.
    pub fn begin_round(&mut self, timeouts: &Timeouts) {
        (self.in_round, self.was_reached) = (false, false);
        if self.answer.is_some() {
            self.timers.start(PeerTimer::Answer, timeouts.answer);
        }
    }

    pub fn lacks_agent(&self) -> bool {
        matches!(
            self.answer,
            Some(Answer::NoAgent(Probe::Ready) | Answer::Silent(Probe::Ready))
        )
    }

    /// What `answer` means, and how long it must last to mean that.
    fn conclusion(&self, answer: &Answer, inputs: PeerInputs) -> (Pool, Duration) {
        use Answer::{Agent, Foreign, NoAgent, Silent};
        use Probe::{Failed, NoAnswer, Ready, Refused, ShuttingDown, Untrusted};
        let PeerInputs { policy, timing, .. } = inputs;
        match (answer, self.last_agent) {
            (Agent(standing), _) => (standing.pool, Duration::ZERO),
            (Foreign | NoAgent(Refused | ShuttingDown) | Silent(Refused | ShuttingDown), _) => {
                (Pool::Out, Duration::ZERO)
            }
            (NoAgent(Failed) | Silent(Failed), _) => (Pool::Out, policy.timeouts.errors),
            (NoAgent(_), LastAgent::SidePort) => (Pool::Out, timing.detection_time()),
            (NoAgent(Ready), LastAgent::Never | LastAgent::Gate) => {
                // An agent that ran there unseen may have left its gate closed.
                (
                    Pool::In,
                    policy.gate_lease.unwrap_or_default() + timing.rise_time(),
                )
            }
            (Silent(NoAnswer | Untrusted) | NoAgent(Untrusted), _)
                if self.listing == Listing::Delisted =>
            {
                (Pool::Out, Duration::ZERO)
            }
            (Silent(NoAnswer), _) if self.stop == Stop::Due => (Pool::Out, Duration::ZERO),
            _ => (Pool::Unknown, Duration::ZERO),
        }
    }

    pub fn advance(&mut self, elapsed: Duration) {
        self.timers.advance(elapsed);
        if self.timers.ran_out(PeerTimer::Answer) {
            self.forget_answer();
        }
    }

    pub fn forget_answer(&mut self) {
        self.answer = None;
        (self.in_round, self.was_reached, self.was_out) = (false, false, false);
        self.timers.stop(PeerTimer::Answer);
        self.timers.stop(PeerTimer::Conclusion);
    }

    pub fn has_answered(&self) -> bool {
        self.answer.is_some()
    }

    pub fn standing(&self) -> Option<&Standing> {
        match &self.answer {
            Some(Answer::Agent(standing)) => Some(standing),
            _ => None,
        }
    }

    /// Whether this source has admitted it, or with `None` whether any has. Where its agent does
    /// not say, that is presumed.
    pub fn is_in(&self, source: Option<IpAddr>) -> bool {
        let paths = self.standing().and_then(|standing| standing.paths.as_ref());
        paths.is_none_or(|paths| {
            paths
                .iter()
                .any(|path| path.is_admitted && source.is_none_or(|one| one == path.source))
        })
    }

    /// What its agent says of its paths. Empty if it says nothing.
    pub fn paths(&self) -> impl Iterator<Item = &PathStanding> {
        let paths = self.standing().and_then(|peer| peer.paths.as_ref());
        paths.into_iter().flatten()
    }

    /// The monitors that have not had the time to admit it.
    pub fn rising(&self) -> impl Iterator<Item = IpAddr> {
        let monitors = self.paths().filter(|path| path.interval.is_some());
        monitors
            .filter(|path| !path.is_admitted)
            .map(|path| path.source)
    }

    /// Whether it says that this source does not check it, or with `None` that nobody does.
    pub fn is_unknown_to(&self, source: Option<IpAddr>) -> bool {
        let paths = self.standing().and_then(|peer| peer.paths.as_ref());
        paths.is_some_and(|paths| {
            paths
                .iter()
                .all(|path| source.is_some_and(|source| path.source != source))
        })
    }

    /// Its gate may be refusing clients that this source still sends there, or with `None` any.
    pub fn is_falling(&self, source: Option<IpAddr>) -> bool {
        (self.paths()).any(|path| path.is_falling && source.is_none_or(|one| one == path.source))
    }

    pub fn has_withdrawn(&self, inputs: PeerInputs) -> bool {
        matches!(self.judge(inputs).1, Stage::Leaving | Stage::Left)
    }

    /// Its last probe of /readyz failed.
    pub fn is_failing(&self) -> bool {
        match &self.answer {
            Some(Answer::Agent(standing)) => standing.failing,
            Some(Answer::NoAgent(probe) | Answer::Silent(probe)) => *probe == Probe::Failed,
            Some(Answer::Foreign) | None => false,
        }
    }

    /// No agent of this cluster can have called it safe to stop.
    pub fn has_no_agent_of_ours(&self) -> bool {
        matches!(
            (&self.answer, self.last_agent),
            (Some(Answer::Foreign), _) | (Some(Answer::NoAgent(Probe::Ready)), LastAgent::Never)
        )
    }

    pub fn is_silent(&self) -> bool {
        matches!(self.answer, None | Some(Answer::Silent(Probe::NoAnswer)))
    }

    /// Whether it is known to fail too, so that clients would gain nothing by going there.
    pub fn is_seen_to_fail(&self, inputs: PeerInputs) -> bool {
        self.judge(inputs).0 == Pool::Out || self.is_failing() || self.was_out
    }

    /// Where it stands. A peer in shadow mode only pretends to withdraw, and only members in
    /// shadow mode take that at face value.
    pub fn judge(&self, inputs: PeerInputs) -> (Pool, Stage) {
        match &self.answer {
            None => (Pool::Unknown, Stage::Staying),
            Some(Answer::Agent(peer)) => match (peer.mode.shadow, inputs.shadow, peer.stage) {
                (true, false, _) => (peer.pool, Stage::Staying),
                (true, true, Stage::Leaving | Stage::Left) => (Pool::Out, peer.stage),
                _ => (peer.pool, peer.stage),
            },
            Some(answer) => match self.conclusion(answer, inputs).0 {
                pool if self.timers.ran_out(PeerTimer::Conclusion) => (pool, Stage::Staying),
                Pool::In => (Pool::Unproven, Stage::Staying),
                _ => (Pool::Unknown, Stage::Staying),
            },
        }
    }
}
