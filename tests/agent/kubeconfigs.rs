//! The commands that run where kubectl does take the kubeconfigs that it takes.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use serde_json::{Value, json};

use crate::lab::{self, API_PORT, Cli, Lab, drainward, program, scratch};
use crate::support::assert_has;

/// An address that only the proxy can reach, since it leads every tunnel to the lab's apiserver.
const BEHIND: &str = "203.0.113.9:6443";

/// Reads the request for a tunnel, in HTTP or SOCKS 5, and grants it.
fn grant(client: &mut TcpStream) -> io::Result<()> {
    let take = |count: usize| {
        let mut bytes = vec![0; count];
        (&*client).read_exact(&mut bytes).map(|()| bytes)
    };
    let mut head = take(2)?;
    if head[0] != 5 {
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(take(1)?);
        }
        return (&*client).write_all(b"HTTP/1.1 200 OK\r\n\r\n");
    }
    take(head[1].into())?;
    (&*client).write_all(&[5, 0])?;
    // The command, with an IPv4 address and a port.
    take(10)?;
    (&*client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
}

/// Its address, and its count of tunnels.
fn proxy(apiserver: SocketAddr) -> (SocketAddr, Arc<AtomicU32>) {
    let (listener, count) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::new(AtomicU32::new(0)),
    );
    let found = (listener.local_addr().unwrap(), count.clone());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            grant(&mut client).unwrap();
            count.fetch_add(1, Relaxed);
            let server = TcpStream::connect(apiserver).unwrap();
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut from, mut to) in [(client, server), back] {
                thread::spawn(move || {
                    let _ = io::copy(&mut from, &mut to);
                    to.shutdown(std::net::Shutdown::Write)
                });
            }
        }
    });
    found
}

#[test]
fn each_command_works_through_a_proxy_with_an_exec_plugin_and_with_no_scheme() {
    lab::isolated(|| {
        let lab = Lab::start();
        let address = lab.members[0].address(API_PORT);
        let (proxy, tunnels) = proxy(address);
        let usual = fs::read_to_string(lab.admin_kubeconfig(address)).unwrap();
        let usual: Value = serde_saphyr::from_str(&usual).unwrap();
        let binding = json!({
            "metadata": {"name": "plugin"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "name": "plugin", "namespace": "default"}],
        });
        (lab.api).create(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            &binding,
        );
        let version = "client.authentication.k8s.io/v1beta1";
        let token = lab.api.service_account_token("default", "plugin");
        let answer =
            json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
        let plugin = json!({"exec": {"apiVersion": version, "command": "echo", "args": [answer.to_string()]}});

        let far = format!("https://{BEHIND}");
        for (cluster, user, variables, is_proxied) in [
            (json!({"server": address}), None, vec![], false),
            (json!({}), Some(plugin), vec![], false),
            (
                json!({"server": far, "proxy-url": format!("http://{proxy}")}),
                None,
                vec![("NO_PROXY", "*".into())],
                true,
            ),
            (
                json!({"server": far, "proxy-url": format!("socks5://{proxy}")}),
                None,
                vec![],
                true,
            ),
            (
                json!({"server": far}),
                None,
                vec![("HTTPS_PROXY", proxy.to_string())],
                true,
            ),
            (
                json!({}),
                None,
                vec![
                    ("HTTPS_PROXY", proxy.to_string()),
                    ("NO_PROXY", "192.0.2.0/24".into()),
                ],
                false,
            ),
        ] {
            let mut config = usual.clone();
            let fields = config["clusters"][0]["cluster"].as_object_mut().unwrap();
            fields.insert("tls-server-name".into(), "kubernetes".into());
            fields.extend(cluster.as_object().unwrap().clone());
            if let Some(user) = user {
                config["users"][0]["user"] = user;
            }
            let file = scratch("kubeconfig").join("config");
            fs::write(&file, config.to_string()).unwrap();
            for (mut command, line, words) in [
                (program("kubectl"), "get --raw /api/v1/nodes", "cp1"),
                (drainward(), "cluster --timeout=1ms", "no agent runs"),
                (
                    drainward(),
                    "wait-rollout deploy/absent --timeout=20s",
                    "not found",
                ),
                (
                    drainward(),
                    "measure --duration=300ms --clients=1 --json",
                    "new_connections",
                ),
            ] {
                // kubectl would speak plain HTTP to it, which no apiserver takes.
                if cluster["server"] == json!(address) && line.starts_with("get") {
                    continue;
                }
                let before = tunnels.load(Relaxed);
                command
                    .args(line.split(' '))
                    .env("KUBECONFIG", &file)
                    .envs(variables.clone());
                let outcome = Cli::spawn(&mut command).wait();
                println!("{line}, with {cluster} and {variables:?}");
                assert_has(&(outcome.stdout + &outcome.stderr), &[words]);
                assert_eq!(tunnels.load(Relaxed) > before, is_proxied);
            }
        }
    });
}
