//! All that may go wrong around the member, or come at an odd moment.

use std::time::Duration;

use drainward_decision::{
    Answer, Cause, Decision, Drain, Files, HoldKind, Leave, Object, Observation, Probe,
    ProcessOrder, Roster,
};

use super::{HOLD, Job, Life, Listing, PEER, Step, Stop, policy};

/// Those with no comment only send the observation of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The next agent has only the last one's memory.
    RestartAgent,
    /// The job is done now, and reported at any later time.
    Late(Job),
    /// The job reports an error, once.
    Fail(Job),
    /// The mark ends. It may come again, and so may the hold.
    Uncordon,
    /// The Node is being deleted, so a stop is coming without a hold.
    Delete,
    /// The hold's client goes away.
    GiveUp,
    /// The operator turns shadow mode on or off.
    Shadow,
    /// The kubelet runs the preStop hook, and will send SIGTERM.
    Prestop,
    /// The kubelet stops the agent's Pod, and will send SIGTERM.
    PodStops,
    /// Another apiserver's write lists this one, in spite of the policy.
    Relist,
    MayLeave,
    /// The peer's address leaves the Endpoints, and turns out to lead to this member.
    Alias,
    /// The agent is frozen for as long as a hold lasts.
    Stall,
    /// The floating address moves here.
    AddressComes,
    Blind,
    Drain,
    Resume,
    AnotherCluster,
    NewApiserver,
    Logind,
    NewConnection,
    WellPeers,
    PeerAnswers,
    GateLapsed,
    GateLeaked,
}

impl Step<'_> {
    pub(super) fn suffer(&mut self, fault: Fault) -> Option<()> {
        let world = &mut self.world;
        match fault {
            Fault::RestartAgent => self.restart_agent(),
            Fault::Late(job) if world.late.is_none() => {
                self.world.late = Some((job, self.work(job)?));
            }
            Fault::Delete if world.mark.is_none() => self.mark(Some(Cause::NodeDeleting)),
            Fault::Uncordon if world.mark == Some(Cause::Cordon) => {
                self.close_hold(Stop::NotAsked);
                self.mark(None);
            }
            Fault::GiveUp if matches!(world.stop, Stop::Waiting(_)) => {
                self.close_hold(Stop::GivenUp);
            }
            Fault::Relist
                if (world.listing, world.apiserver.life) == (Listing::Unlisted, Life::Running) =>
            {
                world.listing = Listing::JustListed;
            }
            Fault::Alias => world.peer_is_alias = true,
            Fault::AddressComes => world.holds_address = true,
            _ => {
                let (before, observation) = (self.world.clone(), self.report_of(fault)?);
                self.tell(observation);
                // Whatever could follow a fault that changes nothing, follows without it too.
                return (self.world != before).then_some(());
            }
        }
        Some(())
    }

    fn report_of(&mut self, fault: Fault) -> Option<Observation> {
        let (world, orders) = (&mut self.world, &self.now.orders);
        world.apiserver.kubelet_will_signal |= matches!(fault, Fault::Prestop | Fault::PodStops);
        Some(match fault {
            Fault::Fail(Job::Count) if orders.count.is_some() => Observation::Connections(None),
            Fault::Fail(Job::Endpoints) => Observation::Roster(Roster::Unreadable),
            Fault::Fail(Job::Process) => match orders.process? {
                ProcessOrder::Inspect => Observation::Inspected(Err(String::new())),
                ProcessOrder::Signal(target) => Observation::Signalled(target, Err(String::new())),
            },
            Fault::Shadow => {
                world.shadow ^= true;
                Observation::Files(self.files())
            }
            Fault::Prestop => Observation::HoldOpened {
                id: "hook".into(),
                limit: HOLD,
                kind: HoldKind::Prestop { listener: None },
            },
            Fault::PodStops => Observation::Sigterm,
            Fault::Stall => {
                self.pass(HOLD);
                Observation::Stalled(HOLD)
            }
            Fault::Blind => Observation::Blind(Object::Node),
            Fault::Drain => Observation::Drain(Drain::default()),
            Fault::Resume => Observation::Resume { force: false },
            Fault::AnotherCluster => Observation::AnotherCluster,
            Fault::NewApiserver => Observation::NewApiserver,
            Fault::Logind => Observation::Logind(true),
            Fault::NewConnection => crate::agents::new_connection(),
            Fault::WellPeers => Observation::WellPeers([PEER].into()),
            Fault::PeerAnswers => Observation::Answer {
                peer: PEER,
                round: 0,
                answer: Answer::Silent(Probe::Ready),
            },
            Fault::GateLapsed => Observation::GateLapsed,
            Fault::GateLeaked => Observation::GateLeaked,
            Fault::MayLeave => Observation::RightToLeave(Some(Leave::First)),
            _ => return None,
        })
    }

    fn files(&self) -> Files {
        Files {
            drain: None,
            shadow: self.world.shadow.then_some(true),
        }
    }

    fn restart_agent(&mut self) {
        self.world.may_have_signalled |= self.world.decision.memory().restarts.signalled;
        self.world.decision =
            Decision::new(policy(), self.world.decision.memory(), self.files(), false);
        (self.world.late, self.world.ignored_for) = (None, Duration::ZERO);
        match self.world.stop {
            Stop::Waiting(left) => self.hold(left),
            _ => self.look(),
        }
    }
}
