//! A sick member gives up its clients, and nothing else makes a member do so.

use drainward_decision::Reset;
use drainward_simulation::Event;

use super::Action::*;
use super::{Algorithm, Checks, Cluster, GATE, NO_CANARIES, OVN, Setup, sweep};

/// Returns the milliseconds until member 0 has no client left.
fn time_to_shed(setup: Setup) -> u64 {
    let mut cluster = setup.start();
    assert!(cluster.sessions_on(0) > 0);
    cluster.act(FailReadyz(0, true));
    let time = cluster.run_until(120, |cluster| cluster.sessions_on(0) == 0);
    cluster.run(60);
    assert_eq!(
        (cluster.sessions_on(0), cluster.lost()),
        (0, 0),
        "{setup:?}"
    );
    assert_eq!(
        (&cluster.record.shed_by[..], cluster.record.shed_in_pool),
        (&[0][..], 0),
        "{setup:?}"
    );
    time
}

#[test]
fn a_sick_member_sheds_its_clients_once_the_balancer_has_dropped_it() {
    for setup in [
        Setup::USUAL,
        GATE,
        OVN,
        NO_CANARIES,
        Setup { members: 2, ..GATE },
    ] {
        let time = time_to_shed(setup);
        assert!(time <= 18_000, "{time} ms: {setup:?}");
    }
    // The agent assumes a fall of 3, and only canaries tell it otherwise.
    time_to_shed(Setup {
        monitor: (2000, 10, 2),
        ..Setup::USUAL
    });
    // With no canaries, HAProxy's own word does.
    time_to_shed(Setup {
        monitor: (2000, 10, 2),
        checks: Checks::SidePortWithState,
        ..NO_CANARIES
    });
}

#[test]
fn a_member_with_no_clients_starts_no_cooldown() {
    let mut cluster = Setup::USUAL.start();
    cluster.act(Cordon(0));
    cluster.run(15);
    cluster.act(MoveWatches(0));
    cluster.act(FailReadyz(0, true));
    let is_ordered = |event: &Event| matches!(event, Event::Resetting(0, Reset::Shed(..), 0));
    cluster.run_until(30, |cluster| cluster.record.count(is_ordered) > 0);
    cluster.act(FailReadyz(0, false));
    cluster.run(10);
    cluster.act(FailReadyz(1, true));
    cluster.run(30);
    assert_eq!(cluster.record.shed_by, [1]);
}

#[track_caller]
fn assert_nobody_sheds(setup: Setup, trouble: impl Fn(&mut Cluster)) {
    let mut cluster = setup.start();
    trouble(&mut cluster);
    cluster.run(60);
    assert_eq!(
        cluster.record.shed_by,
        [0; 0],
        "{setup:?}\n{}",
        cluster.describe()
    );
}

#[test]
fn stalls_that_are_short_or_shared_move_nobody() {
    let reckless = Setup {
        min_peers: 0,
        ..Setup::USUAL
    };
    for setup in [Setup::USUAL, GATE, OVN, reckless] {
        for seconds in [3, 8, 30] {
            assert_nobody_sheds(setup, |cluster| {
                cluster.act(FailEveryReadyz(true));
                cluster.run(seconds);
                // They recover one after another.
                for member in 0..3 {
                    cluster.act(FailReadyz(member, false));
                    cluster.run(if seconds < 8 { 4 } else { 20 });
                }
            });
        }
        // A new agent has not seen that the trouble was shared.
        assert_nobody_sheds(setup, |cluster| {
            cluster.act(FailEveryReadyz(true));
            cluster.run(15);
            cluster.act(KillAgent(0));
            (1..3).for_each(|member| cluster.act(FailReadyz(member, false)));
            cluster.run(2);
            cluster.act(StartAgent(0));
            cluster.run(25);
            cluster.act(FailReadyz(0, false));
        });
        assert_nobody_sheds(setup, |cluster| {
            cluster.act(FailReadyz(0, true));
            cluster.run(12);
            cluster.act(FailReadyz(0, false));
        });
    }
}

#[test]
fn nobody_sheds_whose_clients_have_nowhere_better_to_go() {
    for setup in [Setup::USUAL, NO_CANARIES] {
        let unchecked = Setup {
            checks: Checks::NotTheAgent,
            ..setup
        };
        assert_nobody_sheds(unchecked, |cluster| cluster.act(FailReadyz(0, true)));
    }
    for also in [FailReadyz(1, true), CutOff(0, true), Overload(1, true)] {
        assert_nobody_sheds(Setup::USUAL, |cluster| {
            cluster.act(FailReadyz(0, true));
            cluster.act(also);
        });
    }
}

sweep!(load_that_follows_the_clients_makes_no_second_member_shed);
fn load_that_follows_the_clients_makes_no_second_member_shed(thorough: bool) {
    let mut cluster = Setup::USUAL.start();
    cluster.act(FailReadyz(0, true));
    cluster.run_until(30, |cluster| cluster.sessions_on(0) == 0);
    cluster.run(5);
    cluster.act(FailReadyz(0, false));
    cluster.run(10);
    cluster.act(StartAgent(1));
    cluster.act(FailReadyz(1, true));
    cluster.run(if thorough { 590 } else { 40 });
    assert_eq!(cluster.record.shed_by, [0]);
    if thorough {
        cluster.run(90);
        assert_eq!(cluster.record.shed_by, [0, 1], "the cooldown never ends");
    }
}

sweep!(however_sickness_and_overload_spread_at_most_one_member_sheds_once);
fn however_sickness_and_overload_spread_at_most_one_member_sheds_once(thorough: bool) {
    let (cases, mut shed) = (if thorough { 300 } else { 4 }, 0);
    for seed in 0..cases {
        let mut random = fastrand::Rng::with_seed(seed);
        let members = [3, 5][random.usize(..2)];
        let setup = Setup {
            members,
            seed,
            ..[Setup::USUAL, GATE, OVN, NO_CANARIES][random.usize(..4)]
        };
        let mut cluster = setup.start();
        for _ in 0..6 {
            let member = random.usize(..members);
            let trouble = [
                FailReadyz(member, true),
                FailReadyz(member, true),
                Overload(member, true),
                FailEveryReadyz(true),
            ];
            cluster.act(trouble[random.usize(..4)]);
            cluster.run_ms(random.u64(..30_000));
            if random.u8(..4) > 0 {
                cluster.act(FailEveryReadyz(false));
                (0..members).for_each(|member| cluster.act(Overload(member, false)));
            }
        }
        assert!(
            cluster.record.shed_by.len() <= 1,
            "{setup:?}\n{}",
            cluster.describe()
        );
        assert_eq!(cluster.record.shed_in_pool, 0, "{setup:?}");
        shed += cluster.record.shed_by.len();
    }
    println!("a member shed in {shed} of {cases} histories");
    assert!(shed > 0);
}

#[test]
fn canaries_that_never_came_here_do_not_show_that_an_unchecked_member_has_left_the_pool() {
    // Member 1's canaries hash to member 2, or go to the members with fewer connections.
    for algorithm in [Algorithm::SourceHash, Algorithm::LeastConnections] {
        let setup = Setup {
            algorithm,
            checks: Checks::NotTheAgent,
            ..Setup::USUAL
        };
        assert_nobody_sheds(setup, |cluster| {
            cluster.act(Load(1, 300));
            cluster.act(FailReadyz(1, true));
            cluster.run(60);
        });
    }
}
