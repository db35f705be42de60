//! Promises 1 to 4: the pool is never emptied, and no hold waits in vain.

use super::Action::*;
use super::{Checks, Cluster, GATE, NO_CANARIES, OVN, Scenario, Setup};
use drainward_decision::{Deferral, HoldKind, Observation, Phase, Pool, Release};

fn is_drained(member: usize) -> impl Fn(&Cluster) -> bool {
    move |cluster| cluster.agent(member).let_go.is_some()
}

#[test]
fn a_rollout_loses_requests_without_agents_and_none_with_them() {
    let rollout = |setup: Setup| {
        let mut cluster = setup.start();
        (0..setup.members).for_each(|member| cluster.replace(member));
        cluster
    };
    assert!(
        rollout(Setup {
            checks: Checks::WithoutAgents,
            ..Setup::USUAL
        })
        .lost()
            > 500
    );
    for setup in [
        Setup::USUAL,
        GATE,
        OVN,
        NO_CANARIES,
        Setup { members: 5, ..GATE },
    ] {
        rollout(setup).assert_unharmed();
    }
}

#[test]
fn a_peer_with_a_final_mark_is_not_counted_on() {
    let mut cluster = Setup {
        members: 2,
        monitor: (2000, 2, 6),
        ..NO_CANARIES
    }
    .start();
    cluster.act(Crash(0));
    cluster.run(3);
    cluster.act(DeleteNode(1));
    cluster.run_until(20, |cluster| cluster.agent(0).passing);
    cluster.act(Cordon(0));
    cluster.run(30);
    assert_eq!(cluster.agent(0).deferral(), Some(Deferral::TooFewPeers));
    cluster.act(PowerOff(1));
    cluster.run(30);
    assert_eq!((cluster.record.empty_for, cluster.pool()), (0, vec![0]));
}

#[test]
fn a_cordoned_member_comes_back_to_cover_for_one_that_must_go() {
    for (setup, stop) in [
        (Setup::USUAL, ChangeManifest(2)),
        (GATE, Replace(2)),
        (NO_CANARIES, ChangeManifest(2)),
    ] {
        let mut cluster = setup.start();
        for member in [0, 1] {
            cluster.act(Cordon(member));
            cluster.run_until(30, is_drained(member));
        }
        cluster.act(stop);
        cluster.finish_stops();
        cluster.run(40);
        cluster.assert_unharmed();
        assert!(
            cluster.record.longest_hold < 30_000,
            "{}",
            cluster.describe()
        );
        assert_eq!(
            cluster.pool().len(),
            1,
            "the cover is only as large as it must be"
        );
    }
}

#[test]
fn members_whose_manifests_all_change_at_once_take_turns() {
    for setup in [Setup::USUAL, GATE, OVN, NO_CANARIES] {
        for members in [2, 3, 5] {
            let mut cluster = Setup {
                members,
                monitor: (5000, 3, 5),
                ..setup
            }
            .start();
            (0..members).for_each(|member| cluster.act(ChangeManifest(member)));
            cluster.finish_stops();
            cluster.run(10);
            cluster.assert_unharmed();
        }
    }
}

#[test]
fn of_two_that_must_stop_the_one_that_can_wait_longer_goes_last() {
    let mut cluster = Setup {
        members: 2,
        hook_limit: 20,
        ..Setup::USUAL
    }
    .start();
    cluster.act(ChangeManifest(1));
    cluster.act(Replace(0));
    cluster.finish_stops();
    cluster.assert_unharmed();
}

#[test]
fn a_peer_whose_hold_has_expired_is_not_counted_on() {
    let mut cluster = Setup {
        members: 2,
        ..Setup::USUAL
    }
    .start();
    cluster.act(CutOff(1, true));
    cluster.act(Cordon(1));
    let (id, limit, kind) = (
        "other".into(),
        std::time::Duration::from_secs(5),
        HoldKind::Stop,
    );
    cluster.tell(1, Observation::HoldOpened { id, limit, kind });
    cluster.run(10);
    cluster.act(Cordon(0));
    cluster.act(CutOff(1, false));
    cluster.run(30);
    assert_eq!(cluster.pool(), [0]);
}

#[test]
fn peers_that_are_known_to_be_out_keep_a_member_with_a_final_mark() {
    // Whenever the mark comes, their answers take longer than the round.
    for wait in (0..5500).step_by(500) {
        let mut cluster = Setup::USUAL.start();
        cluster.act(PowerOff(1));
        cluster.act(HangAgent(2));
        cluster.act(FailReadyz(2, true));
        cluster.run_until(60, |cluster| {
            cluster
                .agent(0)
                .peers
                .iter()
                .flatten()
                .all(|peer| peer.pool == Pool::Out)
        });
        cluster.run_ms(wait);
        cluster.act(DeleteNode(0));
        cluster.run(20);
        assert_eq!(cluster.agent(0).deferral(), Some(Deferral::TooFewPeers));
    }
}

#[test]
fn a_drain_that_timed_out_stops_nothing_so_its_member_can_come_back() {
    let mut cluster = Setup {
        members: 2,
        ..Setup::USUAL
    }
    .start();
    cluster.act(Drain(0, 1));
    cluster.run(20);
    assert_eq!(
        (cluster.release(0), cluster.pool()),
        (Some(Release::Deadline), vec![1])
    );
    cluster.act(Crash(1));
    cluster.run_until(5, |cluster| cluster.agent(0).passing);
}

#[test]
fn trouble_that_all_members_share_ejects_nobody() {
    for setup in [
        Setup::USUAL,
        GATE,
        Setup {
            monitor: (500, 2, 2),
            ..Setup::USUAL
        },
    ] {
        let mut cluster = setup.start();
        cluster.act(FailEveryReadyz(true));
        cluster.run(20);
        assert_eq!(
            (cluster.agent(0).phase, cluster.pool().len()),
            (Phase::Unready, 3)
        );
        cluster.act(StartAgent(0));
        cluster.run(20);
        assert_eq!(cluster.pool().len(), 3, "also after a restart of an agent");
        cluster.assert_unharmed();

        cluster.act(FailReadyz(2, false));
        // Gates take turns.
        let seconds = if setup.checks == Checks::Gate { 25 } else { 15 };
        cluster.run_until(seconds, |cluster| cluster.pool() == [2]);
        cluster.assert_unharmed();
    }
}

#[test]
fn silent_peers_are_no_sign_of_shared_trouble() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(CutOff(0, true));
    cluster.act(FailReadyz(0, true));
    cluster.run(20);
    assert_eq!(cluster.pool(), [1, 2]);
}

#[test]
fn one_dead_member_does_not_keep_the_others_from_sharing_trouble() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(PowerOff(2));
    cluster.act(FailEveryReadyz(true));
    cluster.run(20);
    assert_eq!((cluster.record.empty_for, cluster.pool()), (0, vec![0, 1]));
}

#[test]
fn members_that_must_stop_do_not_count_on_one_that_was_just_powered_off() {
    let mut cluster = Setup {
        monitor: (5000, 3, 5),
        ..NO_CANARIES
    }
    .start();
    cluster.act(Replace(2));
    cluster.finish_stops();
    cluster.run(10);
    cluster.act(ChangeManifest(0));
    cluster.act(ChangeManifest(1));
    cluster.finish_stops();
    cluster.assert_unharmed();
}

#[test]
fn a_member_that_was_never_ready_does_not_share_the_trouble() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(PowerOff(0));
    cluster.act(FailEveryReadyz(true));
    cluster.run(10);
    cluster.act(PowerOn(0));
    cluster.run(20);
    assert_eq!(cluster.pool(), [1, 2]);
}

#[test]
fn a_hook_releases_at_once_when_its_member_is_unready_or_alone_or_its_host_stops() {
    let release = |members, prepare: &dyn Fn(&mut Cluster)| {
        let mut cluster = Setup {
            members,
            ..Setup::USUAL
        }
        .start();
        prepare(&mut cluster);
        cluster.act(ChangeManifest(0));
        cluster.run_ms(300);
        cluster.release(0)
    };
    let unready = |cluster: &mut Cluster| {
        cluster.act(FailReadyz(0, true));
        cluster.run(9);
    };
    let shutdown = |cluster: &mut Cluster| cluster.act(ReportShutdown(0));
    assert_eq!(release(3, &|_| {}), None);
    assert_eq!(release(3, &unready), Some(Release::Unready));
    assert_eq!(release(1, &|_| {}), Some(Release::Alone));
    assert_eq!(release(3, &shutdown), Some(Release::HostShutdown));
}

#[test]
fn a_guard_waits_while_its_agent_cannot_see_the_node() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(Blind(0, true));
    cluster.act(Replace(0));
    cluster.run(5);
    cluster.act(Blind(0, false));
    cluster.finish_stops();
    cluster.assert_unharmed();
}

#[test]
fn restarting_an_agent_in_the_middle_of_a_drain_loses_nothing() {
    for setup in [Setup::USUAL, GATE] {
        let mut cluster = setup.start();
        cluster.act(Replace(0));
        cluster.run(2);
        cluster.act(KillAgent(0));
        cluster.run(1);
        cluster.act(StartAgent(0));
        cluster.finish_stops();
        cluster.assert_unharmed();
    }
}

#[test]
fn a_cordoned_member_withdraws_where_members_share_a_certificate() {
    let mut world = Setup::USUAL.world();
    world.apiservers.look_alike = true;
    let mut cluster = super::setup::start(world);
    cluster.act(Cordon(0));
    cluster.run_until(15, |cluster| cluster.pool() == [1, 2]);
    cluster.assert_unharmed();
}
