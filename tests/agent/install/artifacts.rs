//! The static binary, the image, and what the program prints about itself.

use std::fs;
use std::path::Path;

use crate::lab::{self, Cli, Kubeadm, drainward, feed, program, run, scratch};
use crate::support::assert_has;

#[test]
fn one_binary_always_gives_one_image_and_a_dynamic_one_gives_none() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/image");
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("drainward");
    fs::copy(Kubeadm::static_binary(), &copy).unwrap();
    let again = run(program(&script).arg(copy));
    assert!(fs::read(again.trim()).unwrap() == fs::read(Kubeadm::image()).unwrap());

    let dynamic = folder.path().join("sh");
    fs::copy("/bin/sh", &dynamic).unwrap();
    let refused = program(script).arg(dynamic).output().unwrap();
    assert!(!refused.status.success());
    assert_has(
        &String::from_utf8_lossy(&refused.stderr),
        &["needs shared libraries"],
    );
}

#[test]
fn the_static_binary_looks_up_names_without_the_hosts_modules() {
    lab::isolated(|| {
        let dir = scratch("nss");
        let module =
            "#include <stdlib.h>\n__attribute__((constructor)) void load(void) { abort(); }";
        let mut cc = program("cc");
        feed(
            cc.args(["-shared", "-x", "c", "-", "-o"])
                .arg(dir.join("libnss_fatal.so.2")),
            module,
        );
        for (name, text) in [
            ("nsswitch.conf", "hosts: fatal files\npasswd: fatal files\n"),
            ("hosts", "127.0.0.1 api.test\n"),
        ] {
            fs::write(dir.join(name), text).unwrap();
            run(program("mount")
                .args(["-n", "--bind"])
                .arg(dir.join(name))
                .arg(Path::new("/etc").join(name)));
        }
        // With no HOME it looks its user up, to find a kubeconfig.
        let mut command = program(Kubeadm::static_binary());
        command.args(["wait-rollout", "deployment/a", "--timeout=1s"]);
        let homeless = Cli::spawn(command.env_remove("HOME").env("LD_LIBRARY_PATH", &dir));
        assert_eq!(homeless.wait().code, Some(1));

        let mut agent = program(Kubeadm::static_binary());
        agent.args(["run", "--apiserver=https://api.test:6443", "--state-dir"]);
        let agent = Cli::spawn(agent.arg(scratch("state")).env("LD_LIBRARY_PATH", dir));
        lab::wait_until("a probe of the name", || {
            agent.assert_running();
            agent.log().contains("is not ready: connection refused")
        });
    });
}

#[test]
fn the_copy_runs_and_a_failed_copy_says_why() {
    let folder = tempfile::tempdir().unwrap();
    let bin = folder.path().join("a/bin");
    for _again in 0..2 {
        run(drainward().arg("copy-to").arg(&bin));
    }
    assert_has(
        &run(program(bin.join("drainward")).arg("--version")),
        &[env!("CARGO_PKG_VERSION")],
    );
    assert_eq!(fs::read_dir(&bin).unwrap().count(), 1);

    for (flags, code) in [(&[][..], 1), (&["--or-warn"], 0)] {
        let output = drainward()
            .arg("copy-to")
            .args(flags)
            .arg(bin.join("drainward"))
            .output();
        let output = output.unwrap();
        assert_eq!(output.status.code(), Some(code));
        assert_has(
            &String::from_utf8_lossy(&output.stderr),
            &["cannot write", "name a folder"],
        );
    }
}

#[test]
fn the_manual_page_and_the_completions_know_every_command_and_setting() {
    let page = run(drainward().arg("man"));
    assert_has(
        &page,
        &[
            ".SH DRAINWARD RUN",
            ".SH DRAINWARD CONFIG CHECK",
            r"\-\-check\-interval",
        ],
    );
    // `--help` leaves this one out.
    let install = page.split(".SH DRAINWARD INSTALL").nth(1).unwrap();
    assert_has(install.split(".SH ").next().unwrap(), &[r"\-\-check\-fall"]);
    let script = run(drainward().args(["completions", "bash"]));
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("script"), script).unwrap();
    let complete = "source ./script; COMP_WORDS=(drainward install --check-i); COMP_CWORD=2
        _drainward drainward --check-i install; echo ${COMPREPLY[@]}";
    let offered = run(program("bash")
        .args(["-c", complete])
        .current_dir(folder.path()));
    assert_eq!(offered, "--check-interval\n");
}
