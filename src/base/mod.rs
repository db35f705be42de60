//! What the other modules build on: files, text, certificates, and the kernel's view of sockets and
//! of the apiserver's process.

pub mod dns;
pub mod ecdsa;
pub mod file;
pub mod kernel;
pub mod pem;
pub mod runtime;
pub mod terminal;
pub mod text;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

/// Every value behind a mutex here is valid at all times, so poison means nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The kernel's name for this boot, which is also what a kubelet reports.
pub fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}
