//! Labs take turns to start. A starting apiserver keeps a core busy for seconds, and too many at
//! once would make the running tests miss their deadlines.

use std::fs::File;
use std::thread::available_parallelism;
use std::time::Duration;

use super::folders::in_build;
use super::isolation::off_the_clock;
use super::wait_for;

/// Waits for a turn, which lasts until the file is dropped. File locks reach across the tests'
/// processes, and the kernel frees those of a test that dies.
pub fn take() -> File {
    let turns = available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    off_the_clock(|| {
        wait_for("a turn to start a lab", Duration::from_mins(20), || {
            (0..turns)
                .map(|turn| File::create(in_build(&format!("lab-turn-{turn}"))).unwrap())
                .find(|file| file.try_lock().is_ok())
        })
    })
}
