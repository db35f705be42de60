//! Finds and signals processes, above all the kube-apiserver that listens on an address.

use std::fs;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal, test_kill_process};

use crate::base::text::one_line;

/// Without it, watches keep a stopping apiserver for a minute and then break.
pub const WATCH_GRACE_FLAG: &str = "--shutdown-watch-termination-grace-period";
const NAME: &str = "kube-apiserver";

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

/// Each process with its folder in /proc and its name.
fn all() -> io::Result<impl Iterator<Item = (Pid, PathBuf, String)>> {
    Ok(fs::read_dir("/proc")?.flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let name = fs::read_to_string(entry.path().join("comm")).ok()?;
        Some((pid, entry.path(), name.trim_end().to_owned()))
    }))
}

/// A line of a process's status, such as `PPid:`.
fn status(folder: &Path, field: &str) -> Option<String> {
    let text = fs::read_to_string(folder.join("status")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field));
    value.map(|value| value.trim().to_owned())
}

fn namespace(folder: &Path, kind: &str) -> Option<PathBuf> {
    fs::read_link(folder.join("ns").join(kind)).ok()
}

impl Process {
    /// The first that has this name, and whose folder in /proc is accepted.
    fn find(name: &str, is_it: impl Fn(&Path) -> bool) -> io::Result<Option<Self>> {
        for (pid, folder, _) in all()?.filter(|(.., found)| found == name) {
            // Opened first, in case the id is reused meanwhile.
            if let Ok(pidfd) = pidfd_open(pid, PidfdFlags::empty())
                && is_it(&folder)
            {
                return Ok(Some(Self { pidfd, pid }));
            }
        }
        Ok(None)
    }

    /// One with this name, in the agent's own network namespace.
    pub fn in_this_network(name: &str) -> io::Result<Option<Self>> {
        let own = namespace(Path::new("/proc/self"), "net");
        Self::find(name, |folder| {
            own.is_some() && namespace(folder, "net") == own
        })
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
        let is_here = ip.is_loopback()
            || ip.is_unspecified()
            || if_addrs::get_if_addrs()?.iter().any(|one| one.ip() == ip);
        if !is_here {
            return Err(io::Error::other(format!(
                "{ip} is not an address of this host"
            )));
        }
        let socket = PathBuf::from(format!("socket:[{}]", super::listeners::inode(address)?));
        let mut problem = "its process cannot be seen; the agent needs hostPID".to_owned();
        let mut is_explained = false;
        for (pid, folder, name) in all()? {
            match (name.starts_with(NAME), has_open(&folder, &socket)) {
                (true, Ok(true)) => {
                    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
                    let line = fs::read(folder.join("cmdline"))?;
                    // Checked again, in case the id was reused before the pidfd was opened.
                    if has_open(&folder, &socket) == Ok(true) {
                        let line = String::from_utf8_lossy(&line);
                        let arguments = line.split('\0').map(str::to_owned).collect();
                        let ids = status(&folder, "NSpid:").unwrap_or_default();
                        return Ok(Self {
                            process: Process { pidfd, pid },
                            arguments,
                            is_in_container: ids.ends_with("\t1"),
                        });
                    }
                }
                (false, Ok(true)) => {
                    let name = one_line(&name);
                    problem = format!("`{name}` has its port, and only a {NAME} is signalled");
                    is_explained = true;
                }
                (true, Err(needed)) if !is_explained => {
                    problem = format!("its process cannot be inspected without {needed}");
                }
                _ => {}
            }
        }
        Err(io::Error::other(problem))
    }

    pub fn check_signallable(&self) -> io::Result<()> {
        self.process.check_signallable()
    }

    /// The process that holds its Pod's namespaces. containerd starts both from one parent.
    pub fn sandbox(&self) -> io::Result<Process> {
        let pod = |folder: &Path| status(folder, "PPid:").zip(namespace(folder, "ipc"));
        let own = pod(Path::new(&format!("/proc/{}", self.process.pid)));
        let found = Process::find("pause", |folder| own.is_some() && pod(folder) == own)?;
        found.ok_or_else(|| io::Error::other("its Pod's sandbox has no process that can be seen"))
    }
}

/// Whether the process of a folder in /proc has `socket` open, or what the agent needs to tell.
fn has_open(folder: &Path, socket: &Path) -> Result<bool, &'static str> {
    let is_denied = |error: &io::Error| error.kind() == ErrorKind::PermissionDenied;
    let files = match fs::read_dir(folder.join("fd")) {
        // Only the process's own user may list it.
        Err(error) if is_denied(&error) => {
            return Err("CAP_DAC_READ_SEARCH, as it is another user's");
        }
        files => files.into_iter().flatten().flatten(),
    };
    for file in files {
        match fs::read_link(file.path()) {
            Ok(link) if link == socket => return Ok(true),
            Err(error) if is_denied(&error) => {
                return Err("CAP_SYS_PTRACE, and an AppArmor or SELinux profile that allows it");
            }
            _ => {}
        }
    }
    Ok(false)
}

/// The value of a flag, which may be given as one argument or two, and more than once.
pub fn flag<'a>(arguments: &'a [String], name: &str) -> Option<&'a str> {
    let mut numbered = arguments.iter().enumerate().rev();
    numbered.find_map(|(index, argument)| match argument.strip_prefix(name)? {
        "" => arguments.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

pub fn ends_its_watches(arguments: &[String]) -> bool {
    let grace = flag(arguments, WATCH_GRACE_FLAG).and_then(crate::base::text::duration);
    grace.is_some_and(|grace| !grace.is_zero())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::test_inputs;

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
