//! The scenarios of one member that are checked.

use std::sync::atomic::{AtomicU64, Ordering};

use drainward_decision::ObservationKind;
use stateright::Checker;
use strum::VariantArray;

use super::world::{Ailment, Fault, Job};
use super::{OneMember, Scenario};
use crate::{assert_holds, search};

const PLAIN: Scenario = Scenario {
    has_service_policy: true,
    holds_address: false,
    ailment: Ailment::None,
    faults: &[],
    budget: 1,
};

/// Returns the kinds of observation that were never sent.
fn verify(scenario: Scenario) -> Vec<ObservationKind> {
    let sent = AtomicU64::new(0);
    let checker = search(OneMember { scenario, sent });
    assert_holds(&checker);
    let sent = checker.model().sent.load(Ordering::Relaxed);
    let all = ObservationKind::VARIANTS.iter().copied();
    all.filter(|kind| sent & 1 << *kind as u8 == 0).collect()
}

#[test]
fn any_one_fault_with_every_kind_of_observation() {
    use Fault::*;
    let faults = &[
        RestartAgent,
        Late(Job::Count),
        Late(Job::Process),
        Late(Job::Reset),
        Fail(Job::Count),
        Fail(Job::Process),
        Fail(Job::Endpoints),
        Uncordon,
        GiveUp,
        Shadow,
        Prestop,
        PodStops,
        Relist,
        MayLeave,
        Alias,
        Stall,
        AddressComes,
        Blind,
        Drain,
        Resume,
        AnotherCluster,
        NewApiserver,
        Logind,
        NewConnection,
        WellPeers,
        PeerAnswers,
        GateLapsed,
        GateLeaked,
    ];
    let in_other_models = [ObservationKind::Leader, ObservationKind::Etcd];
    assert_eq!(verify(Scenario { faults, ..PLAIN }), in_other_models);
}

#[test]
fn an_apiserver_that_ignores_its_signal() {
    for (ailment, has_service_policy) in [(Ailment::Deaf, true), (Ailment::Hung, false)] {
        let faults = &[
            Fault::RestartAgent,
            Fault::Uncordon,
            Fault::Late(Job::Process),
        ];
        verify(Scenario {
            has_service_policy,
            ailment,
            faults,
            ..PLAIN
        });
    }
}

#[test]
fn the_holder_of_a_floating_address() {
    let faults = &[Fault::Shadow];
    verify(Scenario {
        has_service_policy: false,
        holds_address: true,
        faults,
        ..PLAIN
    });
}

#[test]
fn a_deleted_node_in_shadow_mode() {
    verify(Scenario {
        faults: &[Fault::Delete, Fault::Shadow],
        budget: 2,
        ..PLAIN
    });
}

#[test]
#[ignore = "exhaustive"]
fn two_faults_around_the_signal() {
    let faults = &[
        Fault::RestartAgent,
        Fault::Late(Job::Process),
        Fault::Relist,
        Fault::Prestop,
    ];
    verify(Scenario {
        faults,
        budget: 2,
        ..PLAIN
    });
}
