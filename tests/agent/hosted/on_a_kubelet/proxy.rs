//! A real kube-proxy that hears everything late.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::hosted::kubectl::Kubectl;
use crate::lab::{self, API_PORT, BALANCER_V4, Host, Kubeadm, Process};

pub struct Proxy {
    lag: Arc<Mutex<Duration>>,
    host: Host,
    process: Process,
}

impl Proxy {
    /// It reaches the apiserver through a relay, which has no lag at first.
    pub fn start(node: &Kubeadm, kubectl: &Kubectl) -> Self {
        let (lag, apiserver) = (Arc::default(), node.host.v4);
        let (relay, shared) = (
            TcpListener::bind((BALANCER_V4, API_PORT)).unwrap(),
            Arc::clone(&lag),
        );
        thread::spawn(move || {
            for client in relay.incoming().flatten() {
                // If it fails, kube-proxy tries again.
                let _ = TcpStream::connect((apiserver, API_PORT))
                    .and_then(|server| forward(client, server, Arc::clone(&shared)));
            }
        });

        let folder = lab::scratch("kube-proxy");
        let direct = fs::read_to_string(&kubectl.kubeconfig).unwrap();
        let relay = format!("//{BALANCER_V4}:{API_PORT}\n    tls-server-name: kubernetes");
        let relayed = direct.replace(&format!("//{apiserver}:{API_PORT}"), &relay);
        fs::write(folder.join("kubeconfig"), relayed).unwrap();
        Self {
            lag,
            host: node.host.clone(),
            process: lab::kube_proxy(
                &node.host,
                Kubeadm::NAME,
                ("iptables", "30s"),
                &folder.join("kubeconfig"),
            ),
        }
    }

    pub fn set_lag(&self, lag: Duration) {
        *self.lag.lock().unwrap() = lag;
    }

    /// Whether its rules lead to this Pod.
    pub fn sends_to(&self, ip: &str) -> bool {
        self.process.assert_running();
        let rules = self.host.run("iptables-save", &["-t", "nat"]);
        // A poll every moment would starve the apiservers.
        thread::sleep(Duration::from_millis(200));
        rules.contains(&format!("--to-destination {ip}:"))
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
