//! Three members, their balancer and the network between them.

use drainward_decision::{Phase, Probe, Release, Stage, Stop};

use super::agents::{Agents, Heard, Id, Input, Marked, Seen};

/// In checks, and so in ticks.
pub const RISE: u8 = 2;
pub const FALL: u8 = 2;
pub const LEASE: u8 = 2;
pub const HOLD: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct Member {
    pub agent: Id,
    pub agent_runs: bool,
    /// A watch cannot outlive its agent, so neither can its stale events.
    pub watching: bool,
    pub apiserver_runs: bool,
    pub marked: Marked,
    /// Nobody reaches its agent, and it reaches nobody's.
    pub cut_off: bool,
    /// The ticks left on its gate's lease.
    pub lease: u8,
    pub in_pool: bool,
    /// Checks in a row that disagreed with `in_pool`.
    pub streak: u8,
    pub has_failed: bool,
    /// The ticks left on a hold, as its client counts them.
    pub hold: Option<u8>,
    pub released: bool,
    /// Since it has had to stop, another member has been in the pool, and could have stayed.
    pub had_cover: bool,
    /// Its hold is that of `drain --wait`.
    pub has_command: bool,
    /// A hold was released as drained.
    pub called_safe: bool,
}

/// An answer on its way, for any length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Late {
    pub to: usize,
    pub from: usize,
    pub heard: Heard,
    pub current: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct World {
    pub members: [Member; 3],
    pub late: Option<Late>,
    pub faults_left: u8,
    /// Promise 1 has met one of its limits: a crash, a final mark with peers unknown, or a stop
    /// that nobody could cover.
    pub excused: bool,
    pub flapped: bool,
    pub rescued: bool,
    /// A member was called safe to stop after another had been, or had lost its power.
    pub broke_quorum: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Tick,
    Cordon(usize),
    /// A question that is answered at once. One that is lost is one that is never asked.
    Ask(usize, usize),
    StaleRead(usize),
    Deliver,
    /// The stop that a final mark announced, or that a hold has let go ahead.
    Stop(usize),
    Heal(usize),
    StartAgent(usize),
    Fault(Fault, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Asks this peer, whose answer is delayed.
    AskLate(usize),
    Uncordon,
    Delete,
    Partition,
    /// Quick enough for the balancer to miss at most one check.
    Restart,
    KillAgent,
    Crash,
    Hold,
    /// `drain --wait` on a marked member.
    Command,
    /// Its etcd stops too.
    PowerOff,
    /// A final mark whose stop is held, as by the preStop hook.
    HeldStop,
    /// The balancer starts its count of this member's checks again.
    Reload,
}

/// A world in the middle of an action.
pub struct Step<'a> {
    pub world: World,
    pub agents: &'a mut Agents,
    pub gate: bool,
    pub stops: bool,
    pub hidden: Hidden,
    pub etcd: bool,
}

/// What peers are not told, to show that the model finds out why they must be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hidden {
    Nothing,
    Announcements,
    FinalMarks,
    /// The agents are not told that etcd runs on the members.
    Etcd,
}

impl Member {
    pub fn new(agent: Id) -> Self {
        Self {
            agent,
            agent_runs: true,
            watching: true,
            apiserver_runs: true,
            marked: Marked::Never,
            cut_off: false,
            lease: 0,
            in_pool: false,
            streak: 0,
            has_failed: false,
            hold: None,
            released: false,
            had_cover: false,
            has_command: false,
            called_safe: false,
        }
    }

    pub fn passes(&self, seen: &Seen, gate: bool) -> bool {
        if gate {
            self.apiserver_runs && self.lease == 0
        } else {
            self.agent_runs && seen.passing
        }
    }

    pub fn is_marked(&self) -> bool {
        matches!(self.marked, Marked::Planned | Marked::Final)
    }

    pub fn must_stop(&self) -> bool {
        self.marked == Marked::Final
            || (self.hold.is_some() && (!self.has_command || self.called_safe))
    }

    fn probe(&self) -> Probe {
        if self.apiserver_runs {
            Probe::Ready
        } else {
            Probe::Refused
        }
    }

    fn check(&mut self, passed: bool) {
        self.streak = if passed == self.in_pool {
            0
        } else {
            self.streak + 1
        };
        if self.streak == if passed { RISE } else { FALL } {
            (self.in_pool, self.streak) = (passed, 0);
        }
    }
}

impl Step<'_> {
    pub fn take(&mut self, action: Action) {
        match action {
            Action::Tick => (0..3).for_each(|member| self.tick(member)),
            Action::Cordon(member) => self.mark(member, Marked::Planned),
            Action::Ask(member, peer) => {
                let heard = self.answer(member, peer);
                self.tell(
                    member,
                    Input::Hear {
                        peer,
                        heard,
                        current: true,
                    },
                );
            }
            Action::StaleRead(member) => self.tell(member, Input::Read(Marked::Never)),
            Action::Deliver => {
                if let Some(Late {
                    to,
                    from,
                    heard,
                    current,
                }) = self.world.late.take()
                {
                    self.tell(
                        to,
                        Input::Hear {
                            peer: from,
                            heard,
                            current,
                        },
                    );
                }
            }
            Action::Heal(member) => self.world.members[member].cut_off = false,
            Action::StartAgent(member) => self.start_agent(member),
            Action::Fault(fault, member) => {
                self.world.faults_left -= 1;
                self.suffer(fault, member);
            }
            Action::Stop(index) => {
                let member = &mut self.world.members[index];
                let is_late = self.agents.seen(member.agent).release == Some(Release::Deadline);
                member.apiserver_runs = false;
                self.world.excused |= !member.had_cover || is_late;
                self.tell(index, Input::Probe(Probe::Refused));
            }
        }
        for index in 0..3 {
            self.send_canaries(index);
            self.read_etcd(index);
            if self.stops {
                self.note_cover(index);
            }
        }
    }

    /// Canaries take far less than a tick.
    fn send_canaries(&mut self, index: usize) {
        let member = |step: &Self| step.world.members[index];
        while member(self).agent_runs && self.agents.seen(member(self).agent).wants_canaries {
            let pool = self.world.members.map(|member| member.in_pool);
            self.tell(index, Input::Canaries { pool });
        }
    }

    /// A reading takes far less than a tick. It is not repeated, so it may be out of date.
    fn read_etcd(&mut self, index: usize) {
        let members = self.world.members;
        if self.etcd && self.agents.seen(members[index].agent).wants_etcd {
            self.tell(index, Input::Etcd(members.map(|one| one.apiserver_runs)));
        }
    }

    fn note_cover(&mut self, index: usize) {
        let members = self.world.members;
        let covers = |other: &Member| {
            other.in_pool
                && !other.must_stop()
                && other.passes(&self.agents.seen(other.agent), self.gate)
        };
        self.world.members[index].had_cover |=
            members[index].must_stop() && members.iter().any(covers);
    }

    fn suffer(&mut self, fault: Fault, index: usize) {
        let member = &mut self.world.members[index];
        match fault {
            Fault::AskLate(from) => {
                let heard = self.answer(index, from);
                self.world.late = Some(Late {
                    to: index,
                    from,
                    heard,
                    current: true,
                });
            }
            Fault::Uncordon => self.mark(index, Marked::NoLonger),
            Fault::Delete => self.mark(index, Marked::Final),
            Fault::Partition => {
                member.cut_off = true;
            }
            Fault::Restart => {
                if !self.gate && member.streak == 0 {
                    member.check(false);
                }
                self.start_agent(index);
            }
            Fault::KillAgent => {
                member.agent_runs = false;
                // With no gate, the balancer's check dies with the agent.
                self.world.excused |= !self.gate;
            }
            Fault::Crash => {
                member.apiserver_runs = false;
                self.world.excused = true;
                self.tell(index, Input::Probe(Probe::Refused));
            }
            Fault::PowerOff => {
                (member.agent_runs, member.apiserver_runs, member.cut_off) = (false, false, true);
                self.world.excused = true;
            }
            Fault::Command => {
                (member.hold, member.has_command) = (Some(HOLD), true);
                self.tell(index, Input::Command(HOLD));
            }
            Fault::Reload => member.streak = 0,
            Fault::HeldStop => {
                self.mark(index, Marked::Final);
                self.suffer(Fault::Hold, index);
            }
            Fault::Hold => {
                member.hold = Some(HOLD);
                self.tell(index, Input::Hold(HOLD));
            }
        }
    }

    fn tick(&mut self, index: usize) {
        let member = &mut self.world.members[index];
        member.check(member.passes(&self.agents.seen(member.agent), self.gate));
        member.lease = member.lease.saturating_sub(1);
        member.hold = member.hold.map(|left| left.saturating_sub(1));
        self.tell(index, Input::Tick);
    }

    fn mark(&mut self, index: usize, marked: Marked) {
        let member = &mut self.world.members[index];
        (member.marked, member.watching) = (marked, true);
        self.tell(index, Input::Read(marked));
    }

    fn answer(&self, member: usize, peer: usize) -> Heard {
        let (member, peer) = (&self.world.members[member], &self.world.members[peer]);
        match self.agents.seen(peer.agent).says {
            _ if member.cut_off || peer.cut_off => Heard::Silent(peer.probe()),
            _ if !peer.agent_runs => Heard::NoAgent(peer.probe()),
            Heard::Agent {
                pool,
                mut stage,
                mut stop,
            } => {
                match self.hidden {
                    Hidden::Announcements if stage == Stage::Announced => stage = Stage::Staying,
                    Hidden::FinalMarks => stop = Stop::No,
                    _ => {}
                }
                Heard::Agent { pool, stage, stop }
            }
            says => says,
        }
    }

    /// The API is dead for the new agent: it has only what the last one stored.
    fn start_agent(&mut self, index: usize) {
        self.world.late.take_if(|late| late.to == index);
        let member = &mut self.world.members[index];
        (member.agent_runs, member.watching) = (true, false);
        let (gate_closed, probe, hold) = (member.lease > 0, member.probe(), member.hold);
        self.tell(index, Input::Restart { gate_closed });
        self.tell(index, Input::Probe(probe));
        self.tell(index, Input::Blind);
        match hold {
            Some(left) if self.world.members[index].has_command => {
                self.tell(index, Input::Command(left));
            }
            Some(left) => self.tell(index, Input::Hold(left)),
            None => {}
        }
    }

    /// Steps one agent, applies its effects, and notes what the promises speak of.
    pub fn tell(&mut self, index: usize, input: Input) {
        let world = &mut self.world;
        let others_failed = (0..3).all(|other| {
            other == index || world.members[other].has_failed || world.members[other].must_stop()
        });
        let member = &mut world.members[index];
        if !member.agent_runs {
            return;
        }
        let before = self.agents.seen(member.agent);
        let (next, announced) = self.agents.step(index, member.agent, input);
        let now = self.agents.seen(next);
        let lapsed = self.gate && member.lease == 0;
        (member.agent, member.lease) = (next, if now.gate_closed { LEASE } else { 0 });
        member.has_failed |= !now.passing && now.phase != Phase::Starting;
        if let Some(late) = world
            .late
            .as_mut()
            .filter(|late| announced && late.to == index)
        {
            late.current = false;
        }

        let is_final = member.marked == Marked::Final;
        match (before.phase.is_withdrawn(), now.phase.is_withdrawn()) {
            (false, true) => world.excused |= is_final && now.in_the_dark,
            (true, false) if member.is_marked() => {
                world.flapped |= is_final || member.released || !(others_failed || lapsed);
                world.rescued |= !lapsed;
            }
            _ => {}
        }
        // The caller of `drain --wait` stops nothing when that times out.
        let let_go = now.release == Some(Release::Drained)
            || (now.release == Some(Release::Deadline) && !member.has_command);
        member.released |= let_go && before.release.is_none() && now.phase.is_withdrawn();
        if self.etcd && now.release == Some(Release::Drained) && !member.called_safe {
            let is_gone = |one: &Member| one.called_safe || !one.apiserver_runs;
            world.broke_quorum |= world.members.iter().any(is_gone);
            world.members[index].called_safe = true;
        }
    }
}
