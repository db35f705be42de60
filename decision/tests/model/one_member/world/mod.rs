//! One member's apiserver, kubelet, Endpoints, clients and floating address, and an agent that
//! does as it is told.

mod faults;
mod promises;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::Ordering;
use std::time::Duration;

use drainward_decision::{
    BalancerPolicy, Blocker, Cause, Content, Decision, Files, HandoffPolicy, HoldKind, Inspection,
    Memory, Monitor, Object, Observation, ObservationKind, Phase, Policy, Probe, ProcessOrder,
    Reading, Release, Revision, Roster, Runs, Snapshot, Target, Timeouts,
};

pub use faults::Fault;

use super::{FALLS_BACK, LEAVES_IT_TO_THE_KUBELET, NOT_ITS_OWN_PEER, ONE_SIGTERM, OneMember};

const OWN: SocketAddr = host(11);
const PEER: SocketAddr = host(12);
const FLOATING: SocketAddr = host(100);
/// The hold's limit. No wait is longer, so a kubelet never forgets a restart.
const HOLD: Duration = Duration::from_secs(30);
/// How long an apiserver may ignore its SIGTERM and keep its clients.
const PATIENCE: Duration = Duration::from_secs(15);

const fn host(last: u8) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, last)), 1)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Cordon,
    Hold,
    /// A client comes through the balancer.
    Arrive,
    /// The apiserver lists itself, closes its port, or is restarted.
    Progress,
    /// The kubelet sends the SIGTERM that its mark announced.
    Kubelet,
    Do(Job),
    /// The late report arrives.
    Deliver,
    /// Time jumps to the next deadline.
    Wait,
    Fault(Fault),
}

/// The agent's tasks. Each does one thing at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Probe,
    Endpoints,
    Address,
    Count,
    Process,
    Reset,
}

impl Job {
    pub const ALL: [Self; 6] = [
        Self::Probe,
        Self::Endpoints,
        Self::Address,
        Self::Count,
        Self::Process,
        Self::Reset,
    ];
}

/// A deaf or hung apiserver ignores SIGTERM. A deaf one is still ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ailment {
    None,
    Deaf,
    Hung,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Life {
    Running,
    Stopping,
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Apiserver {
    life: Life,
    ailment: Ailment,
    /// Those from the agent.
    pub sigterms: u8,
    kubelet_will_signal: bool,
}

impl Apiserver {
    fn new(ailment: Ailment) -> Self {
        Self {
            life: Life::Running,
            ailment,
            sigterms: 0,
            kubelet_will_signal: false,
        }
    }

    fn probe(self) -> Probe {
        match self.life {
            Life::Running if self.ailment == Ailment::Hung => Probe::NoAnswer,
            Life::Running => Probe::Ready,
            Life::Stopping => Probe::ShuttingDown,
            Life::Closed => Probe::Refused,
        }
    }
}

/// The hold, as its client sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stop {
    NotAsked,
    Waiting(Duration),
    Released(Release),
    GivenUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Listing {
    Unlisted,
    /// The agent has had no chance to read it.
    JustListed,
    Listed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct World {
    decision: Decision,
    pub apiserver: Apiserver,
    pub stop: Stop,
    node_version: u64,
    mark: Option<Cause>,
    listing: Listing,
    has_client: bool,
    holds_address: bool,
    peer_is_alias: bool,
    shadow: bool,
    late: Option<(Job, Observation)>,
    /// A hold has let a stop go ahead since the member was marked.
    stop_goes_ahead: bool,
    restart_was_given_up: bool,
    /// The agent has sent a signal, or cannot know whether the last agent did.
    may_have_signalled: bool,
    /// How long a stop has waited, with no break, for the clients of a signalled apiserver.
    ignored_for: Duration,
    pub faults_left: u8,
    /// The name of the first property that this history broke.
    pub broken: Option<&'static str>,
}

fn policy() -> Policy {
    let second = Some(Duration::from_secs(1));
    Policy {
        has_node: true,
        balancer: BalancerPolicy {
            monitor: Monitor {
                interval: second,
                fall: Some(4),
                rise: Some(0),
                timeout: second,
            },
            may_miss_checks: true,
            ..BalancerPolicy::default()
        },
        handoff: HandoffPolicy {
            service_margin: Duration::from_secs(5),
            ..HandoffPolicy::default()
        },
        // Waits that end together make fewer states.
        timeouts: Timeouts {
            errors: Duration::from_secs(5),
            answer: Duration::from_secs(5),
            watch: Duration::ZERO,
            retries: Duration::ZERO,
            ignored_checks: None,
            ..Timeouts::default()
        },
        ..Policy::default()
    }
}

/// A world in the middle of an action. A method returns `None` if its action cannot happen now.
pub struct Step<'a> {
    model: &'a OneMember,
    world: World,
    now: Snapshot,
}

impl<'a> Step<'a> {
    fn new(model: &'a OneMember, world: World) -> Self {
        let now = world.decision.snapshot();
        Self { model, world, now }
    }

    pub fn first(model: &'a OneMember) -> World {
        let scenario = model.scenario;
        let world = World {
            decision: Decision::new(policy(), Memory::default(), Files::default(), false),
            apiserver: Apiserver::new(Ailment::None),
            stop: Stop::NotAsked,
            node_version: 0,
            mark: None,
            listing: Listing::Listed,
            has_client: false,
            holds_address: scenario.holds_address,
            peer_is_alias: false,
            shadow: false,
            late: None,
            stop_goes_ahead: false,
            restart_was_given_up: false,
            may_have_signalled: false,
            ignored_for: Duration::ZERO,
            faults_left: scenario.budget,
            broken: None,
        };
        let mut step = Self::new(model, world);
        step.tell(Observation::ServicePolicy(scenario.has_service_policy));
        step.mark(None);
        step.run(Job::Probe);
        step.run(Job::Endpoints);
        step.world.decision.advance(HOLD);
        step.world.apiserver.ailment = scenario.ailment;
        step.world
    }

    pub fn take(model: &'a OneMember, world: &World, action: Action) -> Option<World> {
        let mut step = Self::new(model, world.clone());
        step.act(action)?;
        (step.world != *world).then_some(step.world)
    }

    fn act(&mut self, action: Action) -> Option<()> {
        let (mark, apiserver) = (self.world.mark, self.world.apiserver);
        match action {
            Action::Cordon if mark.is_none() => self.mark(Some(Cause::Cordon)),
            Action::Hold if mark.is_some() && self.world.stop == Stop::NotAsked => self.hold(HOLD),
            Action::Arrive if self.is_in_pool() && apiserver.life == Life::Running => {
                self.world.has_client = true;
            }
            Action::Progress => self.progress()?,
            Action::Kubelet if apiserver.kubelet_will_signal => self.terminate(),
            Action::Do(job) => self.run(job)?,
            Action::Deliver => {
                let (_, report) = self.world.late.take()?;
                self.tell(report);
            }
            Action::Wait => self.wait()?,
            Action::Fault(fault) => {
                self.world.faults_left -= 1;
                self.suffer(fault)?;
            }
            _ => return None,
        }
        Some(())
    }

    /// The balancer takes all the time that the decision gives it.
    fn is_in_pool(&self) -> bool {
        self.now.let_go.is_none() && self.now.blockers != [Blocker::Count]
    }

    fn mark(&mut self, mark: Option<Cause>) {
        self.world.node_version += 1;
        self.world.mark = mark;
        let reading = Reading {
            name: String::new(),
            revision: Revision {
                read: 1,
                version: self.world.node_version,
            },
            content: Some(Content {
                uid: Some(String::new()),
                marks: mark.into_iter().map(Into::into).collect(),
                ..Content::default()
            }),
        };
        self.tell(Observation::Read(Object::Node, reading));
    }

    fn hold(&mut self, limit: Duration) {
        self.world.stop = Stop::Waiting(limit);
        let (id, kind) = (String::new(), HoldKind::Stop);
        self.tell(Observation::HoldOpened { id, limit, kind });
    }

    fn close_hold(&mut self, next: Stop) {
        self.world.stop = next;
        self.tell(Observation::HoldClosed { id: String::new() });
    }

    fn terminate(&mut self) {
        let apiserver = &mut self.world.apiserver;
        if (apiserver.life, apiserver.ailment) == (Life::Running, Ailment::None) {
            (apiserver.life, self.world.listing) = (Life::Stopping, Listing::Unlisted);
        }
    }

    fn progress(&mut self) -> Option<()> {
        let (world, orders) = (&mut self.world, &self.now.orders);
        match world.apiserver.life {
            Life::Running if world.listing == Listing::Unlisted && !orders.unlist.this_member => {
                world.listing = Listing::JustListed;
            }
            Life::Stopping => (world.apiserver.life, world.has_client) = (Life::Closed, false),
            // A restart takes longer than the agent needs to send a signal.
            Life::Closed if !matches!(orders.process, Some(ProcessOrder::Signal(_))) => {
                world.apiserver = Apiserver::new(Ailment::None);
            }
            _ => return None,
        }
        Some(())
    }

    fn run(&mut self, job: Job) -> Option<()> {
        let report = self.work(job)?;
        self.tell(report);
        if let (Job::Endpoints, true) = (job, self.world.peer_is_alias) {
            let has_no_peer = self.now.peer_agents().next().is_none();
            self.check(NOT_ITS_OWN_PEER, has_no_peer);
        }
        Some(())
    }

    /// Does the job if it is ordered, and returns its report.
    fn work(&mut self, job: Job) -> Option<Observation> {
        let (world, orders) = (&mut self.world, &self.now.orders);
        Some(match job {
            _ if world.late.as_ref().is_some_and(|(late, _)| *late == job) => return None,
            Job::Probe => Observation::Probe {
                probe: world.apiserver.probe(),
                took: Duration::ZERO,
            },
            Job::Endpoints if orders.unlist.leaves && world.listing != Listing::Unlisted => {
                world.listing = Listing::Unlisted;
                Observation::LeftService
            }
            Job::Endpoints => {
                if world.listing == Listing::JustListed {
                    world.listing = Listing::Listed;
                }
                let me = (world.listing == Listing::Listed).then_some(OWN);
                Observation::Roster(Roster::Endpoints {
                    listed: me
                        .into_iter()
                        .chain((!world.peer_is_alias).then_some(PEER))
                        .collect(),
                    own: [OWN]
                        .into_iter()
                        .chain(world.peer_is_alias.then_some(PEER))
                        .collect(),
                })
            }
            Job::Address if orders.polls.address => {
                Observation::HoldsAddress(world.holds_address.then_some(FLOATING))
            }
            Job::Count if orders.count.is_some() => {
                Observation::Connections(Some(world.has_client.into()))
            }
            Job::Address | Job::Count => return None,
            Job::Process => return self.obey_process_order(),
            Job::Reset => {
                let reset = orders.reset.clone()?;
                if std::mem::take(&mut world.has_client) {
                    self.tell(Observation::Resetting(reset.clone()));
                }
                Observation::ResetEnded(reset)
            }
        })
    }

    fn obey_process_order(&mut self) -> Option<Observation> {
        let outcome = match self.world.apiserver.life {
            Life::Closed => Err(String::new()),
            Life::Running | Life::Stopping => Ok(()),
        };
        Some(match self.now.orders.process? {
            ProcessOrder::Inspect => {
                let inspection = Inspection {
                    ends_watches: true,
                    shutdown_delay: Duration::MAX,
                    runs: Runs::BesideASandbox,
                };
                Observation::Inspected(outcome.map(|()| inspection))
            }
            ProcessOrder::Signal(Target::KubeVip) => {
                self.world.holds_address = false;
                Observation::Signalled(Target::KubeVip, Ok(()))
            }
            // The kubelet answers the end of a sandbox with a SIGTERM, so that counts as one.
            ProcessOrder::Signal(target) => {
                let mut causes = self.now.marks.iter().map(|mark| mark.cause);
                let is_known = causes.any(|cause| matches!(cause, Cause::Prestop | Cause::Sigterm));
                self.check(LEAVES_IT_TO_THE_KUBELET, !is_known);
                self.world.apiserver.sigterms += u8::from(outcome.is_ok());
                self.world.may_have_signalled = true;
                self.check(ONE_SIGTERM, self.world.apiserver.sigterms <= 1);
                self.terminate();
                Observation::Signalled(target, outcome)
            }
        })
    }

    fn wait(&mut self) -> Option<()> {
        let time = self
            .world
            .decision
            .next_deadline()
            .filter(|time| *time <= HOLD)?;
        // A client can arrive between the last count and the let-go.
        let is_due = |job: &Job| *job != Job::Count || !self.is_in_pool();
        let has_news = |job| Self::take(self.model, &self.world, Action::Do(job)).is_some();
        if Job::ALL.into_iter().filter(is_due).any(has_news) {
            return None;
        }
        if self.is_ignored() {
            self.world.ignored_for += time;
            self.check(FALLS_BACK, self.world.ignored_for <= PATIENCE);
        }
        self.pass(time);
        self.world.decision.advance(time);
        self.look();
        Some(())
    }

    fn pass(&mut self, time: Duration) {
        if let Stop::Waiting(left) = &mut self.world.stop {
            *left = left.saturating_sub(time);
        }
    }

    fn is_ignored(&self) -> bool {
        let World {
            apiserver,
            stop,
            has_client,
            late,
            ..
        } = &self.world;
        apiserver.ailment != Ailment::None
            && apiserver.sigterms > 0
            && *has_client
            && late.is_none()
            && matches!(stop, Stop::Waiting(_))
            && self.now.phase == Phase::HandingOff
    }

    fn tell(&mut self, observation: Observation) {
        let bit = 1 << ObservationKind::from(&observation) as u8;
        self.model.sent.fetch_or(bit, Ordering::Relaxed);
        self.world.decision.observe(observation);
        self.look();
    }
}
