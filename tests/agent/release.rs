//! `scripts/release`, up to the signature.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::lab::{Kubeadm, program, run};
use crate::support::assert_has;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn release(verb: &str) -> Command {
    let mut command = program(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/release"));
    command.arg(verb);
    command
}

#[test]
fn only_this_versions_tag_is_released() {
    run(release("check").arg(format!("v{VERSION}")));
    let refusal = release("check").arg("v0.0.0").output().unwrap();
    assert_eq!(refusal.status.code(), Some(1));
    assert_has(
        &String::from_utf8_lossy(&refusal.stderr),
        &["v0.0.0", VERSION],
    );
}

#[test]
fn a_build_has_its_image_manual_sbom_and_licences_and_is_not_sealed_without_its_sources() {
    let (folder, image) = (tempfile::tempdir().unwrap(), Kubeadm::image());
    let binary = image.with_extension("").with_extension("");
    run(release("build").arg(folder.path()).arg(&binary));
    let built = folder.path().join(binary.file_name().unwrap());
    assert!(fs::read(built.with_added_extension("oci.tar")).unwrap() == fs::read(image).unwrap());

    let share = folder
        .path()
        .join(format!("drainward-{VERSION}-share.tar.gz"));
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
    assert!(licences_in(&built.with_added_extension("oci.tar")) == notice);
    sealing_needs_the_sources(&built, &notice);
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

fn licences_in(image: &Path) -> String {
    let script = r#"layer=$(tar -xOf "$0" manifest.json | grep -o 'Layers":\["[^"]*' | cut -d '"' -f 3)
        tar -xOf "$0" "$layer" | tar -xzO LICENSES.txt"#;
    run(program("sh").args(["-c", script]).arg(image))
}

/// Any archive stands in for the sources, which would have to be downloaded.
fn sealing_needs_the_sources(binary: &Path, notice: &str) {
    let folder = binary.parent().unwrap();
    let refusal = || {
        let mut seal = release("seal");
        seal.arg(folder).env_remove("COSIGN_KEY");
        let output = seal.env_remove("ACTIONS_ID_TOKEN_REQUEST_URL").output();
        String::from_utf8(output.unwrap().stderr).unwrap()
    };
    for kind in ["source", "glibc"] {
        let start = format!("drainward-{VERSION}-{kind}");
        let mut words = notice.split_whitespace();
        let file = words.find(|word| word.starts_with(&start)).unwrap();
        assert_has(&refusal(), &[file, "scripts/release sources"]);
        let archive = folder.join(format!("drainward-{VERSION}-share.tar.gz"));
        fs::copy(archive, folder.join(file)).unwrap();
    }
    assert_has(&refusal(), &["COSIGN_KEY"]);
    fs::remove_file(binary.with_added_extension("LICENSES.txt")).unwrap();
    assert_has(&refusal(), &["LICENSES.txt is missing"]);
}
