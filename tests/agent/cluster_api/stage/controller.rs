//! One replica, started as the shipped Deployment starts it.

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Deref;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::documents;
use crate::lab::http::{self, Answer};
use crate::lab::{Host, Lab, Process, drainward, wait_until};

pub struct Controller {
    process: Process,
    host: Host,
    address: SocketAddr,
}

impl Controller {
    /// Runs on the client's host. Each of `flags` is `--name=value`, and replaces a shipped one.
    pub fn spawn(lab: &Lab, apiserver: SocketAddr, flags: &[&str]) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(8080);
        let address = (Ipv4Addr::LOCALHOST, NEXT_PORT.fetch_add(1, Relaxed)).into();
        let pod = &documents("controller.yaml")[0]["spec"]["template"]["spec"];
        let shipped = pod["containers"][0]["args"].as_array().unwrap().iter();
        let name = |flag: &str| flag.split('=').next().map(str::to_owned);
        let shipped = shipped.map(|arg| arg.as_str().unwrap());
        let shipped = shipped.filter(|arg| flags.iter().all(|flag| name(flag) != name(arg)));
        let mut command = lab.client.command(drainward().get_program());
        command.args(shipped).args(flags);
        command.arg(format!("--listen={address}"));
        command.env("KUBERNETES_SERVICE_HOST", apiserver.ip().to_string());
        command.env("KUBERNETES_SERVICE_PORT", apiserver.port().to_string());
        Self {
            process: Process::spawn("controller", &mut command),
            host: lab.client.clone(),
            address,
        }
    }

    /// Also waits until it leads.
    #[track_caller]
    pub fn start(lab: &Lab, apiserver: SocketAddr, flags: &[&str]) -> Self {
        let controller = Self::spawn(lab, apiserver, flags);
        controller.wait_readyz(200, "leading");
        controller
    }

    pub fn get(&self, path: &str) -> Option<Answer> {
        self.host.enter(|| http::get(self.address, path)).ok()
    }

    #[track_caller]
    pub fn wait_readyz(&self, code: u16, words: &str) {
        wait_until(&format!("/readyz to say {code} {words}"), || {
            self.assert_running();
            (self.get("/readyz")).is_some_and(|said| said.0 == code && said.1.contains(words))
        });
    }

    /// A series, without the prefix that all have.
    #[track_caller]
    pub fn metric(&self, series: &str) -> String {
        let (_, all) = self.get("/metrics").unwrap();
        let start = format!("drainward_controller_{series} ");
        let value = all.lines().find_map(|line| line.strip_prefix(&start));
        value
            .unwrap_or_else(|| panic!("no {series} in {all}"))
            .into()
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}
