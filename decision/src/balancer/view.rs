//! What is known of the balancer, for the tasks and for people.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ipnet::IpNet;

use super::{Balancer, CanaryOrder, CheckKind};
use crate::{Policy, Timing};

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "independent facts, not states"
)]
pub struct BalancerView {
    pub timing: Timing,
    /// Each source that checks regularly, with its interval.
    pub intervals: BTreeMap<IpAddr, Duration>,
    /// The addresses that canaries were proxied from.
    pub proxies: Vec<IpAddr>,
    /// It keeps its clients' addresses, as `--passthrough` or a canary says.
    pub passthrough: bool,
    /// The checkers that the gate has learnt.
    pub learnt: Vec<IpAddr>,
    pub canary_order: Option<CanaryOrder>,
    pub canaries_work: bool,
    /// It seems to be a proxy that sends each source to one member, or does not retry elsewhere.
    pub gate_is_unsafe: bool,
    /// The closed gate has cost it clients.
    pub gate_has_hurt: bool,
    /// Whom the closed gate refuses.
    pub refused_sources: Vec<IpNet>,
    /// New connections from these show that the member is in the pool.
    pub client_sources: Vec<IpNet>,
    /// Short TLS connections from these may be checks that the gate has to learn.
    pub tls_check_sources: Vec<IpNet>,
    /// Where its clients' connections come from. `None` means any other host.
    pub handoff_sources: Option<Vec<IpNet>>,
}

fn ranges(addresses: impl IntoIterator<Item = IpAddr>) -> Vec<IpNet> {
    addresses.into_iter().map(IpNet::from).collect()
}

impl Balancer {
    pub fn view(&self, policy: &Policy) -> BalancerView {
        let (checkers, known) = (self.checkers(policy), self.known_addresses(policy));
        let intervals = self.history.intervals();
        let passthrough = policy.balancer.passthrough || self.canaries.passthrough;
        let proxies: Vec<_> = self.canaries.proxies().collect();
        // A learnt checker alone does not show that clients come from its address. Behind OVN
        // they do not.
        let checker_is_proxy = proxies
            .iter()
            .any(|proxy| checkers.contains(&(*proxy).into()));
        let is_proxy = !passthrough && (!policy.balancer.checkers.is_empty() || checker_is_proxy);
        let has_tcp_checks = (self.history.all())
            .any(|(_, kind, series)| kind == CheckKind::Handshake && series.interval.is_some());
        let looks_for_tls = policy.gate_lease.is_some() && !has_tcp_checks;
        BalancerView {
            timing: self.timing,
            passthrough,
            learnt: self.learnt.all(),
            canary_order: self.canaries.order,
            canaries_work: self.canaries.work,
            gate_is_unsafe: self.gate_is_unsafe(policy),
            gate_has_hurt: self.gate_has_hurt,
            refused_sources: self.refused_sources(policy),
            client_sources: [
                known.clone(),
                ranges(intervals.keys().copied()),
                checkers.clone(),
            ]
            .concat(),
            tls_check_sources: if looks_for_tls { known } else { Vec::new() },
            handoff_sources: is_proxy.then(|| [checkers, ranges(proxies.clone())].concat()),
            intervals,
            proxies,
        }
    }

    /// The configured checkers, else those that the gate has learnt.
    pub(super) fn checkers(&self, policy: &Policy) -> Vec<IpNet> {
        if policy.balancer.checkers.is_empty() && policy.gate_lease.is_some() {
            ranges(self.learnt.all())
        } else {
            policy.balancer.checkers.clone()
        }
    }

    /// The sources whose checks may shorten a wait.
    pub(super) fn trusted(&self, policy: &Policy) -> Vec<IpNet> {
        if policy.balancer.checkers.is_empty() {
            ranges(self.canaries.proxies())
        } else {
            policy.balancer.checkers.clone()
        }
    }

    /// The addresses that are the balancer's for sure, whatever strangers send.
    fn known_addresses(&self, policy: &Policy) -> Vec<IpNet> {
        let found = self
            .canaries
            .proxies()
            .chain(self.canaries.endpoint.iter().copied());
        [policy.balancer.checkers.clone(), ranges(found)].concat()
    }

    /// With no checker known, the gate refuses the proxy itself. That fails checks which are yet
    /// to be learnt, and moves a proxy that makes none.
    pub(super) fn refused_sources(&self, policy: &Policy) -> Vec<IpNet> {
        let checkers = self.checkers(policy);
        let asks_the_agent = self.history.all().any(|(source, kind, _)| {
            matches!(kind, CheckKind::Answered(_))
                && self.canaries.proxies().any(|one| one == source)
        });
        let may_refuse_proxies = policy.gate_lease.is_some()
            && self.departure.is_some()
            && !(self.gate_has_hurt || self.canaries.passthrough || asks_the_agent);
        if checkers.is_empty() && may_refuse_proxies {
            ranges(self.canaries.proxies())
        } else {
            checkers
        }
    }

    pub(super) fn gate_is_unsafe(&self, policy: &Policy) -> bool {
        let (checkers, canaries) = (self.checkers(policy), &self.canaries);
        let mut addresses = canaries.proxies().chain(canaries.endpoint.iter().copied());
        let refuses_clients = !(policy.balancer.passthrough || canaries.passthrough)
            && addresses.any(|address| checkers.iter().any(|range| range.contains(&address)));
        policy.gate_lease.is_some()
            && (self.gate_has_hurt || (canaries.is_sticky() && refuses_clients))
    }
}
