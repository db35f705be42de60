//! One etcd member. The lab's programs reach it in plain HTTP.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::Value;

use super::{Ca, Host, Process, http, scratch, wait_until};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;

/// Signals and the log are those of its [`Process`].
pub struct Etcd {
    pub host: Host,
    /// Its data, for a test that saves and restores it.
    pub data: PathBuf,
    name: String,
    cluster: String,
    process: Process,
    /// More flags, for its next start.
    flags: Mutex<Vec<String>>,
}

impl Etcd {
    /// One of the cluster of `hosts`, not yet started.
    pub(super) fn new(name: &str, host: &Host, hosts: &[(&str, &Host)]) -> Self {
        let peers: Vec<_> = hosts
            .iter()
            .map(|(name, host)| format!("{name}=http://{}:{PEER_PORT}", host.v4))
            .collect();
        Self {
            host: host.clone(),
            data: scratch("data").join("etcd"),
            name: name.to_owned(),
            cluster: peers.join(","),
            process: Process::new(&format!("{name}-etcd")),
            flags: Mutex::default(),
        }
    }

    /// Starts the members of a new cluster.
    pub(super) fn start_cluster(hosts: &[(&str, &Host)]) -> Vec<Self> {
        let members = hosts
            .iter()
            .map(|(name, host)| Self::new(name, host, hosts));
        members.inspect(Self::spawn).collect()
    }

    /// From its next start, it also serves on loopback as kubeadm's does: its metrics, and clients
    /// with a certificate of `ca`. Writes the client's files where kubeadm does.
    pub fn serve_as_kubeadms(&self, ca: &Ca) {
        let (shared, own) = (Path::new("/etc/kubernetes/pki/etcd"), scratch("etcd-pki"));
        std::fs::create_dir_all(shared).unwrap();
        std::fs::write(shared.join("ca.crt"), &ca.cert).unwrap();
        (ca.client("kube-etcd-healthcheck-client", "")).write(shared, "healthcheck-client");
        (ca.server_and_client(&self.name, &["localhost", "127.0.0.1"])).write(&own, "server");
        *self.flags.lock().unwrap() = vec![
            "--listen-metrics-urls=http://127.0.0.1:2381".into(),
            format!(
                "--listen-client-urls={},https://127.0.0.1:{CLIENT_PORT}",
                self.url()
            ),
            "--client-cert-auth".into(),
            format!("--trusted-ca-file={}/ca.crt", shared.display()),
            format!("--cert-file={}/server.crt", own.display()),
            format!("--key-file={}/server.key", own.display()),
        ];
    }

    pub fn url(&self) -> String {
        format!("http://{}:{CLIENT_PORT}", self.host.v4)
    }

    /// Starts it again on the data that it had, and waits until it has a quorum.
    pub fn start(&self) {
        self.spawn();
        self.wait_healthy();
    }

    /// Starts it and returns at once, for when a quorum needs others too.
    pub fn spawn(&self) {
        self.spawn_as("new");
    }

    /// Comes back with no data, as a new member of the cluster of `other`.
    pub fn join(&self, other: &Self) {
        if self.data.exists() {
            std::fs::remove_dir_all(&self.data).unwrap();
        }
        let peer = format!("--peer-urls=http://{}:{PEER_PORT}", self.host.v4);
        other.reconfigure(&["member", "add", &self.name, &peer]);
        self.spawn_as("existing");
        self.wait_healthy();
    }

    /// Changes the membership, which etcd refuses until all members have been in touch for 5 s.
    pub fn reconfigure(&self, args: &[&str]) {
        wait_until(&format!("etcd to accept {args:?}"), || {
            let mut command = self.host.command("etcdctl");
            let accepted = command
                .arg(format!("--endpoints={}", self.url()))
                .args(args)
                .output();
            accepted.unwrap().status.success() || {
                std::thread::sleep(std::time::Duration::from_millis(300));
                false
            }
        });
    }

    fn spawn_as(&self, state: &str) {
        let (client, peer) = (self.url(), format!("http://{}:{PEER_PORT}", self.host.v4));
        let mut command = self.host.command("etcd");
        command.arg("--data-dir").arg(&self.data).args([
            format!("--name={}", self.name),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster={}", self.cluster),
            format!("--initial-cluster-state={state}"),
        ]);
        self.process
            .start(command.args(&*self.flags.lock().unwrap()));
    }

    pub fn wait_healthy(&self) {
        wait_until(&format!("{} to be healthy", self.process), || {
            self.assert_running();
            let answer = http::get((self.host.v4, CLIENT_PORT), "/health");
            matches!(answer, Ok((200, _)))
        });
    }

    /// Runs etcdctl against this member.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> String {
        let endpoint = format!("--endpoints={}", self.url());
        let options = [endpoint.as_str(), "--command-timeout=30s"];
        self.host.run("etcdctl", &[&options, args].concat())
    }

    /// Its member id, as etcdctl's `member remove` and `move-leader` take it.
    pub fn id(&self) -> String {
        let id = self.status()["header"]["member_id"].as_u64().unwrap();
        format!("{id:x}")
    }

    pub fn is_leader(&self) -> bool {
        let status = self.status();
        status["leader"] == status["header"]["member_id"]
    }

    fn status(&self) -> Value {
        let statuses = self.ctl(&["endpoint", "status", "--write-out=json"]);
        serde_json::from_str::<Value>(&statuses).unwrap()[0]["Status"].take()
    }
}

impl Deref for Etcd {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
