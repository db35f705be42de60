//! The file system and the processes that a node's programs see.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::{Host, Process, program};

#[derive(Clone)]
pub struct System {
    host: Host,
    /// Holds the node's own namespaces, if it has any.
    unshare: Option<Arc<Process>>,
}

impl System {
    /// The test's own, which is enough for one node.
    pub fn shared(host: &Host) -> Self {
        Self {
            host: host.clone(),
            unshare: None,
        }
    }

    /// Mounts, processes and a host name of its own. They end with the last clone.
    pub fn separate(name: &str, host: &Host) -> Self {
        let mut command = host.command("unshare");
        command.args([
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        // As the first process, the shell also reaps orphans.
        let init = format!(
            "echo {name} >/proc/sys/kernel/hostname && mount -n -t tmpfs lab /run/netns && \
             echo booted && while :; do sleep 3600; done"
        );
        let unshare = Process::spawn(name, command.args(["bash", "-c", &init]));
        unshare.wait_log("booted");
        Self {
            host: host.clone(),
            unshare: Some(Arc::new(unshare)),
        }
    }

    #[track_caller]
    pub fn command(&self, name: impl AsRef<Path>) -> Command {
        let Some(pid) = self.pid() else {
            return self.host.command(name);
        };
        let mut command = program("nsenter");
        command.args([
            &format!("--target={pid}"),
            "--net",
            "--mount",
            "--uts",
            "--ipc",
        ]);
        command.arg(format!("--pid=/proc/{pid}/ns/pid_for_children"));
        command.arg(program(name).get_program());
        command
    }

    /// The start of a command line that runs a program here from outside the lab, where the
    /// processes have other ids.
    pub fn entrance(&self) -> String {
        let namespace = format!("/proc/{}/ns/pid_for_children", self.pid().unwrap());
        let number = fs::metadata(namespace).unwrap().ino();
        format!(
            "nsenter -n -m -u -i -p -t $(lsns -t pid -n -o NS,PID | awk '$1 == {number} {{print $2}}')"
        )
    }

    /// Where the test finds one of the node's files.
    pub fn path(&self, path: &str) -> PathBuf {
        let root = self.pid().map(|pid| format!("/proc/{pid}/root"));
        (root.unwrap_or_default() + path).into()
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    fn pid(&self) -> Option<u32> {
        self.unshare.as_ref().map(|unshare| unshare.pid())
    }
}
