//! Tests the agent's real loop, its questions to peers and its holds, on tokio's paused clock.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::net::SocketAddr;
use std::time::Duration;

use drainward::{Account, DecisionHandle, Driver, poll_peer};
use drainward_decision::{
    Answer, Blocker, Cause, Content, Deferral, Drain, Files, HoldKind, Memory, Object, Observation,
    Phase, Policy, Pool, Probe, Reading, Release, Revision, Roster, Snapshot, annotation_hold,
};
use tokio::sync::watch;
use tokio::time::{Instant, advance, sleep, timeout};

const SECOND: Duration = Duration::from_secs(1);
/// With no evidence and no setting.
const DETECTION_TIME: Duration = Duration::from_secs(35);

#[derive(Clone)]
struct Agent {
    handle: DecisionHandle,
    stored: watch::Receiver<Memory>,
}

impl Agent {
    async fn start(member: &str, min_peers: usize, memory: Memory) -> Self {
        let policy = Policy {
            member: member.into(),
            min_peers,
            hold_timeout: 300 * SECOND,
            ..Policy::default()
        };
        let (driver, handle) = Driver::new(policy, memory, Files::default(), false);
        let (store, stored) = watch::channel(Memory::default());
        tokio::spawn(driver.run(async move |memory, _: &Snapshot, _: &Snapshot| {
            store.send_replace(memory);
        }));
        // It has no clients.
        let counter = handle.clone();
        tokio::spawn(async move {
            loop {
                let is_due = |now: &Snapshot| now.blockers == [Blocker::Count];
                counter.until(is_due).await;
                counter.apply(Observation::Connections(Some(0))).await;
            }
        });
        handle
            .apply(Observation::Probe {
                probe: Probe::Ready,
                took: Duration::ZERO,
            })
            .await;
        Self { handle, stored }
    }

    /// Each of these agents answers at an address of its own, after `latency`.
    async fn meet(&self, others: &[&Self], latency: Duration) {
        let addresses = || (1..).map(|host| SocketAddr::from(([192, 0, 2, host], 6440)));
        let roster = Roster::Named {
            peers: addresses().take(others.len()).collect(),
            is_listed: None,
        };
        self.handle.apply(Observation::Roster(roster)).await;
        for (address, peer) in addresses().zip(others) {
            let (me, peer) = (self.handle.clone(), peer.handle.clone());
            tokio::spawn(async move {
                let ask = || async {
                    let sent =
                        serde_json::to_vec(&Account::new(&peer.snapshot().standing, "")).unwrap();
                    sleep(latency).await;
                    Answer::Agent(serde_json::from_slice::<Account>(&sent).unwrap().standing())
                };
                poll_peer(&me, address, ask).await;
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
        let others: Vec<_> = others.map(|other| &agents[other]).collect();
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
async fn time_in_which_the_agent_was_frozen_counts_toward_a_holds_deadline() {
    let agent = Agent::start("cp1", 1, Memory::default()).await;
    agent.drain().await;
    let (id, limit, kind) = ("stop".into(), 100 * SECOND, HoldKind::Stop);
    (agent
        .handle
        .apply(Observation::HoldOpened { id, limit, kind }))
    .await;
    advance(60 * SECOND).await;
    let has_expired = |now: &Snapshot| now.holds["stop"].release == Some(Release::Deadline);
    assert_eq!(agent.time_until(has_expired).await, 40 * SECOND);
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
    agent.meet(&[&peer, &peer], SECOND / 100).await;
    peer.time_until(|now| now.standing.pool == Pool::In).await;
    agent.drain().await;
    sleep(10 * SECOND).await;
    assert_eq!(
        agent.handle.snapshot().deferral(),
        Some(Deferral::TooFewPeers)
    );
}

#[tokio::test(start_paused = true)]
async fn a_hold_that_cannot_be_met_ends_at_its_deadline() {
    let agent = Agent::start("cp1", 1, Memory::default()).await;
    agent.drain().await;
    let (id, limit, kind) = ("stop".into(), 47 * SECOND, HoldKind::Stop);
    agent
        .handle
        .apply(Observation::HoldOpened { id, limit, kind })
        .await;
    let has_expired = |now: &Snapshot| now.holds["stop"].release == Some(Release::Deadline);
    assert_eq!(agent.time_until(has_expired).await, limit);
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
        revision: Revision {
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
    let (mut memory, id) = (agent.stored.borrow().clone(), annotation_hold("a"));
    *memory.deadlines.get_mut(&id).unwrap() -= 200;
    let next = Agent::start("cp1", 1, memory).await;
    let waited = next
        .time_until(|now| now.holds[&id].release.is_some())
        .await;
    assert!((80..=100).contains(&waited.as_secs()), "{waited:?}");
}
