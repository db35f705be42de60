//! Runs a command's tasks, all on one thread.

use std::io;

/// Enough to look up a few names.
const BLOCKING_THREADS: usize = 4;

pub fn run<T>(main: impl Future<Output = T>) -> io::Result<T> {
    run_with(BLOCKING_THREADS, main)
}

pub fn run_with<T>(blocking_threads: usize, main: impl Future<Output = T>) -> io::Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = (runtime.enable_all().max_blocking_threads(blocking_threads)).build()?;
    let outcome = runtime.block_on(main);
    // A lookup that hangs must not delay the exit.
    runtime.shutdown_background();
    Ok(outcome)
}
