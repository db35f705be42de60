//! One kube-apiserver, with kubeadm's authentication, authorization and admission.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::ClientConfig;

use super::http::{Answer, Connection};
use super::{API_PORT, Family, Host, Process, wait_for};

/// The first address of the Service range, which `kubernetes.default` gets.
pub(super) fn service_ip(family: Family) -> IpAddr {
    let v6 = Ipv6Addr::new(0xfd00, 0x96, 0, 0, 0, 0, 0, 1);
    family.pick(Ipv4Addr::new(10, 96, 0, 1), v6)
}

/// Signals and the log are those of its [`Process`].
pub struct Apiserver {
    /// Its certificates, named as in `/etc/kubernetes/pki`. It reloads `apiserver.crt`,
    /// `apiserver.key` and `ca.crt` when they change.
    pub pki: PathBuf,
    host: Host,
    flags: Vec<String>,
    admin: Mutex<Arc<ClientConfig>>,
    process: Process,
}

impl Apiserver {
    pub(super) fn new(
        name: &str,
        host: &Host,
        pki: &Path,
        flags: Vec<String>,
        admin: Arc<ClientConfig>,
    ) -> Self {
        Self {
            pki: pki.to_owned(),
            host: host.clone(),
            flags,
            admin: Mutex::new(admin),
            process: Process::new(&format!("{name}-apiserver")),
        }
    }

    /// Starts it and waits until it is ready.
    pub fn start(&self) {
        self.spawn(&[]);
        self.wait_ready();
    }

    /// Kills it, starts it with these extra flags, and waits until it is ready.
    pub fn restart(&self, flags: &[&str]) {
        self.kill();
        self.spawn(flags);
        self.wait_ready();
    }

    /// Starts it with these extra flags and returns at once.
    pub fn spawn(&self, flags: &[&str]) {
        let mut command = self.host.command("kube-apiserver");
        command.current_dir(&self.pki).args(&self.flags).args(flags);
        // Collecting garbage less often makes it cheaper to start, for more memory.
        let growth = std::env::var("GOGC").unwrap_or("400".into());
        self.process.start(command.env("GOGC", growth));
    }

    /// Its answer to /readyz, asked on its own host, or nothing if it gives none.
    pub fn readyz(&self) -> Option<Answer> {
        let tcp = self.host.connect((Ipv4Addr::LOCALHOST, API_PORT)).ok()?;
        let connection = Connection::tls(tcp, self.admin(), "kubernetes");
        connection.ok()?.get("/readyz").ok()
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.readyz(), Some((200, _)))
    }

    pub fn wait_ready(&self) {
        let what = format!("{} to be ready", self.process);
        wait_for(&what, Duration::from_mins(2), || {
            self.assert_running();
            let ready = self.is_ready();
            if !ready {
                // Each refusal costs a handshake and a page of log.
                std::thread::sleep(Duration::from_millis(80));
            }
            ready.then_some(())
        });
    }

    /// The TLS settings with which the lab reaches it as an administrator.
    pub fn admin(&self) -> Arc<ClientConfig> {
        self.admin.lock().unwrap().clone()
    }

    pub(super) fn set_admin(&self, admin: Arc<ClientConfig>) {
        *self.admin.lock().unwrap() = admin;
    }
}

impl Deref for Apiserver {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Paths are relative to the folder of certificates.
pub const ACCESS_FLAGS: [&str; 7] = [
    "--authorization-mode=Node,RBAC",
    "--client-ca-file=ca.crt",
    "--tls-cert-file=apiserver.crt",
    "--tls-private-key-file=apiserver.key",
    "--service-account-issuer=https://kubernetes.default.svc.cluster.local",
    "--service-account-key-file=sa.pub",
    "--service-account-signing-key-file=sa.key",
];

/// The flags of every member's apiserver.
pub(super) fn flags(host: &Host, family: Family, etcd: &str) -> Vec<String> {
    let fixed = [
        "--allow-privileged",
        "--enable-admission-plugins=NodeRestriction",
        "--token-auth-file=tokens.csv",
        "--profiling=false",
    ];
    let services = match family {
        Family::V4 => "10.96.0.0/16",
        Family::V6 => "fd00:96::/112",
    };
    let mut flags = ACCESS_FLAGS.map(String::from).to_vec();
    flags.extend(fixed.map(String::from));
    flags.extend([
        format!("--advertise-address={}", host.ip(family)),
        format!("--service-cluster-ip-range={services}"),
        format!("--etcd-servers={etcd}"),
    ]);
    flags
}
