//! Sends the canaries, and makes the trials.

use std::net::IpAddr;

use drainward_decision::{CanaryResults, Evidence, Landing, Retry, Route};

use super::{Batch, CANARY_TIMEOUT, HANDSHAKES};
use crate::agent::Agent;
use crate::clients::Purpose;
use crate::network::{
    Attempt, FLOATING_ADDRESS, Host, Knock, MOST_MEMBERS, agent_address, member_at,
};
use crate::{Cluster, Forwarding, Path, Time};

/// Canaries stay open if the next batch follows this soon, until there are too many.
const LINGER: Time = 100;
const MOST_OPEN: usize = 256;
/// Linux picks an even port of its ephemeral range.
const PROXY_PORTS: u32 = 14_116;
/// A trial waits for the retransmission of a SYN that it dropped.
const TRIAL: Time = 1020;

impl Agent {
    pub(super) fn make_trial(&mut self, cluster: &mut Cluster) {
        if self.is_stale {
            return;
        }
        let (now, order) = (cluster.now, self.snapshot.paths.trial);
        self.senses.trial.take_if(|trial| Some(trial.1) != order);
        if let Some((_, source, retry)) = self.senses.trial.take_if(|trial| trial.0 <= now) {
            self.weigh(now, Evidence::Trial(source, retry));
        } else if let Some(source) = order.filter(|_| self.senses.trial.is_none()) {
            let retry = cluster.try_refusal(self.member, source);
            let took = TRIAL + Time::from(retry == Some(Retry::Later)) * 1000;
            self.senses.trial = Some((now + took, source, retry));
        }
    }

    pub(in crate::agent) fn find_endpoint(&mut self, cluster: &Cluster) {
        let is_holder = cluster.floating.holder == Some(self.member);
        if self.senses.endpoint_for.replace(is_holder) == Some(is_holder) {
            return;
        }
        let world = &cluster.world;
        let balancers = (0..world.balancers.len()).filter(|one| world.balancers[*one].is_endpoint);
        let floating = (world.floating.is_some() && !is_holder)
            .then_some((FLOATING_ADDRESS.ip(), Some(Path::Floating)));
        let (addresses, targets) = balancers
            .map(|index| (Host::Endpoint.address(index), Some(Path::Balancer(index))))
            .chain(floating)
            .chain((world.has_dead_address).then(|| (Host::Dead.address(0), None)))
            .unzip();
        self.senses.targets = targets;
        self.weigh(cluster.now, Evidence::Endpoint(addresses));
    }

    pub(super) fn send_canaries(&mut self, cluster: &mut Cluster) {
        if self.is_stale {
            return;
        }
        let (now, order) = (cluster.now, self.snapshot.paths.canary_order);
        let (member, senses) = (&cluster.members[self.member], &mut self.senses);
        let (refusals, listens) = (member.gate.refusals, member.apiserver.listens());
        senses.batch.take_if(|batch| Some(batch.order) != order);
        let is_over = |batch: &mut Batch| {
            let is_back = batch.landings.len() == batch.order.count;
            now >= batch.started + if is_back { HANDSHAKES } else { CANARY_TIMEOUT }
        };
        if let Some(mut batch) = senses.batch.take_if(is_over) {
            batch.landings.resize(batch.order.count, Landing::Lost);
            senses.closes_at = Some(now + LINGER * Time::from(senses.open.len() <= MOST_OPEN));
            let results = CanaryResults {
                id: batch.order.id,
                landings: batch.landings,
                refused: refusals - batch.refusals,
                listens,
            };
            return self.weigh(now, Evidence::Canaries(results));
        }
        if senses.closes_at.take_if(|at| *at <= now).is_some() {
            self.close_canaries(cluster);
        }
        let senses = &mut self.senses;
        let Some(order) = order.filter(|_| senses.batch.is_none()) else {
            return;
        };
        senses.closes_at = None;
        senses.batch = Some(Batch {
            order,
            started: now,
            landings: Vec::with_capacity(order.count),
            refusals,
        });
        cluster.record.canaries += order.count as u64;
        let first = usize::try_from(order.id).unwrap_or(0) % senses.targets.len().max(1);
        let targets = senses.targets.iter().cycle().skip(first).take(order.count);
        for path in targets.flatten() {
            if !matches!(path, Path::Balancer(one) if !cluster.balancers[*one].spec.is_reachable) {
                // Under source hashing, one member's canaries come back to it and the others' do not.
                let (from, id) = (self.member, order.id);
                let attempt = Attempt::first(*path, 2 * from, now);
                cluster.clients.dial(attempt, Purpose::Canary { from, id });
            }
        }
    }

    pub(in crate::agent) fn close_canaries(&mut self, cluster: &mut Cluster) {
        for (balancer, member) in self.senses.open.drain(..) {
            cluster.balancers[balancer].servers[member].load -= 1;
        }
    }
}

impl Cluster {
    /// What the proxy at `source` does if this member refuses one canary. `None` if none comes here,
    /// if no other member could answer it, or if a client comes with it, as one does in every fifth trial.
    fn try_refusal(&mut self, member: usize, source: IpAddr) -> Option<Retry> {
        let is_it = |one: &crate::balancer::RunningBalancer| {
            one.source == source && one.spec.is_endpoint && one.spec.is_reachable
        };
        let index = self.balancers.iter().position(is_it)?;
        let mut attempt = Attempt::first(Path::Balancer(index), 2 * member, self.now);
        // nginx goes on to its backups at once, past the members that refuse it.
        if self.balancers[index].spec.forwarding == Forwarding::Nginx {
            let refuses = |one: &usize| {
                let knock = self.knock(attempt.path, *one, source);
                *one != member && matches!(knock, Knock::Gated | Knock::Refused)
            };
            attempt.tried = self.balancers[index].pool.iter().filter(refuses).collect();
            attempt.last = attempt.tried.iter().next();
        }
        let (now, balancer) = (self.now, &mut self.balancers[index]);
        let mut canaries = [0; MOST_MEMBERS];
        let comes_here = (0..12).any(|_| {
            let picked = balancer.pick(&attempt, canaries, now, &mut self.random);
            picked.inspect(|one| canaries[*one] += 1) == Some(member)
        });
        if !comes_here || balancer.severed.has(member) || self.random.u8(..5) == 0 {
            return None;
        }
        balancer.see_failure(member, now);
        let is_served = |one: usize| {
            let other = &self.members[one];
            one != member && other.apiserver.serves() && !other.gate.refuses(source, now)
        };
        if balancer.spec.check == crate::Check::None && !balancer.listed.iter().any(is_served) {
            return None;
        }
        Some(match balancer.retry(&attempt, member, Knock::Gated) {
            Some(next) if next.due > now => Retry::Later,
            Some(next)
                if !balancer
                    .candidates(&next)
                    .less(crate::Members::only(member))
                    .is_empty() =>
            {
                Retry::Elsewhere
            }
            _ => Retry::Never,
        })
    }

    /// `accepted` has the member that took the canary, and the address that it came from.
    pub(crate) fn end_canary(
        &mut self,
        from: usize,
        id: u64,
        path: Path,
        accepted: Option<(usize, IpAddr)>,
    ) {
        let spec = match path {
            Path::Balancer(index) => Some(self.balancers[index].spec),
            Path::Service | Path::Floating => None,
        };
        let copied = spec.and_then(|spec| spec.certificate_of);
        if copied.is_none() && accepted.is_some_and(|(one, _)| self.members[one].apiserver.hangs) {
            return;
        }
        let Some(agent) = &mut self.members[from].agent else {
            return;
        };
        let Some(batch) = (agent.senses.batch.as_mut()).filter(|batch| batch.order.id == id) else {
            return;
        };
        // A proxy may pick the canary's own port by chance.
        let luck = self.world.seed ^ (self.now << 20) ^ ((batch.landings.len() as u64) << 50);
        let is_proxy = spec.is_some_and(|spec| spec.forwarding != Forwarding::Passthrough)
            && fastrand::Rng::with_seed(luck).u32(..PROXY_PORTS) != 0;
        let landing = match (copied.or(accepted.map(|(member, _)| member)), accepted) {
            (None, _) => Landing::Lost,
            (Some(owner), _) if owner != from => {
                let mut peers = agent.snapshot.peer_agents();
                let is_known = peers.any(|peer| member_at(peer.ip()) == Some(owner));
                let is_named = is_known && !self.world.apiservers.look_alike;
                Landing::Elsewhere(is_named.then(|| agent_address(owner)))
            }
            (_, Some((_, source))) if copied.is_none() => Landing::Here(Some(if is_proxy {
                Route::Proxy(source)
            } else {
                Route::Passthrough
            })),
            // A balancer that ends TLS sends other bytes, so the canary's socket is not found.
            _ => Landing::Lost,
        };
        batch.landings.push(landing);
        if let (Path::Balancer(balancer), Some((member, _))) = (path, accepted) {
            self.balancers[balancer].servers[member].load += 1;
            agent.senses.open.push((balancer, member));
        }
        agent.due = agent.due.min(agent.next_sense());
    }
}
