//! Waiting for conditions instead of for time.

use std::fmt::Display;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The limit for anything whose speed is not under test. Long, since the machine may be busy.
pub const WAIT_LIMIT: Duration = Duration::from_mins(1);

/// A costly probe rests for longer, so that waiting does not slow down what is waited for.
fn rest_after(probed: Instant) {
    let (least, most) = (Duration::from_millis(20), Duration::from_millis(200));
    sleep((2 * probed.elapsed()).clamp(least, most));
}

/// Polls until `probe` gives a value. The last attempt begins after the deadline, so that a stall
/// of the test itself is not blamed on what it waits for.
#[track_caller]
pub fn wait_for<T>(
    what: impl Display,
    timeout: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> T {
    let deadline = Instant::now() + timeout;
    loop {
        let began = Instant::now();
        if let Some(value) = probe() {
            return value;
        }
        assert!(began < deadline, "waited {timeout:?} in vain for {what}");
        rest_after(began);
    }
}

/// Polls until `holds` is true, for at most [`WAIT_LIMIT`].
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, WAIT_LIMIT, || holds().then_some(()));
}

/// Fails as soon as `holds` is false, looking from now until `duration` has passed.
#[track_caller]
pub fn stays(what: &str, duration: Duration, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let (began, elapsed) = (Instant::now(), start.elapsed());
        assert!(holds(), "no longer true after {elapsed:.1?}: {what}");
        if elapsed >= duration {
            return;
        }
        rest_after(began);
    }
}
