//! Obeys the decision's orders, and reports what happened.

use std::net::IpAddr;
use std::time::Duration;

use drainward_decision::{
    Component, Count, Inspection, LeaderReport, Observation, Pace, ProcessOrder, Reset, Runs,
    Target,
};
use ipnet::IpNet;

use super::Agent;
use crate::apiserver::Restart;
use crate::clients::Kind;
use crate::network::member_at;
use crate::{Cluster, Event, Members, NEVER, Path, Time, floating, millis};

/// A closed gate opens by itself this long after its agent last renewed it.
pub const LEASE: Time = 20_000;

/// The gate's table in the kernel. It outlives the agent.
#[derive(Clone, Default)]
pub struct Gate {
    closed_until: Time,
    sources: Vec<IpNet>,
    refuses_nodes: bool,
    /// The members that it knows of, which it neither watches nor refuses.
    members: Members,
    pub refusals: u32,
}

impl Gate {
    pub fn is_closed(&self, now: Time) -> bool {
        self.closed_until > now
    }

    pub fn spares(&self, source: IpAddr) -> bool {
        member_at(source).is_some_and(|member| self.members.has(member))
    }

    pub fn refuses(&self, source: IpAddr, now: Time) -> bool {
        self.is_closed(now)
            && (self.refuses_nodes || self.sources.iter().any(|range| range.contains(&source)))
            && !self.spares(source)
    }

    pub fn stop_renewing(&mut self, now: Time) {
        self.closed_until = self.closed_until.min(now + LEASE);
    }
}

#[derive(Clone)]
struct Resetter {
    order: Reset,
    /// Each session that is left, with the time when its connection was opened.
    left: Vec<(usize, Time)>,
    pace: Pace,
    due: Time,
}

#[derive(Clone, Default)]
pub struct Effects {
    count: Option<Count>,
    next_count: Time,
    /// The time of the first count that ignored new connections.
    first_count: Option<Time>,
    counted: Vec<(usize, Time)>,
    resetter: Option<Resetter>,
}

impl Agent {
    /// Returns when it is next due.
    pub(super) fn obey(&mut self, cluster: &mut Cluster) -> Time {
        if self.is_stale {
            return cluster.now;
        }
        self.keep_gate(cluster);
        let (member, unlist) = (
            &mut cluster.members[self.member],
            &self.snapshot.orders.unlist,
        );
        if !member.is_blind {
            let peers = unlist.peers.iter().filter_map(|peer| member_at(*peer));
            member.node.unlists =
                (peers.chain(unlist.this_member.then_some(self.member))).collect();
        }
        let rest = cluster.service.listed.less(Members::only(self.member));
        if unlist.leaves && !member.is_blind && rest != cluster.service.listed && !rest.is_empty() {
            cluster.write_endpoints(rest);
            self.tell(cluster.now, Observation::LeftService);
            return cluster.now;
        }
        // The model has the leaders. Here, none runs.
        for component in [Component::ControllerManager, Component::Scheduler] {
            if self.snapshot.orders.leaders[component as usize].is_some() {
                self.tell(
                    cluster.now,
                    Observation::Leader(component, LeaderReport::NotRunning),
                );
            }
        }
        if let Some(order) = self.snapshot.orders.process {
            self.signal(order, cluster);
        }
        self.count(cluster).min(self.reset(cluster))
    }

    fn keep_gate(&self, cluster: &mut Cluster) {
        let order = &self.snapshot.orders.gate;
        let gate = &mut cluster.members[self.member].gate;
        let peers = self.snapshot.peer_agents();
        gate.members = (peers.filter_map(|peer| member_at(peer.ip())))
            .chain([self.member])
            .collect();
        gate.closed_until = if order.closed { NEVER } else { 0 };
        gate.refuses_nodes = order.refuses_nodes;
        gate.sources.clone_from(&order.refused);
    }

    /// Called when the agent runs again after a freeze.
    pub(super) fn see_lapse(&mut self, cluster: &Cluster) {
        let gate = &cluster.members[self.member].gate;
        if self.snapshot.orders.gate.closed && !gate.is_closed(cluster.now) {
            self.tell(cluster.now, Observation::GateLapsed);
        }
    }

    fn signal(&mut self, order: ProcessOrder, cluster: &mut Cluster) {
        let index = self.member;
        let found = |is_there: bool| is_there.then_some(()).ok_or("no such process".to_owned());
        let apiserver = found(cluster.members[index].apiserver.listens());
        let observation = match order {
            ProcessOrder::Inspect => Observation::Inspected(apiserver.map(|()| Inspection {
                ends_watches: cluster.world.apiservers.ends_watches,
                shutdown_delay: Duration::from_millis(cluster.world.apiservers.shutdown_delay),
                runs: Runs::BesideASandbox,
            })),
            ProcessOrder::Signal(Target::KubeVip) => {
                let runs = cluster.world.floating.is_some_and(|one| one.has_kube_vip);
                if runs {
                    cluster.give_up_address(index, floating::HANDOVER);
                }
                Observation::Signalled(Target::KubeVip, found(runs))
            }
            ProcessOrder::Signal(target) => {
                match (&apiserver, target) {
                    (Err(_), _) => {}
                    (Ok(()), Target::Sandbox) => cluster.sigterm(index, Restart::Sandbox),
                    (Ok(()), _) => cluster.sigterm(index, Restart::Container),
                }
                Observation::Signalled(target, apiserver)
            }
        };
        self.tell(cluster.now, observation);
    }

    fn count(&mut self, cluster: &Cluster) -> Time {
        let (now, own) = (cluster.now, self.own_addresses());
        let effects = &mut self.effects;
        let Some(order) = &self.snapshot.orders.count else {
            (effects.count, effects.first_count) = (None, None);
            return NEVER;
        };
        if effects.count.as_ref() != Some(order) {
            effects.count = Some(order.clone());
        } else if effects.next_count > now {
            return effects.next_count;
        }
        effects.next_count = now + millis(order.interval);
        effects.first_count = (order.ignores_new).then(|| effects.first_count.unwrap_or(now));
        let latest = effects.first_count.unwrap_or(now);
        let sockets = (cluster.sockets(self.member))
            .filter(|(.., one)| one.since <= latest && order.sources.picks(one.source, &own));
        effects.counted = sockets.map(|(index, _, one)| (index, one.since)).collect();
        let count = effects.counted.len();
        self.tell(now, Observation::Connections(Some(count)));
        now
    }

    fn reset(&mut self, cluster: &mut Cluster) -> Time {
        let (now, member) = (cluster.now, self.member);
        let Some(order) = self.snapshot.orders.reset.clone() else {
            self.effects.resetter = None;
            return NEVER;
        };
        // An order that still stands after its end is obeyed again at the next tick.
        let goes_on =
            |one: &Resetter| one.order == order && (one.due > now || !one.left.is_empty());
        let mut resetter = match self.effects.resetter.take().filter(goes_on) {
            Some(resetter) => resetter,
            None => self.begin_reset(order, cluster),
        };
        if resetter.due <= now {
            resetter.due = now + millis(Pace::TICK);
            let mut allowance = resetter.pace.per_tick;
            resetter.left.retain(|&(index, since)| {
                let session = &cluster.clients.sessions[index];
                let is_open = (session.connection)
                    .is_some_and(|one| (one.member, one.since) == (member, since));
                let is_spared = resetter.pace.spares_busy && matches!(session.kind, Kind::Slow(_));
                if !is_open || is_spared || allowance == 0 {
                    return is_open;
                }
                allowance -= 1;
                cluster.reset(index, member);
                false
            });
            if resetter.left.is_empty() {
                self.tell(now, Observation::ResetEnded(resetter.order.clone()));
            }
        }
        self.effects.resetter.insert(resetter).due
    }

    fn begin_reset(&mut self, order: Reset, cluster: &mut Cluster) -> Resetter {
        let (member, own) = (self.member, self.own_addresses());
        let sockets = cluster.sockets(member);
        let picked = sockets.filter(|(index, session, connection)| match &order {
            Reset::Counted { .. } => self.effects.counted.contains(&(*index, connection.since)),
            Reset::Shed(_, sources) => sources.picks(connection.source, &own),
            Reset::Streams => true,
            Reset::Stranded(_) => session.path == Path::Floating,
        });
        let left: Vec<_> = picked.map(|(index, _, one)| (index, one.since)).collect();
        cluster.note(Event::Resetting(member, order.clone(), left.len()));
        if matches!(order, Reset::Shed(..)) && !left.is_empty() {
            let mut paths = left.iter().map(|one| cluster.clients.sessions[one.0].path);
            let in_pool = paths.find(|path| cluster.pool_of(*path).has(member));
            if let Some(path) = in_pool {
                cluster.record.shed_in_pool += 1;
                cluster.note(Event::ShedInPool(member, path));
            }
            (cluster.record.shed_by).extend((!self.snapshot.standing.sheds).then_some(member));
        }
        if !left.is_empty() {
            self.tell(cluster.now, Observation::Resetting(order.clone()));
        }
        Resetter {
            pace: order.pace(left.len()),
            order,
            left,
            due: cluster.now,
        }
    }
}

impl Cluster {
    /// The agent restores its table within a poll, which is too soon for a check to get through.
    pub(crate) fn flush_rules(&mut self, index: usize) {
        if self.members[index].agent.is_none() {
            self.members[index].gate = Gate::default();
        } else if self.members[index].gate.is_closed(self.now) {
            self.tell(index, Observation::GateLeaked);
        }
    }
}
