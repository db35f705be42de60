//! Promise 6: the agent says only what it has seen of the balancer, with no number typed.

use std::time::Duration;

use super::Action::*;
use super::{Algorithm, Checks, GATE, NO_CANARIES, OVN, PROVIDER, Scenario, Setup, sweep};
use drainward_decision::{
    CanaryResults, Deferral, Evidence, Landing, LetGo, Monitor, Observation, Phase, Release, Route,
    Stuck,
};

#[test]
fn with_round_robin_it_is_seen_within_two_seconds_and_the_hold_is_short() {
    for setup in [
        Setup::USUAL,
        GATE,
        OVN,
        Setup {
            members: 5,
            ..Setup::USUAL
        },
        Setup {
            checks: Checks::SidePortWithState,
            ..Setup::USUAL
        },
    ] {
        let mut cluster = setup.start();
        cluster.replace(0);
        cluster.assert_unharmed();
        let record = &cluster.record;
        assert_eq!(record.let_go, [LetGo::Seen], "{setup:?}");
        assert!(
            record.longest_lag <= 2000 && record.longest_hold <= 9000,
            "{setup:?} {record:?}"
        );
    }
}

#[test]
fn numbers_that_are_too_small_do_no_harm() {
    let told = Monitor {
        interval: Some(Duration::from_secs(2)),
        fall: Some(3),
        rise: Some(2),
        timeout: Some(Duration::from_secs(1)),
    };
    for (setup, monitor) in [
        (Setup::USUAL, (6000, 4, 2)),
        (GATE, (2000, 10, 10)),
        (OVN, (25_300, 3, 5)),
        (NO_CANARIES, (6000, 4, 2)),
    ] {
        let mut cluster = Setup {
            monitor,
            told,
            ..setup
        }
        .start();
        cluster.replace(0);
        cluster.assert_unharmed();
    }
}

sweep!(a_reload_at_any_moment_of_a_drain_only_lengthens_it);
fn a_reload_at_any_moment_of_a_drain_only_lengthens_it(thorough: bool) {
    for setup in [Setup::USUAL, GATE, NO_CANARIES] {
        for moment in (0..4000).step_by(if thorough { 50 } else { 1300 }) {
            let mut cluster = Setup {
                seed: moment,
                ..setup
            }
            .start();
            cluster.act(Replace(0));
            cluster.run_ms(moment);
            cluster.act(Reload);
            cluster.finish_stops();
            cluster.assert_unharmed();
        }
    }
    for moment in (0..35_000).step_by(if thorough { 250 } else { 19_000 }) {
        let mut cluster = Setup {
            seed: moment,
            monitor: PROVIDER,
            ..GATE
        }
        .start();
        cluster.act(Replace(0));
        cluster.run_ms(moment);
        cluster.act(Reload);
        cluster.finish_stops();
        cluster.assert_unharmed();
    }
}

sweep!(a_reload_at_any_moment_of_a_rise_empties_no_pool);
fn a_reload_at_any_moment_of_a_rise_empties_no_pool(thorough: bool) {
    for (members, algorithm) in [
        (2, Algorithm::RoundRobin),
        (3, Algorithm::RoundRobin),
        (2, Algorithm::SourceHash),
    ] {
        for moment in (0..12_000).step_by(if thorough { 100 } else { 7500 }) {
            let checks = if algorithm == Algorithm::SourceHash {
                Checks::SidePort
            } else {
                Checks::Gate
            };
            let mut cluster = Setup {
                members,
                algorithm,
                checks,
                monitor: (2000, 3, 5),
                seed: moment,
                ..GATE
            }
            .start();
            cluster.act(Cordon(0));
            cluster.run(15);
            cluster.act(Uncordon(0));
            (1..members).for_each(|member| cluster.act(Cordon(member)));
            cluster.run_ms(moment);
            cluster.act(Reload);
            cluster.run_until(120, |cluster| cluster.pool() == [0]);
            cluster.assert_unharmed();
        }
    }
}

#[test]
fn a_peer_that_the_balancer_does_not_use_is_not_counted_on() {
    let mut cluster = Setup {
        members: 2,
        ..Setup::USUAL
    }
    .start();
    cluster.act(Disable(1, true));
    cluster.act(Cordon(0));
    cluster.run(60);
    assert_eq!(cluster.agent(0).deferral(), Some(Deferral::TooFewPeers));
    cluster.act(Disable(1, false));
    cluster.run_until(60, |cluster| cluster.pool() == [1]);
    cluster.assert_unharmed();
}

#[test]
fn a_member_that_the_balancer_takes_back_leaves_drained() {
    for setup in [Setup::USUAL, GATE, NO_CANARIES] {
        let mut cluster = Setup {
            monitor: PROVIDER,
            ..setup
        }
        .start();
        cluster.act(Drain(0, 100));
        cluster.finish_stops();
        cluster.run(60);
        assert_eq!(cluster.agent(0).phase, Phase::Drained);
        cluster.act(FailOver);
        cluster.check_in(0, 9000);
        cluster.run_until(2, |cluster| cluster.agent(0).phase == Phase::Withdrawing);
        cluster.run_until(60, |cluster| cluster.agent(0).let_go.is_some());
        assert!(!cluster.pool().contains(&0));
    }
}

#[test]
fn a_stop_that_comes_after_a_failover_waits_for_the_new_balancer() {
    // Behind OVN only canaries can show it, and they are rare while nothing changes.
    let mut cluster = Setup {
        monitor: PROVIDER,
        ..OVN
    }
    .start();
    cluster.act(Drain(0, 100));
    cluster.finish_stops();
    cluster.run(20);
    cluster.act(FailOver);
    cluster.act(Replace(0));
    cluster.finish_stops();
    cluster.assert_unharmed();
}

#[test]
fn a_balancer_that_does_not_check_the_agent_is_named_early_and_never_taken_to_let_go() {
    let mut cluster = Setup {
        checks: Checks::NotTheAgent,
        ..Setup::USUAL
    }
    .start();
    cluster.act(Cordon(0));
    cluster.run_until(3, |cluster| {
        cluster.agent(0).stuck() == Some(Stuck::NotChecked)
    });
    cluster.record.canaries = 0;
    cluster.run(300);
    assert_eq!(
        (cluster.agent(0).phase, cluster.record.let_go.len()),
        (Phase::Withdrawing, 0)
    );
    assert!(
        cluster.record.canaries <= 2 * 30 + 10 * 12 + 12,
        "{}",
        cluster.describe()
    );

    // Promise 3 still bounds a stop's wait.
    cluster.act(ChangeManifest(0));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Deadline));
}

#[test]
fn a_balancer_that_ignores_failed_checks_is_named_unless_it_shows_that_it_counts_them() {
    for (checks, stuck) in [
        (Checks::SidePort, Some(Stuck::ChecksIgnored)),
        (Checks::SidePortWithState, None),
    ] {
        let mut cluster = Setup {
            checks,
            monitor: (1000, 40, 2),
            ..Setup::USUAL
        }
        .start();
        cluster.act(Replace(0));
        cluster.run(30);
        assert_eq!(cluster.agent(0).stuck(), stuck);
        cluster.finish_stops();
        cluster.assert_unharmed();
    }
}

#[test]
fn a_member_that_cannot_reach_its_balancer_drains_on_the_measured_interval() {
    let mut cluster = Setup {
        canaries: false,
        ..OVN
    }
    .start();
    cluster.replace(0);
    cluster.assert_unharmed();
    assert_eq!(cluster.record.let_go, [LetGo::Assumed]);
    assert!(
        (8000..9000).contains(&cluster.record.longest_hold),
        "{}",
        cluster.describe()
    );
}

#[test]
fn the_agent_finds_out_whether_its_balancer_is_a_proxy() {
    let proxies = |setup: Setup| setup.start().agent(0).paths.proxies().count();
    assert_eq!((proxies(GATE), proxies(OVN)), (1, 0));
}

#[test]
fn idle_members_send_at_most_one_canary_in_ten_seconds() {
    for setup in [Setup::USUAL, NO_CANARIES] {
        let mut cluster = setup.start();
        cluster.act(Cordon(0));
        cluster.run(20);
        cluster.record.canaries = 0;
        cluster.run(100);
        assert!(
            (20..=30).contains(&cluster.record.canaries),
            "{}",
            cluster.describe()
        );
    }
}

#[test]
fn with_least_connections_an_empty_newcomer_is_no_sign_of_having_been_let_go() {
    let mut cluster = Setup {
        algorithm: Algorithm::LeastConnections,
        monitor: (2000, 10, 2),
        ..Setup::USUAL
    }
    .start();
    cluster.act(Disable(2, true));
    cluster.act(Load(0, 500));
    cluster.act(Load(1, 500));
    cluster.act(Cordon(0));
    cluster.run(2);
    cluster.act(Disable(2, false));
    cluster.run(30);
    assert_eq!(cluster.record.false_seen, 0);
}

#[test]
fn canaries_that_a_stopped_apiserver_refuses_are_no_sign_of_having_been_let_go() {
    let mut cluster = Setup {
        monitor: PROVIDER,
        ..Setup::USUAL
    }
    .start();
    cluster.act(Cordon(0));
    cluster.run(2);
    cluster.act(Crash(0));
    cluster.run(5);
    assert_eq!(cluster.agent(0).phase, Phase::Withdrawing);
}

#[test]
fn with_least_connections_the_emptiest_member_finds_its_peers() {
    let mut cluster = Setup {
        algorithm: Algorithm::LeastConnections,
        ..Setup::USUAL
    }
    .start();
    // Once it has seen the balancer rotate, canaries that all come back to it are suspicious.
    cluster.act(Cordon(0));
    cluster.run(15);
    cluster.act(Uncordon(0));
    cluster.run(15);
    cluster.act(Load(1, 100));
    cluster.act(Load(2, 100));
    cluster.act(Drain(0, 30));
    cluster.finish_stops();
    assert_eq!(cluster.release(0), Some(Release::Drained));
}

/// The monitors of `docs/balancers.md`: HAProxy's, the provider's, OVN 23.03's, Kubespray's, AWS's,
/// Azure's and keepalived's.
const MONITORS: [(u64, u32, u32); 7] = [
    (2000, 3, 2),
    PROVIDER,
    (25_300, 3, 5),
    (15_000, 2, 2),
    (30_000, 2, 5),
    (5000, 1, 1),
    (60_000, 2, 1),
];

sweep!(seen_is_never_said_of_a_member_in_the_pool);
fn seen_is_never_said_of_a_member_in_the_pool(thorough: bool) {
    use Algorithm::{LeastConnections, Random, RoundRobin, SourceHash};
    use Checks::{Gate, GateOverTls, SidePort, SidePortWithState};
    let (mut seen, cases) = (0, if thorough { 1500 } else { 12 });
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        let passthrough = random.u8(..4) == 0;
        let checks =
            &[SidePort, Gate, SidePortWithState, GateOverTls][..if passthrough { 2 } else { 4 }];
        let setup = Setup {
            members: [2, 3, 3, 5][random.usize(..4)],
            monitor: MONITORS[random.usize(..if thorough { MONITORS.len() } else { 2 })],
            checks: checks[random.usize(..checks.len())],
            algorithm: [RoundRobin, LeastConnections, SourceHash, Random][random.usize(..4)],
            redispatch: random.u8(..5) > 0,
            passthrough,
            seed,
            ..Setup::USUAL
        };
        let mut cluster = setup.start();
        let base = random.usize(..200);
        (0..setup.members).for_each(|member| cluster.act(Load(member, base + random.usize(..8))));
        cluster.act(Replace(0));
        for _ in 0..3 {
            cluster.run_ms(random.u64(..setup.monitor.0));
            let other = random.usize(1..setup.members);
            let disturbances = [
                Reload,
                FailOver,
                Crash(other),
                Cordon(other),
                Uncordon(other),
                Disable(other, random.bool()),
                StartAgent(0),
            ];
            cluster.act(disturbances[random.usize(..disturbances.len())]);
        }
        cluster.finish_stops();
        assert_eq!(
            cluster.record.false_seen,
            0,
            "{setup:?}\n{}",
            cluster.describe()
        );
        seen += u64::from(cluster.record.let_go.contains(&LetGo::Seen));
    }
    println!("{seen} of {cases} drains were seen");
    assert!(seen > cases / 3);
}

#[test]
fn a_check_that_comes_early_does_not_keep_a_mended_balancer_from_being_believed() {
    // Under source hashing canaries prove nothing, so only HAProxy's own word can give `seen`.
    let mut cluster = Setup {
        checks: Checks::SidePortWithState,
        algorithm: Algorithm::SourceHash,
        monitor: (2000, 2, 2),
        ..Setup::USUAL
    }
    .start();
    cluster.act(Cordon(0));
    cluster.run_until(5, |cluster| cluster.agent(0).phase == Phase::Withdrawing);
    cluster.check_in(0, 0);
    cluster.run_ms(300);
    cluster.check_in(0, 0);
    cluster.run_until(20, |cluster| cluster.agent(0).let_go.is_some());
    assert_eq!(cluster.record.let_go, [LetGo::Seen]);
}

#[test]
fn a_proxy_that_once_picks_a_canarys_own_port_is_still_a_proxy() {
    let mut cluster = Setup {
        members: 1,
        min_peers: 0,
        monitor: (500, 3, 2),
        ..GATE
    }
    .start();
    cluster.act(Drain(0, 60));
    cluster.run_until(1, |cluster| cluster.agent(0).paths.canary_order.is_some());
    let results = CanaryResults {
        id: cluster.agent(0).paths.canary_order.unwrap().id,
        landings: vec![Landing::Here(Some(Route::Passthrough))],
        refused: 0,
        listens: true,
    };
    cluster.tell(0, Observation::Balancer(Evidence::Canaries(results)));
    cluster.run_until(30, |cluster| {
        assert_eq!(cluster.agent(0).stuck(), None, "{}", cluster.describe());
        cluster.agent(0).let_go.is_some()
    });
    assert!(!cluster.agent(0).paths.passthrough);
}

#[test]
fn a_balancer_that_takes_a_member_back_after_a_long_time_gets_its_time_again() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(Cordon(0));
    cluster.run(120);
    cluster.act(FailOver);
    cluster.run_until(5, |cluster| cluster.agent(0).let_go.is_none());
    cluster.run_until(20, |cluster| {
        assert_eq!(cluster.agent(0).stuck(), None);
        cluster.agent(0).let_go.is_some()
    });
}
