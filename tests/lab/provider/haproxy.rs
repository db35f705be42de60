//! HAProxy, which gets a new configuration and a reload for each change.

use std::net::SocketAddr;
use std::sync::Mutex;

use super::LoadBalancer;
use crate::{API_PORT, Balancer, BalancerBuilder, Host, Monitor, Timing, VIP, program, run};

pub struct Haproxy {
    balancer: Balancer,
    servers: Mutex<Vec<(String, SocketAddr)>>,
    timing: Timing,
}

impl Haproxy {
    pub fn start(timing: Timing) -> Self {
        run(program("ip").args(["address", "add", &format!("{VIP}/24"), "dev", "lab0"]));
        Self {
            balancer: Balancer::from_config(&config(&[], timing)),
            servers: Mutex::default(),
            timing,
        }
    }
}

fn config(servers: &[(String, SocketAddr)], timing: Timing) -> String {
    let builder = BalancerBuilder::with_servers(servers.to_vec(), Monitor::Tcp);
    builder.timing(timing).config()
}

impl LoadBalancer for Haproxy {
    fn add(&self, name: &str, host: &Host) {
        let server = (name.to_owned(), (host.v4, API_PORT).into());
        self.servers.lock().unwrap().push(server);
        self.reload();
    }

    fn remove(&self, name: &str) {
        (self.servers.lock().unwrap()).retain(|(server, _)| server != name);
        self.reload();
    }

    fn pool(&self) -> Vec<String> {
        self.balancer.pool()
    }

    fn reload(&self) {
        let servers = self.servers.lock().unwrap();
        self.balancer.reload_with(&config(&servers, self.timing));
    }
}
