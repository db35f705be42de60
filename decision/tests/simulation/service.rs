//! The `kubernetes` Service: with the policy, a drain waits until no Pod is sent here.

use drainward_decision::{Blocker, NoRestart, Phase, Release};
use drainward_simulation::{Apiservers, Clients, Event, Path, Service, World};

use super::Action::*;
use super::{Cluster, Scenario, Setup, start};

fn with_pods(has_policy: bool) -> World {
    let pods = Clients {
        gap: Some(50),
        watches: 6,
        ..Clients::default()
    };
    World {
        service: Service {
            has_policy,
            pods,
            lag: 4000,
            ..Service::default()
        },
        apiservers: Apiservers::default(),
        ..Setup::USUAL.world()
    }
}

fn sigterms(cluster: &Cluster) -> usize {
    cluster.record.count(|event| *event == Event::Sigterm(0))
}

#[test]
fn only_the_policy_keeps_pods_from_a_member_whose_stop_comes_late() {
    for has_policy in [true, false] {
        let mut cluster = start(with_pods(has_policy));
        cluster.act(Drain(0, 60));
        cluster.finish_stops();
        assert_eq!(cluster.release(0), Some(Release::Drained));
        cluster.run(30);
        assert_eq!(cluster.lost(), 0);
        assert_eq!(cluster.is_listed(0), !has_policy);
        cluster.act(PowerOff(0));
        cluster.run(30);
        assert_eq!(cluster.lost() == 0, has_policy, "{}", cluster.describe());
    }
}

#[test]
fn a_drain_waits_for_the_margin_even_when_no_connection_is_left() {
    let mut world = with_pods(true);
    (
        world.service.pods.watches,
        world.balancers[0].clients.watches,
    ) = (0, 0);
    let mut cluster = start(world);
    cluster.act(Replace(0));
    cluster.run_until(30, |cluster| !cluster.is_listed(0));
    let margin = cluster.run_until(30, |cluster| cluster.agent(0).phase == Phase::Drained);
    assert!((4990..=5500).contains(&margin), "{margin}");
    assert!(!cluster.pool_of(Path::Service).has(0));
    cluster.run(30);
    cluster.assert_unharmed();
}

#[test]
fn a_bare_cordon_restarts_nothing_and_says_that_pods_still_come() {
    let mut cluster = start(with_pods(true));
    cluster.act(Cordon(0));
    cluster.run(60);
    let blocker = Blocker::Service { has_stop: false };
    assert!(cluster.agent(0).blockers.contains(&blocker));
    assert_eq!((sigterms(&cluster), cluster.is_listed(0)), (0, true));
    cluster.assert_unharmed();
}

#[test]
fn a_relisting_begins_the_handoff_again_but_only_twice() {
    let mut cluster = start(with_pods(true));
    cluster.act(Drain(0, 60));
    cluster.finish_stops();
    for restarts in [2, 3, 3] {
        cluster.run(60);
        cluster.act(Relist(0));
        cluster.run_until(3, |cluster| {
            cluster.agent(0).phase == Phase::HandingOff || cluster.agent(0).no_restart.is_some()
        });
        cluster.run_until(60, |cluster| cluster.agent(0).phase == Phase::Drained);
        assert_eq!(sigterms(&cluster), restarts);
    }
    assert_eq!(cluster.agent(0).no_restart, Some(NoRestart::TooOften));
    cluster.assert_unharmed();
}

#[test]
fn a_member_that_is_resumed_is_listed_again() {
    let mut cluster = start(with_pods(true));
    cluster.act(Drain(0, 60));
    cluster.finish_stops();
    cluster.run(20);
    cluster.act(Resume(0));
    cluster.run_until(15, |cluster| cluster.is_listed(0));
    cluster.assert_unharmed();
}

/// The members may leave by a write, and their apiservers have no flag.
fn with_no_flags() -> World {
    let mut world = with_pods(true);
    world.service.may_leave = true;
    (
        world.apiservers.ends_watches,
        world.apiservers.shutdown_delay,
    ) = (false, 0);
    world
}

#[test]
fn a_member_that_may_leave_protects_pods_with_no_flag_however_quick_its_balancer_is() {
    for (may_leave, interval) in [(true, 500), (true, 10_000), (false, 500)] {
        let mut world = with_no_flags();
        world.service.may_leave = may_leave;
        world.balancers[0].monitor.interval = interval;
        let mut cluster = start(world);
        cluster.act(Replace(0));
        cluster.finish_stops();
        cluster.run(30);
        assert_eq!(cluster.release(0), Some(Release::Drained));
        assert_eq!(cluster.lost() == 0, may_leave, "{}", cluster.describe());
        assert_eq!(sigterms(&cluster), usize::from(may_leave));
    }
}

#[test]
fn it_leaves_as_it_withdraws_for_a_stop_but_under_cilium_only_after_the_balancer_has_let_go() {
    for has_cilium in [false, true] {
        let mut world = with_no_flags();
        world.service.has_cilium = has_cilium;
        let mut cluster = start(world);
        cluster.act(Drain(0, 90));
        cluster.run_until(30, |cluster| !cluster.is_listed(0));
        assert_eq!(cluster.pool().contains(&0), !has_cilium);
        cluster.finish_stops();
        cluster.assert_unharmed();
    }
}

#[test]
fn a_bare_cordon_and_a_deferred_withdrawal_leave_the_member_listed() {
    let mut cluster = start(with_no_flags());
    cluster.act(Cordon(0));
    cluster.act(Cordon(1));
    cluster.run(30);
    cluster.act(Drain(2, 30));
    cluster.run(20);
    assert_eq!(cluster.agent(2).phase, Phase::Serving);
    assert!((0..3).all(|member| cluster.is_listed(member)));
}

#[test]
fn a_relisting_of_a_member_that_may_leave_restarts_nothing() {
    let mut cluster = start(with_no_flags());
    cluster.act(Drain(0, 90));
    cluster.finish_stops();
    for _ in 0..4 {
        cluster.run(30);
        cluster.act(Relist(0));
        cluster.run_until(1, |cluster| cluster.agent(0).phase == Phase::HandingOff);
        cluster.run_until(10, |cluster| cluster.agent(0).phase == Phase::Drained);
        assert!(!cluster.pool_of(Path::Service).has(0));
    }
    assert_eq!((sigterms(&cluster), cluster.sessions_on(0)), (1, 0));
    cluster.assert_unharmed();
}

#[test]
fn the_hook_of_a_member_that_may_leave_waits_for_pods_behind_a_quick_balancer() {
    let mut world = with_no_flags();
    world.apiservers.ends_watches = true;
    world.balancers[0].monitor.interval = 500;
    let mut cluster = start(world);
    cluster.act(ChangeManifest(0));
    cluster.finish_stops();
    cluster.run(30);
    assert_eq!(sigterms(&cluster), 1);
    cluster.assert_unharmed();
}

#[test]
fn a_restart_by_the_hook_leaves_a_drained_member_drained_and_a_cordoned_one_undisturbed() {
    for (mark, phase) in [
        (Drain(0, 90), Phase::Drained),
        (Cordon(0), Phase::HandingOff),
    ] {
        let mut cluster = start(with_no_flags());
        for action in [mark, ChangeManifest(0), Relist(0)] {
            cluster.act(action);
            cluster.finish_stops();
            cluster.run(60);
        }
        assert_eq!(cluster.agent(0).phase, phase);
        assert_eq!(cluster.is_listed(0), phase != Phase::Drained);
    }
}
