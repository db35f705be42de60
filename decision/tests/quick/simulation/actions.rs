//! What a scenario can make happen. Each number is a member.

use super::member::{Apiserver, Stop};
use super::{Checks, Cluster};
use crate::{Cause, Drain, HoldKind, Observation};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cordon(usize),
    /// Ends every mark on its Node.
    Uncordon(usize),
    /// The Node gets a deletionTimestamp. Nothing holds the stop that follows.
    DeleteNode(usize),
    /// As Cluster API does: cordon, evict the guard, and power off when it has gone.
    Replace(usize),
    /// The kubelet runs the preStop hook, and then restarts the apiserver.
    ChangeManifest(usize),
    /// `drain --wait`, with a timeout in seconds.
    Drain(usize, u64),
    /// The apiserver dies, and is started again.
    Crash(usize),
    PowerOff(usize),
    /// A new host with a new Node takes the member's place.
    PowerOn(usize),
    KillAgent(usize),
    /// It stops, and its port takes connections but answers none.
    HangAgent(usize),
    StartAgent(usize),
    /// Whether its /readyz fails, while it goes on serving.
    FailReadyz(usize, bool),
    FailEveryReadyz(bool),
    /// Whether its /readyz, though it passes, takes seconds.
    Overload(usize, bool),
    /// Whether the agent's reads of its Node fail.
    Blind(usize, bool),
    /// Whether the agent is cut off from its peers.
    CutOff(usize, bool),
    /// Whether the balancer gives it weight 0.
    Disable(usize, bool),
    /// It gets so many idle connections through the balancer.
    Load(usize, usize),
    Reload,
    FailOver,
}

impl Cluster {
    pub fn act(&mut self, action: Action) {
        match action {
            Action::Cordon(member) => self.mark(member, Some(Cause::Cordon)),
            // Cluster API does not call a deletion off.
            Action::Uncordon(member) if self.is_being_replaced(member) => {}
            Action::Uncordon(member) => self.mark(member, None),
            Action::DeleteNode(member) => self.mark(member, Some(Cause::NodeDeleting)),
            Action::Replace(member) => {
                self.mark(member, Some(Cause::Cordon));
                self.hold(member, HoldKind::Guard, 298);
            }
            Action::ChangeManifest(member) => {
                self.hold(
                    member,
                    HoldKind::Prestop { listener: None },
                    self.setup.hook_limit,
                );
            }
            Action::Drain(member, seconds) => {
                self.tell(member, Observation::Drain(Drain::default()));
                self.hold(member, HoldKind::Command, seconds);
            }
            Action::Crash(member) => self.restart_apiserver(member, false),
            Action::PowerOff(member) => self.power_off(member),
            Action::PowerOn(member) => {
                if matches!(self.members[member].apiserver, Apiserver::Off(_)) {
                    let readyz_fails = self.members[member].readyz_fails;
                    self.members[member] = super::member::Member {
                        readyz_fails,
                        ..Default::default()
                    };
                    self.act(Action::StartAgent(member));
                }
            }
            Action::KillAgent(member) => self.members[member].agent = None,
            Action::StartAgent(member) => {
                let is_off = matches!(self.members[member].apiserver, Apiserver::Off(_));
                if self.setup.checks != Checks::WithoutAgents && !is_off {
                    self.start_agent(member);
                }
            }
            Action::FailReadyz(member, fails) => self.members[member].readyz_fails = fails,
            Action::FailEveryReadyz(fails) => {
                self.members
                    .iter_mut()
                    .for_each(|member| member.readyz_fails = fails);
            }
            Action::HangAgent(member) => {
                self.act(Action::KillAgent(member));
                self.members[member].agent_hangs = true;
            }
            Action::Overload(member, is_slow) => self.members[member].is_slow = is_slow,
            Action::Blind(member, is_blind) => {
                self.members[member].is_blind = is_blind;
                self.read_node(member);
            }
            Action::CutOff(member, is_cut_off) => self.members[member].is_cut_off = is_cut_off,
            Action::Disable(member, disabled) => {
                self.balancer.servers[member].is_disabled = disabled;
            }
            Action::Load(member, count) => {
                self.clients.idle_connections.insert(member, count);
            }
            Action::Reload => self.balancer.reload(self.now, &mut self.random),
            Action::FailOver => self.balancer.fail_over(self.now, &mut self.random),
        }
    }

    fn is_being_replaced(&self, member: usize) -> bool {
        (self.members[member].stop).is_some_and(|stop| stop.kind == HoldKind::Guard)
    }

    fn mark(&mut self, member: usize, cause: Option<Cause>) {
        match cause {
            Some(cause) => self.members[member].node_marks.push(cause),
            None => self.members[member].node_marks.clear(),
        }
        self.read_node(member);
    }

    fn hold(&mut self, member: usize, kind: HoldKind, seconds: u64) {
        let is_off = matches!(self.members[member].apiserver, Apiserver::Off(_));
        if self.members[member].stop.is_none() && !is_off {
            let limit = if self.setup.checks == Checks::WithoutAgents {
                0
            } else {
                seconds * 1000
            };
            self.members[member].stop = Some(Stop {
                kind,
                asked: self.now,
                deadline: self.now + limit,
            });
            self.open_hold(member);
        }
    }
}
