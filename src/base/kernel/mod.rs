//! Linux interfaces: netlink, socket diagnostics and processes.

pub mod listeners;
pub mod netlink;
pub mod process;
pub mod route;
pub mod sockets;
pub mod tickle;

use std::io;

use tokio::sync::oneshot;

/// Runs a blocking call on a new thread. tokio's pool is not used, because hung DNS lookups can
/// occupy all of its threads, and a drain must not wait for DNS.
pub async fn ask<T: Send + 'static>(
    call: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (done, outcome) = oneshot::channel();
    let thread = std::thread::Builder::new().name("kernel".into());
    thread.spawn(move || drop(done.send(call())))?;
    outcome.await.map_err(io::Error::other)?
}
