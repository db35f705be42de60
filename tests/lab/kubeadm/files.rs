//! Keeps what kubeadm, the kubelet and containerd write away from the real machine.

use std::fs;
use std::path::{Path, PathBuf};

use super::System;
use crate::{program, run, scratch};

const COVERED: [&str; 5] = ["/etc", "/var", "/opt", "/usr/libexec", "/usr/local/bin"];

/// A kubelet sets these for the whole machine, unless it finds them set already.
const SYSCTLS: [(&str, u32); 6] = [
    ("vm/overcommit_memory", 1),
    ("vm/panic_on_oom", 0),
    ("kernel/panic", 10),
    ("kernel/panic_on_oops", 1),
    ("kernel/keys/root_maxkeys", 1_000_000),
    ("kernel/keys/root_maxbytes", 25_000_000),
];

pub struct Files {
    /// Where the writes to the covered folders end up.
    written: PathBuf,
}

impl Files {
    pub(super) fn shield(system: &System) -> Self {
        let mount = |args: &[&str]| run(system.command("mount").arg("-n").args(args));
        let (written, work) = (scratch("written"), scratch("overlay"));
        for folder in COVERED.into_iter().filter(|path| Path::new(path).is_dir()) {
            let [upper, work] = [&written, &work].map(|base| {
                let path = format!("{}{folder}", base.display());
                fs::create_dir_all(&path).unwrap();
                path
            });
            let layers = format!("lowerdir={folder},upperdir={upper},workdir={work}");
            mount(&["-t", "overlay", "-o", &layers, "lab", folder]);
        }
        // These start empty whatever the machine has there, and can hold overlays themselves.
        for folder in [
            "/etc/kubernetes",
            "/etc/cni",
            "/var/lib/containerd",
            "/var/lib/kubelet",
            "/var/log/pods",
            "/run/containerd",
        ] {
            fs::create_dir_all(system.path(folder)).unwrap();
            mount(&["-t", "tmpfs", "-o", "mode=755", "lab", folder]);
        }
        // No name server can be reached, and waiting for one delays every static Pod.
        let _ = fs::remove_file(system.path("/etc/resolv.conf"));
        system.write("/etc/resolv.conf", "");
        let copies = scratch("sysctls");
        for (name, value) in SYSCTLS {
            let copy = copies.join(name.replace('/', "."));
            fs::write(&copy, format!("{value}\n")).unwrap();
            let real = format!("/proc/sys/{name}");
            mount(&["--bind", copy.to_str().unwrap(), &real]);
        }
        // Cgroups belong to no namespace, so here they can only be read.
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
        for point in points.filter(|point| point.starts_with("/sys/fs/cgroup")) {
            mount(&["-o", "remount,bind,ro", point]);
        }
        mount(&["--make-rshared", "/"]);
        Self { written }
    }

    /// The node's files that have this word in their path, apart from the kubelet's own.
    pub fn named(&self, word: &str) -> Vec<String> {
        let mut find = program("find");
        find.arg(&self.written).arg("/etc/kubernetes");
        let found = run(find.args(["-path", "*/var/log", "-prune", "-o", "-print"]));
        let lines = found.lines().filter(|path| path.contains(word));
        lines.map(String::from).collect()
    }
}
