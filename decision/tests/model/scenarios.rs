//! The scenarios that are checked, and those that must fail without a part of the protocol.

use super::world::{Action, FALL, Fault, Hidden, RISE};
use super::{KEEPS_QUORUM, LATE, NEVER_EARLY, NEVER_EMPTY, PLAIN, Scenario, refute, verify};

const NEWCOMERS: Scenario = Scenario {
    newcomers: 2,
    belief: 2,
    ..PLAIN
};
const LATE_ANSWER: Scenario = Scenario {
    faults: &[LATE],
    ..PLAIN
};

#[test]
#[ignore = "exhaustive"]
fn newcomers_count_only_once_admitted() {
    verify(NEWCOMERS);
}

#[test]
#[ignore = "exhaustive"]
fn without_the_rise_time_the_pool_empties() {
    refute(
        NEVER_EMPTY,
        Scenario {
            told: (FALL, 0),
            ..NEWCOMERS
        },
    );
}

#[test]
#[ignore = "exhaustive"]
fn late_answers() {
    verify(LATE_ANSWER);
}

#[test]
#[ignore = "exhaustive"]
fn without_announcing_the_pool_empties() {
    refute(
        NEVER_EMPTY,
        Scenario {
            hidden: Hidden::Announcements,
            ..LATE_ANSWER
        },
    );
}

#[test]
#[ignore = "exhaustive"]
fn restarts_and_partitions() {
    verify(Scenario {
        faults: &[Fault::Restart, Fault::Partition],
        ..PLAIN
    });
}

#[test]
#[ignore = "exhaustive"]
fn final_marks_and_uncordons() {
    verify(Scenario {
        faults: &[Fault::Delete, Fault::Uncordon],
        stops: true,
        ..PLAIN
    });
}

#[test]
#[ignore = "exhaustive"]
fn holds_and_crashes() {
    let faults = &[Fault::Hold, Fault::Crash, Fault::Restart];
    verify(Scenario {
        marked: &[0],
        faults,
        budget: 4,
        belief: 2,
        ..PLAIN
    });
}

#[test]
#[ignore = "exhaustive"]
fn gates_whose_agents_die() {
    verify(Scenario {
        gate: true,
        faults: &[Fault::KillAgent],
        ..PLAIN
    });
}

#[test]
#[ignore = "exhaustive"]
fn two_peers_must_stay() {
    verify(Scenario {
        min_peers: 2,
        ..PLAIN
    });
}

/// The only member in the pool gets a final mark, and is deferred.
const DOOMED_PEER: Scenario = Scenario {
    opening: &[
        Action::Fault(Fault::Delete, 0),
        Action::Ask(0, 1),
        Action::Ask(0, 2),
    ],
    stops: true,
    ..NEWCOMERS
};

#[test]
#[ignore = "exhaustive"]
fn a_final_mark_comes_true_while_newcomers_rise() {
    verify(DOOMED_PEER);
}

#[test]
#[ignore = "exhaustive"]
fn counting_on_a_doomed_peer_empties_the_pool() {
    refute(
        NEVER_EMPTY,
        Scenario {
            hidden: Hidden::FinalMarks,
            ..DOOMED_PEER
        },
    );
}

#[test]
#[ignore = "exhaustive"]
fn held_stops_come_true() {
    verify(Scenario {
        faults: &[Fault::HeldStop],
        stops: true,
        ..PLAIN
    });
}

const WRONG_NUMBERS: Scenario = Scenario {
    marked: &[0, 1],
    faults: &[Fault::Reload],
    budget: 2,
    told: (0, RISE),
    ..PLAIN
};

#[test]
#[ignore = "exhaustive"]
fn canaries_make_up_for_wrong_numbers_and_reloads() {
    verify(Scenario {
        canaries: true,
        ..WRONG_NUMBERS
    });
}

#[test]
#[ignore = "exhaustive"]
fn a_timer_alone_lets_go_too_early() {
    refute(NEVER_EARLY, WRONG_NUMBERS);
    refute(
        NEVER_EARLY,
        Scenario {
            told: (FALL, RISE),
            ..WRONG_NUMBERS
        },
    );
}

const TWO_DRAINS: Scenario = Scenario {
    marked: &[0, 1],
    faults: &[Fault::Command, Fault::Hold],
    budget: 2,
    etcd: true,
    ..PLAIN
};

#[test]
#[ignore = "exhaustive"]
fn two_members_of_three_are_never_both_safe_to_stop() {
    use Action::{Ask, Cordon, Tick};
    const FIRST: Action = Action::Fault(Fault::Command, 0);
    const SECOND: Action = Action::Fault(Fault::Command, 1);
    verify(Scenario {
        faults: &[Fault::Command, Fault::Hold, Fault::HeldStop],
        ..TWO_DRAINS
    });
    let at_once = &[Cordon(0), FIRST, Cordon(1), SECOND][..];
    let in_turn = &[
        Cordon(0),
        FIRST,
        Ask(0, 1),
        Ask(0, 2),
        Tick,
        Tick,
        Cordon(1),
        SECOND,
    ];
    for (opening, faults) in [(at_once, 1), (in_turn, 2)] {
        verify(Scenario {
            opening,
            faults: &[Fault::Restart, Fault::KillAgent, Fault::Partition, LATE],
            budget: 2 + faults,
            ..TWO_DRAINS
        });
    }
}

#[test]
#[ignore = "exhaustive"]
fn no_member_is_safe_to_stop_while_another_has_no_power() {
    verify(Scenario {
        opening: &[Action::Fault(Fault::PowerOff, 2)],
        faults: &[Fault::Hold],
        budget: 3,
        ..TWO_DRAINS
    });
}

#[test]
#[ignore = "exhaustive"]
fn the_pools_rules_alone_end_the_quorum() {
    refute(
        KEEPS_QUORUM,
        Scenario {
            hidden: Hidden::Etcd,
            ..TWO_DRAINS
        },
    );
}
