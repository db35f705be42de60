//! A TCP monitor of 2 s x 3 with no fallback, which can be pointed at the side port.

use std::fmt::Write;
use std::sync::Mutex;

use crate::lab::{Balancer, Host, LoadBalancer, VIP, program, run};

pub struct Haproxy {
    pub balancer: Balancer,
    servers: Mutex<String>,
}

impl Haproxy {
    const CONFIG: &str = "defaults
  mode tcp
  load-server-state-from-file global
  retries 3
  option redispatch
  timeout connect 5s
  timeout client 1h
  timeout server 1h
frontend front
  bind :6443
  default_backend api
backend api
  balance roundrobin
  timeout check 1s
  default-server check inter 2s fall 3 rise 2
";

    pub fn start() -> Self {
        run(program("ip").args(["address", "add", &format!("{VIP}/24"), "dev", "lab0"]));
        Self {
            balancer: Balancer::from_config(Self::CONFIG),
            servers: Mutex::default(),
        }
    }

    pub fn check_the_side_port(&self) {
        let monitor = "  option httpchk GET /readyz\n  default-server port 6440\n";
        self.servers.lock().unwrap().insert_str(0, monitor);
        // A saved state would bring the old port back.
        let config = Self::CONFIG.replace("from-file global", "from-file none");
        (self.balancer).reload_with(&(config + &self.servers.lock().unwrap()));
    }
}

impl LoadBalancer for Haproxy {
    fn add(&self, name: &str, host: &Host) {
        writeln!(
            self.servers.lock().unwrap(),
            "  server {name} {}:6443",
            host.v4
        )
        .unwrap();
        self.reload();
    }

    fn remove(&self, name: &str) {
        self.balancer.command(&format!("disable server api/{name}"));
    }

    fn pool(&self) -> Vec<String> {
        self.balancer.pool()
    }

    fn reload(&self) {
        let servers = self.servers.lock().unwrap();
        (self.balancer).reload_with(&format!("{}{servers}", Self::CONFIG));
    }
}
