//! Finds and signals processes, above all the kube-apiserver that listens on an address.
//!
//! It reads only those files of /proc that every user may. A process's descriptors, variables and
//! namespaces would take `CAP_SYS_PTRACE`, which also opens its files, and so the cluster's keys.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs::process::Process as Entry;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

/// Without it, watches keep a stopping apiserver for a minute and then break.
pub const WATCH_GRACE_FLAG: &str = "--shutdown-watch-termination-grace-period";
pub const DELAY_FLAG: &str = "--shutdown-delay-duration";
const NAME: &str = "kube-apiserver";

/// A running process that can be signalled.
pub struct Process {
    /// Refers to this process and no other, even when its id is reused.
    pidfd: OwnedFd,
    entry: Entry,
}

pub struct ApiserverProcess {
    pub process: Process,
    pub arguments: Vec<String>,
    /// It is the first process of a PID namespace of its own.
    pub is_in_container: bool,
}

fn text(entry: &Entry, file: &str) -> io::Result<String> {
    let mut bytes = Vec::new();
    (entry.open_relative(file).map_err(io::Error::other)?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A number for the process's network namespace, each of which has its own files under `net`.
fn network(entry: &Entry) -> Option<u64> {
    Some(entry.open_relative("net/dev").ok()?.metadata().ok()?.ino())
}

impl Process {
    /// Those in this network namespace whose name is wanted.
    pub fn named(is_wanted: impl Fn(&str) -> bool) -> io::Result<Vec<Self>> {
        let own = network(&Entry::myself().map_err(io::Error::other)?);
        let entries = procfs::process::all_processes().map_err(io::Error::other)?;
        let found = (entries.flatten())
            .filter(|entry| text(entry, "comm").is_ok_and(|name| is_wanted(name.trim_end())))
            .filter(|entry| own.is_some() && network(entry) == own);
        found.filter_map(Self::open).collect()
    }

    pub fn with_id(pid: i32) -> io::Result<Self> {
        let entry = Entry::new(pid).map_err(io::Error::other)?;
        Self::open(entry).ok_or(io::ErrorKind::NotFound)?
    }

    /// `None` if it has ended.
    fn open(entry: Entry) -> Option<io::Result<Self>> {
        let pid = Pid::from_raw(entry.pid)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).map_err(io::Error::from);
        // An entry can be read only while its own process exists, so the id has not been reused.
        text(&entry, "comm").ok()?;
        Some(pidfd.map(|pidfd| Self { pidfd, entry }))
    }

    /// procfs's `cmdline` drops empty arguments, which would give a flag the next one's name.
    pub fn arguments(&self) -> Vec<String> {
        let line = text(&self.entry, "cmdline").unwrap_or_default();
        line.split_terminator('\0').map(str::to_owned).collect()
    }

    /// Whether it runs in the Pod that its kubelet knows by this UID. Each container has its
    /// termination log mounted from that Pod's folder, whatever the runtime.
    pub fn is_in_pod(&self, uid: &str) -> bool {
        let folder = format!("/pods/{uid}/containers/");
        text(&self.entry, "mountinfo").is_ok_and(|mounts| mounts.contains(&folder))
    }

    fn parent(&self) -> Option<i32> {
        Some(self.entry.status().ok()?.ppid)
    }

    /// Sends SIGURG, which a process ignores unless it asks for it, and which Go sends itself all the
    /// time. The null signal would prove less: AppArmor's usual profiles allow that one alone.
    pub fn check_signallable(&self) -> io::Result<()> {
        pidfd_send_signal(&self.pidfd, Signal::URG).map_err(|error| match error {
            Errno::PERM => io::Error::other("it is another user's, and the agent lacks CAP_KILL"),
            Errno::ACCESS => io::Error::other("AppArmor or SELinux forbids the signal"),
            other => other.into(),
        })
    }

    pub fn terminate(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.pidfd, Signal::TERM)?)
    }

    /// Blocks until all its threads have ended, or fails after `limit`.
    pub fn kill(&self, limit: Duration) -> io::Result<()> {
        pidfd_send_signal(&self.pidfd, Signal::KILL)?;
        let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
        let mut exit = [PollFd::new(&self.pidfd, PollFlags::IN)];
        match retry_on_intr(|| poll(&mut exit, Some(&limit)))? {
            0 => Err(io::Error::other("it does not exit")),
            _ => Ok(()),
        }
    }

    /// Those in this network namespace that run this program. The kernel's name for a process has
    /// only 15 characters, which Calico's `kube-controllers` shares with the controller-manager.
    pub fn of_program(program: &str) -> io::Result<Vec<Self>> {
        let mut found = Self::named(|name| program.starts_with(name))?;
        found.retain(|one| {
            (one.arguments().first()).is_some_and(|path| path.rsplit('/').next() == Some(program))
        });
        Ok(found)
    }
}

impl ApiserverProcess {
    /// The one whose flags name the listener that takes connections to `address`. It fails for any
    /// other program: k3s, for one, has the kubelet and etcd in the same process.
    pub fn listening_on(address: SocketAddr) -> io::Result<Self> {
        let ip = address.ip().to_canonical();
        if !super::route::is_local(ip)? {
            return Err(io::Error::other(format!(
                "{ip} is not an address of this host"
            )));
        }
        let bound = super::listeners::only(address)?.local();
        let is_listener = |given: SocketAddr| {
            let are_wildcards = given.ip().is_unspecified() && bound.is_unspecified();
            given.port() == address.port() && (given.ip() == bound || are_wildcards)
        };
        let all = Process::named(|name| name.starts_with(NAME))?.into_iter();
        let mut found: Vec<_> = all.map(Self::new).collect();
        found.retain(|one| !one.arguments.is_empty() && is_listener(bind_address(&one.arguments)));
        match (found.pop(), found.len()) {
            (Some(only), 0) => Ok(only),
            (Some(_), more) => Err(io::Error::other(format!(
                "{} processes named {NAME} are set to listen on {address}",
                more + 1
            ))),
            (None, _) => Err(io::Error::other(format!(
                "no process named {NAME} is seen to listen on {address}; the agent needs hostPID \
                 to see one, and signals no other program"
            ))),
        }
    }

    fn new(process: Process) -> Self {
        let ids = process.entry.status().ok().and_then(|status| status.nspid);
        Self {
            arguments: process.arguments(),
            is_in_container: matches!(ids.as_deref(), Some([_, .., 1])),
            process,
        }
    }

    /// The process that holds its Pod's namespaces. containerd starts both from one shim, which
    /// serves no other Pod. CRI-O has no such process.
    pub fn sandbox(&self) -> io::Result<Process> {
        let is_shim = |pid: &i32| {
            let name = Entry::new(*pid).map(|parent| text(&parent, "comm"));
            matches!(name, Ok(Ok(name)) if name.starts_with("containerd-shim"))
        };
        let shim = self.process.parent().filter(is_shim);
        let mut sandboxes = Process::named(|name| name == "pause")?.into_iter();
        let found = sandboxes.find(|one| shim.is_some() && one.parent() == shim);
        found.ok_or_else(|| io::Error::other("its Pod's sandbox has no process that can be seen"))
    }
}

/// Where an apiserver with these arguments listens.
pub fn bind_address(arguments: &[String]) -> SocketAddr {
    let port = flag(arguments, "--secure-port").and_then(|port| port.parse().ok());
    let ip = flag(arguments, "--bind-address").and_then(|ip| ip.parse::<IpAddr>().ok());
    let ip = ip.map_or(Ipv4Addr::UNSPECIFIED.into(), |ip| ip.to_canonical());
    SocketAddr::new(ip, port.unwrap_or(6443))
}

/// The value of a flag, which may be given as one argument or two, and more than once.
pub fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    let mut numbered = arguments.iter().enumerate().rev();
    numbered.find_map(|(index, argument)| match argument.strip_prefix(name)? {
        "" => arguments.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

pub fn shutdown_delay(arguments: &[String]) -> Duration {
    let delay = flag(arguments, DELAY_FLAG).and_then(crate::base::text::duration);
    delay.unwrap_or_default()
}

pub fn ends_its_watches(arguments: &[String]) -> bool {
    let grace = flag(arguments, WATCH_GRACE_FLAG).and_then(crate::base::text::duration);
    grace.is_some_and(|grace| !grace.is_zero())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_last_flag_of_any_command_line_decides(
            line in test_inputs::text(&[&format!("a\0{WATCH_GRACE_FLAG}=1m0.5s\0{WATCH_GRACE_FLAG}-b\0")]),
        ) {
            let ends = |more: &str| {
                let line = format!("{line}{more}");
                ends_its_watches(&line.split('\0').map(str::to_owned).collect::<Vec<_>>())
            };
            let (on, off) = (format!("\0{WATCH_GRACE_FLAG}\u{0}5s"), format!("\0{WATCH_GRACE_FLAG}=0s"));
            prop_assert!(ends(&on) && !ends(&off));
            prop_assert!(!ends("") || line.contains(WATCH_GRACE_FLAG));
        }
    }
}
