//! `scripts/release`, with a key of the test's own and a registry on loopback.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::lab::{self, Kubeadm, Process, program, run, scratch};
use crate::support::assert_has;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const REGISTRY: &str = "127.0.0.1:5000";
const REPOSITORY: &str = "127.0.0.1:5000/team/drainward";
/// This machine's architecture, and the other with its number in an ELF header.
const ARCHITECTURES: (&str, &str, u8) = if cfg!(target_arch = "aarch64") {
    ("arm64", "amd64", 0x3e)
} else {
    ("amd64", "arm64", 0xb7)
};

fn release(verb: &str, subject: impl AsRef<Path>) -> Command {
    let mut command = program(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/release"));
    command.arg(verb).arg(subject.as_ref());
    command.env("IMAGE_REPOSITORY", REPOSITORY);
    command.env_remove("COSIGN_KEY");
    command.env_remove("ACTIONS_ID_TOKEN_REQUEST_URL");
    command
}

#[track_caller]
fn assert_refused(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    assert_has(&String::from_utf8_lossy(&output.stderr), words);
    assert_eq!(output.status.code(), Some(1));
}

fn file(folder: &Path, end: &str) -> PathBuf {
    folder.join(format!("drainward-{VERSION}{end}"))
}

#[test]
fn only_this_versions_tag_is_released_and_only_to_a_repository_with_a_host() {
    let check = || release("check", format!("v{VERSION}"));
    run(&mut check());
    run(check().env("IMAGE_REPOSITORY", "registry.example/drainward"));
    assert_refused(&mut release("check", "v0.0.0"), &["v0.0.0", VERSION]);
    for wrong in ["", "team/drainward", "a.test/Team/b", "a.test/b:1"] {
        assert_refused(check().env("IMAGE_REPOSITORY", wrong), &["HOST/PATH"]);
    }
}

#[test]
fn a_release_is_complete_and_signed_and_its_manifests_name_the_image_that_is_pushed() {
    lab::isolated(|| {
        let folder = scratch("release");
        let notice = build(&folder);
        assemble_needs_both_builds_and_the_sources(&folder, &notice);
        let image = fs::read_to_string(file(&folder, "-image.txt")).unwrap();
        let image = image.trim();
        assert!(image.starts_with(&format!("{REPOSITORY}:{VERSION}@sha256:")));
        the_manifests_name(image, &folder);

        let registry = ["registry", "serve", "--address", REGISTRY];
        let _registry = Process::spawn("registry", program("crane").args(registry));
        lab::wait_until("the registry", || TcpStream::connect(REGISTRY).is_ok());
        seal_and_push(image, &folder);
        each_platform_gets_its_own_binary(image, &folder);
    });
}

/// Returns the text of the licences.
fn build(folder: &Path) -> String {
    run(release("build", folder).arg(Kubeadm::static_binary()));
    let built = file(folder, &format!("-linux-{}", ARCHITECTURES.0));
    let share = file(folder, "-share.tar.gz");
    assert_has(
        &run(program("tar").arg("-xzOf").arg(share)),
        &[
            ".SH DRAINWARD RUN",
            "complete -F _drainward",
            "#compdef drainward",
            "complete -c drainward",
        ],
    );

    let sbom = fs::read(built.with_added_extension("cdx.json")).unwrap();
    let sbom: Value = serde_json::from_slice(&sbom).unwrap();
    let components = sbom["components"].as_array().unwrap();
    let licence = |name: &str| {
        let component = components.iter().find(|one| one["name"] == name)?;
        component["licenses"][0]["expression"].as_str()
    };
    assert_eq!(
        ["tokio", "glibc", "proptest"].map(licence),
        [Some("MIT"), Some("LGPL-2.1-or-later"), None]
    );

    let notice = fs::read_to_string(built.with_added_extension("LICENSES.txt")).unwrap();
    every_library_has_its_licence(&notice, components);
    notice
}

fn every_library_has_its_licence(notice: &str, components: &[Value]) {
    for component in components {
        let [name, version] = ["name", "version"].map(|key| component[key].as_str().unwrap());
        let name = name.replace("rust-std", "Rust's standard library");
        assert!(notice.contains(&format!("= {name} {version}")), "{name}");
    }
    for words in [
        "USES THE GNU C LIBRARY",
        "Version 2.1, February 1999",
        "GCC RUNTIME LIBRARY EXCEPTION",
        "The Rust Project Developers",
        "Tokio Contributors",
        // From a subfolder of ring.
        "fiat-crypto authors",
    ] {
        assert!(notice.contains(words), "{words}");
    }
}

/// The start of this build stands in for the other, and any archive for the sources, which would
/// have to be downloaded.
fn assemble_needs_both_builds_and_the_sources(folder: &Path, notice: &str) {
    let refused = |words: &[&str]| assert_refused(&mut release("assemble", folder), words);
    let (this, other, elf_machine) = ARCHITECTURES;
    let of = |arch, end| file(folder, &format!("-linux-{arch}{end}"));
    let mut start = fs::read(of(this, "")).unwrap()[..64].to_vec();
    let sources = ["source", "glibc"].map(|kind| {
        let name = format!("drainward-{VERSION}-{kind}");
        let mut words = notice.split_whitespace();
        words.find(|word| word.starts_with(&name)).unwrap()
    });
    let add = |source| fs::copy(file(folder, "-share.tar.gz"), folder.join(source)).unwrap();
    for source in sources {
        add(source);
    }

    refused(&["is missing", &format!("on an {other} machine")]);
    fs::write(of(other, ""), &start).unwrap();
    for end in [".LICENSES.txt", ".cdx.json"] {
        refused(&[&format!("{other}{end} is missing")]);
        fs::copy(of(this, end), of(other, end)).unwrap();
    }
    refused(&[&format!("is not a program for {other}")]);
    start[18] = elf_machine;
    fs::write(of(other, ""), start).unwrap();
    for source in sources {
        fs::remove_file(folder.join(source)).unwrap();
        refused(&[source, "scripts/release sources"]);
        add(source);
    }
    assert_refused(&mut release("seal", folder), &["release assemble first"]);
    run(&mut release("assemble", folder));
}

fn the_manifests_name(image: &str, folder: &Path) {
    let images = |yaml: &str| {
        let lines = yaml.lines();
        let names = lines.filter_map(|line| line.trim().strip_prefix("image: "));
        let mut names: Vec<_> = names.map(|name| name.replace('"', "")).collect();
        names.dedup();
        names
    };
    let controller = fs::read_to_string(file(folder, "-controller.yaml")).unwrap();
    assert_eq!(images(&controller), [image]);
    assert!(!controller.contains("localhost/"), "{controller}");

    let chart = |value| {
        let mut helm = program("helm");
        helm.env_clear().env("HOME", scratch("helm"));
        helm.args(["template", "--namespace=kube-system", "--set", value]);
        images(&run(helm.arg(file(folder, ".tgz"))))
    };
    assert_eq!(chart("controller.enabled=true"), [image]);
    // Somebody's own image may have any digest.
    let own = format!("a.test/b:{VERSION}");
    assert_eq!(chart("image.repository=a.test/b"), [own]);
    assert_eq!(chart("image.tag=c"), [format!("{REPOSITORY}:c")]);
}

fn seal_and_push(image: &str, folder: &Path) {
    let home = scratch("keys");
    // Keeps cosign from asking Sigstore's servers for their keys.
    let mirror = format!("http://{REGISTRY}");
    let settings = [("COSIGN_PASSWORD", ""), ("TUF_MIRROR", &mirror)];
    let cosign = |verb| {
        let mut cosign = program("cosign");
        cosign.env_clear().env("HOME", &home).current_dir(&home);
        cosign.envs(settings).arg(verb);
        cosign
    };
    let signing = |verb| {
        let mut command = release(verb, folder);
        command.env("HOME", &home).envs(settings);
        command.env("COSIGN_KEY", home.join("cosign.key"));
        command
    };
    run(&mut cosign("generate-key-pair"));
    assert_refused(&mut release("seal", folder), &["COSIGN_KEY"]);
    assert_refused(&mut signing("push"), &["release seal first"]);
    let stray = folder.join("drainward-0.0.0.tgz");
    fs::write(&stray, "").unwrap();
    assert_refused(&mut signing("seal"), &["0.0.0.tgz is no file of"]);
    fs::remove_file(stray).unwrap();

    run(&mut signing("seal"));
    let (sums, bundle) = ("SHA256SUMS", "SHA256SUMS.sigstore.json");
    let listed = fs::read_to_string(folder.join(sums)).unwrap();
    for entry in fs::read_dir(folder).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let is_listed = listed.contains(&format!("  {name}\n"));
        assert!(is_listed || name == sums || name == bundle, "{name}");
    }
    let by_key = ["--key=cosign.pub", "--insecure-ignore-tlog"];
    let mut verify = cosign("verify-blob");
    verify.args(by_key).arg("--bundle");
    run(verify.args([bundle, sums].map(|name| folder.join(name))));

    let manifest = file(folder, "-controller.yaml");
    let sealed = fs::read(&manifest).unwrap();
    fs::write(&manifest, "").unwrap();
    assert_refused(&mut signing("push"), &["changed since it was sealed"]);
    fs::write(&manifest, sealed).unwrap();
    run(&mut signing("push"));
    run(cosign("verify").args(by_key).arg(image));
}

fn each_platform_gets_its_own_binary(image: &str, folder: &Path) {
    let (tag, digest) = image.split_once('@').unwrap();
    assert_eq!(run(program("crane").args(["digest", tag])).trim(), digest);
    for arch in ["amd64", "arm64"] {
        let (root, platform) = (scratch(arch), format!("--platform=linux/{arch}"));
        let mut export = program("crane");
        export.args([&platform, "export", image, "all.tar"]);
        run(export.current_dir(&root));
        run(program("tar").args(["-xf", "all.tar"]).current_dir(&root));
        for (name, end) in [("drainward", ""), ("LICENSES.txt", ".LICENSES.txt")] {
            let released = fs::read(file(folder, &format!("-linux-{arch}{end}"))).unwrap();
            assert!(fs::read(root.join(name)).unwrap() == released, "{arch}");
        }
        let config = run(program("crane").args([&platform, "config", image]));
        assert_has(&config, &[&format!(r#""architecture":"{arch}""#)]);
    }
}
