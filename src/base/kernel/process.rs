//! Finds and signals processes, above all the kube-apiserver that listens on an address.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use procfs::ProcError;
use procfs::process::{FDTarget, Process as Entry};
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, test_kill_process};

use crate::base::text::one_line;

/// Without it, watches keep a stopping apiserver for a minute and then break.
pub const WATCH_GRACE_FLAG: &str = "--shutdown-watch-termination-grace-period";
pub const DELAY_FLAG: &str = "--shutdown-delay-duration";
const NAME: &str = "kube-apiserver";
const PTRACE: &str = "CAP_SYS_PTRACE, and an AppArmor or SELinux profile that allows it";

/// A running process that can be signalled.
pub struct Process {
    /// Refers to this process and no other, even when its id is reused.
    pidfd: OwnedFd,
    pid: Pid,
}

pub struct ApiserverProcess {
    pub process: Process,
    pub arguments: Vec<String>,
    /// It is the first process of a PID namespace of its own.
    pub is_in_container: bool,
}

/// Each process's entry in /proc, with its name.
fn all() -> io::Result<impl Iterator<Item = (Entry, String)>> {
    let entries = procfs::process::all_processes().map_err(io::Error::other)?;
    Ok((entries.flatten()).filter_map(|entry| entry.stat().ok().map(|stat| (entry, stat.comm))))
}

/// procfs's `namespaces` lists the folder, which only the process's own user may do.
fn namespace(entry: &Entry, kind: &str) -> Option<u64> {
    let file = entry.open_relative(&format!("ns/{kind}")).ok()?;
    Some(file.metadata().ok()?.ino())
}

impl Process {
    fn open(entry: &Entry) -> io::Result<Self> {
        let pid = Pid::from_raw(entry.pid).ok_or(io::ErrorKind::NotFound)?;
        let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
        // An entry can be read only while its own process exists, so the id has not been reused.
        entry.stat().map_err(io::Error::other)?;
        Ok(Self { pidfd, pid })
    }

    /// The first that has this name, and the same `key` as `like`.
    fn find<K: PartialEq>(
        name: &str,
        like: &Entry,
        key: impl Fn(&Entry) -> Option<K>,
    ) -> io::Result<Option<Self>> {
        let wanted = key(like);
        Ok(all()?
            .filter(|(entry, found)| found == name && wanted.is_some() && key(entry) == wanted)
            .find_map(|(entry, _)| Self::open(&entry).ok()))
    }

    /// The kube-vip that has the control plane's address, since another may serve only Services.
    /// It fails if SIGTERM could not move the address.
    pub fn kube_vip() -> io::Result<Option<Self>> {
        let own = namespace(&Entry::myself().map_err(io::Error::other)?, "net");
        let mut found = Ok(None);
        for (entry, _) in all()?.filter(|(_, name)| name == "kube-vip") {
            let (Ok(variables), Ok(arguments)) = (entry.environ(), entry.cmdline()) else {
                found = Err(io::Error::other(format!("it is hidden without {PTRACE}")));
                continue;
            };
            let is_on = |variable: &str, flag: &str| {
                let given = (arguments.iter()).find_map(|one| match one.strip_prefix(flag)? {
                    "" => Some("true"),
                    rest => rest.strip_prefix('='),
                });
                let set = variables.get(OsStr::new(variable));
                let value = set.and_then(|set| set.to_str()).or(given);
                value.is_some_and(|value| value.starts_with(['t', 'T', '1']))
            };
            let has_control_plane = is_on("cp_enable", "--controlplane");
            if namespace(&entry, "net") != own
                || (is_on("svc_enable", "--services") && !has_control_plane)
            {
                continue;
            }
            let elects = is_on("vip_leaderelection", "--leaderElection");
            found = if is_on("bgp_enable", "--bgp") && !elects {
                Err(io::Error::other("in BGP mode it needs a check instead"))
            } else {
                Self::open(&entry).map(Some)
            };
            // One that says neither may have its settings in a file, and is only a second choice.
            if has_control_plane {
                break;
            }
        }
        found
    }

    pub fn check_signallable(&self) -> io::Result<()> {
        test_kill_process(self.pid).map_err(|error| match error {
            rustix::io::Errno::PERM => {
                io::Error::other("it is another user's, and the agent lacks CAP_KILL")
            }
            other => other.into(),
        })
    }

    pub fn terminate(&self) -> io::Result<()> {
        Ok(pidfd_send_signal(&self.pidfd, Signal::TERM)?)
    }
}

impl ApiserverProcess {
    /// Fails for any other program. k3s, for one, has the kubelet and etcd in the same process.
    pub fn listening_on(address: SocketAddr) -> io::Result<Self> {
        let ip = address.ip().to_canonical();
        if !super::route::is_local(ip)? {
            return Err(io::Error::other(format!(
                "{ip} is not an address of this host"
            )));
        }
        let socket = super::listeners::inode(address)?.into();
        let mut problem = "its process cannot be seen; the agent needs hostPID".to_owned();
        for (entry, _) in all()?.filter(|(_, name)| name.starts_with(NAME)) {
            match has_open(&entry, socket) {
                Ok(true) => return Self::open(&entry),
                Ok(false) => {}
                Err(needed) => {
                    problem = format!("its process cannot be inspected without {needed}");
                }
            }
        }
        if let Some((_, name)) = all()?.find(|(entry, _)| has_open(entry, socket) == Ok(true)) {
            let name = one_line(&name);
            problem = format!("`{name}` has its port, and only a {NAME} is signalled");
        }
        Err(io::Error::other(problem))
    }

    fn open(entry: &Entry) -> io::Result<Self> {
        // procfs's `cmdline` drops empty arguments, which would give a flag the next one's name.
        let mut line = Vec::new();
        (entry.open_relative("cmdline").map_err(io::Error::other)?).read_to_end(&mut line)?;
        let ids = entry.status().ok().and_then(|status| status.nspid);
        Ok(Self {
            process: Process::open(entry)?,
            arguments: String::from_utf8_lossy(&line)
                .split('\0')
                .map(str::to_owned)
                .collect(),
            is_in_container: matches!(ids.as_deref(), Some([_, .., 1])),
        })
    }

    pub fn check_signallable(&self) -> io::Result<()> {
        self.process.check_signallable()
    }

    /// The process that holds its Pod's namespaces. containerd starts both from one parent.
    pub fn sandbox(&self) -> io::Result<Process> {
        let own = Entry::new(self.process.pid.as_raw_pid()).map_err(io::Error::other)?;
        let pod = |entry: &Entry| Some((entry.stat().ok()?.ppid, namespace(entry, "ipc")?));
        let found = Process::find("pause", &own, pod)?;
        found.ok_or_else(|| io::Error::other("its Pod's sandbox has no process that can be seen"))
    }
}

/// Whether the process has the socket of this inode open, or what the agent needs to tell.
fn has_open(entry: &Entry, socket: u64) -> Result<bool, &'static str> {
    // procfs skips the descriptors that it may not read. Reading `exe` needs the same right.
    match (entry.fd(), entry.exe()) {
        (Err(ProcError::PermissionDenied(_)), _) => {
            Err("CAP_DAC_READ_SEARCH, as it is another user's")
        }
        (_, Err(ProcError::PermissionDenied(_))) => Err(PTRACE),
        (files, _) => Ok(files
            .into_iter()
            .flatten()
            .flatten()
            .any(|file| matches!(file.target, FDTarget::Socket(inode) if inode == socket))),
    }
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
