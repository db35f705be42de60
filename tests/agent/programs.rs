//! How `scripts/test` and `scripts/demo` get their programs when no conda client is there.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::lab::{self, Cli, Outcome, program, run};
use crate::support::assert_has;

const LIBRARY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/lib/programs.sh");

/// Serves the files of one folder, whatever folder a request names.
fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
            let name = head[0]
                .split(' ')
                .nth(1)
                .unwrap()
                .rsplit('/')
                .next()
                .unwrap();
            let (status, body) =
                fs::read(folder.join(name)).map_or((404, Vec::new()), |body| (200, body));
            write!(stream, "HTTP/1.0 {status} -\r\n\r\n").unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

fn write_program(path: &Path, script: &str) {
    fs::write(path, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

/// Runs `script` with only `tools` on PATH, and a new folder for programs.
fn with_library(script: &str, tools: &Path, url: &str) -> Outcome {
    let mut bash = program("bash");
    bash.args([
        "-euo",
        "pipefail",
        "-c",
        &format!("source \"$0\"; {script}"),
        LIBRARY,
    ]);
    bash.env_clear()
        .env("PATH", tools)
        .env("DRAINWARD_TEST_PROGRAMS", lab::scratch("programs"));
    bash.env("DRAINWARD_TEST_KUBERNETES_RELEASES", url)
        .env("DRAINWARD_TEST_HELM_RELEASES", url)
        .env("DRAINWARD_TEST_GITHUB", url);
    Cli::spawn(&mut bash).wait()
}

/// The other tools' releases, each with its makers' layout and form of checksum.
const TOOLS: &str = r#"
    pack() { archive=$1; shift; for file; do install -D cosign-linux-$ARCH $file; done; tar czf $archive "$@"; }
    cp kube-apiserver cosign-linux-$ARCH
    helm=helm-v$helm_version-linux-$ARCH.tar.gz
    prometheus=prometheus-$prometheus_version.linux-$ARCH
    deny=cargo-deny-$cargo_deny_version-$(uname -m)-unknown-linux-musl
    pack $helm linux-$ARCH/helm
    pack $prometheus.tar.gz $prometheus/{prometheus,promtool}
    pack $deny.tar.gz $deny/cargo-deny
    pack actionlint_${actionlint_version}_linux_$ARCH.tar.gz actionlint
    pack go-containerregistry_Linux_${ARCH/amd64/x86_64}.tar.gz crane
    for file in $helm $deny.tar.gz; do sha256sum $file | cut -d' ' -f1 > $file.sha256; done
    sha256sum cosign-linux-* *.tar.gz |
        tee {sha256,check}sums.txt cosign_checksums.txt actionlint_${actionlint_version}_checksums.txt"#;

#[test]
fn programs_come_from_path_then_conda_then_their_makers_with_checksums() {
    lab::isolated(|| {
        let (tools, releases) = (lab::scratch("tools"), lab::scratch("releases"));
        let names = "awk curl gzip head install ln mkdir rm sha256sum tar uname";
        for name in names.split(' ') {
            symlink(program(name).get_program(), tools.join(name)).unwrap();
        }
        let arch = if cfg!(target_arch = "aarch64") {
            "arm64"
        } else {
            "amd64"
        };
        let etcd = format!("etcd-v3.5.21-linux-{arch}");
        fs::create_dir(releases.join(&etcd)).unwrap();
        for name in [
            "kube-apiserver",
            "kubectl",
            &format!("{etcd}/etcd"),
            &format!("{etcd}/etcdctl"),
        ] {
            write_program(&releases.join(name), "echo from its makers");
        }
        let publish = format!(
            "tar czf {etcd}.tar.gz {etcd} && sha256sum kubectl *.tar.gz > SHA256SUMS && \
             sha256sum kube-apiserver | cut -d' ' -f1 | tee kubectl.sha256 > kube-apiserver.sha256 && \
             echo tampered >> kubectl"
        );
        run(program("bash")
            .args([
                "-ec",
                &format!("source \"$0\"; {publish}; {TOOLS}"),
                LIBRARY,
            ])
            .env("ARCH", arch)
            .current_dir(&releases));
        let url = serve(releases);
        let need = |name: &str| with_library(&format!("need {name}; {name}"), &tools, &url);

        for name in [
            "kube-apiserver",
            "etcd",
            "helm",
            "promtool prometheus",
            "actionlint",
            "cargo-deny",
            "cosign",
            "crane",
        ] {
            let got = need(name);
            assert_has(&got.stderr, &["installing", &url, "programs/bin"]);
            assert_eq!(got.ok(), "from its makers\n");
        }
        for (name, words) in [
            ("kubectl", "does not match its published checksum"),
            ("kube-proxy", "could not download"),
            ("no-such-program", "install these with your package manager"),
        ] {
            let refusal = need(name);
            assert_eq!((refusal.code, refusal.stdout.as_str()), (Some(1), ""));
            assert_has(&refusal.stderr, &[words]);
        }

        write_program(&tools.join("micromamba"), "echo \"conda: $*\"; exit 1");
        assert_has(
            &need("etcd").stderr,
            &["--channel conda-forge etcd", "trying the makers'"],
        );
        write_program(&tools.join("etcd"), "echo from PATH");
        let got = need("etcd");
        assert_eq!(
            (got.stdout.as_str(), got.stderr.as_str()),
            ("from PATH\n", "")
        );

        write_program(&tools.join("unshare"), "echo not permitted >&2; exit 1");
        let refusal = with_library("need_namespaces", &tools, &url);
        assert_eq!(refusal.code, Some(1));
        assert_has(
            &refusal.stderr,
            &["needs user namespaces", "not permitted", "sysctl"],
        );
    });
}
