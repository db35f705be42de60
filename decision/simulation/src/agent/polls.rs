//! What the agent finds out by asking its apiserver, the API and its peers, at the pace of the
//! real tasks in `src/agent/signal`.

use std::collections::BTreeSet;
use std::time::Duration;

use drainward_decision::{
    Answer, Content, Etcd, Object, Observation, Pool, Probe, Reading, Revision, Roster, Stage,
};

use super::Agent;
use crate::apiserver::{Apiserver, Process};
use crate::member::{Member, Vacancy};
use crate::network::{FLOATING_ADDRESS, Host, MOST_MEMBERS, agent_address, member_at};
use crate::{Cluster, Members, NEVER, Time, duration, millis};

const PROBE_TIMEOUT: Time = 5000;
/// The timeouts for a peer's agent, and then for its apiserver.
const AGENT_TIMEOUT: Time = 1500;
const APISERVER_TIMEOUT: Time = 3000;
/// The time that an answer takes. It matters only in a round, where announcements can cross.
const LATENCY: Time = 10;

#[derive(Clone, Default)]
struct Question {
    round: u64,
    /// When the answer arrives, or else when to ask again.
    due: Time,
    /// The pause is the idle one, which ends when the member has something to do.
    is_idle: bool,
    answer: Option<Answer>,
}

#[derive(Clone, Default)]
pub struct Polls {
    next_probe: Time,
    probe_hangs: bool,
    /// When the last probe ended, until the pause after it is known.
    probed: Option<Time>,
    reads: u64,
    next_roster: Time,
    /// What the last reading of the roster was made under. A change causes another at once.
    roster_for: Option<(bool, bool, Duration)>,
    next_verification: Time,
    next_address: Time,
    read_etcd: Option<Time>,
    holds_address: Option<bool>,
    questions: [Question; MOST_MEMBERS],
}

fn probe(apiserver: &Apiserver) -> Probe {
    match apiserver.process {
        Process::Off => Probe::NoAnswer,
        Process::Starting | Process::Closing => Probe::Refused,
        _ if apiserver.hangs => Probe::NoAnswer,
        Process::Forbidding => Probe::Forbidden,
        Process::Delaying => Probe::ShuttingDown,
        Process::Running if apiserver.readyz_fails => Probe::Failed,
        Process::Running => Probe::Ready,
    }
}

/// What asking a peer gives, and how long that takes.
fn answer(me: &Member, peer: Option<&Member>, now: Time) -> (Answer, Time) {
    let silence = (
        Answer::Silent(Probe::NoAnswer),
        AGENT_TIMEOUT + APISERVER_TIMEOUT,
    );
    let Some(peer) = peer.filter(|peer| !me.is_cut_off && !peer.is_cut_off) else {
        return silence;
    };
    let probe = probe(&peer.apiserver);
    let took = APISERVER_TIMEOUT * Time::from(probe == Probe::NoAnswer);
    match (&peer.agent, peer.vacancy) {
        (Some(agent), _) if !agent.is_frozen(now) => {
            (Answer::Agent(agent.snapshot.standing.clone()), 0)
        }
        (None, Vacancy::Neighbour) => (Answer::Foreign, 0),
        _ if peer.is_off() => silence,
        (None, Vacancy::Nothing) => (Answer::NoAgent(probe), took),
        _ => (Answer::Silent(probe), AGENT_TIMEOUT + took),
    }
}

impl Agent {
    /// Returns when it is next due.
    pub(super) fn poll(&mut self, cluster: &Cluster) -> Time {
        let member = &cluster.members[self.member];
        if self.snapshot.orders.polls.node && !member.is_blind {
            self.read_node(member, cluster.now);
        }
        (self
            .probe(member, cluster.now)
            .min(self.read_roster(cluster)))
        .min(self.ask_peers(cluster))
        .min(self.verify_peers(cluster))
        .min(self.read_etcd(cluster))
        .min(self.look_for_address(cluster))
    }

    fn probe(&mut self, member: &Member, now: Time) -> Time {
        let polls = &mut self.polls;
        if let Some(ended) = polls.probed.take() {
            polls.next_probe = ended + millis(self.snapshot.orders.polls.interval);
        }
        let answer = probe(&member.apiserver);
        // An apiserver that wakes answers the probe that has been waiting.
        let has_woken = polls.probe_hangs && answer != Probe::NoAnswer;
        if polls.next_probe > now && !has_woken {
            return polls.next_probe;
        }
        let (probe, took) = match answer {
            _ if std::mem::take(&mut polls.probe_hangs) && !has_woken => (answer, PROBE_TIMEOUT),
            Probe::NoAnswer => {
                (polls.probe_hangs, polls.next_probe) = (true, now + PROBE_TIMEOUT);
                return polls.next_probe;
            }
            probe => (probe, 0),
        };
        polls.probed = Some(now);
        let listener = Some(member.apiserver.generation).filter(|_| member.apiserver.listens());
        if (self.snapshot.prestop)
            .is_some_and(|hook| listener.is_some() && hook.listener != listener)
        {
            self.tell(now, Observation::NewApiserver);
        }
        let took = duration(took);
        self.tell(now, Observation::Probe { probe, took });
        now
    }

    fn read_node(&mut self, member: &Member, now: Time) {
        if member.is_blind {
            return self.tell(now, Observation::Blind(Object::Node));
        }
        self.polls.reads += 1;
        let name = self.snapshot.standing.member.clone();
        let reading = Reading {
            name: name.clone(),
            revision: Revision {
                read: self.polls.reads,
                version: 0,
            },
            content: Some(Content {
                uid: Some(name),
                marks: member.node.marks.iter().map(|one| (*one).into()).collect(),
                ..Content::default()
            }),
        };
        self.tell(now, Observation::Read(Object::Node, reading));
    }

    fn read_roster(&mut self, cluster: &Cluster) -> Time {
        let (now, snapshot) = (cluster.now, &self.snapshot);
        let pause = snapshot.orders.polls.endpoints;
        let under = Some((snapshot.marks.is_empty(), snapshot.ready, pause));
        if self.polls.next_roster > now && self.polls.roster_for == under {
            return self.polls.next_roster;
        }
        (self.polls.next_roster, self.polls.roster_for) = (now + millis(pause), under);
        let can_read = !cluster.members[self.member].is_blind
            && cluster.members.iter().any(|one| one.apiserver.serves());
        let (service, listed) = (cluster.world.service, cluster.service.listed);
        let roster = if cluster.world.agents.is_some_and(|all| all.names_peers) {
            let peers = Members::first(cluster.members.len()).less(Members::only(self.member));
            Roster::Named {
                peers: peers.iter().map(agent_address).collect(),
                is_listed: (can_read && service.has_policy).then(|| listed.has(self.member)),
            }
        } else if !can_read {
            Roster::Unreadable
        } else {
            Roster::Endpoints {
                listed: if service.lists_balancer {
                    [(Host::Endpoint.address(0), 6440).into()].into()
                } else {
                    listed.iter().map(agent_address).collect()
                },
                own: [agent_address(self.member)].into(),
            }
        };
        self.tell(now, Observation::Roster(roster));
        now
    }

    fn ask_peers(&mut self, cluster: &Cluster) -> Time {
        let (now, round, mut due) = (cluster.now, self.snapshot.round, NEVER);
        let is_idle = self.snapshot.is_idle();
        let is_announced = self.snapshot.standing.stage == Stage::Announced;
        for slot in 0..self.snapshot.peers.as_ref().map_or(0, Vec::len) {
            let Some(peer) = self.snapshot.peer_agents().nth(slot) else {
                break;
            };
            // An address that is no member's is asked in the place that this member has free.
            let index = member_at(peer.ip());
            let question = &mut self.polls.questions[index.unwrap_or(self.member)];
            let is_due = question.due <= now || (question.is_idle && !is_idle);
            if question.round != round || (is_due && question.answer.is_none()) {
                let other = index.map(|index| &cluster.members[index]);
                let (answer, took) = answer(&cluster.members[self.member], other, now);
                *question = Question {
                    round,
                    due: now + took + LATENCY * Time::from(is_announced),
                    is_idle: false,
                    answer: Some(answer),
                };
            }
            let answer = question.answer.take_if(|_| question.due <= now);
            if let Some(answer) = &answer {
                let is_settled = matches!(answer, Answer::Agent(standing)
                    if (standing.pool, standing.stage) == (Pool::In, Stage::Staying));
                question.is_idle = is_idle && is_settled;
                question.due = now
                    + match (is_announced, question.is_idle) {
                        (true, _) => 50,
                        (false, true) => 3000,
                        (false, false) => 1000,
                    };
            }
            due = due.min(question.due);
            if let Some(answer) = answer {
                let heard = Observation::Answer {
                    peer,
                    round,
                    answer,
                };
                self.tell(now, heard);
            }
        }
        due
    }

    fn verify_peers(&mut self, cluster: &Cluster) -> Time {
        if !self.snapshot.orders.polls.peers_apiservers {
            return NEVER;
        }
        if self.polls.next_verification <= cluster.now {
            self.polls.next_verification = cluster.now + 1000;
            let is_well = |index: usize| {
                let (me, peer) = (&cluster.members[self.member], &cluster.members[index]);
                peer.apiserver.is_ready()
                    && !(peer.apiserver.is_slow || peer.is_cut_off || me.is_cut_off)
            };
            let peers = self.snapshot.peer_agents();
            let well: BTreeSet<_> =
                (peers.filter(|peer| member_at(peer.ip()).is_some_and(is_well))).collect();
            self.tell(cluster.now, Observation::WellPeers(well));
        }
        self.polls.next_verification
    }

    fn read_etcd(&mut self, cluster: &Cluster) -> Time {
        if !cluster.world.is_stacked {
            return NEVER;
        }
        let pause = millis(self.snapshot.orders.polls.etcd);
        let due = self.polls.read_etcd.map_or(0, |last| last + pause);
        // The pause is that of the snapshot, which must be up to date.
        if due > cluster.now || self.is_stale {
            return due.max(cluster.now);
        }
        self.polls.read_etcd = Some(cluster.now);
        let id = self.member as u64;
        let others = (0..)
            .zip(&cluster.members)
            .filter(|(other, _)| *other != id);
        let others = others.map(|(id, member)| (id, !member.is_off())).collect();
        self.tell(cluster.now, Observation::Etcd(Etcd::Voter { id, others }));
        cluster.now
    }

    fn look_for_address(&mut self, cluster: &Cluster) -> Time {
        if cluster.world.floating.is_none() {
            self.polls.holds_address = None;
            return NEVER;
        }
        if self.polls.next_address <= cluster.now || self.polls.holds_address.is_none() {
            let is_here = cluster.floating.holder == Some(self.member);
            self.polls.next_address = cluster.now + if is_here { 100 } else { 1000 };
            if self.polls.holds_address.replace(is_here) != Some(is_here) {
                let address = is_here.then_some(FLOATING_ADDRESS);
                self.tell(cluster.now, Observation::HoldsAddress(address));
            }
        }
        self.polls.next_address
    }
}

impl Cluster {
    /// The agent's watch shows its Node.
    pub(crate) fn show_node(&mut self, index: usize) {
        let member = &mut self.members[index];
        if let Some(mut agent) = member.agent.take() {
            agent.read_node(member, self.now);
            member.agent = Some(agent);
        }
    }
}
