//! Judges the decision on drawn worlds, and fails if any shows a fault.
//!
//! ```text
//! cargo bench -p drainward-simulation --profile dev --bench worlds -- [NAME=VALUE]...
//!
//! count=100000 first=0   the seeds
//! seeds=7,12             these seeds instead
//! shrink=100             how many of the failures to shrink and group
//! fault=LostMore         only faults of this kind
//! with=Neighbour,gate    only worlds, drawn or shrunk, whose JSON has these words, but for `!word`
//! seed=7                 shrink that world if it fails, and print the timeline
//! world='{...}'          print the timeline of this world, as it is
//! ```

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use drainward_simulation::{Fault, FaultKind, Trial, World};

fn argument<T: FromStr>(name: &str) -> Option<T> {
    let value =
        std::env::args().find_map(|one| Some(one.strip_prefix(&format!("{name}="))?.to_owned()))?;
    Some((value.parse().ok()).unwrap_or_else(|| panic!("{name} cannot be {value}")))
}

fn is_wanted(world: &World) -> bool {
    argument::<String>("with").is_none_or(|words| {
        let text = world.to_string();
        words
            .split(',')
            .all(|word| text.contains(word.trim_start_matches('!')) != word.starts_with('!'))
    })
}

/// Does the work on every core, and keeps the order.
fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let done = indexes.map_while(|index| Some((index, work(items.get(index)?))));
        done.collect::<Vec<_>>()
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut done: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(worker)).collect();
        let results = threads.into_iter().map(|one| one.join().expect("no panic"));
        results.flatten().collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

/// The first fault, of those that were asked for.
fn fault_of(trial: &Trial, wanted: Option<&str>) -> Option<FaultKind> {
    let mut kinds = trial.faults().iter().map(|fault| fault.kind);
    kinds.find(|kind| wanted.is_none_or(|name| format!("{kind:?}") == name))
}

fn main() -> ExitCode {
    let wanted = argument::<String>("fault");
    let shrunk = argument("seed").map(|seed| {
        let world = World::draw(seed);
        println!("drawn: {world}");
        let fault = fault_of(&Trial::run(&world), wanted.as_deref());
        fault.map_or_else(|| world.clone(), |kind| world.shrink(kind, is_wanted))
    });
    let has_failed = if let Some(world) = argument("world").or(shrunk) {
        let trial = Trial::trace(&world);
        print!("{trial}");
        !trial.faults().is_empty()
    } else {
        survey(wanted.as_deref())
    };
    ExitCode::from(u8::from(has_failed))
}

/// Says whether any world failed.
fn survey(wanted: Option<&str>) -> bool {
    let (first, count): (u64, u64) = (
        argument("first").unwrap_or(0),
        argument("count").unwrap_or(100_000),
    );
    let mut seeds: Vec<u64> = match argument::<String>("seeds") {
        Some(list) => (list.split(',').map(|one| one.parse().expect("a seed"))).collect(),
        None => (first..first + count).collect(),
    };
    seeds.retain(|seed| is_wanted(&World::draw(*seed)));
    let started = Instant::now();
    let outcomes = map(&seeds, |seed| {
        let trial = Trial::run(&World::draw(*seed));
        let lost = [&trial.with, &trial.without].map(drainward_simulation::Cluster::expected_loss);
        (fault_of(&trial, wanted), trial.demands(), lost)
    });
    let failures = seeds.iter().zip(&outcomes);
    let failures: Vec<_> = (failures.filter_map(|(seed, one)| Some((*seed, one.0?)))).collect();
    let (mut stops, mut holds, mut with, mut without) = (0, 0, 0.0, 0.0);
    for (_, demands, lost) in &outcomes {
        (stops, holds) = (stops + demands.0, holds + demands.1);
        (with, without) = (with + lost[0], without + lost[1]);
    }
    let (worlds, failed, took) = (seeds.len(), failures.len(), started.elapsed());
    println!("{failed} of {worlds} worlds failed, in {took:.1?}");
    println!("{stops} stops had to lose nothing, and {holds} holds had to end or give a cause");
    println!("requests lost: {with:.0} with agents, {without:.0} without");

    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for (seed, kind) in &failures {
        by_kind.entry(*kind).or_default().push(*seed);
    }
    for (kind, seeds) in &by_kind {
        let (count, judgement) = (seeds.len(), kind.judgement());
        let seeds: Vec<_> = seeds.iter().take(100).map(u64::to_string).collect();
        println!("{count:7} {judgement}: {kind:?}, seeds={}", seeds.join(","));
    }
    print_groups(&by_kind);
    !failures.is_empty()
}

/// Shrinks equally many of each kind, so that a common fault does not hide a rare one.
fn print_groups(by_kind: &BTreeMap<FaultKind, Vec<u64>>) {
    let mut sample: Vec<_> = (by_kind.iter())
        .flat_map(|(kind, seeds)| {
            seeds
                .iter()
                .enumerate()
                .map(|(rank, seed)| (rank, *kind, *seed))
        })
        .collect();
    sample.sort_unstable();
    sample.truncate(argument("shrink").unwrap_or(100));
    let shrunk = map(&sample, |(_, kind, seed)| {
        World::draw(*seed).shrink(*kind, is_wanted)
    });
    let mut groups = BTreeMap::new();
    for ((_, kind, seed), world) in sample.iter().zip(&shrunk) {
        groups
            .entry((*kind, world.features()))
            .or_insert((0, seed, world))
            .0 += 1;
    }
    println!("\nof {} that were shrunk:", sample.len());
    for ((kind, _), (count, seed, world)) in groups {
        let trial = Trial::run(world);
        let mut faults = trial.faults().iter().filter(|fault| fault.kind == kind);
        let detail = faults.next().map_or("", |Fault { detail, .. }| detail);
        println!("{count:4} {kind:?} seed={seed} ({detail})\n       {world}");
    }
}
