//! nginx on a worker's loopback, as Kubespray sets it up: a fixed list, and no check.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use super::{API_PORT, Host, Process, scratch, wait_until};

pub fn node_proxy(host: &Host, members: &[SocketAddr]) -> Process {
    stream_proxy(host, (Ipv4Addr::LOCALHOST, API_PORT).into(), members)
}

/// The same at any address.
pub fn stream_proxy(host: &Host, listen: SocketAddr, members: &[SocketAddr]) -> Process {
    let dir = scratch("nginx");
    let servers: Vec<_> = members.iter().map(|one| format!("server {one};")).collect();
    let (module, servers) = (
        std::env::var("DRAINWARD_TEST_NGINX_STREAM"),
        servers.concat(),
    );
    let module = module.expect("scripts/test installs nginx's stream module");
    let config = format!(
        "load_module {module};
         daemon off; master_process off; user root; pid pid; events {{}}
         stream {{
           upstream api {{ least_conn; {servers} }}
           server {{ listen {listen}; proxy_pass api;
                     proxy_timeout 10m; proxy_connect_timeout 1s; }}
         }}"
    );
    fs::write(dir.join("nginx.conf"), config).unwrap();
    let mut command = host.command("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]);
    let nginx = Process::spawn("nginx", command.arg(dir));
    wait_until("nginx to listen", || {
        nginx.assert_running();
        host.connect(listen).is_ok()
    });
    nginx
}
