//! Judges which rows bring clients, and so need another member before this one may withdraw.

use std::net::IpAddr;

use super::{Checked, Path, PathInputs, Paths, Role};
use crate::peers::Peers;
use crate::timers::{PathTimer, TableTimer};
use crate::{PathStanding, Policy};

/// A path that must keep a member.
#[derive(Clone, Copy)]
pub struct Cover {
    pub source: IpAddr,
    /// It is all that is behind the endpoint, so it has each peer that a canary reaches.
    pub is_sole: bool,
}

impl Paths {
    /// Whether all that comes from this source is a balancer's, rather than a prober's or a Pod's.
    pub(super) fn is_balancer(&self, source: IpAddr, now: &PathInputs) -> bool {
        // OVN gives the endpoint's address only to a member's own canaries, and is no proxy.
        let is_endpoint = self.canaries.endpoint.contains(&source) && !self.canaries.keep_ports();
        now.names(source)
            || is_endpoint
            || self.proxies().any(|path| path.known.source == source)
            || now.is_peers_proxy(source)
    }

    /// Whether canaries speak for this row. A balancer that keeps its clients' addresses shows only
    /// in its checks, so it is taken to be the checker if there is just one.
    pub(super) fn is_behind_endpoint(&self, path: &Path) -> bool {
        let is_only_checker = path.has_monitor() && self.checkers().count() == 1;
        path.is_endpoint()
            || (self.canaries.keep_ports() && path.known.role == Role::Checker && is_only_checker)
    }

    /// A client that makes one small request at a steady pace looks like a TLS check. That is
    /// likelier if a plainer checker can be the balancer that keeps its clients' addresses.
    pub(super) fn may_be_a_client(&self, path: &Path, peers: &Peers) -> bool {
        let is_plainer = |other: &Path| {
            other.known.role == Role::Checker
                && !(other.checks_over_tls() || peers.is_member(other.known.source))
        };
        path.checks_over_tls() && self.checkers().any(is_plainer)
    }

    pub(super) fn has_looked(&self) -> bool {
        self.timers.ran_out(TableTimer::Look)
    }

    /// The paths that bring clients. With `in_doubt`, also those that may: a checker that has not
    /// been watched for long, and one that has just fallen silent.
    pub fn needing_cover(
        &self,
        peers: &Peers,
        policy: &Policy,
        in_doubt: bool,
    ) -> impl Iterator<Item = Cover> {
        // A monitor sends no client to a new member until it has admitted it.
        let is_new = in_doubt && self.timers.is_running(TableTimer::Watch);
        let brings_clients = move |path: &&Path| match (path.known.role, path.monitor()) {
            _ if path.known.source.is_loopback() || !(in_doubt || path.is_active()) => false,
            _ if path.is_stray() => is_new && path.timers.is_running(PathTimer::Asked),
            // The gate refuses one with no monitor only once a trial has reached another member.
            (Role::Endpoint, None) => {
                policy.gate_lease.is_none()
                    || path.checks.on_api_port().is_some()
                    || peers.is_member(path.known.source)
            }
            (Role::Endpoint, _) => true,
            // A Node's connections may all be its Pods', and so may what looks like a TLS check.
            (role, _) if path.known.is_node == Some(true) => {
                role == Role::Clients && !path.checks_over_tls()
            }
            (Role::Clients, _) | (_, Some(Checked::ApiPortOnly)) => true,
            // Clients that keep their addresses do not show, nor do those that come through a member.
            (Role::Checker, _) => {
                (in_doubt && !self.has_looked())
                    || (is_new && path.rising.is_some())
                    || (self.canaries.keep_ports()
                        && !(self.canaries.rotates && self.may_be_a_client(path, peers)))
                    || peers.is_member(path.known.source)
            }
        };
        let has_one_balancer =
            self.proxies().count() + usize::from(self.canaries.keep_ports()) == 1;
        let rows = self.rows.iter().filter(brings_clients);
        rows.map(move |path| Cover {
            source: path.known.source,
            // Peers know a proxy that makes no check only by chance, and it may have moved.
            is_sole: self.canaries.endpoint.len() == 1
                && (has_one_balancer || !path.has_monitor())
                && self.is_behind_endpoint(path),
        })
    }

    /// Whether the endpoint keeps its clients' addresses, as `--passthrough` or a canary says.
    pub(super) fn is_passthrough(&self, now: &PathInputs) -> bool {
        now.policy.balancer.passthrough || self.canaries.keep_ports()
    }

    /// Whether canaries keep their ports, and no checker can be the balancer that forwards them.
    pub fn has_unseen_balancer(&self) -> bool {
        let may_be_it =
            |path: &Path| !path.known.source.is_loopback() && path.known.role == Role::Checker;
        self.canaries.keep_ports() && !self.checkers().any(may_be_it)
    }

    /// Whether another host checks this member.
    pub fn is_checked(&self) -> bool {
        self.checkers().any(|path| !path.known.source.is_loopback())
    }

    /// The same, or this new agent has yet to find out, since no balancer has admitted the member.
    pub fn may_be_checked(&self) -> bool {
        let is_new = self.timers.is_running(TableTimer::Watch) && !self.has_admitted();
        self.is_checked() || (is_new && !self.canaries.endpoint.is_empty())
    }

    /// What this member tells its peers.
    pub fn standing(&self, now: &PathInputs) -> Vec<PathStanding> {
        let rows = self.notable().filter(|path| !path.has_stopped_checking());
        let rows = rows.filter(|path| !path.known.source.is_loopback());
        let expected = |path: &Path| {
            now.peers_interval(path.known.source)
                .filter(|_| path.is_stray())
        };
        rows.map(|path| PathStanding {
            source: path.known.source,
            is_admitted: path.rising.is_none(),
            is_endpoint: path.is_endpoint(),
            is_gated: path.is_for_the_gate(),
            is_falling: self.is_falling(path, now)
                && path.has_turn(now)
                && (path.departure.is_contradicted() || path.departure.has_failed()),
            interval: path.interval().or(expected(path)),
        })
        .collect()
    }
}
