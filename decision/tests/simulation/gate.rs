//! The gate learns every kind of check, and spares the clients that a proxy would not retry.

use drainward_decision::{Blocker, Drain as Command, Observation, Phase, Stuck};

use super::Action::*;
use super::{Algorithm, Checks, GATE, PROVIDER, Scenario, Setup};

#[test]
fn tls_checks_of_the_api_port_are_learnt() {
    let mut cluster = Setup {
        checks: Checks::GateOverTls,
        ..GATE
    }
    .start();
    assert_eq!(cluster.memory(0).checkers.len(), 1);
    cluster.replace(0);
    cluster.assert_unharmed();
}

#[test]
fn shared_trouble_closes_no_gate_wherever_it_falls_between_idle_polls() {
    for offset in (0..3000).step_by(250) {
        let mut cluster = GATE.start();
        cluster.run_ms(offset);
        assert!(cluster.agent(0).is_idle());
        cluster.act(FailEveryReadyz(true));
        cluster.run_until(10, |cluster| {
            assert!((0..3).all(|member| !cluster.agent(member).orders.gate.closed));
            (0..3).all(|member| !cluster.agent(member).ready)
        });
    }
}

#[test]
fn a_proxy_that_makes_no_checks_and_moves_on_when_refused_is_no_fault() {
    let mut cluster = Setup {
        checks: Checks::Nothing,
        ..GATE
    }
    .start();
    cluster.act(Drain(0, 300));
    cluster.run_until(100, |cluster| {
        assert_eq!(cluster.agent(0).stuck(), None);
        cluster.agent(0).phase == Phase::Drained
    });
    assert_eq!(cluster.lost(), 0);
}

#[test]
fn a_proxy_that_neither_checks_nor_retries_is_not_refused_for_long() {
    let mut cluster = Setup {
        checks: Checks::Nothing,
        redispatch: false,
        ..GATE
    }
    .start();
    cluster.act(Cordon(0));
    cluster.run(60);
    assert!(cluster.agent(0).stuck().is_some(), "{}", cluster.describe());
    assert_eq!(cluster.lost(), 0);
}

#[test]
fn behind_source_hashing_or_with_no_redispatch_it_closes_only_around_checks() {
    let hashing = Setup {
        algorithm: Algorithm::SourceHash,
        ..GATE
    };
    let stubborn = Setup {
        redispatch: false,
        ..GATE
    };
    for setup in [
        hashing,
        stubborn,
        Setup {
            monitor: PROVIDER,
            ..hashing
        },
        Setup {
            checks: Checks::GateOverTls,
            ..stubborn
        },
    ] {
        // Member 0's canaries come back to it, and member 1's do not.
        for member in [0, 1] {
            let lost = |canaries| {
                let mut cluster = Setup { canaries, ..setup }.start();
                cluster.act(Replace(member));
                cluster.finish_stops();
                assert_eq!(cluster.record.released_in_pool, 0, "{setup:?}");
                cluster.lost()
            };
            assert_eq!(lost(false), 0, "{setup:?}");
            assert_eq!(lost(true), 0, "{setup:?}");
        }
    }
}

#[test]
fn a_reload_that_moves_the_checks_does_not_defeat_a_pulsing_gate() {
    for seed in 0..4 {
        let mut cluster = Setup {
            algorithm: Algorithm::SourceHash,
            seed,
            ..GATE
        }
        .start();
        cluster.act(Replace(0));
        cluster.run(3);
        cluster.act(Reload);
        cluster.finish_stops();
        cluster.assert_unharmed();
    }
}

#[test]
fn a_proxy_is_not_blamed_while_trials_tell_nothing() {
    // Canaries have shown the proxy, and then cannot reach it any more.
    let mut cluster = Setup {
        monitor: (500, 3, 2),
        ..GATE
    }
    .start();
    cluster.act(Reach(false));
    cluster.run(15);
    cluster.act(Cordon(0));
    cluster.run_until(60, |cluster| {
        assert_eq!(cluster.agent(0).stuck(), None);
        cluster.agent(0).blockers == [Blocker::AwaitsStop]
    });
}

#[test]
fn the_drain_of_an_install_has_no_hold_and_closes_the_gate_as_a_stop_does() {
    let unreachable = Setup {
        canaries: false,
        ..GATE
    };
    let quick = Setup {
        redispatch: false,
        monitor: (1000, 3, 2),
        ..GATE
    };
    for setup in [unreachable, quick] {
        let (mut cluster, reason) = (setup.start(), Command::FOR_INSTALL.into());
        let force = false;
        cluster.tell(0, Observation::Drain(Command { reason, force }));
        cluster.run_until(30, |cluster| cluster.agent(0).phase == Phase::HandingOff);
        assert_eq!(cluster.lost(), 0, "{setup:?}");
    }
}

#[test]
fn pulses_widen_and_go_on_while_checks_come_far_too_late() {
    let mut cluster = Setup {
        redispatch: false,
        ..GATE
    }
    .start();
    cluster.check_in(0, 0);
    cluster.run(1);
    cluster.act(Replace(0));
    cluster.run_ms(1002);
    // Each time one check comes on time, and the next 350 ms late.
    for _ in 0..6 {
        cluster.check_in(0, 2350);
        cluster.run_ms(4352);
    }
    cluster.finish_stops();
    cluster.assert_unharmed();
}

#[test]
fn a_balancer_that_never_lets_go_is_blamed_and_the_gate_stays_open() {
    let mut cluster = Setup {
        monitor: (2000, 1000, 2),
        redispatch: false,
        ..GATE
    }
    .start();
    cluster.act(Drain(0, 300));
    cluster.run_until(100, |cluster| cluster.agent(0).stuck().is_some());
    for _ in 0..120 {
        cluster.run(1);
        assert_eq!(cluster.agent(0).stuck(), Some(Stuck::ChecksIgnored));
        assert_eq!(cluster.agent(0).orders.gate.refused, []);
    }
}
