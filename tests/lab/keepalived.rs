//! keepalived on a member, holding an address while `deploy/keepalived-check.sh` passes.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};

use super::folders::in_checkout;
use super::{API_PORT, Agent, Member, Process, block, drainward, scratch};

pub fn keepalived(member: &Member, agent: &Agent, address: &str) -> Process {
    keepalived_beside(member, agent, address, "/bin/true")
}

/// The manual's recipe, beside an operator's own script with the weight of kubeadm's guide.
pub fn keepalived_beside(member: &Member, agent: &Agent, address: &str, own: &str) -> Process {
    let folder = scratch("keepalived-files");
    // A copy, since keepalived refuses a program in a folder that others can write to.
    let (binary, config) = (folder.join("drainward"), folder.join("keepalived.conf"));
    fs::copy(drainward().get_program(), &binary).unwrap();
    let script = folder.join("check");
    fs::copy(in_checkout("deploy/keepalived-check.sh"), &script).unwrap();
    let route = member.host.run("ip", &["-o", "route", "get", "192.0.2.1"]);
    let device = route.split(' ').nth(2).unwrap();
    let (script, state) = (script.display(), agent.state_dir.display());
    let check = format!("\"{script} --state-dir {state}\"\n  init_fail");
    let instance = format!(
        "interface {device}
  virtual_router_id 51
  virtual_ipaddress {{
    {address}
  }}
  track_script {{
    own"
    );
    let recipe = block("docs/balancers.md", "vrrp_instance")
        .replace("\"/usr/local/bin/keepalived-check.sh\"", &check)
        .replace("track_script {", &instance);
    let text = format!(
        "global_defs {{
  script_user root
}}
vrrp_script own {{
  script \"{own}\"
  interval 1
  weight -2
}}
{recipe}"
    );
    fs::write(&config, text).unwrap();
    let mut command = member.host.command("keepalived");
    command.args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp"]);
    for (flag, file) in [("--pid", "pid"), ("--vrrp_pid", "vrrp.pid")] {
        command.arg(flag).arg(folder.join(file));
    }
    ignore_setgroups(command.arg("--use-file").arg(config));
    Process::spawn("keepalived", &mut command)
}

/// HAProxy on a member, on this port of all its addresses, as in kubeadm's guide.
pub fn haproxy_on(member: &Member, port: u16, recipe: &str) -> Process {
    let config = scratch("haproxy-files").join("haproxy.cfg");
    let recipe = recipe.replace(&format!("bind :{API_PORT}"), &format!("bind :{port}"));
    fs::write(
        &config,
        format!("global\n  nbthread 1\n  maxconn 450\n{recipe}"),
    )
    .unwrap();
    let mut command = member.host.command("haproxy");
    Process::spawn("haproxy", command.args(["-db", "-f"]).arg(config))
}

/// keepalived runs no script unless `setgroups` succeeds, which it never does in the lab's
/// user namespace. This makes the call do nothing, and say that it worked.
#[expect(unsafe_code, reason = "std has no seccomp")]
fn ignore_setgroups(command: &mut Command) {
    let step = |code: u32, k, jf| sock_filter {
        code: code.try_into().unwrap(),
        jt: 0,
        jf,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_ABS, 0, 0),
        step(
            BPF_JMP | BPF_JEQ,
            libc::SYS_setgroups.try_into().unwrap(),
            1,
        ),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let program = sock_fprog {
            len: 4,
            filter: steps.as_mut_ptr(),
        };
        // SAFETY: the program and its steps outlive the call, which copies them.
        match unsafe {
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &raw const program,
            )
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(install) };
}
