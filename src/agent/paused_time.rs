//! Tests the agent's real loop, its questions to peers and its holds, on tokio's paused clock.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, advance, sleep, timeout};

use super::deadlines::HoldDeadlines;
use super::driver::Driver;
use super::effect::events::Events;
use super::effect::journal::Journal;
use super::effect::store::{Store, StoreHandle};
use super::handle::DecisionHandle;
use super::report::Metrics;
use super::signal::peers;
use crate::decision::{
    Answer, Cause, Content, Decision, Deferral, Drain, Files, HoldKind, Memory, Object,
    Observation, Order, Phase, Policy, Pool, Probe, Reading, Release, Snapshot, annotation_hold,
};
use crate::protocol::standing::Account;

const SECOND: Duration = Duration::from_secs(1);
/// With no evidence and no setting.
const DETECTION_TIME: Duration = Duration::from_secs(35);

#[derive(Clone)]
struct Agent {
    handle: DecisionHandle,
    metrics: Arc<Metrics>,
}

impl Agent {
    async fn start(member: &str, min_peers: usize, mut memory: Memory) -> Self {
        let policy = Policy {
            member: member.into(),
            min_peers,
            hold_timeout: 300 * SECOND,
            ..Policy::default()
        };
        let deadlines = HoldDeadlines::from(std::mem::take(&mut memory.deadlines));
        let mut decision = Decision::new(policy, memory, Files::default(), false).unwrap();
        deadlines.restore(&mut decision).unwrap();
        let (handle, end) = DecisionHandle::new(decision.snapshot());
        // The paused clock would run on while the store's thread writes.
        let inputs = StoreHandle::default();
        inputs.lock().is_paused = true;
        let metrics = Arc::new(Metrics::new().unwrap());
        let mut driver = Driver {
            decision,
            end,
            store: Store::start("unused".into(), inputs, Arc::default()).unwrap(),
            deadlines,
            journal: Journal {
                metrics: metrics.clone(),
                events: Events::unposted(),
            },
            stall: 5 * SECOND,
        };
        tokio::spawn(async move { driver.run().await });
        handle
            .apply(Observation::Probe {
                probe: Probe::Ready,
                took: Duration::ZERO,
            })
            .await;
        Self { handle, metrics }
    }

    /// Each peer is an address, and the agent that answers there after `latency`.
    async fn meet(&self, peers: &[(&str, &Self)], latency: Duration) {
        let roster = peers.iter().map(|(address, _)| ((*address).into(), false));
        (self.handle)
            .apply(Observation::Roster(Some(roster.collect())))
            .await;
        for (address, peer) in peers {
            let (me, address, peer) = (self.handle.clone(), (*address).into(), peer.handle.clone());
            tokio::spawn(async move {
                let ask = || async {
                    let sent =
                        serde_json::to_vec(&Account::new(&peer.snapshot().standing, "")).unwrap();
                    sleep(latency).await;
                    Answer::Agent(serde_json::from_slice::<Account>(&sent).unwrap().standing())
                };
                peers::poll(&me, address, ask).await;
            });
        }
    }

    async fn drain(&self) {
        self.handle
            .apply(Observation::Drain(Drain::default()))
            .await;
    }

    async fn time_until(&self, wanted: impl Fn(&Snapshot) -> bool) -> Duration {
        let start = Instant::now();
        timeout(600 * SECOND, self.handle.until(wanted))
            .await
            .expect("in time");
        start.elapsed()
    }
}

async fn cluster(latencies: [u32; 3]) -> Vec<Agent> {
    let names = ["cp1", "cp2", "cp3"];
    let mut agents = Vec::new();
    for name in names {
        agents.push(Agent::start(name, 1, Memory::default()).await);
    }
    for (me, latency) in latencies.into_iter().enumerate() {
        let others = (0..3).filter(|other| *other != me);
        let others: Vec<_> = others.map(|other| (names[other], &agents[other])).collect();
        agents[me].meet(&others, SECOND * latency / 1000).await;
    }
    for agent in &agents {
        (agent.time_until(|now| now.peers.iter().flatten().all(|peer| peer.pool == Pool::In)))
            .await;
    }
    agents
}

#[tokio::test(start_paused = true)]
async fn the_loop_wakes_by_itself_at_the_decisions_deadline() {
    let agent = Agent::start("cp1", 0, Memory::default()).await;
    agent.drain().await;
    assert_eq!(
        agent.time_until(|now| now.phase == Phase::Drained).await,
        DETECTION_TIME
    );
}

#[tokio::test(start_paused = true)]
async fn time_in_which_the_agent_was_frozen_does_not_count() {
    let agent = Agent::start("cp1", 0, Memory::default()).await;
    agent.drain().await;
    advance(60 * SECOND).await;
    assert_eq!(
        agent.time_until(|now| now.phase == Phase::Drained).await,
        DETECTION_TIME
    );
}

#[tokio::test(start_paused = true)]
async fn a_mark_has_the_peers_asked_at_once() {
    let agents = cluster([20; 3]).await;
    sleep(SECOND).await;
    agents[0].drain().await;
    assert_eq!(agents[0].time_until(|now| !now.passing).await, SECOND / 50);
}

#[tokio::test(start_paused = true)]
async fn a_failed_probe_has_the_peers_asked_at_once() {
    let agents = cluster([20; 3]).await;
    let probe = |probe| Observation::Probe {
        probe,
        took: Duration::ZERO,
    };
    for agent in [&agents[1], &agents[0]] {
        agent.handle.apply(probe(Probe::Failed)).await;
    }
    let sees_it = |now: &Snapshot| now.peers.iter().flatten().any(|peer| peer.pool != Pool::In);
    assert_eq!(agents[0].time_until(sees_it).await, SECOND / 50);
}

#[tokio::test(start_paused = true)]
async fn of_three_that_are_marked_at_once_one_stays_however_late_the_answers() {
    for latencies in [[1, 1, 1], [1, 400, 1400], [1400, 400, 1], [900, 900, 900]] {
        let agents = cluster(latencies).await;
        for agent in &agents {
            agent.drain().await;
        }
        let passing = || {
            agents
                .iter()
                .filter(|agent| agent.handle.snapshot().passing)
                .count()
        };
        for _ in 0..200 {
            sleep(SECOND / 10).await;
            assert!(passing() > 0, "{latencies:?}");
        }
        assert_eq!(passing(), 1, "{latencies:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn two_addresses_of_one_peer_count_once() {
    let agent = Agent::start("cp1", 2, Memory::default()).await;
    let peer = Agent::start("cp2", 2, Memory::default()).await;
    agent
        .meet(&[("v4", &peer), ("v6", &peer)], SECOND / 100)
        .await;
    peer.time_until(|now| now.standing.pool == Pool::In).await;
    agent.drain().await;
    sleep(10 * SECOND).await;
    assert_eq!(
        agent.handle.snapshot().deferral,
        Some(Deferral::TooFewPeers)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_cannot_be_met_ends_at_its_deadline_and_is_counted() {
    let agent = Agent::start("cp1", 1, Memory::default()).await;
    agent.drain().await;
    let (id, limit, kind) = ("stop".into(), 47 * SECOND, HoldKind::Stop);
    agent
        .handle
        .apply(Observation::HoldOpened { id, limit, kind })
        .await;
    let has_expired = |now: &Snapshot| now.holds["stop"].release == Some(Release::Deadline);
    assert_eq!(agent.time_until(has_expired).await, limit);
    assert_eq!(agent.metrics.holds_expired.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_restart_does_not_begin_an_annotations_deadline_again() {
    let agent = Agent::start("cp1", 1, Memory::default()).await;
    let content = Content {
        marks: [Cause::Cordon.into()].into(),
        hold: Some("a".into()),
        ..Content::default()
    };
    let reading = Reading {
        name: "cp1".into(),
        order: Order {
            read: 1,
            version: 0,
        },
        content: Some(content),
    };
    agent
        .handle
        .apply(Observation::Read(Object::Node, reading))
        .await;

    // The deadline is stored by the wall clock, which is not paused. So let 200 s pass on it.
    let (mut memory, id) = (agent.handle.snapshot().memory.clone(), annotation_hold("a"));
    *memory.deadlines.get_mut(&id).unwrap() -= 200;
    let next = Agent::start("cp1", 1, memory).await;
    let waited = next
        .time_until(|now| now.holds[&id].release.is_some())
        .await;
    assert!((80..=100).contains(&waited.as_secs()), "{waited:?}");
}
