//! A thread in the place of a member's kubelet.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::{Member, Process};

/// Starts a member's programs again within a second of their exit, as a kubelet does.
pub struct Restarter {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Restarter {
    /// With a kubeconfig, it also runs a controller-manager.
    pub fn start(member: Arc<Member>, kubeconfig: Option<PathBuf>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let manager = Process::new(&format!("{}-controller-manager", member.name));
            while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                if !member.apiserver.is_running() {
                    member.apiserver.spawn(&[]);
                }
                if let Some(kubeconfig) = kubeconfig.as_ref().filter(|_| !manager.is_running()) {
                    let mut command = member.host.command("kube-controller-manager");
                    command.args(["--controllers=namespace", "--secure-port=0", "--kubeconfig"]);
                    manager.start(command.arg(kubeconfig));
                }
            }
        });
        let thread = Some(thread);
        Self { stop, thread }
    }
}

impl Drop for Restarter {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
