//! A control-plane node that kubeadm sets up, with a real kubelet and containerd.
//!
//! ```ignore
//! lab::isolated_as_root(|| {
//!     let node = Kubeadm::prepare();
//!     node.init("");
//!     // The image `localhost/drainward:VERSION` and those of the control plane are there already.
//!     node.runtime.pack("lab.local/sleep:1", "sleep");
//!     node.apply(POD);
//!     node.kubectl(&["wait", "pod/mine", "--for=condition=Ready"]);
//! });
//! ```
//!
//! Pods get addresses from [`POD_RANGE`], which every host can reach. No kube-proxy and no DNS
//! run, and the Node has kubeadm's control-plane taint. The test shares the node's file system.

mod files;
mod image;
mod node;
mod runtime;
mod second;
mod standalone;
mod system;

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{
    API_PORT, Api, Cli, Etcd, Host, Identity, Process, WAIT_LIMIT, feed, pki, program, run,
    scratch, turn, wait_for, wait_until,
};
use files::Files;
pub use image::Image;
pub use node::Node;
use runtime::Runtime;
pub use second::SecondMember;
pub use standalone::Standalone;
use system::System;

pub const POD_RANGE: &str = "198.51.100.0/24";
pub const SERVICE_RANGE: &str = "203.0.113.0/24";
pub const ADMIN: &str = "/etc/kubernetes/admin.conf";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// What a kubelet needs to run without cgroups of its own, and on a disk that may be nearly full.
pub const KUBELET_SETTINGS: &str = "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
resolvConf: ''
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%}
";

pub struct Kubeadm {
    pub host: Host,
    /// As in the tags of `lab.local/kube-apiserver` and the other images of the control plane.
    pub version: String,
    pub kubelet: Process,
    pub runtime: Runtime,
    /// The packaged etcd is older than the flags of kubeadm's manifest, so it is an external one.
    pub etcd: Etcd,
    pub files: Files,
}

impl Kubeadm {
    pub const NAME: &str = "cp1";

    /// A machine with a container runtime and images, on which `kubeadm init` has yet to run.
    pub fn prepare() -> Self {
        let _turn = turn::to_start();
        let host = Host::add(11);
        let system = System::shared(&host);
        let files = Files::shield(&system);
        rustix::system::sethostname(Self::NAME.as_bytes()).unwrap();
        run(program("ip").args(["route", "add", POD_RANGE, "via", &host.v4.to_string()]));
        let etcd = Etcd::start_cluster(&[("shared", &Host::add(200))]).remove(0);
        let version = run(program("kubeadm").args(["version", "-o", "short"]));
        let (version, runtime) = (
            version.trim().to_owned(),
            Runtime::start(Self::NAME, &system),
        );
        for name in [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
        ] {
            runtime.pack(&format!("lab.local/{name}:{version}"), name);
        }
        runtime.import(&Self::image());
        etcd.wait_healthy();
        Self {
            host,
            version,
            kubelet: Process::new("kubelet"),
            runtime,
            etcd,
            files,
        }
    }

    /// The archive that `scripts/image` built.
    pub fn image() -> PathBuf {
        let image = std::env::var_os("DRAINWARD_TEST_IMAGE");
        image.expect("scripts/test builds the image").into()
    }

    /// The program in that archive.
    pub fn static_binary() -> PathBuf {
        Self::image().with_extension("").with_extension("")
    }

    /// Runs `kubeadm init` with more lines for its `InitConfiguration`, and waits for a ready Node.
    pub fn init(&self, more: &str) {
        self.init_at(self.host.v4, more);
    }

    /// [`Self::init`], with this address as the control plane's endpoint.
    pub fn init_at(&self, endpoint: Ipv4Addr, more: &str) {
        let turn = turn::to_start();
        let config = scratch("kubeadm").join("kubeadm.yaml");
        fs::write(&config, self.config(endpoint, more)).unwrap();
        let mut command = self.host.command("kubeadm");
        let init = Cli::spawn(command.args(["init", "--config"]).arg(config));
        // In systemd's place: kubeadm writes the kubelet's files, and expects it to be started.
        wait_until("kubeadm to start the kubelet", || {
            init.assert_running();
            Path::new(KUBELET_CONFIG).exists() && init.stdout().contains("[wait-control-plane]")
        });
        self.start_kubelet();
        wait_for("kubeadm to finish", 4 * WAIT_LIMIT, || {
            let crashed = self.kubelet.log().contains("CrashLoopBackOff");
            assert!(!crashed, "a container does not stay up");
            (!init.is_running()).then_some(())
        });
        init.wait().ok();
        drop(turn);
        let ready = ["wait", "node/cp1", "--for=condition=Ready", "--timeout=2m"];
        self.kubectl(&ready);
    }

    fn start_kubelet(&self) {
        let mut kubelet = self.host.command("kubelet");
        kubelet.args(["--config", KUBELET_CONFIG, "--oom-score-adj=0"]);
        kubelet.arg("--kubeconfig=/etc/kubernetes/kubelet.conf");
        kubelet.arg(format!("--node-ip={}", self.host.v4));
        self.kubelet.start(&mut kubelet);
    }

    pub fn restart_kubelet(&self) {
        self.kubelet.kill();
        self.start_kubelet();
    }

    fn config(&self, endpoint: Ipv4Addr, more: &str) -> String {
        let (address, version, etcd) = (self.host.v4, &self.version, self.etcd.url());
        format!(
            "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {{advertiseAddress: {address}}}
skipPhases: [preflight, addon]
{more}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: {version}
imageRepository: lab.local
controlPlaneEndpoint: {endpoint}:{API_PORT}
networking: {{serviceSubnet: {SERVICE_RANGE}}}
etcd: {{external: {{endpoints: ['{etcd}']}}}}
# With no election they outlive a restart of the only apiserver.
controllerManager: {{extraArgs: [{{name: leader-elect, value: 'false'}}]}}
scheduler: {{extraArgs: [{{name: leader-elect, value: 'false'}}]}}
---
{KUBELET_SETTINGS}nodeStatusUpdateFrequency: 2s
"
        )
    }

    /// A command on the node, with the administrator's kubeconfig in its environment.
    pub fn command(&self, name: impl AsRef<Path>) -> Command {
        let mut command = self.host.command(name);
        command.env("KUBECONFIG", ADMIN).env("HOME", "/run/home");
        command
    }

    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        run(self.command("kubectl").args(args))
    }

    #[track_caller]
    pub fn apply(&self, yaml: &str) {
        feed(self.command("kubectl").args(["apply", "-f", "-"]), yaml);
    }

    /// An administrator's client, which talks to the node's apiserver from the node.
    pub fn api(&self) -> Api {
        let field = |path: &str| {
            let template = format!("--output=go-template={{{{{path} | base64decode}}}}");
            self.kubectl(&["config", "view", "--raw", &template])
        };
        let admin = Identity {
            cert: field(r#"index (index .users 0).user "client-certificate-data""#),
            key: field(r#"index (index .users 0).user "client-key-data""#),
        };
        let ca = fs::read_to_string("/etc/kubernetes/pki/ca.crt").unwrap();
        let server = (self.host.v4, API_PORT).into();
        Api::new(&self.host, &[server], pki::tls(&ca, Some(&admin)))
    }
}

impl Drop for Kubeadm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let tails = "tail -n 12 /var/log/pods/*/*/*.log | cut -c 1-300";
            eprintln!("{}", run(program("sh").args(["-c", tails])));
        }
    }
}
