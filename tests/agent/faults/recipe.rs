//! The recipes when something fails: real HAProxy with the output of `manifest haproxy` when no
//! agent passes, and the Cluster API recipe's commands when drainward cannot be installed.

use std::time::Instant;

use serde_json::Value;

use super::stand_in::{Reply, StandIn};
use super::without_apiserver;
use crate::lab::{self, Cli, Lab, Outcome, block, feed, program, wait_until};
use crate::support::{SECOND, assert_has, balancer_with_fallback, open_connection};

#[test]
fn with_dead_agents_and_every_readyz_failing_haproxy_serves_as_a_tcp_monitor_would() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let apiserver = StandIn::apiserver(&lab);
        apiserver.answer("/livez", Reply::Whole(200, String::new()));
        let balancer = balancer_with_fallback(&[&format!("--peer={}", lab.member("cp1").ip)]);
        balancer.wait_pool(&["cp1-direct"]);

        // As when a KMS provider fails. A request is sent at each step of the way down.
        apiserver.set_ready(false);
        let request = || open_connection(&lab, lab.client.connect(lab.balancer_address()));
        wait_until("the check of /readyz to fail", || {
            request();
            balancer.pool().is_empty()
        });
        for _ in 0..14 {
            request();
        }
    });
}

/// A new process, as after a reload, sends clients to each server until its first check fails.
#[test]
fn a_new_haproxy_drops_the_failing_members_at_once() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let _apiserver = StandIn::apiserver(&lab);
        let ip = lab.member("cp1").ip;
        let (peers, started) = (
            format!("--peer={ip}:7001,{ip}:7002,{ip}:7003"),
            Instant::now(),
        );
        let balancer = balancer_with_fallback(&[&peers, "--check-interval=45s"]);
        balancer.wait_pool(&["cp1-direct", "cp2-direct", "cp3-direct"]);
        assert!(started.elapsed() < 10 * SECOND, "{:?}", started.elapsed());
    });
}

/// Runs the Cluster API recipe's commands in a scratch root, and then kubeadm with its patches.
/// `shell` is `sh` for cloud-init's script, and `bash -e` for Ignition's.
fn boot(lab: &Lab, shell: &[&str], url: &str, expected_file: &str) -> Outcome {
    let recipe = block("docs/cluster-api.md", "preKubeadmCommands");
    let recipe: Value = serde_saphyr::from_str(&recipe).unwrap();
    let config = &recipe["spec"]["kubeadmConfigSpec"];
    let commands = config["preKubeadmCommands"].as_array().unwrap().iter();
    let commands: Vec<_> = commands.map(|line| line.as_str().unwrap()).collect();
    let root = lab::scratch("machine");
    let root = root.to_str().unwrap();
    let checksum = feed(&mut program("sha256sum"), expected_file);
    let commands = (commands.join("\n"))
        .replace("/root/", &format!("{root}/"))
        .replace("/etc/", &format!("{root}/etc/"))
        .replace("URL", url)
        .replace("SHA256", &checksum[..64])
        .replace("timeout 60 ", "timeout 3 ")
        .replace("timeout 120 ", "timeout 3 ");
    let patches = config["joinConfiguration"]["patches"]["directory"].as_str();
    let script = format!(
        "{commands}\nkubeadm init phase control-plane apiserver --rootfs {root} --patches {} \
         --kubernetes-version $(kubeadm version -o short) --apiserver-advertise-address {}\n\
         cat {root}/etc/kubernetes/manifests/kube-apiserver.yaml",
        patches.unwrap(),
        lab.client.v4,
    );
    let mut command = lab.client.command(shell[0]);
    Cli::spawn(command.args(&shell[1..]).args(["-c", &script])).wait()
}

#[test]
fn a_machine_that_cannot_install_drainward_joins_and_says_that_it_is_unprotected() {
    lab::isolated(|| {
        let lab = without_apiserver();
        let member = lab.member("cp1");
        let server = StandIn::start(&member.host, 8000, None);
        let installs = "#!/bin/sh\necho ran with \"$@\"\n";
        let (fails, hangs) = ("#!/bin/sh\nexit 1\n", "#!/bin/sh\nsleep 600\n");
        server.answer("/installs", Reply::Whole(200, installs.into()));
        server.answer("/fails", Reply::Whole(200, fails.into()));
        server.answer("/hangs", Reply::Whole(200, hangs.into()));
        server.answer("/silent", Reply::Silence);
        let url = |rest| format!("http://{}:{rest}", member.ip);

        for shell in [&["sh"][..], &["bash", "-e"]] {
            for (source, expected_file) in [
                ("8001/refused", installs),
                ("8000/missing", installs),
                ("8000/silent", installs),
                ("8000/installs", "another file"),
                ("8000/fails", fails),
                ("8000/hangs", hangs),
            ] {
                println!("{shell:?} with {source}");
                let booted = boot(&lab, shell, &url(source), expected_file);
                let log = booted.stderr.clone();
                let output = booted.ok();
                assert_has(&output, &["kind: Pod"]);
                assert!(!output.contains("ran with"));
                assert_has(&log, &["joins unprotected"]);
            }
            let booted = boot(&lab, shell, &url("8000/installs"), installs);
            assert!(!booted.stderr.contains("unprotected"));
            assert_has(&booted.ok(), &["ran with install --yes", "kind: Pod"]);
        }
    });
}
