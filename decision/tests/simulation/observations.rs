//! The rarer observations, and a test that the simulation can send every kind.

use drainward_decision::{EvidenceKind, ObservationKind, Phase, Release};
use drainward_simulation::{Agents, Clients, Floating};
use strum::VariantArray;

use super::Action::*;
use super::{Cluster, GATE, Scenario, start};

fn is_drained(cluster: &Cluster) -> bool {
    cluster.agent(0).phase == Phase::Drained
}

fn drained() -> Cluster {
    let mut cluster = GATE.start();
    cluster.act(Drain(0, 60));
    cluster.finish_stops();
    cluster.run(15);
    assert!(is_drained(&cluster));
    cluster
}

#[test]
fn a_member_whose_gate_lapsed_or_leaked_is_drained_only_after_another_wait() {
    for (action, seconds) in [(FreezeAgent(0, 30), 30), (FlushRules(0), 0)] {
        let mut cluster = drained();
        cluster.act(action);
        cluster.run_ms(seconds * 1000 + 10);
        assert!(!is_drained(&cluster), "{action:?}");
        cluster.run_until(60, |cluster| cluster.agent(0).let_go.is_some());
        assert_eq!(cluster.pool(), [1, 2]);
    }
}

#[test]
fn a_drain_ends_with_a_resume_or_with_its_cluster() {
    for action in [Resume(0), ChangeCluster(0)] {
        let mut cluster = drained();
        cluster.act(action);
        cluster.run_until(10, |cluster| cluster.pool() == [0, 1, 2]);
    }
}

#[test]
fn a_shutdown_of_the_host_is_held_until_the_member_is_drained() {
    let mut cluster = GATE.start();
    cluster.act(ShutDown(0));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
    cluster.assert_unharmed();
}

#[test]
fn every_kind_of_observation_is_sent() {
    let floating = Floating {
        has_kube_vip: true,
        clients: Clients::default(),
    };
    let mut world = GATE.world();
    (world.floating, world.is_stacked) = (Some(floating), true);
    (world.service.has_policy, world.service.may_leave) = (true, true);
    let mut cluster = start(world);
    for action in [
        FailReadyz(1, true),
        FailReadyz(1, false),
        ChangeManifest(2),
        Drain(0, 60),
        FlushRules(0),
        FreezeAgent(0, 25),
        Resume(0),
        ChangeCluster(0),
        Cordon(0),
        Blind(0, true),
        StartAgent(0),
        DrainFile(0, true),
        StopSidecar(0),
        ShutDown(0),
    ] {
        cluster.act(action);
        cluster.run(60);
    }
    let kinds = ObservationKind::VARIANTS.iter();
    let unsent: Vec<_> = (kinds.filter(|kind| !cluster.record.has_observed(**kind))).collect();
    assert!(unsent.is_empty(), "{unsent:?}");
}

#[test]
fn a_drain_with_a_quiet_time_waits_for_it_and_sends_every_kind_of_evidence() {
    let mut world = GATE.world();
    world.agents = world.agents.map(|agents| Agents {
        quiet_time: Some(20_000),
        ..agents
    });
    let mut cluster = Cluster::new(world);
    cluster.run(40);
    cluster.act(Drain(0, 60));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
    assert!(cluster.record.longest_hold > 20_000);
    let kinds = EvidenceKind::VARIANTS.iter();
    let unsent: Vec<_> = (kinds.filter(|kind| !cluster.record.has_weighed(**kind))).collect();
    assert!(unsent.is_empty(), "{unsent:?}");
}
