//! Keeps more connections open than one process may have descriptors.

use std::os::fd::OwnedFd;

use rustix::io::{FdFlags, fcntl_setfd};

use super::{Process, program};

/// Calls `open` that often. What it returns stays open until the result is dropped.
pub fn hoard(times: usize, mut open: impl FnMut(usize) -> Vec<OwnedFd>) -> Vec<Process> {
    let numbers: Vec<_> = (0..times).collect();
    let keep = |batch: &[usize]| {
        let sockets: Vec<_> = batch.iter().flat_map(|number| open(*number)).collect();
        for socket in &sockets {
            fcntl_setfd(socket, FdFlags::empty()).unwrap();
        }
        let mut sleep = program("sleep");
        Process::spawn("hoard", sleep.arg("3600"))
    };
    numbers.chunks(400).map(keep).collect()
}
