//! Replays drawn worlds on real HAProxy with real agents, and compares each with its simulation:
//! who is in each pool, and how many requests are lost. The apiservers are stand-ins.
//!
//! Arguments are seeds to replay instead of the first 30. One alone prints its record as JSON.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how the lab reports a failure"
)]

mod balancer;
mod choice;
mod real;
mod simulated;

use std::time::Duration;

use drainward_lab as lab;
use drainward_simulation::{Action, Members, Time, World};
use serde::{Deserialize, Serialize};
use simulated::Simulated;

const WORLDS: usize = 30;
const AT_ONCE: usize = 10;
/// Before the history, for the agents to learn the balancers.
const WARM_UP: Time = 16_000;

/// What a replay showed.
#[derive(Default, Serialize, Deserialize)]
struct Replay {
    samples: Vec<Sample>,
    sent: usize,
    lost: usize,
}

/// Each balancer's pool at one moment. Holds differ in length from run to run, so a moment is
/// given by the steps that are done and the time since the last.
#[derive(Debug, Serialize, Deserialize)]
struct Sample {
    steps: usize,
    since: Time,
    pools: Vec<Members>,
}

/// The history, to the end of its last hold.
fn steps(world: &World) -> impl Iterator<Item = (Time, Action)> {
    let history = world.history.iter().copied();
    history.chain([(0, Action::AwaitStops)])
}

fn main() {
    let mut seeds: Vec<u64> = lab::case_names()
        .map(|seed| seed.parse().unwrap())
        .collect();
    if let [seed] = seeds[..] {
        return lab::isolated_main(Duration::from_mins(5), || {
            let replay = real::replay(&World::draw(seed));
            println!("{}", serde_json::to_string(&replay).unwrap());
        });
    }
    if seeds.is_empty() {
        let playable = (0..).filter(|seed| choice::can_be_played(&World::draw(*seed)));
        seeds = playable.take(WORLDS).collect();
    }
    let cases: Vec<_> = seeds.iter().map(ToString::to_string).collect();
    let results = lab::side_by_side(&cases, AT_ONCE);

    println!("| seed | changes of pools | samples that differ | lost | in the simulation |");
    println!("|---|---|---|---|---|");
    let (mut differing, mut samples, mut certain) = (Vec::new(), 0, 0);
    for (seed, result) in seeds.iter().zip(results) {
        let Ok(replay) = serde_json::from_value::<Replay>(result) else {
            println!("| {seed} | the replay failed | | | |");
            differing.push(seed);
            continue;
        };
        let world = World::draw(*seed);
        let (simulated, all) = (Simulated::run(&world), &replay.samples);
        let changes = all.windows(2).filter(|two| two[0].pools != two[1].pools);
        let odd: Vec<_> = all.iter().filter(|one| !simulated.allows(one)).collect();
        samples += all.len();
        certain += all.iter().filter(|one| simulated.is_certain(one)).count();
        let (least, most) = simulated.losses();
        println!(
            "| {seed} | {} | {} of {} | {} of {} | {least} to {most} |",
            changes.count(),
            odd.len(),
            all.len(),
            replay.lost,
            replay.sent
        );
        if !odd.is_empty() || !simulated.allows_loss(replay.lost) {
            differing.push(seed);
            explain(&world, &replay, odd.first().copied(), &simulated);
        }
    }
    println!("In {certain} of {samples} samples the simulation allows only one pool per balancer.");
    let (targets, count) = (lab::Targets::default(), seeds.len());
    let target = format!("all {count} worlds agree (these do not: {differing:?})");
    targets.judge(&target, differing.is_empty());
    targets.conclude();
}

fn explain(world: &World, replay: &Replay, odd: Option<&Sample>, simulated: &Simulated) {
    eprintln!("{world}\nthe first sample that differs: {odd:?}\nthe replay's changes:");
    for run in (replay.samples).chunk_by(|one, next| one.pools == next.pools) {
        eprintln!("  {:?}", run[0]);
    }
    eprintln!("one simulated run:\n{}", simulated.timeline());
}
