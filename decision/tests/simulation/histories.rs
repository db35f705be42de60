//! Promise 4 over random histories: each runs with agents, and again behind a plain TCP monitor.

use super::Action::{self, *};
use super::{Checks, Cluster, GATE, OVN, PROVIDER, Setup, sweep};

/// Each action, after the milliseconds to wait before it.
type History = Vec<(u64, Action)>;

fn history(random: &mut fastrand::Rng, members: usize, has_failures: bool) -> History {
    let mut history = Vec::new();
    for _ in 0..random.usize(2..7) {
        let (member, wait) = (random.usize(..members), random.u64(..20_000));
        let later = random.u64(1000..40_000);
        match random.usize(..if has_failures { 11 } else { 8 }) {
            0 | 1 => history.push((wait, Cordon(member))),
            2 => history.push((wait, Uncordon(member))),
            3 => history.push((wait, ChangeManifest(member))),
            4 => history.extend((0..members).map(|member| (0, ChangeManifest(member)))),
            5 => history.push((wait, Replace(member))),
            6 => history.extend([
                (wait, FailEveryReadyz(true)),
                (later, FailEveryReadyz(false)),
            ]),
            7 => history.push((wait, [Reload, StartAgent(member)][random.usize(..2)])),
            8 => history.push((wait, Crash(member))),
            9 => history.extend([(wait, PowerOff(member)), (later, PowerOn(member))]),
            _ => history.extend([
                (wait, DeleteNode(member)),
                (later, PowerOff(member)),
                (later, PowerOn(member)),
            ]),
        }
    }
    history
}

fn play(setup: Setup, history: &History) -> Cluster {
    let mut cluster = setup.start();
    for (wait, action) in history {
        cluster.run_ms(*wait);
        cluster.act(*action);
    }
    // Equally long for both, and long enough for every hold that a peer can end.
    cluster.run(150);
    cluster
}

/// Calls `compare` with what was lost with agents and without, for each seed.
fn play_both(
    seeds: u64,
    has_failures: bool,
    mut compare: impl FnMut(&Setup, &Cluster, &Cluster, &History),
) {
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let setup = Setup {
            members: [3, 3, 5][random.usize(..3)],
            monitor: [(2000, 3, 2), (5000, 3, 5), PROVIDER][random.usize(..3)],
            canaries: random.u8(..5) > 0,
            seed,
            ..[Setup::USUAL, GATE, OVN][random.usize(..3)]
        };
        let history = history(&mut random, setup.members, has_failures);
        let plain = play(
            Setup {
                checks: Checks::WithoutAgents,
                ..setup
            },
            &history,
        );
        let guarded = play(setup, &history);
        assert_eq!(guarded.record.false_seen, 0, "{setup:?} {history:?}");
        compare(&setup, &guarded, &plain, &history);
    }
}

/// How many seconds' worth of new connections failed with agents beyond those without.
fn excess_seconds(guarded: &Cluster, plain: &Cluster) -> u64 {
    let (with, without) = (&guarded.record, &plain.record);
    (with
        .lost_connections
        .saturating_sub(without.lost_connections))
    .div_ceil(20)
}

/// Checks that each history which lost more with agents `is_excused`, and that at most
/// `per_thousand` did. docs/internals/promises.md lists these exceptions.
fn compare(
    thorough: bool,
    has_failures: bool,
    per_thousand: u64,
    is_excused: fn(&Setup, &History, u64) -> bool,
) {
    let (mut totals, mut worse, mut longest) = ([0, 0], 0, 0);
    let seeds = if thorough { 1500 } else { 6 };
    play_both(seeds, has_failures, |setup, guarded, plain, history| {
        totals = [totals[0] + guarded.lost(), totals[1] + plain.lost()];
        if guarded.lost() > plain.lost() {
            let seconds = excess_seconds(guarded, plain);
            assert!(
                is_excused(setup, history, seconds),
                "{seconds} s: {setup:?}\n{history:?}\n{}",
                guarded.describe()
            );
            (worse, longest) = (worse + 1, longest.max(seconds));
        }
    });
    println!("lost with agents and without: {totals:?}; {worse} lost more, by at most {longest} s");
    assert!(totals[0] < totals[1]);
    assert!(worse <= (seeds * per_thousand).div_ceil(1000));
}

sweep!(with_marks_stops_and_shared_outages_only_stops_of_all_members_at_once_can_lose_more);
fn with_marks_stops_and_shared_outages_only_stops_of_all_members_at_once_can_lose_more(
    thorough: bool,
) {
    compare(thorough, false, 20, |setup, history, seconds| {
        let all_stop =
            (0..setup.members).all(|member| history.contains(&(0, ChangeManifest(member))));
        all_stop && seconds <= 3
    });
}

sweep!(with_crashes_too_the_excess_is_bounded_by_one_return_to_the_pool);
fn with_crashes_too_the_excess_is_bounded_by_one_return_to_the_pool(thorough: bool) {
    // A member without power is seen to fail once it has left the Endpoints.
    const TO_NOTICE: u64 = 35;
    compare(thorough, true, 100, |setup, _, seconds| {
        let (interval, _, rise) = setup.monitor;
        seconds <= TO_NOTICE + interval * u64::from(rise) / 1000
    });
}
