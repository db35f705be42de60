//! A TCP relay that passes a server's words on late.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// It runs until the lab ends.
pub struct Relay(Arc<Mutex<Duration>>);

impl Relay {
    /// It has no lag at first.
    pub fn start(listen: SocketAddr, server: SocketAddr) -> Self {
        let (listener, lag) = (TcpListener::bind(listen).unwrap(), Arc::default());
        let relay = Self(Arc::clone(&lag));
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // If it fails, the client tries again.
                let _ = TcpStream::connect(server)
                    .and_then(|server| forward(client, server, Arc::clone(&lag)));
            }
        });
        relay
    }

    pub fn set_lag(&self, lag: Duration) {
        *self.0.lock().unwrap() = lag;
    }
}

/// Delays what the server says, without slowing it.
fn forward(client: TcpStream, mut server: TcpStream, lag: Arc<Mutex<Duration>>) -> io::Result<()> {
    let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        let _ = io::copy(&mut from_client, &mut to_server);
        to_server.shutdown(Shutdown::Both)
    });
    let (queue, queued) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = server.read(&mut buffer) {
            let due = Instant::now() + *lag.lock().unwrap();
            let _ = queue.send((due, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in queued {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            (&client).write_all(&bytes)?;
        }
        client.shutdown(Shutdown::Both)
    });
    Ok(())
}
