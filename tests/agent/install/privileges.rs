//! What the installed agent's container has, as the kernel tells it.

use std::fs;

use rustix::thread::CapabilitySet;

use super::site::Site;
use crate::lab::{Process, program, wait_until};

const KEY: &str = "/etc/kubernetes/pki/ca.key";

pub fn are_few_and_do_not_reach_the_keys(site: &Site) {
    let agent = site.listener(crate::lab::AGENT_PORT).unwrap();
    let read = |name: &str| fs::read_to_string(format!("/proc/{agent}/{name}")).unwrap();
    let status = read("status");
    let field = |name: &str| {
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        line.unwrap().split_whitespace().next().unwrap()
    };
    let granted = CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW | CapabilitySet::KILL;
    for set in ["CapEff:", "CapPrm:", "CapBnd:"] {
        assert_eq!(u64::from_str_radix(field(set), 16), Ok(granted.bits()));
    }

    let mounts = read("mounts");
    let mut mounts: Vec<_> = (mounts.lines())
        .map(|line| line.split([' ', ',']).collect::<Vec<_>>())
        .map(|words| format!("{} {}", words[1], words[3]))
        .collect();
    let of_every_container = ["/proc", "/sys", "/dev", "/etc/host", "/etc/resolv.conf"];
    mounts.retain(|mount| !of_every_container.iter().any(|one| mount.starts_with(one)));
    mounts.sort();
    let expected = [
        "/ ro",
        "/etc/kubernetes/kubelet.conf ro",
        "/var/lib/drainward rw",
        "/var/lib/drainward/bin ro",
        "/var/lib/kubelet/pki ro",
    ];
    assert_eq!(mounts, expected);

    // The image has no other program, so `test` runs here with the agent's identity, and looks
    // through the root of each process. One of them is a host's service with no capability.
    let bare = ["--bounding-set=-all", "--inh-caps=-all", "sleep", "600"];
    let service = Process::spawn("service", program("setpriv").args(bare));
    wait_until("the service to drop its capabilities", || {
        fs::read_to_string(format!("/proc/{}/comm", service.pid())).unwrap() == "sleep\n"
    });
    let readable = |more: &str, group: &str| {
        let each = format!(
            "for root in /proc/[0-9]*/root; do [ $root = /proc/$$/root -o ! -r $root{KEY} ] || echo $root; done"
        );
        let capabilities = format!("-all,+net_admin,+net_raw,+kill{more}");
        let mut command = program("setpriv");
        command.args([
            "--regid",
            group,
            "--clear-groups",
            "--inh-caps=-all",
            "--bounding-set",
        ]);
        crate::lab::run(command.args([&capabilities, "bash", "-c", &each]))
    };
    assert!(fs::metadata(format!("/proc/{agent}/root{KEY}")).is_err());
    assert_eq!(readable("", field("Gid:")), "");
    // Either of these would be enough.
    assert_ne!(readable(",+sys_ptrace", field("Gid:")), "");
    assert_ne!(readable("", "0"), "");
}
