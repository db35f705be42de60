//! Threads that are used again, since starting one for each connection costs more than serving it.

use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};
use std::thread;

/// Does `work` on each job as soon as it comes, so one that hangs delays no other. Returns when
/// all are done.
pub fn at_once<T: Send>(jobs: impl Iterator<Item = T>, work: impl Fn(T) + Sync) {
    let (idle, work) = (&Mutex::new(Vec::new()), &work);
    thread::scope(|scope| {
        let mut workers: Vec<Sender<T>> = Vec::new();
        for job in jobs {
            let rested = idle.lock().unwrap().pop();
            let index = rested.unwrap_or_else(|| {
                let ((sender, own_jobs), index) = (channel(), workers.len());
                workers.push(sender);
                scope.spawn(move || {
                    for job in own_jobs {
                        work(job);
                        idle.lock().unwrap().push(index);
                    }
                });
                index
            });
            workers[index].send(job).unwrap();
        }
    });
}
