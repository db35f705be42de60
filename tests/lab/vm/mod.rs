//! Runs a program again in a virtual machine, for what would change the real machine's kernel.
//!
//! The machine has Debian's kernel with AppArmor, one emulated processor and no network card. It
//! reads the real machine's files, so every program is where it was, and it cannot write to them.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{self, Stdio};
use std::time::Duration;
use std::{env, fs};

use super::folders::in_build;
use super::process::search_path;
use super::{isolated_main_as_root, program};

const INSIDE: &str = "LAB_VM";
/// The last words of `init`, before the code.
const EXIT: &str = "vm: exit code ";
/// With more features than these, the programs choose instructions that are slow to emulate.
const CPU: &str = "qemu64,+aes,+pclmulqdq,+ssse3,+sse4.1,+sse4.2,+popcnt";
const FILES: &str =
    "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap";

pub(super) fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// [`isolated_main_as_root`] in a virtual machine. It needs no root outside.
pub fn isolated_main_in_a_vm(limit: Duration, body: impl FnOnce()) {
    if is_inside() {
        return isolated_main_as_root(limit, body);
    }
    let folder = env::var_os("DRAINWARD_TEST_VM");
    let folder = PathBuf::from(folder.expect("scripts/bench installs the virtual machine"));
    let script = in_build(&format!("lab-vm-{}.sh", process::id()));
    fs::write(&script, this_run()).unwrap();

    let mut qemu = program("timeout");
    let with_its_boot = limit + Duration::from_mins(1);
    qemu.args(["--foreground", &with_its_boot.as_secs().to_string()]);
    qemu.arg(program(folder.join("qemu")).get_program());
    qemu.args(["-accel", "tcg", "-cpu", CPU, "-smp", "1", "-m", "2G"]);
    qemu.args(["-nodefaults", "-display", "none", "-no-reboot"]);
    qemu.args(["-serial", "stdio", "-virtfs", FILES]);
    qemu.arg("-kernel").arg(folder.join("kernel"));
    qemu.arg("-initrd").arg(folder.join("initrd"));
    qemu.arg("-append").arg(format!(
        "console=ttyS0 loglevel=3 panic=-1 mitigations=off -- \"{}\"",
        script.display()
    ));
    let mut machine = qemu.stdout(Stdio::piped()).spawn().unwrap();
    let mut code = None;
    for line in BufReader::new(machine.stdout.take().unwrap()).split(b'\n') {
        let line = String::from_utf8_lossy(&line.unwrap()).into_owned();
        match line.trim_end().strip_prefix(EXIT) {
            Some(number) => code = Some(number.to_owned()),
            None if code.is_none() => println!("{}", line.trim_end()),
            None => {}
        }
    }
    machine.wait().unwrap();
    fs::remove_file(script).unwrap();
    assert_eq!(code.as_deref(), Some("0"), "the run in the machine failed");
}

/// A script that runs this program as it was run, with the lab's variables.
fn this_run() -> String {
    let mut words = vec![
        format!("{INSIDE}=1"),
        format!("PATH={}", search_path().display()),
    ];
    let variables = env::vars().filter(|(name, _)| name.starts_with("DRAINWARD_TEST_"));
    words.extend(variables.map(|(name, value)| format!("{name}={value}")));
    words.push(env::current_exe().unwrap().display().to_string());
    words.extend(env::args().skip(1));
    let quoted = (words.iter()).map(|word| format!("'{}'", word.replace('\'', r"'\''")));
    format!("/usr/bin/env {}\n", quoted.collect::<Vec<_>>().join(" "))
}
