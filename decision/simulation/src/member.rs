//! One member: its host, its Node, and the stop that may be waiting.

use drainward_decision::{Cause, HoldKind, Memory, Observation, Release};

use crate::agent::{Agent, Gate, HOLD};
use crate::apiserver::{Apiserver, Process, Restart};
use crate::clients::Ending;
use crate::network::Host;
use crate::{Cluster, Event, Members, NEVER, Place, Time, floating};

/// A stop, and the hold that delays it.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub kind: HoldKind,
    pub asked: Time,
    /// Its deadline, or the time when it goes ahead once it has been released.
    pub due: Time,
    pub release: Option<Release>,
    /// The kubelet remembers a restart, and would back off from the handoff's.
    pub follows_restart: bool,
}

#[derive(Clone, Default)]
pub struct Node {
    pub marks: Vec<Cause>,
    /// The members that its annotations ask the Service policy to keep out.
    pub unlists: Members,
    /// When that request expires, once its agent is dead.
    pub unlists_until: Time,
}

/// What is at the agent's port while no agent of this cluster runs.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Vacancy {
    #[default]
    Nothing,
    HungAgent,
    /// The address has gone to a member of another cluster.
    Neighbour,
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Member {
    pub apiserver: Apiserver,
    pub node: Node,
    /// The agent cannot read the API.
    pub is_blind: bool,
    /// Its agent reaches no peer, and none reaches it.
    pub is_cut_off: bool,
    pub agent: Option<Box<Agent>>,
    pub vacancy: Vacancy,
    /// The state file, as the last agent left it.
    pub memory: Memory,
    pub has_drain_file: bool,
    /// `drain` has been run, and `resume` has not.
    pub has_command: bool,
    pub gate: Gate,
    pub stop: Option<Stop>,
    /// How the last hold ended.
    pub release: Option<Release>,
}

impl Member {
    pub fn is_off(&self) -> bool {
        self.apiserver.process == Process::Off
    }

    pub fn host_due(&self) -> Time {
        (self.apiserver.due()).min(self.stop.map_or(NEVER, |stop| stop.due))
    }
}

impl Cluster {
    pub(crate) fn run_host(&mut self, index: usize) {
        self.run_apiserver(index);
        let (now, member) = (self.now, &mut self.members[index]);
        let Some(stop) = member.stop.take_if(|stop| stop.due <= now) else {
            return;
        };
        member.release = stop.release;
        self.tell(index, Observation::HoldClosed { id: HOLD.into() });
        self.record.longest_hold = self.record.longest_hold.max(now - stop.asked);
        if stop.kind != HoldKind::Command {
            self.record.released_in_pool += u32::from(self.is_in_a_pool(index));
        }
        self.note(Event::HoldEnded(index, stop.kind, stop.release));
        self.go_ahead(index, stop.kind);
    }

    /// Does what a hold of this kind was keeping back.
    pub(crate) fn go_ahead(&mut self, index: usize, kind: HoldKind) {
        match kind {
            HoldKind::Prestop { .. } => self.sigterm(index, Restart::NewPod),
            HoldKind::Guard | HoldKind::Stop => self.power_off(index),
            HoldKind::Command => {}
        }
    }

    pub(crate) fn power_off(&mut self, index: usize) {
        if self.members[index].is_off() {
            return;
        }
        self.kill_agent(index);
        self.enter(index, Process::Off, None);
        let member = &mut self.members[index];
        (member.stop, member.gate) = (None, Gate::default());
        self.end_sessions(index, Ending::Silence);
        self.give_up_address(index, floating::LEASE);
        // The next member's copy of a balancer takes over. It has made the same checks.
        let next = self.members.iter().position(|member| !member.is_off());
        for balancer in &mut self.balancers {
            if balancer.spec.place == Place::Members
                && balancer.source == Host::Member.address(index)
            {
                balancer.source = Host::Member.address(next.unwrap_or(index));
                balancer.former_host = Some(index);
            }
        }
    }

    /// A new host with a new Node takes the member's place.
    pub(crate) fn power_on(&mut self, index: usize) {
        let member = &mut self.members[index];
        if member.is_off() && member.vacancy != Vacancy::Neighbour {
            for balancer in &mut self.balancers {
                balancer.former_host.take_if(|host| *host == index);
            }
            let readyz_fails = std::mem::take(member).apiserver.readyz_fails;
            member.apiserver.readyz_fails = readyz_fails;
            self.enter(index, Process::Starting, Some(self.world.apiservers.start));
            self.start_agent(index);
        }
    }
}
