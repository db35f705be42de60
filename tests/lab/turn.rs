//! Limits how much runs at once, so that running tests keep their deadlines.
//!
//! A turn lasts until its file is dropped. File locks reach across the tests' processes, and the
//! kernel frees those of a test that dies.

use std::fs::File;
use std::thread::available_parallelism;
use std::time::Duration;

use super::folders::in_build;
use super::isolation::off_the_clock;
use super::wait_for;

/// Waits for a turn to start a program that keeps a core busy for seconds, such as an apiserver.
pub fn to_start() -> File {
    off_the_clock(|| take("start", cores()))
}

/// Waits for a turn to run an ordinary test. These mostly wait, so there are more turns than cores.
pub fn to_test() -> File {
    take("test", cores() + 1)
}

/// Waits for the one turn to run a test of [`super::isolated_ahead`].
pub fn to_test_ahead() -> File {
    take("test-ahead", 1)
}

fn cores() -> usize {
    available_parallelism().map_or(1, usize::from)
}

fn take(kind: &str, turns: usize) -> File {
    let open = |name: &str| File::create(in_build(&format!("lab-{kind}-{name}.lock"))).unwrap();
    // Only the head of the queue polls, so that a late arrival does not overtake the others.
    let queue = open("queue");
    queue.lock().unwrap();
    wait_for("a turn", Duration::from_mins(20), || {
        (0..turns)
            .map(|turn| open(&turn.to_string()))
            .find(|file| file.try_lock().is_ok())
    })
}
