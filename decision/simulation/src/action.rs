//! What can be made to happen.

use drainward_decision::{Cause, Drain, HoldKind, Observation};
use serde::{Deserialize, Serialize};

use crate::clients::Ending;
use crate::member::{Stop, Vacancy};
use crate::network::Host;
use crate::{Check, Cluster, Event, Time};

/// The first number is a member, unless the action is said to be a balancer's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Cordon(usize),
    /// Ends every mark on its Node.
    Uncordon(usize),
    /// The Node gets a deletionTimestamp. Nothing holds the stop that follows.
    DeleteNode(usize),
    /// Its kubelet reports that the host is shutting down.
    ReportShutdown(usize),
    /// As Cluster API does: cordon, evict the guard, and power off when it has gone.
    Replace(usize),
    /// The kubelet runs the preStop hook, and then restarts the apiserver.
    ChangeManifest(usize),
    /// logind announces a shutdown, and lets the agent delay it for 30 s.
    ShutDown(usize),
    /// `drain --wait`, with a timeout in seconds.
    Drain(usize, u64),
    Resume(usize),
    /// Whether the state folder has the file `drain`.
    DrainFile(usize, bool),
    /// The agent gets SIGTERM as a sidecar does.
    StopSidecar(usize),
    /// Its state folder turns out to be from another cluster.
    ChangeCluster(usize),
    /// The history goes on once no stop is waiting.
    AwaitStops,

    /// The apiserver dies, and is started again.
    Crash(usize),
    /// Whether the apiserver hangs.
    Hang(usize, bool),
    /// Whether its /readyz fails, while it goes on serving.
    FailReadyz(usize, bool),
    FailEveryReadyz(bool),
    /// Whether its /readyz, though it passes, takes seconds.
    Overload(usize, bool),
    PowerOff(usize),
    /// A new host with a new Node takes the place of a member that has no power.
    PowerOn(usize),
    /// The balancers forget a member that has no power, and another cluster gets its address.
    Neighbour(usize),
    /// A write that the Service policy does not catch lists it.
    Relist(usize),
    TakeAddress(usize),

    KillAgent(usize),
    /// It stops, and its port takes connections but answers none.
    HangAgent(usize),
    /// The agent does not run for so many seconds.
    FreezeAgent(usize, u64),
    /// Starts the agent, or restarts it.
    StartAgent(usize),
    /// `nft flush ruleset`.
    FlushRules(usize),
    /// Whether the agent cannot read the API.
    Blind(usize, bool),
    /// Whether the agent is cut off from its peers.
    CutOff(usize, bool),

    /// Whether the balancers give it weight 0.
    Disable(usize, bool),
    /// Whether the first balancer's packets to it are dropped.
    Sever(usize, bool),
    /// It gets so many more watches through the first balancer.
    Load(usize, usize),
    /// Its watches reconnect.
    MoveWatches(usize),
    Reload,
    FailOver,
    /// This balancer is reloaded with another check.
    SetCheck {
        balancer: usize,
        check: Check,
    },
    /// This balancer connects from a new address.
    MoveSource {
        balancer: usize,
    },
    /// Whether the members can connect to the balancers.
    Reach(bool),
}

impl Action {
    pub fn opens_hold(self) -> bool {
        use Action::{ChangeManifest, Drain, Replace, ShutDown};
        matches!(
            self,
            Replace(_) | ChangeManifest(_) | ShutDown(_) | Drain(..)
        )
    }

    /// The member that it happens to.
    pub fn member(self) -> Option<usize> {
        #[expect(clippy::enum_glob_use, reason = "it names every variant")]
        use Action::*;
        match self {
            Cordon(one)
            | Uncordon(one)
            | DeleteNode(one)
            | ReportShutdown(one)
            | Replace(one)
            | ChangeManifest(one)
            | ShutDown(one)
            | Drain(one, _)
            | Resume(one)
            | DrainFile(one, _)
            | StopSidecar(one)
            | ChangeCluster(one)
            | Crash(one)
            | Hang(one, _)
            | FailReadyz(one, _)
            | Overload(one, _)
            | PowerOff(one)
            | PowerOn(one)
            | Neighbour(one)
            | Relist(one)
            | TakeAddress(one)
            | KillAgent(one)
            | HangAgent(one)
            | FreezeAgent(one, _)
            | StartAgent(one)
            | FlushRules(one)
            | Blind(one, _)
            | CutOff(one, _)
            | Disable(one, _)
            | Sever(one, _)
            | Load(one, _)
            | MoveWatches(one) => Some(one),
            AwaitStops
            | FailEveryReadyz(_)
            | Reload
            | FailOver
            | SetCheck { .. }
            | MoveSource { .. }
            | Reach(_) => None,
        }
    }
}

impl Cluster {
    pub fn act(&mut self, action: Action) {
        self.note(Event::Action(action));
        self.apply(action);
        self.step(self.now);
    }

    fn apply(&mut self, action: Action) {
        let (now, agents) = (self.now, self.world.agents.unwrap_or_default());
        match action {
            Action::Cordon(member) => self.mark(member, Some(Cause::Cordon)),
            // Cluster API does not call a deletion off.
            Action::Uncordon(member) if self.is_being_replaced(member) => {}
            Action::Uncordon(member) => self.mark(member, None),
            Action::DeleteNode(member) => self.mark(member, Some(Cause::NodeDeleting)),
            Action::ReportShutdown(member) => self.mark(member, Some(Cause::HostShutdown)),
            Action::Replace(member) => {
                self.mark(member, Some(Cause::Cordon));
                self.hold(member, HoldKind::Guard, agents.guard_limit);
            }
            // A kubelet runs the hook once, and only for a container that runs.
            Action::ChangeManifest(member) if self.members[member].apiserver.is_replaced() => {}
            Action::ChangeManifest(member) => {
                let listener = Some(self.members[member].apiserver.generation);
                self.hold(member, HoldKind::Prestop { listener }, agents.hook_limit);
            }
            Action::ShutDown(member) => {
                self.tell(member, Observation::Logind(true));
                self.hold(member, HoldKind::Stop, 30_000);
            }
            // The command fails where no agent runs.
            Action::Drain(member, _) if self.members[member].agent.is_none() => {}
            Action::Drain(member, seconds) => {
                self.members[member].has_command = true;
                self.tell(member, Observation::Drain(Drain::default()));
                self.hold(member, HoldKind::Command, seconds * 1000);
            }
            Action::Resume(member) => {
                self.members[member].has_command &= self.members[member].agent.is_none();
                self.tell(member, Observation::Resume { force: false });
            }
            Action::DrainFile(member, exists) => {
                self.members[member].has_drain_file = exists;
                self.tell(member, Observation::Files(self.files(member)));
            }
            Action::StopSidecar(member) => self.tell(member, Observation::Sigterm),
            Action::ChangeCluster(member) => self.tell(member, Observation::AnotherCluster),
            Action::AwaitStops => self.finish_stops(),

            Action::Crash(member) => {
                self.members[member].apiserver.has_crashed = true;
                self.exit(member);
            }
            Action::Hang(member, hangs) => self.set_hanging(member, hangs),
            Action::FailReadyz(member, fails) => {
                self.members[member].apiserver.readyz_fails = fails;
            }
            Action::FailEveryReadyz(fails) => {
                (self.members.iter_mut()).for_each(|one| one.apiserver.readyz_fails = fails);
            }
            Action::Overload(member, is_slow) => self.members[member].apiserver.is_slow = is_slow,
            Action::PowerOff(member) => self.power_off(member),
            Action::PowerOn(member) => self.power_on(member),
            Action::Neighbour(member) if self.members[member].is_off() => {
                self.members[member].vacancy = Vacancy::Neighbour;
                (self.balancers.iter_mut()).for_each(|one| one.listed.set(member, false));
            }
            Action::Neighbour(_) => {}
            Action::Relist(member) => {
                self.write_endpoints(self.service.listed.iter().chain([member]).collect());
            }
            Action::TakeAddress(member) => self.move_address(Some(member)),

            Action::KillAgent(member) => self.kill_agent(member),
            Action::HangAgent(member) => {
                self.kill_agent(member);
                self.members[member].vacancy = Vacancy::HungAgent;
            }
            Action::FreezeAgent(member, seconds) => self.freeze_agent(member, seconds * 1000),
            Action::StartAgent(member) => self.start_agent(member),
            Action::FlushRules(member) => self.flush_rules(member),
            Action::Blind(member, is_blind) => {
                self.members[member].is_blind = is_blind;
                self.show_node(member);
            }
            Action::CutOff(member, is_cut_off) => self.members[member].is_cut_off = is_cut_off,

            Action::Disable(member, disabled) => {
                (self.balancers.iter_mut()).for_each(|one| one.disabled.set(member, disabled));
            }
            Action::Sever(member, severed) => self.balancers[0].severed.set(member, severed),
            Action::Load(member, count) => self.load(member, count),
            Action::MoveWatches(member) => self.end_sessions(member, Ending::GoAway),
            Action::Reload => {
                (self.balancers.iter_mut()).for_each(|one| one.reload(now, &mut self.random));
            }
            Action::FailOver => {
                (self.balancers.iter_mut()).for_each(|one| one.fail_over(now, &mut self.random));
            }
            Action::SetCheck { balancer, check } => {
                let balancer = &mut self.balancers[balancer];
                balancer.former_check = std::mem::replace(&mut balancer.spec.check, check);
                balancer.last_change = now;
                balancer.reload(now, &mut self.random);
            }
            Action::MoveSource { balancer } => self.move_source(balancer),
            Action::Reach(can) => {
                (self.balancers.iter_mut()).for_each(|one| one.spec.is_reachable = can);
            }
        }
        (self.balancers.iter_mut()).for_each(|balancer| balancer.due = self.now);
    }

    fn move_source(&mut self, balancer: usize) {
        let action = Event::Action(Action::MoveSource { balancer });
        let moves = self.record.count(|event| *event == action);
        let proxy = &mut self.balancers[balancer];
        proxy.source = Host::BalancerSource.address(balancer + 10 * moves);
        (proxy.last_change, proxy.former_check) = (self.now, proxy.spec.check);
    }

    fn is_being_replaced(&self, member: usize) -> bool {
        (self.members[member].stop).is_some_and(|stop| stop.kind == HoldKind::Guard)
    }

    fn mark(&mut self, member: usize, cause: Option<Cause>) {
        match cause {
            Some(cause) => self.members[member].node.marks.push(cause),
            None => self.members[member].node.marks.clear(),
        }
        self.show_node(member);
    }

    fn hold(&mut self, index: usize, kind: HoldKind, limit: Time) {
        let member = &mut self.members[index];
        if member.stop.is_none() && !member.is_off() {
            member.stop = Some(Stop {
                kind,
                asked: self.now,
                // The agent's own deadline comes first.
                due: self.now + self.world.agents.map_or(0, |_| limit + 50),
                release: None,
                follows_restart: member.apiserver.exits > 0,
            });
            self.open_hold(index);
        }
    }
}
