//! The gate learns every kind of check, and spares the clients that a proxy would not retry.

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
        cluster.agent(0).phase == drainward_decision::Phase::Drained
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
                cluster.run(3);
                assert_eq!(
                    cluster.agent(member).balancer.gate_is_unsafe,
                    canaries,
                    "{setup:?}"
                );
                cluster.finish_stops();
                assert_eq!(cluster.record.released_in_pool, 0, "{setup:?}");
                cluster.lost()
            };
            // With no canaries the agent cannot tell, and the gate stays closed throughout.
            if setup.checks == Checks::Gate {
                assert!(lost(false) > 5, "{setup:?}");
            }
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
