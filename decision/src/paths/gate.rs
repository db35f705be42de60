//! Decides what makes each path let go, and how the gate refuses it. The gate starts harmless, and
//! refuses more only as far as that is known to cost no client.

use std::time::Duration;

use ipnet::IpNet;

use super::pulse::Pulse;
use super::{Checked, Need, Path, PathInputs, Paths, Pods, Retry, Role, Stuck};
use crate::peer::Peer;
use crate::timers::TableTimer;
use crate::{Pool, Stage};

/// A trial can delay one client by a second, so there are only a few.
const TRIALS: u8 = 8;

/// What makes a path let go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    /// The agent fails its check.
    Check,
    /// The gate refuses it.
    Gate,
    /// The gate refuses it, once the Service has let go.
    GateAfterService,
    /// It makes no check, so only if a trial shows that it goes on to another member.
    GateIfItRetries,
    /// The agent has not watched for long enough to tell.
    Unknown,
    None(Stuck),
}

impl Means {
    pub(super) fn use_gate(self) -> bool {
        matches!(self, Self::Gate | Self::GateIfItRetries)
    }

    pub(super) fn exist(self) -> bool {
        !matches!(self, Self::None(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closure {
    Open,
    /// Closing might cost a client, so it is done only for a stop.
    AwaitsStop,
    Pulse,
    Solid,
}

impl Path {
    pub(super) fn means(&self, now: &PathInputs) -> Means {
        let source = self.known.source;
        if self.checks_agent() {
            Means::Check
        } else if now.policy.gate_lease.is_none() {
            Means::None(Stuck::NotChecked)
        } else if now.peers.is_member(source) {
            Means::None(Stuck::OnAMember)
        } else if !now.may_refuse(source) {
            Means::None(Stuck::NotChecked)
        } else if self.is_on_a_node(now) && now.pods != Pods::HaveStopped {
            // Canaries prove that the endpoint has the member, so that is never overlooked.
            match now.pods {
                Pods::KeepComing if self.is_endpoint() => Means::None(Stuck::NotChecked),
                _ => Means::GateAfterService,
            }
        } else if self.has_no_other_member(now) {
            Means::None(Stuck::OnlyMember)
        } else if self.checks_api_port()
            || self.moves_on()
            || self.is_node_proxy(now)
            || now.names(source)
        {
            Means::Gate
        } else if self.may_be_tried() {
            Means::GateIfItRetries
        } else {
            Means::None(Stuck::NotChecked)
        }
    }

    /// A member may withdraw before it knows that this source checks it, or that it brings clients.
    /// TLS connections that no peer gets may also be a client's.
    fn has_no_other_member(&self, now: &PathInputs) -> bool {
        let is_unchecked = |peer: &Peer| {
            let sees_checks = peer.standing().is_some_and(|peer| peer.mode.gate);
            sees_checks
                && !(peer.was_reached && self.is_endpoint())
                && peer.is_unknown_to(Some(self.known.source))
        };
        now.state.is_withdrawn()
            && self.has_monitor()
            && (self.known.role != Role::Checker || self.checks_over_tls())
            && self.departure.let_go.is_none()
            && !now.peers.all.is_empty()
            && now.peers.each(is_unchecked)
    }

    /// Whether a client that the gate refuses is known to be sent to another member.
    fn moves_on(&self) -> bool {
        self.known.retry == Some(Retry::Elsewhere)
    }

    /// With no checks, HAProxy can spend all its retries on this member and one that went before.
    fn may_bounce(&self, now: &PathInputs) -> bool {
        let has_gone = |peer: &Peer| peer.has_withdrawn(now.peer_inputs);
        self.is_endpoint()
            && !self.has_monitor()
            && self.departure.let_go.is_none()
            && now.peers.all.values().any(has_gone)
    }

    /// Whether Pods may come from its address.
    fn is_on_a_node(&self, now: &PathInputs) -> bool {
        // Only a lasting row is looked up among the Nodes, and a proxy that checks nothing has none.
        // A row that no drain waits for may be a client of a balancer that keeps its address.
        let presumed = now.policy.balancer.node_proxies
            && !self.is_endpoint()
            && self.checks.on_api_port().is_some();
        self.known.is_node.unwrap_or(presumed)
            && !now.names(self.known.source)
            && self.monitor() != Some(Checked::ApiPortOnly)
    }

    /// The operator has said that the proxy on each Node goes on to another member.
    fn is_node_proxy(&self, now: &PathInputs) -> bool {
        now.policy.balancer.node_proxies && self.is_on_a_node(now)
    }

    /// Gates take turns on each path, or a client's retries could all be refused. A withdrawn member
    /// has asked its peers, and an unready one refuses a path only while that has another member.
    pub(super) fn has_turn(&self, now: &PathInputs) -> bool {
        let (source, mut peers) = (self.known.source, now.peers.all.values());
        let is_joining = now.need == Some(Need::Joining);
        let has_begun = self.departure.has_failed() || self.departure.let_go.is_some();
        let is_taken = peers.clone().any(|peer| peer.is_falling(Some(source)));
        if now.state.is_withdrawn() || !now.peers.have_all_answered() {
            return has_begun || !is_taken || is_joining || now.is_hurried;
        }
        if is_joining {
            return peers.any(|peer| !peer.is_unknown_to(Some(source)));
        }
        let is_leaving = |peer: &Peer| peer.judge(now.peer_inputs).1 == Stage::Leaving;
        let is_in =
            |peer: &Peer| peer.judge(now.peer_inputs).0 == Pool::In && peer.is_in(Some(source));
        (has_begun || !(is_taken || peers.clone().any(is_leaving))) && peers.any(is_in)
    }

    fn may_be_tried(&self) -> bool {
        self.is_endpoint() && self.known.retry.is_none() && self.departure.trials < TRIALS
    }
}

impl Paths {
    /// Whether every known monitor checks the agent, so that the gate refuses nobody.
    pub fn need_no_gate(&self) -> bool {
        self.is_checked() && self.lasting().all(Path::checks_agent)
    }

    pub(super) fn closure(&self, path: &Path, now: &PathInputs) -> Closure {
        let Some(need) = now.need.filter(|_| path.has_turn(now)) else {
            return Closure::Open;
        };
        let (departure, is_named) = (&path.departure, now.names(path.known.source));
        let pulse = departure.pulse.as_ref();
        let pulses_fail = pulse.is_some_and(Pulse::has_failed);
        let pulses_are_harmless = match path.known.retry {
            Some(Retry::Later) => pulse.is_some_and(|pulse| !pulse.meets_retries()),
            Some(Retry::Never) => false,
            // A trial comes first. Once pulses have taken this member out, it may show a false delay.
            Some(Retry::Elsewhere) | None => is_named && !path.may_be_tried(),
        };
        match need {
            Need::Joining if path.is_for_the_gate() || path.means(now).use_gate() => Closure::Solid,
            Need::Joining => Closure::Open,
            _ if path.means(now) != Means::Gate => Closure::Open,
            _ if self.may_use_endpoint(path, now) && !is_named => Closure::Open,
            Need::Mark if path.may_bounce(now) => Closure::AwaitsStop,
            _ if self.refusal_is_free(path, now) => Closure::Solid,
            // A refused client needs its other tries, and a closed port takes those.
            _ if self.timers.is_running(TableTimer::ClosedPort) => Closure::Open,
            // It does not let go, so refusing it any longer could only cost clients.
            _ if departure.ignores_checks && !is_named => Closure::Open,
            // Refused clients lose no more than they would in the stop that is coming.
            Need::Stop if pulses_fail => Closure::Solid,
            Need::Mark if pulses_fail || !pulses_are_harmless => Closure::AwaitsStop,
            Need::Stop | Need::Mark => Closure::Pulse,
        }
    }

    /// Whether a balancer that keeps its clients' addresses may still bring this host's here. That
    /// ends with the balancer's time, since this source may be its monitor after all.
    fn may_use_endpoint(&self, path: &Path, now: &PathInputs) -> bool {
        self.is_passthrough(now)
            && self.may_be_a_client(path, now.peers)
            && self.endpoint.departure.let_go.is_none()
            && !self.endpoint.has_had_time()
    }

    /// Whether it sends no client from its address, or takes a refused one elsewhere.
    fn refusal_is_free(&self, path: &Path, now: &PathInputs) -> bool {
        let only_checks = path.known.role == Role::Checker
            && path.known.is_node != Some(true)
            && self.has_looked()
            && !(self.may_be_a_client(path, now.peers) || self.is_balancer(path.known.source, now));
        // One that has only fallen silent may come back with clients.
        let is_cut_off =
            now.need == Some(Need::Mark) && !path.departure.has_failed() && !path.is_active();
        (path.departure.let_go.is_some() && !is_cut_off)
            || path.moves_on()
            // Only the operator's word gives the gate a source with no monitor.
            || (!path.has_monitor() && !path.is_being_learnt())
            || path.monitor() == Some(Checked::ApiPortOnly)
            || (self.is_passthrough(now) && (only_checks || now.names(path.known.source)))
    }

    /// Whom the gate refuses at this moment.
    pub fn refused(&self, now: &PathInputs) -> Vec<IpNet> {
        let Some(need) = now.need else {
            return Vec::new();
        };
        let is_closed = |path: &&Path| match (self.closure(path, now), &path.departure.pulse) {
            (Closure::Pulse, Some(pulse)) => pulse.window().0,
            (closure, _) => closure == Closure::Solid,
        };
        let (closed, open): (Vec<_>, Vec<_>) = self.rows.iter().partition(is_closed);
        // A range may hold checkers that have not been learnt.
        let mut refused = now.policy.balancer.checkers.clone();
        refused.retain(|range| !open.iter().any(|path| range.contains(&path.known.source)));
        // A member that joins must fail its first check, long before it could learn the checker.
        let hearsay = now.peers_paths();
        let hearsay = hearsay.filter(|path| path.is_gated && need == Need::Joining);
        let sources = closed.iter().map(|path| path.known.source);
        for source in sources.chain(hearsay.map(|path| path.source)) {
            if now.may_refuse(source) && !refused.iter().any(|range| range.contains(&source)) {
                refused.push(source.into());
            }
        }
        refused
    }

    /// The time until a window opens or closes.
    pub(super) fn next_pulse(&self, path: &Path, now: &PathInputs) -> Option<Duration> {
        let pulse = path.departure.pulse.as_ref()?;
        (self.closure(path, now) == Closure::Pulse).then(|| pulse.window().1)
    }

    /// Whether a trial could show that the gate may refuse this path more freely.
    pub(super) fn needs_trial(&self, path: &Path, now: &PathInputs) -> bool {
        matches!(now.need, Some(Need::Mark | Need::Stop))
            && path.may_be_tried()
            && path.has_turn(now)
            && path.departure.let_go.is_none()
            && path.means(now).use_gate()
            && self.closure(path, now) != Closure::Solid
    }
}
