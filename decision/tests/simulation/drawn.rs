//! Worlds that nobody wrote. The benchmark `worlds` runs far more, and shows why one fails.

use drainward_simulation::{Action, FaultKind, Trial, World};

#[test]
fn no_drawn_world_shows_a_fault() {
    for seed in 0..2000 {
        let trial = Trial::run(&World::draw(seed));
        assert_eq!(trial.faults(), [], "seed={seed}");
    }
}

#[test]
fn two_runs_that_both_have_no_agents_lose_exactly_alike() {
    let mut lost = 0.0;
    for seed in 0..300 {
        let trial = Trial::run(&World {
            agents: None,
            ..World::draw(seed)
        });
        let (first, second) = (trial.with.expected_loss(), trial.without.expected_loss());
        assert!((first - second).abs() < 0.01, "seed={seed}\n{trial}");
        lost += first;
    }
    assert!(lost > 1000.0, "{lost}");
}

#[test]
fn a_printed_world_is_read_back_and_runs_the_same() {
    for world in (0..20).map(World::draw) {
        let copy: World = world.to_string().parse().expect("a world");
        assert_eq!(
            Trial::run(&copy).to_string(),
            Trial::run(&world).to_string()
        );
        assert_eq!(copy, world);
    }
}

#[test]
fn agents_that_ignore_their_peers_are_caught_and_the_world_is_shrunk() {
    let world: World = r#"{
        "agents": {"min_peers": 0}, "members": 2, "service": {"has_policy": true},
        "balancers": [{"algorithm": "LeastConnections"}],
        "history": [[0, "Reload"], [0, {"Cordon": 0}], [0, {"StartAgent": 1}], [0, {"Cordon": 1}]]
    }"#
    .parse()
    .expect("a world");
    let shrunk = world.shrink(FaultKind::LostMore, |_| true);
    assert!(Trial::run(&shrunk).has(FaultKind::LostMore));
    assert_eq!(shrunk.balancers, World::default().balancers);
    let mut actions = shrunk.history.iter();
    assert!(actions.all(|(_, action)| matches!(action, Action::Cordon(_))));
}
